import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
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
}
