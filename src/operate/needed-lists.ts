import type { Registry } from "../routing/registry.js";
import { TRACKER } from "../routing/subscribers.js";
import type { ListName } from "../stripe/lists.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import { neededChannels } from "./needed-events.js";

const PURCHASES: ListName[] = ["charge", "payment_intent", "checkout.session", "invoice", "invoice_payment"];

/** What a payment handler reads beside its own kind: for the time of a payment, for its purchase and for its user. */
const ALSO_READ: Record<PaymentKind, ListName[]> = {
  "checkout.session": ["payment_intent", "charge", "invoice", "balance_transaction"],
  invoice: ["checkout.session", "invoice_payment", "subscription"],
  payment_intent: [...PURCHASES, "balance_transaction"],
  charge: [...PURCHASES, "balance_transaction", "price"],
  refund: [...PURCHASES, "subscription"],
  dispute: [...PURCHASES, "subscription"],
  credit_note: [...PURCHASES, "subscription", "balance_transaction", "price"],
};

/** The lists at Stripe that the handlers depend on. */
export function neededLists(registry: Registry): Set<ListName> {
  const handlers = [...registry.handlers.values()];
  return new Set<ListName>([
    ...registry.mirrored,
    ...handlers.flatMap((handler) =>
      handler.trigger === "payment" ? handler.kinds.flatMap((kind) => ALSO_READ[kind]) : [],
    ),
    ...(registry.patterns.has(TRACKER) ? (["checkout.session", "invoice"] as const) : []),
    // `user()` looks for the Checkout Session that made a subscription.
    ...(handlers.some((handler) => handler.trigger === "change" && handler.kind === "subscription")
      ? ["checkout.session" as const]
      : []),
    ...(neededChannels(registry, "snapshot").some(({ format }) => format === "thin") ? ["thin_event" as const] : []),
  ]);
}
