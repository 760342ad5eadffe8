import { referenceAt } from "../events/envelope.js";
import type { Subscriber, SubscriberItem } from "../routing/on-subscriber.js";
import { asTyped } from "../stripe/objects.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";

/** Stripe leaves a subscription `active` when its first bank debit fails. Only its invoices tell. */
export type FirstPayment = "paid" | "pending" | "failed";

/** An allowlist, because Stripe can add statuses. With `pause_collection` the status stays, and nobody pays. */
export function isInGoodStanding({ status, pause_collection }: JsonObject): boolean {
  return ["trialing", "active", "past_due"].includes(String(status)) && !pause_collection;
}

export function hasEnded({ status }: JsonObject): boolean {
  return status === "canceled" || status === "incomplete_expired";
}

/** From all of a subscription's invoices, newest first. */
export function firstPaymentOf(invoices: JsonObject[]): FirstPayment {
  if (invoices.some(({ status }) => status === "paid")) return "paid";
  return ["void", "uncollectible"].includes(String(invoices.at(-1)?.status)) ? "failed" : "pending";
}

/** What handlers get, from what is stored for one user. */
export function subscriberOf(stored: unknown): Subscriber {
  const all = listAt(stored, "subscriptions");
  const subscriptions = all.map((one) => asTyped<Subscriber["subscriptions"][number]>(one));
  const items = all.flatMap((one) => listAt(one, "items", "data")).map(itemOf);
  return { subscription: subscriptions[0] ?? null, subscriptions, items };
}

function itemOf({ price, quantity }: JsonObject): SubscriberItem {
  const metered = textAt(price, "recurring", "usage_type") === "metered";
  return {
    price: textAt(price, "id"),
    product: referenceAt(price, "product"),
    lookupKey: textAt(price, "lookup_key"),
    quantity: metered ? 0 : Number(quantity ?? 1),
    metered,
  };
}

function listAt(object: unknown, ...path: string[]): JsonObject[] {
  const list = at(object, ...path);
  return Array.isArray(list) ? list.filter(isObject) : [];
}
