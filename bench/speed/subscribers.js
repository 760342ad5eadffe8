import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { median, printTable } from "../support/report.js";
import { afterwards, COMMAND, memoryOf, node, scratch, server, WEBHOOK_PATH } from "../support/stage.js";
import { newDatabase } from "./setup.js";

const SIZES = (process.env.SUBSCRIBERS ?? "10000,100000").split(",").map(Number);

/** The walk at first sight: its reads, time and memory, and how long a sign-up takes during it and after it. */
export async function subscribers(cluster) {
  const rows = [];
  for (const count of SIZES) rows.push(await walk(cluster, count));
  printTable(["Subscriptions", "Reads", "Seconds", "Peak MB", "Sign-up ms, during", "After"], rows);
}

async function walk(cluster, count) {
  let ago = 30 * 86_400_000;
  const stripe = await fakeStripe({ readsPerSecond: Infinity, now: () => Date.now() - ago });
  afterwards(() => stripe.close());
  const make = (kind, fields) => stripe.create(kind, fields, { event: false }).id;
  const price = stripe.get(make("price", { recurring: { interval: "month" }, product: "prod_1" }));
  // Half have come through Checkout. The others have their user's id on the customer.
  for (let n = 0; n < count; n++) {
    const customer = make("customer", { metadata: n % 2 ? { user: `old_${n}` } : {} });
    const latest_invoice = make("invoice", { customer, status: "paid" });
    const items = [{ id: `si_${n}`, object: "subscription_item", price, quantity: 1 }];
    const subscription = make("subscription", { customer, latest_invoice, items, status: "active" });
    const session = { customer, subscription, mode: "subscription", status: "complete" };
    if (n % 2 === 0) make("checkout.session", { ...session, client_reference_id: `old_${n}` });
  }
  ago = 0;

  const config = join(scratch, "subscribers.config.mjs");
  writeFileSync(
    config,
    `import { createInbox, onSubscriber } from "${join(import.meta.dirname, "../../dist/index.js")}";
     export default createInbox({ ...${JSON.stringify(stripe.options)}, readsPerSecond: Infinity,
       findUser: ["reference", "customer.metadata.user"],
       handlers: { plan: onSubscriber(async ({ user, transaction }) => {
         const id = await user();
         await transaction("save", (db) => db.query("insert into plans values ($1)", [id]));
       }) } });`,
  );
  const { url, sql } = await newDatabase(cluster);
  await sql("create table plans (user_id text)");
  await node([COMMAND, "migrate", "--config", config], { DATABASE_URL: url }).exited;
  const startedAt = performance.now();
  const inbox = await server([COMMAND, "serve", "--config", config], { DATABASE_URL: url });
  stripe.endpoint = `http://127.0.0.1:${inbox.port}${WEBHOOK_PATH}`;

  let signUps = 0;
  async function signUp() {
    const user = `new_${signUps++}`;
    stripe.merchant().subscribe(user);
    const sentAt = performance.now();
    await stripe.deliver();
    while ((await sql("select from plans where user_id = $1", [user])).length === 0) await sleep(10);
    return performance.now() - sentAt;
  }

  const [during, after] = [[], []];
  const known = "select count(*)::integer from stripe_inbox.subscriptions where user_id ^@ 'old_'";
  let peak = 0;
  while ((await sql(known))[0].count < count) {
    peak = Math.max(peak, await memoryOf(inbox));
    during.push(await signUp());
    await sleep(count / 10);
  }
  const seconds = (performance.now() - startedAt) / 1000;
  const isOfWalk = ({ path }) => /^\/v1\/(subscriptions|checkout\/sessions)\?(?!.*(customer|subscription)=)/.test(path);
  const reads = stripe.requests.filter(isOfWalk).length;
  for (let n = 0; n < 9; n++) after.push(await signUp());
  return [count, `${reads} of ${stripe.requests.length}`, seconds, peak, median(during), median(after)];
}
