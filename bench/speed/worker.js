// Works off a backlog and prints its rate: node worker.js <name> <backlog>
import { Logger, run } from "graphile-worker";
import pg from "pg";
import { PgBoss } from "pg-boss";
import { createInbox, on } from "../../dist/index.js";
import { invoiceEvent } from "../support/events.js";

const [name, backlog] = process.argv.slice(2);
const connectionString = process.env.DATABASE_URL;
const CONCURRENCY = Number(process.env.CONCURRENCY ?? 10);
const WARM_UP_MS = 1500;
const MEASURE_MS = 4000;

const record = (db, { id, data }) => db.query("insert into effects values ($1, $2)", [id, data.object.customer]);

async function inTransaction(db, event) {
  await db.query("begin");
  await record(db, event);
  await db.query("commit");
}

let handled = 0;
let firstAt, warm;
const { promise: measured, resolve: report } = Promise.withResolvers();

function count({ data }) {
  if (data.object.customer === "cus_hog") return;
  const now = performance.now();
  handled++;
  firstAt ??= now;
  if (process.env.WHOLE) return handled === Number(process.env.WHOLE) && report((1000 * handled) / (now - firstAt));
  if (now - firstAt > WARM_UP_MS || handled > 0.3 * backlog) warm ??= { now, handled };
  if (warm && (now - warm.now > MEASURE_MS || handled > 0.9 * backlog))
    report((1000 * (handled - warm.handled)) / (now - warm.now));
}

async function inbox(handler, options) {
  const ours = createInbox({
    mode: "test",
    concurrency: CONCURRENCY,
    handlers: { paid: on("invoice.*", handler, options) },
  });
  await ours.start();
  return ours;
}

const graphile = (paid, worker = {}) =>
  run({
    connectionString,
    taskList: { paid },
    logger: new Logger(() => () => {}),
    preset: { worker: { concurrentJobs: CONCURRENCY, maxPoolSize: CONCURRENCY + 2, ...worker } },
  });

async function transact({ event, transaction }) {
  await transaction("record", async (db) => void (await record(db, event)));
  count(event);
}

const workers = {
  "inbox-transaction": () => inbox(transact),

  "inbox-renamed": () => inbox(transact, { formerly: ["old"] }),

  "inbox-plain": () => inbox(({ event }) => count(event)),

  /** What the machine can do at most: the same transaction, with no queue and no record. */
  "no-queue"() {
    const pool = new pg.Pool({ connectionString });
    const event = JSON.parse(invoiceEvent());
    for (let n = 0; n < CONCURRENCY; n++)
      void pool.connect().then(async (db) => {
        for (;;) await inTransaction(db, event).then(() => count(event));
      });
    return { stop() {} };
  },

  async "pg-boss"() {
    const often = { superviseIntervalSeconds: 1, monitorIntervalSeconds: 1, queueCacheIntervalSeconds: 1 };
    const boss = await new PgBoss({ connectionString, max: 2 * CONCURRENCY, schedule: false, ...often }).start();
    await boss.supervise("paid");
    // Burst mode needs to know of the backlog, so this waits for the queue's counts.
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const options = {
      transactional: true,
      localConcurrency: CONCURRENCY,
      pollingIntervalSeconds: 0.5,
      burstWhenReadyExceeds: 1,
    };
    await boss.work("paid", options, async ([{ data: event }], db) => {
      await record({ query: (text, values) => db.executeSql(text, values) }, event);
      count(event);
    });
    return boss;
  },

  "graphile-defaults": () =>
    graphile(async (event, { withPgClient }) => {
      await withPgClient((db) => inTransaction(db, event));
      count(event);
    }),

  "graphile-plain": () => graphile(count),

  "graphile-batched": () =>
    graphile(count, { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 }),
};

const worker = await workers[name]();
console.log(await measured);
await worker.stop();
process.exit();
