import { at } from "../util/json.js";

const DAY = 86_400;

/** In Unix seconds. */
export interface Period {
  start: number;
  end: number;
}

/** How often a price is billed: what that is worth in months, and when the nth interval before a time began. */
interface Interval {
  months: number;
  before: (time: number, count: number) => number;
  /** By how many seconds two whole intervals can differ. */
  slack: number;
}

/** A line that is no proration buys a whole interval, unless its period is clearly shorter or longer. */
export function monthsOfPeriod(recurring: unknown, period: Period | null): number {
  const { months, before, slack } = intervalOf(recurring);
  const isWhole = !period || Math.abs(before(period.end, 1) - period.start) <= slack;
  return isWhole ? months : monthsOfShare(recurring, period);
}

/** As Stripe prorates: by the second, as a share of the interval that ends when the period ends. */
export function monthsOfShare(recurring: unknown, period: Period | null): number {
  if (!period) return 0;
  const { months, before } = intervalOf(recurring);
  let whole = 0;
  while (before(period.end, whole + 1) >= period.start) whole++;
  const [from, to] = [before(period.end, whole + 1), before(period.end, whole)];
  return months * (whole + (to - period.start) / (to - from));
}

/** `recurring` is a price's, or a plan. Without one, a period is measured in calendar months. */
function intervalOf(recurring: unknown): Interval {
  const size = Math.max(1, Number(at(recurring, "interval_count")) || 1);
  const unit = at(recurring, "interval");
  if (unit === "day" || unit === "week") {
    const [days, inYear] = unit === "day" ? [1, 365] : [7, 52];
    return { months: (size * 12) / inYear, before: (time, count) => time - count * size * days * DAY, slack: 0 };
  }
  const months = unit === "year" ? size * 12 : size;
  return { months, before: (time, count) => monthsBefore(time, count * months), slack: 3 * DAY };
}

/** A month before 31 March is the last day of February. */
function monthsBefore(time: number, months: number): number {
  const date = new Date(time * 1000);
  const day = date.getUTCDate();
  date.setUTCMonth(date.getUTCMonth() - months + 1, 0);
  return date.setUTCDate(Math.min(day, date.getUTCDate())) / 1000;
}
