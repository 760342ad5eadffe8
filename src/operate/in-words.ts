import type { RunState, SkippedBy } from "../queue/run.js";
import { isWorthShowing } from "../routing/worth-showing.js";
import { snapshotTypeOf } from "../stripe/kinds.js";
import { amountOf } from "../stripe/money.js";
import { at, isObject, isTooDeep, textAt } from "../util/json.js";
import { maskSecrets } from "../util/text.js";
import { dayOf } from "../util/time.js";
import type { StoredEvent } from "./events.sql.js";
import type { CopySummary } from "./subject.sql.js";
import { cancelDayOf, periodEndOf, planOf, updatesOf } from "./subscriptions.js";

// How the dashboard and the command put what is stored into words.

/** Where an event's type does not say it plainly. */
const HEADLINES: Record<string, string> = {
  "checkout.session.completed": "Checkout completed",
  "checkout.session.async_payment_succeeded": "Delayed payment arrived",
  "checkout.session.async_payment_failed": "Delayed payment failed",
  "customer.subscription.created": "Subscription started",
  "customer.subscription.deleted": "Subscription ended",
  "customer.subscription.trial_will_end": "Trial ends soon",
  "payment_intent.created": "Payment started",
  "payment_intent.succeeded": "Payment succeeded",
  "payment_intent.payment_failed": "Payment failed",
  "payment_intent.amount_capturable_updated": "Payment authorised",
  "charge.refunded": "Charge refunded",
  "charge.dispute.created": "Dispute opened",
};

const INVOICES: Record<string, string> = {
  subscription_create: "First invoice",
  subscription_cycle: "Renewal invoice",
  subscription_update: "Invoice for a plan change",
};

/** What happened, for someone who does not know Stripe's event types. */
export function headlineOf(event: unknown): string {
  const type = snapshotTypeOf(textAt(event, "type") ?? "");
  const [object, changed] = [at(event, "data", "object"), at(event, "data", "previous_attributes")];
  const updates =
    type === "customer.subscription.updated" && isObject(object) && isObject(changed) ? updatesOf(object, changed) : [];
  if (updates.length > 0) return updates.join(". ");
  if (type === "charge.dispute.closed" && textAt(object, "status")) return `Dispute ${textAt(object, "status")}`;

  const words = type.replace(/^(customer|charge)\.(?=\w+\.)/, "").replace(/[._]/g, " ");
  const plain = (Object.hasOwn(HEADLINES, type) && HEADLINES[type]) || words.charAt(0).toUpperCase() + words.slice(1);
  const headline = plain.replace(/^Invoice\b/, (word) => INVOICES[textAt(object, "billing_reason") ?? ""] ?? word);
  const fields = type.endsWith(".updated") && isObject(changed) ? Object.keys(changed).slice(0, 4) : [];
  return fields.length > 0 ? `${headline}: ${fields.join(", ")}` : headline;
}

/** What support wants to know of an object in the copy. */
export function stateOf({ kind, data, deleted }: CopySummary): Record<string, string | null> {
  return {
    Status: deleted ? "deleted" : textAt(data, "status"),
    Payment: textAt(data, "payment_status"),
    Amount: amountOf(data),
    Email: textAt(data, "email"),
    ...(kind === "subscription" && { Plan: planOf(data), ...datesOf(data) }),
  };
}

function datesOf(subscription: unknown): Record<string, string | null> {
  const status = textAt(subscription, "status");
  if (status === "canceled" || status === "incomplete_expired")
    return { "Ended on": dayOf(at(subscription, "ended_at") ?? at(subscription, "canceled_at")) };
  const cancelDay = cancelDayOf(subscription);
  return {
    "Trial ends": status === "trialing" ? dayOf(at(subscription, "trial_end")) : null,
    "Period ends": periodEndOf(subscription) === cancelDay ? null : periodEndOf(subscription),
    "Cancels on": cancelDay,
  };
}

/** The event with its secrets masked. A `client_secret` lets whoever has it act on a payment. */
export function maskedEvent({ body }: { body: string }): unknown {
  if (isTooDeep(body)) return "This event is nested too deeply to show.";
  return JSON.parse(body, (key, value: unknown) =>
    typeof value !== "string" ? value : key.endsWith("secret") ? "***" : maskSecrets(value),
  );
}

type RunStatus = "dead" | "retrying" | "running" | "waiting" | "done" | "skipped";

export function statusOfRun({ state, hasFailed }: { state: RunState; hasFailed: boolean }): RunStatus {
  return state !== "pending" ? state : hasFailed ? "retrying" : "waiting";
}

/** The worst status among an event's runs. One that has none is simply stored. */
export function statusOfEvent({ runs, twinOf }: Pick<StoredEvent, "runs" | "twinOf">): RunStatus | "twin" | "stored" {
  const statuses = runs.filter(isWorthShowing).map(statusOfRun);
  const worstFirst = ["dead", "retrying", "running", "waiting", "done", "skipped"] as const;
  const worst = worstFirst.find((status) => statuses.includes(status)) ?? "stored";
  // A twin is still a reason to refresh, and that can fail.
  return twinOf && worst !== "dead" && worst !== "retrying" ? "twin" : worst;
}

/** What a person can do about a run that was skipped for this reason. */
export function afterSkip({ skippedBy, handler }: { skippedBy: SkippedBy | null; handler: string }): string {
  if (skippedBy === "newer_run") return "Nothing needs doing: the newer run had the object's later state.";
  if (skippedBy === "other_name") return "Nothing needs doing here: the work went to another name of the handler.";
  const replay = `stripe-inbox replay --handler ${handler} --since <time>`;
  if (skippedBy === "person") return `A person decided this. To run it after all, use \`${replay} --dismissed\`.`;
  return `It is not tried again. If it should have run, fix the cause and use \`${replay}\`.`;
}
