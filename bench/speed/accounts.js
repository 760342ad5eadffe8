import { chmodSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { createInbox, on, onMoneyBack, onPayment, onSubscriber, toCronHandler } from "../../dist/index.js";
import { fakeStripe } from "../../dist/testing/index.js";
import { available } from "../../test/support/available.js";
import { printTable } from "../support/report.js";
import { afterwards, postgres, scratch } from "../support/stage.js";
import { newDatabase } from "./setup.js";

const HOUR = 3600_000;
const DAY = 24 * HOUR;
const nothing = () => {};
const all = { accounts: "all" };
const HANDLERS = {
  on: { paid: on("invoice.paid", nothing, all) },
  three: { paid: onPayment(nothing, all), back: onMoneyBack(nothing, all), plan: onSubscriber(nothing, all) },
};

/** What idle connected accounts cost, over 30 days of a clock that is moved. It needs libfaketime. */
export async function accounts() {
  const { cluster, moveClock } = await withClock();
  const rows = [];
  for (const name of process.env.HANDLERS?.split(",") ?? Object.keys(HANDLERS))
    for (const count of process.env.ACCOUNTS?.split(",").map(Number) ?? [10, 2000])
      rows.push([name, count, ...(await month(cluster, moveClock, HANDLERS[name], count))]);
  printTable(["Handlers", "Accounts", "Reads in 30 days", "Problems", "status", "Metrics", "A cron call"], rows);
}

async function month(cluster, moveClock, handlers, count) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  afterwards(() => stripe.close());
  let statements = 0;
  const database = new pg.Pool({ connectionString: (await newDatabase(cluster)).url }).on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (...args) => (statements++, query(...args));
  });
  afterwards(() => database.end());
  const logger = { debug: nothing, info: nothing, warn: nothing, error: nothing };
  const options = { database, worker: false, readsPerSecond: Infinity, logger, handlers };
  const inbox = (stripe.endpoint = createInbox({ ...stripe.options, ...options }));
  process.env.CRON_SECRET = "cron";
  const cron = () =>
    toCronHandler(inbox)(new Request("http://127.0.0.1/cron", { headers: { authorization: "Bearer cron" } }));
  async function cronAfter(ms) {
    moveClock(ms);
    while ((await (await cron()).json()).drained === false);
    // The fake is in test mode, and live mode has no test clocks to list.
    return stripe.requests.splice(0).filter(({ account, path }) => account && !path.includes("test_clocks")).length;
  }

  for (let n = 0; n < count; n++) stripe.create("product", {}, { account: `acct_${n}` });
  await stripe.deliver();
  await cronAfter(8 * DAY);
  // Few accounts are read every 4 hours, which a daily call would hide.
  const stepMs = count < 150 ? 2 * HOUR : DAY;
  let [reads, problems] = [0, 0];
  for (let ms = 0; ms < 30 * DAY; ms += stepMs) {
    reads += await cronAfter(stepMs);
    if (!(await inbox.status()).ok) problems++;
  }

  const dashboard = inbox.dashboard({ authorize: () => true });
  const costs = [];
  for (const work of [() => inbox.status(), () => dashboard(new Request("http://127.0.0.1/metrics")), cron]) {
    const [before, start] = [statements, performance.now()];
    await work();
    costs.push(`${statements - before} statements, ${Math.round(performance.now() - start)} ms`);
  }
  await inbox.stop();
  return [reads, problems, ...costs];
}

/** A PostgreSQL whose clock moves with this process's, until the measurement ends. */
async function withClock() {
  if (!available.faketime) throw new Error("Install libfaketime.");
  const file = (process.env.TEST_CLOCK_FILE = join(scratch, "clock"));
  let offsetMs = 0;
  const write = (flag) => writeFileSync(file, `+${String(offsetMs / 1000).padStart(12, "0")}`, { flag });
  write("w");
  // PostgreSQL may run as another user.
  chmodSync(scratch, 0o755);
  afterwards(() => ((offsetMs = 0), write("r+")));
  await import("../../test/support/shifted-date.cjs");
  const env = {
    LD_PRELOAD: available.faketime,
    FAKETIME_TIMESTAMP_FILE: file,
    FAKETIME_NO_CACHE: "1",
    FAKETIME_DONT_FAKE_MONOTONIC: "1",
    NO_FAKE_STAT: "1",
  };
  return { cluster: await postgres({}, { env }), moveClock: (ms) => ((offsetMs += ms), write("r+")) };
}
