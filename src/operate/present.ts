import { isDeepStrictEqual } from "node:util";
import { isWorthShowing } from "../handlers/refreshes.js";
import type { StoredEvent } from "../store/reports/events.js";
import type { CopySummary } from "../store/reports/subject.js";
import type { RunState } from "../store/runs.js";
import { at, isObject, textAt } from "../util/json.js";
import { maskSecrets, plural } from "../util/text.js";

// How the dashboard and the command put what is stored into words.

/** Stripe's own lists. They differ from ISO's: it counts ISK, HUF, TWD and UGX in hundredths. */
const NO_DECIMALS = new Set("bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf".split(" "));
const THREE_DECIMALS = new Set("bhd jod kwd omr tnd".split(" "));

export function decimalsOf(currency: string | null): number {
  return NO_DECIMALS.has(currency ?? "") ? 0 : THREE_DECIMALS.has(currency ?? "") ? 3 : 2;
}

export function formatAmount(amount: number, currency: string | null): string {
  const decimals = decimalsOf(currency);
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const style = currency && /^[a-z]{3}$/i.test(currency) ? { style: "currency" as const, currency } : {};
  return new Intl.NumberFormat("en-US", { ...style, ...digits }).format(amount / 10 ** decimals);
}

/** The main amount of an object, if it has one. */
export function amountOf(object: unknown): string | null {
  const amount = ["amount_total", "total", "amount", "amount_due", "unit_amount"]
    .map((field) => at(object, field))
    .find(Number.isFinite);
  const currency = currencyOf(object);
  return typeof amount === "number" && currency ? formatAmount(amount, currency) : null;
}

export function objectOf({ body }: { body: string }): unknown {
  return at(JSON.parse(body), "data", "object");
}

/** The event with its secrets masked. A `client_secret` lets whoever has it act on a payment. */
export function maskedEvent({ body }: { body: string }): unknown {
  try {
    return JSON.parse(body, (key, value: unknown) =>
      typeof value !== "string" ? value : key.endsWith("secret") ? "***" : maskSecrets(value),
    );
  } catch {
    return "This event is nested too deeply to show.";
  }
}

/** What support wants to know of an object in the copy. */
export function stateOf({ data, deleted }: CopySummary): Record<string, string | null> {
  const given = at(data, "items", "data");
  const items: unknown[] = Array.isArray(given) ? given : [];
  const plans = items.map((item) =>
    [textAt(item, "price", "nickname") ?? textAt(item, "price", "id"), amountOf(at(item, "price"))].join(" ").trim(),
  );
  const periodEnd = Number(at(data, "current_period_end") ?? at(items[0], "current_period_end"));
  return {
    Status: deleted ? "deleted" : textAt(data, "status"),
    Payment: textAt(data, "payment_status"),
    Amount: amountOf(data),
    Email: textAt(data, "email"),
    Plan: plans.join(", "),
    [at(data, "cancel_at_period_end") ? "Cancels" : "Period ends"]:
      new Date(periodEnd * 1000).toJSON()?.slice(0, 10) ?? null,
  };
}

export interface Change {
  field: string;
  before: string;
  after: string;
}

/** What an event says has changed, field by field. */
export function changesOf(event: unknown): Change[] {
  const currency = currencyOf(at(event, "data", "object"));
  const show = (field: string, value: unknown): string => {
    if (typeof value === "number" && currency && /(^|\.)(amount\w*|\w*total)$/.test(field))
      return formatAmount(value, currency);
    if (typeof value === "number" && value < 1e10 && /(_at|_start|_end|_date)$/.test(field))
      return new Date(Math.max(0, value) * 1000).toISOString();
    return (JSON.stringify(value) ?? "null").slice(0, 300);
  };
  const compare = (field: string, before: unknown, after: unknown): Change[] => {
    if (isDeepStrictEqual(before, after)) return [];
    const inside = (key: string): string => (field ? `${field}.${key}` : key);
    if (isObject(before) && isObject(after))
      return Object.keys(before).flatMap((key) => compare(inside(key), before[key], after[key]));
    if (Array.isArray(before) && Array.isArray(after) && before.length === after.length) {
      return before.flatMap((item, index) => compare(inside(String(index)), item, after[index]));
    }
    return [{ field, before: show(field, before), after: show(field, after) }];
  };
  return compare("", at(event, "data", "previous_attributes") ?? {}, at(event, "data", "object") ?? {});
}

type RunStatus = "dead" | "retrying" | "running" | "waiting" | "done" | "skipped";

export function statusOfRun({ state, failures }: { state: RunState; failures: number }): RunStatus {
  return state !== "pending" ? state : failures > 0 ? "retrying" : "waiting";
}

/** The worst status among an event's runs. One that has none is simply stored. */
export function statusOfEvent({ runs, twinOf }: Pick<StoredEvent, "runs" | "twinOf">): RunStatus | "twin" | "stored" {
  const statuses = runs.filter(isWorthShowing).map(statusOfRun);
  const worstFirst = ["dead", "retrying", "running", "waiting", "done", "skipped"] as const;
  return twinOf ? "twin" : (worstFirst.find((status) => statuses.includes(status)) ?? "stored");
}

/** "3 minutes ago", or "in 2 hours". */
export function relativeTime(time: Date): string {
  const seconds = Math.round((Date.now() - time.getTime()) / 1000);
  if (seconds >= 0 && seconds < 5) return "just now";
  const units = [
    ["day", 86_400],
    ["hour", 3600],
    ["minute", 60],
  ] as const;
  const [unit, length] = units.find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  const span = plural(Math.floor(Math.abs(seconds) / length), unit);
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

function currencyOf(object: unknown): string | undefined {
  return textAt(object, "currency")
    ?.toLowerCase()
    .match(/^[a-z]{3}$/)?.[0];
}
