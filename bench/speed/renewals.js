// The reads that a burst of renewals costs, with all of their events that an endpoint for onPayment is subscribed to.
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { post } from "../support/deliveries.js";
import { printTable } from "../support/report.js";
import { afterwards, COMMAND, server, staged, until } from "../support/stage.js";
import { newDatabase } from "./setup.js";

const RENEWALS = Number(process.env.RENEWALS ?? 1000);
const SUBSCRIBED = /^(invoice\.(?!payment_succeeded)|payment_intent\.succeeded|charge\.succeeded)/;
const OURS = resolve(import.meta.dirname, "../../dist");
const DIST = resolve(process.env.DIST ?? OURS);
const CASES = process.env.HANDLERS?.split(" ") ?? ["onPayment,onMoneyBack", "onInvoicePaid,onRefund"];

async function burst(cluster, HANDLERS) {
  const clock = { offset: -31 * 86_400_000 };
  const stripe = await fakeStripe({ now: () => Date.now() + clock.offset });
  afterwards(() => stripe.close());
  const acts = stripe.merchant({ raises: (type) => clock.offset === 0 && SUBSCRIBED.test(type) });
  const price = acts.price();
  const subscriptions = Array.from({ length: RENEWALS }, (_, n) => acts.subscribe(`user_${n}`, { price }));
  clock.offset = 0;

  const { url, sql } = await newDatabase(cluster);
  await sql("create table effects (user_id text)");
  const env = { DATABASE_URL: url, STRIPE_CONFIG: JSON.stringify(stripe.options.stripeConfig), HANDLERS, DIST };
  const config = join(import.meta.dirname, "renewals.config.js");
  const serve = (more) => server([COMMAND.replace(OURS, DIST), "serve", "--config", config], { ...env, ...more });
  let app = await serve();
  // The first daily round is no part of a renewal.
  const rounds = "select bool_and(task ? 'checkedAt' is true) as done from stripe_inbox._queue where handler = $1";
  const hasEnded = async () => (await sql(rounds, ["stripe-inbox:reconciliation"]).catch(() => []))[0]?.done;
  await until("the daily round", hasEnded, 300_000, 1000);
  const before = stripe.requests.length;

  // With BACKLOG, all events are stored before work begins, so the speed of the machine plays no part.
  if (process.env.BACKLOG) app = await app.kill().then(() => serve({ WORKER: "false" }));
  stripe.intercept = () => ({ delayMs: 100 });
  for (const subscription of subscriptions) subscription.renew();
  const events = stripe.pending.splice(0).reverse();
  const sender = async () => {
    for (let event; (event = events.pop());)
      while ((await post(app.port, JSON.stringify(event))) !== 200) await sleep(100);
  };
  await Promise.all(Array.from({ length: 16 }, sender));
  if (process.env.BACKLOG) await serve();
  const unfinished = "select from stripe_inbox.runs where state not in ('done', 'skipped') limit 1";
  await until("the renewals", async () => (await sql(unfinished)).length === 0, 3600_000, 1000);

  const [{ all, users }] = await sql("select count(*)::int as all, count(distinct user_id)::int as users from effects");
  if (all !== RENEWALS || users !== RENEWALS) throw new Error(`${all} runs took effect, for ${users} users.`);
  const paths = stripe.requests
    .slice(before)
    .map(({ path }) => path.replace(/\?.*/, "").replace(/\/[a-z]+_\w*\d\w*/, "/…"));
  const counts = [...new Set(paths)].map((path) => `${paths.filter((one) => one === path).length} ${path}`);
  return [HANDLERS, (paths.length / RENEWALS).toFixed(3), counts.join(", ")];
}

export async function renewals(cluster) {
  const rows = [];
  for (const handlers of CASES) rows.push(await staged(() => burst(cluster, handlers)));
  printTable([`${RENEWALS} renewals`, "Reads for each", "Reads in all"], rows);
}
