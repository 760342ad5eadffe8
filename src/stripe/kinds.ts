import type Stripe from "stripe";
import type { Envelope } from "../events/envelope.js";
import { InboxError } from "../util/errors.js";
import { suggest } from "../util/validate.js";
import type { ObjectIn } from "./versions.js";

/** The kinds of object that the inbox can keep a copy of. */
export interface ObjectOf {
  customer: Stripe.Customer;
  subscription: Stripe.Subscription;
  subscription_schedule: Stripe.SubscriptionSchedule;
  invoice: Stripe.Invoice;
  credit_note: Stripe.CreditNote;
  "checkout.session": Stripe.Checkout.Session;
  payment_intent: Stripe.PaymentIntent;
  charge: Stripe.Charge;
  refund: Stripe.Refund;
  dispute: Stripe.Dispute;
  product: Stripe.Product;
  price: Stripe.Price;
  account: Stripe.Account;
  payout: Stripe.Payout;
  transfer: Stripe.Transfer;
  payment_method: Stripe.PaymentMethod;
  /** All that a customer is entitled to. Its id is the customer's. */
  "entitlements.active_entitlement_summary": ObjectIn<`${typeof ENTITLEMENTS}.updated`> & { id: string };
}

export type Kind = keyof ObjectOf;

export const ENTITLEMENTS = "entitlements.active_entitlement_summary";

interface KindFacts {
  path: string;
  /** The snapshot events that report a change to it. Each has a thin counterpart, named `v1.` and the same. */
  events: Stripe.Event["type"][];
  /** Fields that Stripe gives only when asked, and that the copy always has. */
  expand?: string[];
  /** A list inside the object, of which Stripe gives only the first page, or nothing. */
  embedded?: { field: string; path(id: string): string };
}

export const KINDS: Record<Kind, KindFacts> = {
  customer: {
    path: "/v1/customers",
    events: ["customer.created", "customer.updated", "customer.deleted"],
  },
  subscription: {
    path: "/v1/subscriptions",
    events: [
      "customer.subscription.created",
      "customer.subscription.updated",
      "customer.subscription.deleted",
      "customer.subscription.paused",
      "customer.subscription.resumed",
      "customer.subscription.pending_update_applied",
      "customer.subscription.pending_update_expired",
    ],
    embedded: { field: "items", path: (id) => `/v1/subscription_items?subscription=${id}` },
  },
  subscription_schedule: {
    path: "/v1/subscription_schedules",
    events: [
      "subscription_schedule.created",
      "subscription_schedule.updated",
      "subscription_schedule.aborted",
      "subscription_schedule.canceled",
      "subscription_schedule.completed",
      "subscription_schedule.released",
    ],
  },
  invoice: {
    path: "/v1/invoices",
    events: [
      "invoice.created",
      "invoice.updated",
      "invoice.deleted",
      "invoice.finalized",
      "invoice.finalization_failed",
      "invoice.paid",
      "invoice.payment_failed",
      "invoice.marked_uncollectible",
      "invoice.voided",
    ],
    embedded: { field: "lines", path: (id) => `/v1/invoices/${id}/lines` },
  },
  credit_note: {
    path: "/v1/credit_notes",
    events: ["credit_note.created", "credit_note.updated", "credit_note.voided"],
    embedded: { field: "lines", path: (id) => `/v1/credit_notes/${id}/lines` },
  },
  "checkout.session": {
    path: "/v1/checkout/sessions",
    events: [
      "checkout.session.completed",
      "checkout.session.async_payment_succeeded",
      "checkout.session.async_payment_failed",
      "checkout.session.expired",
    ],
    embedded: { field: "line_items", path: (id) => `/v1/checkout/sessions/${id}/line_items` },
  },
  payment_intent: {
    path: "/v1/payment_intents",
    events: [
      "payment_intent.created",
      "payment_intent.processing",
      "payment_intent.requires_action",
      "payment_intent.amount_capturable_updated",
      "payment_intent.partially_funded",
      "payment_intent.payment_failed",
      "payment_intent.succeeded",
      "payment_intent.canceled",
    ],
  },
  charge: {
    path: "/v1/charges",
    events: [
      "charge.pending",
      "charge.succeeded",
      "charge.failed",
      "charge.captured",
      "charge.expired",
      "charge.refunded",
      "charge.updated",
    ],
  },
  refund: {
    path: "/v1/refunds",
    events: ["refund.created", "refund.updated", "refund.failed"],
  },
  dispute: {
    path: "/v1/disputes",
    events: [
      "charge.dispute.created",
      "charge.dispute.updated",
      "charge.dispute.closed",
      "charge.dispute.funds_withdrawn",
      "charge.dispute.funds_reinstated",
    ],
  },
  product: { path: "/v1/products", events: ["product.created", "product.updated", "product.deleted"] },
  price: {
    path: "/v1/prices",
    events: ["price.created", "price.updated", "price.deleted"],
    expand: ["tiers", "currency_options"],
  },
  account: { path: "/v1/accounts", events: ["account.updated"] },
  payout: {
    path: "/v1/payouts",
    events: ["payout.created", "payout.updated", "payout.paid", "payout.failed", "payout.canceled"],
  },
  transfer: { path: "/v1/transfers", events: ["transfer.created", "transfer.updated", "transfer.reversed"] },
  payment_method: {
    path: "/v1/payment_methods",
    events: [
      "payment_method.attached",
      "payment_method.updated",
      "payment_method.automatically_updated",
      "payment_method.detached",
    ],
  },
  [ENTITLEMENTS]: {
    path: "/v1/entitlements/active_entitlements",
    events: ["entitlements.active_entitlement_summary.updated"],
  },
};

export function isKind(value: unknown): value is Kind {
  return typeof value === "string" && Object.hasOwn(KINDS, value);
}

export function whyNotAKind(value: unknown): string {
  return `"${String(value)}" is not a kind that can be copied. ${suggest(String(value), Object.keys(KINDS))}`;
}

export function parseKind(value: unknown): Kind {
  if (isKind(value)) return value;
  throw new InboxError("invalid_option", whyNotAKind(value));
}

/** Whether this can be put into a path. Ids are opaque: users choose some, and Stripe may change its prefixes. */
export function isId(id: unknown): id is string {
  return typeof id === "string" && /^(?!\.+$)\P{C}{1,255}$/u.test(id);
}

/** An event's own object, if it is of a kind that can be copied. An upcoming invoice does not exist yet. */
export function subjectOfEvent({ kind, objectId, type }: Envelope): { kind: Kind; id: string } | null {
  return isKind(kind) && isId(objectId) && !type.endsWith("invoice.upcoming") ? { kind, id: objectId } : null;
}

/** These snapshot types, and their thin counterparts. */
export function inBothFormats(types: readonly string[]): string[] {
  return types.flatMap((type) => [type, `v1.${type}`]);
}

export function snapshotTypeOf(type: string): string {
  return type.replace(/^v1\./, "");
}
