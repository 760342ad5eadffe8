// What a customer feels, against the fake with a sandbox's rate limit.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fakeStripe } from "../../dist/testing/index.js";
import { post } from "../support/deliveries.js";
import { median, percentile, printTable, round } from "../support/report.js";
import { afterwards, COMMAND, server, staged, until } from "../support/stage.js";
import { newDatabase } from "./setup.js";

const RENEWALS = Number(process.env.RENEWALS ?? 20_000);
const PROBES = 20;

let newcomers = 0;

/** `prepare` makes what Stripe has before the inbox starts. */
async function openShop(cluster, { processes = 1, readMs = 100, prepare = () => {} } = {}) {
  const clock = { offset: 0 };
  const stripe = await fakeStripe({ now: () => Date.now() + clock.offset });
  afterwards(() => stripe.close());
  stripe.intercept = () => ({ delayMs: readMs });
  prepare(stripe, clock);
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

  /** For each of 20 customers, the milliseconds from an act's events until all these handlers have committed. */
  async function times(handlers, act) {
    const probes = [];
    for (let n = 0; n < PROBES; n++) {
      const [id, began] = [`new_${newcomers++}`, performance.now()];
      act(id);
      const hasCommitted = (handler) => apps[0].output().includes(`${handler} ${id}\n`);
      const done = deliver().then(() => until(id, () => handlers.every(hasCommitted), 900_000, 2));
      probes.push(done.then(() => performance.now() - began));
      await sleep(handlers.includes("mail") ? 200 : 1000);
    }
    return Promise.all(probes);
  }
  const m = stripe.merchant();
  const price = m.price();
  const cases = {
    "A new order": () => times(["paid"], (id) => m.order(id, { customer: `cus_${id}` })),
    "A sign-up's credits and plan": () =>
      times(["paid", "plan"], (id) => m.subscribe(id, { price, customer: `cus_${id}` })),
  };
  const left = async () =>
    (await database.sql("select count(*)::int from stripe_inbox.runs where state in ('pending', 'running')"))[0].count;
  return { stripe, database, deliver, times, cases, left };
}

const p95 = (times) => percentile(times, 0.95);

/** From delivery to commit, in the time that one read takes. */
export async function purchases(cluster) {
  const readMs = 200;
  const { stripe, cases } = await openShop(cluster, { readMs });
  // The first walks and the first daily round.
  await sleep(6000);
  const rows = [];
  for (const [label, measure] of Object.entries(cases)) {
    const readsBefore = stripe.requests.length;
    const times = await measure();
    const inReads = [median(times), p95(times)].map((ms) => `${(ms / readMs).toFixed(2)} (${round(ms)} ms)`);
    rows.push([label, ...inReads, (stripe.requests.length - readsBefore) / PROBES]);
  }
  printTable([`In reads of ${readMs} ms`, "Median", "p95", "Reads"], rows);
}

async function renewalDay(cluster) {
  let subscriptions;
  function prepare(stripe, clock) {
    clock.offset = -31 * 86_400_000;
    const raises = (type) => clock.offset === 0 && ["invoice.paid", "customer.subscription.updated"].includes(type);
    const m = stripe.merchant({ raises });
    const price = m.price();
    subscriptions = Array.from({ length: RENEWALS }, (_, n) =>
      m.subscribe(`user_${n}`, { price, customer: `cus_${n}` }),
    );
    clock.offset = 0;
  }
  const { stripe, database, deliver, cases, left } = await openShop(cluster, { prepare });
  const known = "select count(*)::int from stripe_inbox.subscriptions";
  await until("the walk", async () => (await database.sql(known))[0].count === RENEWALS, 3600_000, 2000);
  await until("the walk's runs", async () => (await left()) === 0, 3600_000, 2000);
  await until("the first round", () => isQuiet(stripe), 3600_000);
  await database.sql("delete from effects");
  const idle = [];
  for (const measure of Object.values(cases)) idle.push(p95(await measure()));

  for (const subscription of subscriptions) subscription.renew();
  const [readsBefore, began] = [stripe.requests.length, Date.now()];
  await deliver();
  const rows = [];
  for (const [label, measure] of Object.entries(cases))
    rows.push([`${label}, behind ${round(RENEWALS)} renewals`, p95(await measure()), idle.shift()]);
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

async function isQuiet({ requests }) {
  const before = requests.length;
  await sleep(5000);
  return requests.length === before;
}

async function hangs(cluster) {
  const { stripe, deliver, times } = await openShop(cluster);
  const mail = () =>
    times(["mail"], (id) => stripe.create("customer", { id }, { event: "customer.updated" })).then(p95);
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
  const { stripe, deliver } = await openShop(cluster, { processes: 3 });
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
  printRatios(await staged(() => hangs(cluster)));
}

export async function burst(cluster) {
  printRatios(await renewalDay(cluster));
}

function printRatios(rows) {
  printTable(
    ["p95 in ms", "Then", "When idle", "Ratio", "Target"],
    rows.map(([label, busy, idle]) => [label, busy, idle, `${(busy / idle).toFixed(2)}x`, "3x"]),
  );
}
