import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, onMoneyBack, onPayment, toCronHandler } from "../../dist/index.js";
import { fakeStripe } from "../../dist/testing/index.js";
import { printTable } from "../support/report.js";
import { afterwards, COMMAND, memoryOf, node, scratch } from "../support/stage.js";
import { newDatabase } from "./setup.js";

/** The memory of `stripe-inbox reconcile --csv`, for few payments and for many, in a heap that is too small to hold them. */
export async function reconcile(cluster) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity, now: () => Date.now() - 86_400_000 });
  afterwards(() => stripe.close());
  const config = join(scratch, "reconcile.config.mjs");
  writeFileSync(
    config,
    `import { createInbox, onInvoicePaid } from "${join(import.meta.dirname, "../../dist/index.js")}";
     export default createInbox({ ...${JSON.stringify(stripe.options)}, readsPerSecond: Infinity, handlers: { paid: onInvoicePaid(() => {}) } });`,
  );
  const env = { DATABASE_URL: (await newDatabase(cluster)).url };
  await node([COMMAND, "migrate", "--config", config], env).exited;

  const rows = [];
  let made = 0;
  for (const count of [10_000, 100_000]) {
    for (; made < count; made++)
      stripe.create(
        "invoice",
        { status: "paid", amount_paid: 900, currency: "usd", customer: `cus_${made}` },
        { event: false },
      );
    const command = node(["--max-old-space-size=64", COMMAND, "reconcile", "--csv", "--config", config], env);
    let peak = 0;
    for (let now; (now = await memoryOf(command)); await sleep(250)) peak = Math.max(peak, now);
    if ((await command.exited).output.split("\n").length < count)
      throw new Error("reconcile failed. Set BENCH_LOG to a file to see why.");
    rows.push([count, peak, command.output().length / 2 ** 20]);
  }
  printTable(["Payments reconciled", "Peak MB", "CSV MB"], rows);
  printTable(
    ["Old invoices", "Reads of the first look", "Of a daily round"],
    [await round(cluster, 5000), await round(cluster, 50_000)],
  );
}

/** The first pass comes a minute after the first look, and lists what each later one does. */
async function round(cluster, count) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  afterwards(() => stripe.close());
  for (let n = 0; n < count; n++) {
    const created = stripe.now() - 100 * 86_400 - 600 * (count - n);
    const paid = { status: "paid", amount_paid: 900, currency: "usd", status_transitions: { paid_at: created } };
    stripe.create("invoice", { ...paid, created, customer: `cus_${n}` }, { event: false });
  }
  const inbox = createInbox({
    ...stripe.options,
    database: (await newDatabase(cluster)).url,
    worker: false,
    handlers: { paid: onPayment(() => {}), back: onMoneyBack(() => {}) },
  });
  const reads = () => stripe.requests.splice(0).filter(({ path }) => !/events|account/.test(path)).length;
  await inbox.drain();
  const look = reads();
  await sleep(61_000);
  process.env.CRON_SECRET = "cron";
  await toCronHandler(inbox)(new Request("http://127.0.0.1/cron", { headers: { authorization: "Bearer cron" } }));
  await inbox.stop();
  return [count, look, reads()];
}
