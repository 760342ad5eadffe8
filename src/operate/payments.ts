import type { Services } from "../app/services.js";
import { sumsByDay, type DaySum, type Period } from "../payments/reports.sql.js";
import { handlingsOf, needsPerson } from "./money.sql.js";
import { retryRuns } from "./retry.sql.js";

/** The money of one currency, on one day or in a whole period. Amounts are in its smallest unit. */
export interface MoneySum {
  day: string;
  currency: string | null;
  in: number;
  back: number;
  /** What a balance, a credit note or a payment outside Stripe adds to those two. */
  inWithoutCash: number;
  backWithoutCash: number;
  count: number;
  /** Of that count. The rest is missing, dead or waiting. */
  handled: number;
  skipped: number;
  before: number;
  /** The amounts of that rest. */
  openIn: number;
  openBack: number;
}

/** The sums of the view `money`. It asks nothing of Stripe. */
export async function moneyIn({ db }: Services, period: Period): Promise<{ days: MoneySum[]; totals: MoneySum[] }> {
  const sums = await sumsByDay(db, period);
  return {
    days: addUp(sums),
    totals: addUp(sums.map((sum) => ({ ...sum, day: "" }))).sort((a, b) => b.count - a.count),
  };
}

/** The last 30 days in UTC, today among them. */
export function recentPeriod(): Period {
  const tomorrow = new Date().setUTCHours(24, 0, 0, 0);
  return { since: new Date(tomorrow - 30 * 86_400_000), until: new Date(tomorrow) };
}

/** Retries the runs of a payment or movement that need a person. Resolves to how many. */
export async function retryPayment({ db }: Services, subject: string): Promise<number> {
  const stuck = (await handlingsOf(db, [subject])).filter(needsPerson);
  let retried = 0;
  for (const runId of new Set(stuck.flatMap((one) => one.runId ?? []))) retried += await retryRuns(db, { runId });
  return retried;
}

function addUp(sums: DaySum[]): MoneySum[] {
  const added = new Map<string, MoneySum>();
  for (const { day, currency, back, status, count, amount, withoutCash } of sums) {
    const sum = added.get(day + currency) ?? {
      day,
      currency,
      in: 0,
      back: 0,
      inWithoutCash: 0,
      backWithoutCash: 0,
      count: 0,
      handled: 0,
      skipped: 0,
      before: 0,
      openIn: 0,
      openBack: 0,
    };
    added.set(day + currency, sum);
    sum[back ? "back" : "in"] += amount;
    sum[back ? "backWithoutCash" : "inWithoutCash"] += withoutCash;
    sum.count += count;
    if (status === "handled" || status === "skipped" || status === "before") sum[status] += count;
    else sum[back ? "openBack" : "openIn"] += Math.abs(amount);
  }
  return [...added.values()];
}
