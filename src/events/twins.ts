import { stringify } from "safe-stable-stringify";
import { at } from "../util/json.js";
import { digest } from "../util/text.js";
import type { Envelope } from "./envelope.js";

const ONCE_PER_OBJECT = new Set(
  Object.entries({
    "checkout.session": ["completed", "expired", "async_payment_succeeded", "async_payment_failed"],
    payment_intent: ["created", "succeeded", "canceled"],
    setup_intent: ["created", "succeeded", "canceled"],
    charge: ["succeeded", "failed", "expired"],
    "charge.dispute": ["created"],
    customer: ["created", "deleted"],
    "customer.subscription": ["created", "deleted"],
    invoice: ["created", "finalized", "voided", "deleted"],
    credit_note: ["created", "voided"],
    refund: ["created"],
    payout: ["created"],
    transfer: ["created"],
  }).flatMap(([prefix, endings]) => endings.map((ending) => `${prefix}.${ending}`)),
);

/**
 * Twins are two Event objects for one change, and share this key. Null for an event that can have no twin.
 *
 * Type and object id are enough only for what happens once to an object. For the rest they would drop
 * every later `customer.subscription.updated` and every second partial refund.
 */
export function twinKey({ format, account, type, objectId, created, event }: Envelope): string | null {
  if (format === "thin") return null;
  if (objectId && ONCE_PER_OBJECT.has(type)) return digest(account, type, objectId);

  // A paid invoice can be reopened and paid again.
  const paidAt = at(event, "data", "object", "status_transitions", "paid_at");
  if (objectId && type === "invoice.paid" && typeof paidAt === "number") return digest(account, type, objectId, paidAt);

  try {
    return digest(account, type, created.getTime(), stringify([event.request, event.data]));
  } catch {
    return null; // Nested too deeply to compare, which must not keep it from being stored.
  }
}
