import type { Envelope } from "../events/envelope.js";
import { PRIORITY } from "../queue/run.js";
import { snapshotTypeOf } from "../stripe/kinds.js";
import { at, textAt } from "../util/json.js";

/** A thin event has no snapshot, and most invoices are renewals. */
const isNoRenewal = (data: unknown): boolean =>
  (at(data, "object", "billing_reason") ?? "subscription_cycle") !== "subscription_cycle";

/** Stripe makes a renewal's PaymentIntent for a customer, and without metadata. */
const isOwnPayment = (data: unknown): boolean =>
  data !== undefined &&
  (!at(data, "object", "customer") || Object.keys(Object(at(data, "object", "metadata"))).length > 0);

const isPaidUp = (data: unknown): boolean =>
  at(data, "object", "status") === "active" &&
  ["incomplete", "past_due", "unpaid"].includes(textAt(data, "previous_attributes", "status") ?? "");

const AT_CHECKOUT = ["checkout.session.completed", "checkout.session.async_payment_succeeded"];

/** These usually mean that a customer has just paid. An import or a billing job can raise them in bulk, though. */
const URGENT = new Map<string, (data: unknown) => boolean>([
  ["customer.subscription.created", () => true],
  ["customer.subscription.updated", isPaidUp],
  ["invoice.paid", isNoRenewal],
  ["invoice.payment_succeeded", isNoRenewal],
  ["payment_intent.succeeded", isOwnPayment],
]);

export function priorityOf({ type, event }: Envelope): number {
  const name = snapshotTypeOf(type);
  if (AT_CHECKOUT.includes(name)) return PRIORITY.awaited;
  return URGENT.get(name)?.(event.data) ? PRIORITY.urgent : PRIORITY.usual;
}
