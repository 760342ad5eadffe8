import { join } from "node:path";
import { Logger, makeWorkerUtils } from "graphile-worker";
import { PgBoss } from "pg-boss";
import { invoiceEvent } from "../support/events.js";
import { node, staged } from "../support/stage.js";
import { fill } from "./load.js";
import { interleave, printRatios } from "./rounds.js";
import { farAway, newDatabase, serve } from "./setup.js";

const BACKLOG = 20_000;

function* batchesOfEvents(count) {
  for (let left = count; left > 0; left -= 1000)
    yield Array.from({ length: Math.min(left, 1000) }, () => JSON.parse(invoiceEvent()));
}

// Each of these tops a database's backlog up to `size`.

export const topUpInbox = (database, size, customer) =>
  staged(async () => {
    const { port } = await serve(database, { WORKER: "false" });
    const waiting = await database.sql(
      "select from stripe_inbox.runs where state = 'pending' and (customer_id = 'cus_hog') = $1",
      [Boolean(customer)],
    );
    await fill(port, size - waiting.length, customer);
  });

export async function topUpPgBoss({ url, sql }, size) {
  const boss = await new PgBoss({ connectionString: url, supervise: false, schedule: false }).start();
  await boss.createQueue("paid");
  const waiting = await sql("select from pgboss.job where state = 'created'");
  for (const events of batchesOfEvents(size - waiting.length))
    await boss.insert(
      "paid",
      events.map((data) => ({ data })),
    );
  await boss.stop();
}

export const topUpGraphile =
  (queueOf) =>
  async ({ url, sql }, size) => {
    const utils = await makeWorkerUtils({ connectionString: url, logger: new Logger(() => () => {}) });
    await utils.migrate();
    const waiting = await sql("select from graphile_worker.jobs");
    for (const events of batchesOfEvents(size - waiting.length)) {
      await utils.addJobs(events.map((payload) => ({ identifier: "paid", payload, queueName: queueOf(payload) })));
    }
    await utils.release();
  };

/** With `WHOLE`, its rate is over that many runs from the first on. */
export async function startWorker(name, database, WHOLE) {
  await database.sql("create table if not exists effects (event text, customer text)");
  return node([join(import.meta.dirname, "worker.js"), name, String(BACKLOG)], {
    DATABASE_URL: database.url,
    CONCURRENCY: process.env.CONCURRENCY,
    WHOLE,
  });
}

/** Returns a measurement of a worker, in a new process each time, on a backlog of `size`. */
export function rateOf(worker, database, topUp = topUpInbox, size = BACKLOG, { hold, WHOLE, vacuum = true } = {}) {
  return async () => {
    await topUp(database.near ?? database, size);
    await database.sql(vacuum ? "vacuum analyze" : "analyze");
    await database.sql("checkpoint");
    await hold?.();
    const { code, output } = await (await startWorker(worker, database, WHOLE)).exited;
    if (code !== 0) throw new Error(`The worker ${worker} failed. Set BENCH_LOG to a file to see why.`);
    return Number(output);
  };
}

async function compare(title, aims, open) {
  const [noQueue, byCustomer] = [topUpGraphile(() => undefined), topUpGraphile(({ data }) => data.object.customer)];
  const rates = await interleave({
    ours: rateOf("inbox-transaction", await open()),
    pgBoss: rateOf("pg-boss", await open(), topUpPgBoss),
    graphile: rateOf("graphile-defaults", await open(), noQueue),
    bare: rateOf("no-queue", await open(), () => {}),
    plain: rateOf("inbox-plain", await open()),
    queued: rateOf("graphile-plain", await open(), byCustomer),
    batched: rateOf("graphile-batched", await open(), byCustomer),
  });
  printRatios(title, [
    ["A `transaction` each: pg-boss, transactional", rates.ours, rates.pgBoss, aims.pgBoss],
    ["A `transaction` each: graphile-worker, defaults", rates.ours, rates.graphile, aims.graphile],
    ["A `transaction` each: the same transaction with no queue at all", rates.ours, rates.bare],
    ["No `transaction`: graphile-worker, defaults, a queue per customer", rates.plain, rates.queued, 2],
    ["No `transaction`: graphile-worker, batched, a queue per customer", rates.plain, rates.batched],
  ]);
}

export const runs = (cluster) =>
  compare("Runs a second, against", { pgBoss: 3.5, graphile: 1.25 }, () => newDatabase(cluster));

export const distant = (cluster) =>
  compare("Runs a second with the database 2 ms away, against", { graphile: 1.7 }, async () =>
    farAway(cluster, await newDatabase(cluster)),
  );

export async function backlogs(cluster) {
  const hogged = await newDatabase(cluster);
  await topUpInbox(hogged, 50_000, "cus_hog");
  const rates = await interleave({
    usual: rateOf("inbox-transaction", await newDatabase(cluster)),
    tenfold: rateOf("inbox-transaction", await newDatabase(cluster), topUpInbox, 10 * BACKLOG),
    hogged: rateOf("inbox-transaction", hogged),
    renamed: rateOf("inbox-renamed", await newDatabase(cluster)),
  });
  printRatios("Runs a second, against our own rate", [
    ["With ten times the backlog", rates.tenfold, rates.usual, 0.85],
    ["Other customers, behind one customer's 50,000 runs", rates.hogged, rates.usual, 0.85],
    ["A handler with `formerly`", rates.renamed, rates.usual, 0.85],
  ]);
}
