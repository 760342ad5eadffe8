// How queues hold up when dead rows gather: after long use, and while vacuum can remove none.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { round } from "../support/report.js";
import { afterwards, staged } from "../support/stage.js";
import { interleave, printRatios } from "./rounds.js";
import { rateOf, startWorker, topUpGraphile, topUpInbox, topUpPgBoss } from "./runs.js";
import { newDatabase } from "./setup.js";

const CHURN = { minutes: Number(process.env.MINUTES ?? 60), runs: 2000, everyMs: 30_000 };

const QUEUES = [
  { name: "The inbox", worker: "inbox-transaction", topUp: topUpInbox },
  { name: "pg-boss", worker: "pg-boss", topUp: topUpPgBoss },
  { name: "graphile-worker", worker: "graphile-defaults", topUp: topUpGraphile(() => undefined) },
];

const withDatabases = (cluster) =>
  Promise.all(QUEUES.map(async (queue) => ({ ...queue, fresh: await newDatabase(cluster) })));

/** `measure` gives each queue's two measurements: as usual, and worn. */
async function compare(title, queues, measure) {
  const rates = await interleave(
    Object.fromEntries(
      queues.flatMap((queue) => Object.entries(measure(queue)).map(([how, one]) => [`${queue.name} ${how}`, one])),
    ),
  );
  const [ours, ...peers] = queues.map(({ name }) => name);
  printRatios(title, [
    ...peers.map((peer) => [`Against ${peer}`, rates[`${ours} worn`], rates[`${peer} worn`]]),
    ...queues.map(({ name }) => [`${name}, against its usual rate`, rates[`${name} worn`], rates[`${name} usual`]]),
  ]);
}

/** Only autovacuum tidies up after it. */
async function wearOut(queues) {
  const topUpAll = async () => {
    for (const { topUp, worn } of queues) await topUp(worn, CHURN.runs);
  };
  await topUpAll();
  await staged(async () => {
    for (const { worker, worn } of queues) await startWorker(worker, worn, "Infinity");
    for (const end = Date.now() + CHURN.minutes * 60_000; Date.now() < end;) await sleep(CHURN.everyMs).then(topUpAll);
  });
  for (const { name, worn } of queues) {
    const [{ count }] = await worn.sql("select count(*)::int from effects");
    console.log(`${name} has done ${round(count)} runs.`);
  }
}

export async function churn(cluster) {
  const queues = await withDatabases(cluster);
  for (const queue of queues) queue.worn = await newDatabase(cluster);
  await wearOut(queues);
  await compare(`Runs a second, after ${CHURN.minutes} minutes of use`, queues, ({ worker, topUp, fresh, worn }) => ({
    usual: rateOf(worker, fresh, topUp),
    worn: rateOf(worker, worn, topUp, undefined, { vacuum: false }),
  }));
}

/** The rate over 30,000 runs, with or without a transaction that keeps every old row version alive meanwhile. */
const longRate =
  ({ worker, topUp, fresh }, heldBack) =>
  () =>
    staged(async () => {
      const old = new pg.Client(fresh.url);
      await old.connect();
      afterwards(() => old.end());
      const hold = () => heldBack && old.query("begin isolation level repeatable read; select 1");
      return rateOf(worker, fresh, topUp, 33_000, { hold, WHOLE: "30000" })();
    });

export async function vacuum(cluster) {
  await compare("Runs a second, beside a transaction that stays open", await withDatabases(cluster), (queue) => ({
    usual: longRate(queue, false),
    worn: longRate(queue, true),
  }));
}
