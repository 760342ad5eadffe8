import { amountOf } from "../stripe/money.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { dayOf } from "../util/time.js";

// Subscriptions in words, in any API version.

export function itemsOf(subscription: unknown): JsonObject[] {
  const items = at(subscription, "items", "data");
  return Array.isArray(items) ? items.filter(isObject) : [];
}

/** In Unix seconds. NaN if it is not given. */
function periodOf(subscription: unknown, edge: "start" | "end"): number {
  const field = `current_period_${edge}`;
  return Number(at(subscription, field) ?? itemsOf(subscription)[0]?.[field] ?? NaN);
}

export function periodEndOf(subscription: unknown): string | null {
  return dayOf(periodOf(subscription, "end") || null);
}

/** In flexible billing, only `cancel_at` is set. */
export function cancelDayOf(subscription: unknown): string | null {
  return (
    dayOf(at(subscription, "cancel_at")) ??
    (at(subscription, "cancel_at_period_end") ? periodEndOf(subscription) : null)
  );
}

/** "5 × Team, $9.00 a month". */
export function planOf(subscription: unknown): string {
  const describe = ({ price, quantity }: JsonObject): string => {
    const [unit, count] = [textAt(price, "recurring", "interval"), Number(at(price, "recurring", "interval_count"))];
    const name = textAt(price, "nickname") ?? textAt(price, "lookup_key") ?? textAt(price, "id");
    const cost = [amountOf(price), unit && (count > 1 ? `every ${count} ${unit}s` : `a ${unit}`)]
      .filter(Boolean)
      .join(" ");
    return [Number(quantity) > 1 ? `${Number(quantity)} × ${name}` : name, cost].filter(Boolean).join(", ");
  };
  return itemsOf(subscription).map(describe).join(" and ");
}

function trialChangeOf(before: JsonObject, after: JsonObject): string | false {
  if (after.status !== "trialing") return before.status === "trialing" && "Trial ended";
  const day = dayOf(after.trial_end);
  if (before.status !== "trialing") return day !== null && `Trial started, until ${day}`;
  const moved = Number(after.trial_end) - Number(before.trial_end);
  return moved > 0 ? `Trial extended until ${day}` : moved < 0 && `Trial shortened to ${day}`;
}

/** What an update has done, as sentences. `changed` is its `previous_attributes`. */
export function updatesOf(after: JsonObject, changed: JsonObject): string[] {
  const before = { ...after, ...changed };
  const differs = (read: (subscription: JsonObject) => unknown): boolean => read(before) !== read(after);
  const cancelDay = cancelDayOf(after);
  const hasNewPeriod = after.status !== "trialing" && differs(periodEndOf) && !differs(planOf);
  // A period also changes when a trial ends, and when the billing cycle is moved.
  const isRenewal = before.status !== "trialing" && !(periodOf(after, "start") < periodOf(before, "end"));
  return [
    trialChangeOf(before, after),
    hasNewPeriod && `${isRenewal ? "Renewed" : "New period"} until ${periodEndOf(after)}`,
    differs(planOf) && `Plan changed from ${planOf(before) || "none"} to ${planOf(after)}`,
    differs(({ cancel_at, cancel_at_period_end }) => cancel_at ?? Boolean(cancel_at_period_end)) &&
      (cancelDay ? `Cancellation scheduled for ${cancelDay}` : "Scheduled cancellation withdrawn"),
    differs(({ status }) => status) && `Status changed from ${String(before.status)} to ${String(after.status)}`,
    "pause_collection" in changed && (after.pause_collection ? "Payments paused" : "Payments resumed"),
  ].flatMap((sentence) => sentence || []);
}
