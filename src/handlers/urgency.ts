import type { Envelope } from "../events/envelope.js";
import { snapshotTypeOf } from "../stripe/kinds.js";
import { at } from "../util/json.js";

type Test = (object: unknown) => boolean;

const always: Test = () => true;
/** A thin event does not tell, and most invoices are renewals. */
const isNoRenewal: Test = (invoice) => (at(invoice, "billing_reason") ?? "subscription_cycle") !== "subscription_cycle";
/** Stripe makes a renewal's PaymentIntent for a customer, and without metadata. */
const isOwnPayment: Test = (intent) =>
  intent !== undefined && (!at(intent, "customer") || Object.keys(Object(at(intent, "metadata"))).length > 0);

const URGENT = new Map<string, Test>([
  ["checkout.session.completed", always],
  ["checkout.session.async_payment_succeeded", always],
  ["customer.subscription.created", always],
  ["invoice.paid", isNoRenewal],
  ["invoice.payment_succeeded", isNoRenewal],
  ["payment_intent.succeeded", isOwnPayment],
]);

/** Whether this is about a customer who has just bought something, and is waiting for it. */
export function isUrgent({ type, event }: Envelope): boolean {
  return URGENT.get(snapshotTypeOf(type))?.(at(event, "data", "object")) ?? false;
}
