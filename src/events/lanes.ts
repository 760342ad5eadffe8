import type { Envelope } from "./envelope.js";

/** The customer, else the payment intent, else the object. Null when there is none of them. */
export function defaultLane(about: Pick<Envelope, "customerId" | "paymentIntentId" | "objectId">): string | null {
  return about.customerId ?? about.paymentIntentId ?? about.objectId;
}
