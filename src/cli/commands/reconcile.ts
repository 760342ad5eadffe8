import { appendFileSync, createReadStream, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command, InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { CSV_HEADER, csvLine } from "../../operate/payments-csv.js";
import { reconcile, type Reconciliation } from "../../operate/reconcile.js";
import type { PaymentStatus, ReconciledPayment } from "../../payments/reports.sql.js";
import { formatAmount } from "../../stripe/money.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption, parseTime } from "../arguments.js";
import { assertSameUsers, withInbox } from "../config.js";
import { EXIT } from "../exit.js";
import { cellText, jsonText, print, printTable, write } from "../output.js";

/** Payments are written as they are read, so memory does not grow with their number. */
interface Output {
  add(payments: ReconciledPayment[]): unknown;
  end(result: Reconciliation): unknown;
}

export const reconcileCommand = new Command("reconcile")
  .description("check each payment at Stripe against its handlers; --repair queues the missing ones")
  .option("--since <time>", "the money moved at or after (default: 30 days ago)", parseTime)
  .option("--until <time>", "the money moved before", parseTime)
  .addOption(
    new Option("--month <YYYY-MM>", "a calendar month, in UTC").argParser(parseMonth).conflicts(["since", "until"]),
  )
  .option("--repair", "recover events, queue all that is missing, and refresh subscriptions that differ")
  .addOption(new Option("--csv", "print every payment as CSV").conflicts("json"))
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    "\nIt exits 1 if a payment is missing or dead.\n\nExamples:\n  stripe-inbox reconcile --repair\n" +
      "  stripe-inbox reconcile --month 2026-11 --csv > november.csv",
  )
  .action(({ since, until, month, repair, csv, json }, command) =>
    withInbox(command, async (services) => {
      if (repair) await assertSameUsers(command, services);
      const output = csv ? csvOutput() : json ? jsonOutput() : textOutput();
      let count = 0;
      const onPage = (payments: ReconciledPayment[]): unknown => {
        showProgress(`Checked ${plural((count += payments.length), "payment")}`);
        return output.add(payments);
      };
      const result = await reconcile(services, { since, until, ...month, repair, onPage }).finally(() =>
        showProgress(""),
      );
      if (!result.ok) process.exitCode = EXIT.failed;
      await output.end(result);
    }),
  );

function parseMonth(value: string): { since: Date; until: Date } {
  const [, year, month] = /^(\d{4})-(0?[1-9]|1[0-2])$/.exec(value.trim()) ?? [];
  if (!year) throw new InvalidArgumentError("Expected a month such as 2026-11.");
  return {
    since: new Date(Date.UTC(Number(year), Number(month) - 1)),
    until: new Date(Date.UTC(Number(year), Number(month))),
  };
}

function showProgress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${text}`);
}

function csvOutput(): Output {
  let header = CSV_HEADER;
  const add = (payments: ReconciledPayment[]): Promise<void> => {
    const text = header + payments.map(csvLine).join("");
    header = "";
    return write(text);
  };
  return { add, end: () => add([]) };
}

function jsonOutput(): Output {
  let before = '{"payments":[\n';
  return {
    async add(payments) {
      for (const payment of payments) {
        await write(before + jsonText(payment, 0));
        before = ",\n";
      }
    },
    end: (result) =>
      write(`${before.replace(/^,/, "")}],${jsonText({ ...result, payments: undefined }, 0).slice(1)}\n`),
  };
}

/** The totals come first, so the lines wait in a file until they are known. */
function textOutput(): Output {
  const folder = mkdtempSync(join(tmpdir(), "stripe-inbox-"));
  process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
  const file = join(folder, "lines");
  return {
    add(payments) {
      const listed = payments.filter(({ status }) => status !== "handled" && status !== "before");
      appendFileSync(file, listed.map(lineOf).join(""));
    },
    async end({ since, until, totals, ok, queued, recovered, refreshed }) {
      print(`From ${cellText(since)} to ${cellText(until)}:`, "");
      const statuses = ["handled", "skipped", "waiting", "dead", "missing", "before"] as const;
      printTable(
        ["currency", "kind", "count", "amount", ...statuses],
        totals.map((total) => [
          total.currency,
          total.kind,
          total.count,
          formatAmount(total.cash, total.currency),
          ...statuses.map((status) => total.statuses[status]),
        ]),
      );
      appendFileSync(file, "");
      print("");
      for await (const chunk of createReadStream(file)) await write(chunk);
      const has = (status: PaymentStatus): boolean => totals.some((total) => total.statuses[status] > 0);
      if (has("before")) print("BEFORE counts what is older than its handler, or has none. --csv lists those too.");
      if (queued > 0) print(`Queued ${plural(queued, "payment")} for a worker.`);
      if (recovered > 0) print(`Recovered ${plural(recovered, "event")}.`);
      if (refreshed > 0) print(`Queued a refresh of ${plural(refreshed, "subscription")}.`);
      if (has("missing")) print("Add --repair to queue what is missing.");
      const advice = "Fix what made those runs die, then run `stripe-inbox retry --dead`.";
      if (has("dead")) print(`${advice} If one can never succeed, use \`dismiss\`.`);
      if (ok) print("No payment is missing or dead.");
    },
  };
}

function lineOf({ status, paidAt, cash, currency, id, handler, reason }: ReconciledPayment): string {
  const cells = [status.padEnd(7), paidAt, formatAmount(cash, currency).padStart(12), id, handler, reason ?? ""];
  return `${cells.map(cellText).join("  ").trimEnd()}\n`;
}
