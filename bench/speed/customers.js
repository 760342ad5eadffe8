// What a customer feels, against the fake with a sandbox's rate limit and 100 ms a read.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { business } from "../../test/support/business.js";
import { post } from "../support/deliveries.js";
import { percentile, printTable, round } from "../support/report.js";
import { afterwards, COMMAND, server, staged, until } from "../support/stage.js";
import { newDatabase } from "./setup.js";

const RENEWALS = Number(process.env.RENEWALS ?? 20_000);
const PROBES = 20;

let newcomers = 0;

async function openShop(cluster, processes = 1) {
  const clock = { offset: 0 };
  const stripe = await fakeStripe({ now: () => Date.now() + clock.offset });
  afterwards(() => stripe.close());
  stripe.intercept = () => ({ delayMs: 100 });
  const database = await newDatabase(cluster);
  await database.sql("create table effects (handler text, user_id text)");
  const env = { DATABASE_URL: database.url, STRIPE_CONFIG: JSON.stringify(stripe.options.stripeConfig) };
  const start = (more) =>
    server([COMMAND, "serve", "--config", join(import.meta.dirname, "shop.config.js")], { ...env, ...more });
  const apps = [];
  for (let n = 0; n < processes; n++) apps.push(await start());
  await sleep(1000);

  async function deliver(events = stripe.pending.splice(0), senders = 16) {
    const sender = async () => {
      for (let event; (event = events.pop());)
        while ((await post(apps[0].port, JSON.stringify(event))) !== 200) await sleep(100);
    };
    events.reverse();
    await Promise.all(Array.from({ length: senders }, sender));
  }

  /** The p95 of the milliseconds from an act's events to its handler's end. */
  async function p95(handler, act) {
    const probes = [];
    for (let n = 0; n < PROBES; n++) {
      const [id, began] = [`new_${newcomers++}`, performance.now()];
      act(id);
      const done = deliver().then(() =>
        until(handler, () => apps[0].output().includes(`${handler} ${id}\n`), 900_000, 2),
      );
      probes.push(done.then(() => performance.now() - began));
      await sleep(handler === "mail" ? 200 : 1000);
    }
    return percentile(await Promise.all(probes), 0.95);
  }
  const left = async () =>
    (await database.sql("select count(*)::int from stripe_inbox.runs where state in ('pending', 'running')"))[0].count;
  return { stripe, clock, database, deliver, p95, left, acts: business(stripe) };
}

async function renewalDay(cluster) {
  const { stripe, clock, database, deliver, p95, left, acts } = await openShop(cluster);
  const cases = {
    "A new order": () => p95("orders", (id) => acts.order(id, { customer: `cus_${id}` })),
    "A new subscriber's access": () => p95("access", (id) => acts.signUp(id, `cus_${id}`).complete()),
  };
  const idle = [];
  for (const measure of Object.values(cases)) idle.push(await measure());

  clock.offset = -40 * 86_400_000;
  const quietly = business(stripe, { raises: () => false });
  const signUps = Array.from({ length: RENEWALS }, (_, n) => quietly.signUp(`user_${n}`, `cus_${n}`));
  for (const { complete } of signUps) complete();
  clock.offset = 0;
  const renewing = business(stripe, { raises: (type) => type === "invoice.paid" });
  for (const { subscription } of signUps) {
    stripe.update(subscription.id, { items: [{ current_period_start: Math.floor(Date.now() / 1000) }] });
    renewing.bill(subscription, 900);
  }
  const [readsBefore, began] = [stripe.requests.length, Date.now()];
  await deliver();
  const rows = [];
  for (const [label, measure] of Object.entries(cases))
    rows.push([`${label}, behind ${round(RENEWALS)} renewals`, await measure(), idle.shift()]);
  const waiting = await left();
  await until("the renewals", async () => (await left()) === 0, 3600_000, 2000);

  const [{ count }] = await database.sql(
    "select count(distinct (handler, user_id))::int from effects where user_id like 'user%'",
  );
  if (count !== 2 * RENEWALS) throw new Error(`${count} of ${2 * RENEWALS} renewal runs took effect.`);
  const reads = stripe.requests.length - readsBefore;
  console.log(
    `The renewals took ${round((Date.now() - began) / 1000)} s and ${round(reads)} reads, the newcomers' included: ${(reads / RENEWALS).toFixed(3)} each. ` +
      `${round(waiting)} runs were still waiting after the last newcomer.\n`,
  );
  return rows;
}

async function hangs(cluster) {
  const { stripe, deliver, p95 } = await openShop(cluster);
  const mail = () => p95("mail", (id) => stripe.create("customer", { id }, { event: "customer.updated" }));
  const many = (kind) =>
    deliver((Array.from({ length: 200 }, () => stripe.create(kind)), stripe.pending.splice(0))).then(() => sleep(1500));
  await mail();
  const idle = await mail();
  stripe.intercept = () => ({ delayMs: 3600_000 });
  await many("subscription");
  const stripeHangs = await mail();
  await many("customer");
  return [
    ["An `on` handler while Stripe hangs", stripeHangs, idle],
    ["The same while another handler hangs too", await mail(), idle],
  ];
}

async function applicationReads(cluster) {
  const { stripe, deliver } = await openShop(cluster, 3);
  // Lists fail, so that the backlog has to be fetched singly.
  stripe.intercept = ({ path }) => ({
    delayMs: 100,
    status: /^\/v1\/subscriptions\?(?!.*customer)/.test(path) ? 500 : undefined,
  });
  for (let n = 0; n < 1000; n++) stripe.create("subscription", { customer: `cus_${n}` });
  await deliver();
  const { host, port } = stripe.options.stripeConfig;
  const answers = [];
  for (let n = 0; n < 100; n++, await sleep(200))
    answers.push(fetch(`http://${host}:${port}/v1/account`, { headers: { authorization: "Bearer sk_test_fake" } }));
  const refused = (await Promise.all(answers)).filter(({ status }) => status === 429).length;
  console.log(
    `Beside three processes with a backlog, ${refused} of the application's 100 reads, at 5 a second, got a 429.\n`,
  );
}

export async function customers(cluster) {
  await staged(() => applicationReads(cluster));
  const rows = [...(await staged(() => hangs(cluster))), ...(await staged(() => renewalDay(cluster)))];
  printTable(
    ["p95 in ms", "Then", "When idle", "Ratio", "Target"],
    rows.map(([label, busy, idle]) => [label, busy, idle, `${(busy / idle).toFixed(2)}x`, "3x"]),
  );
}
