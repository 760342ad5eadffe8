import type Stripe from "stripe";
import { InboxError } from "../util/errors.js";
import { suggest } from "../util/validate.js";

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
}

export type Kind = keyof ObjectOf;

interface KindFacts {
  path: string;
  /** What its ids start with. Users can choose the ids of products and of prices made as plans. */
  idPrefix: RegExp | null;
  /** The snapshot events that report a change to it. Each has a thin counterpart, named `v1.` and the same. */
  events: Stripe.Event["type"][];
  /** The filter that lists all that is worth copying. */
  listFilter?: Record<string, string>;
  /** A list inside the object, of which Stripe gives only the first page, or nothing. */
  embedded?: { field: string; path(id: string): string };
}

export const KINDS: Record<Kind, KindFacts> = {
  customer: {
    path: "/v1/customers",
    idPrefix: /^g?cus_/,
    events: ["customer.created", "customer.updated", "customer.deleted"],
  },
  subscription: {
    path: "/v1/subscriptions",
    idPrefix: /^sub_/,
    events: [
      "customer.subscription.created",
      "customer.subscription.updated",
      "customer.subscription.deleted",
      "customer.subscription.paused",
      "customer.subscription.resumed",
      "customer.subscription.pending_update_applied",
      "customer.subscription.pending_update_expired",
    ],
    listFilter: { status: "all" },
    embedded: { field: "items", path: (id) => `/v1/subscription_items?subscription=${id}` },
  },
  subscription_schedule: {
    path: "/v1/subscription_schedules",
    idPrefix: /^sub_sched_/,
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
    idPrefix: /^in_/,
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
    idPrefix: /^cn_/,
    events: ["credit_note.created", "credit_note.updated", "credit_note.voided"],
    embedded: { field: "lines", path: (id) => `/v1/credit_notes/${id}/lines` },
  },
  "checkout.session": {
    path: "/v1/checkout/sessions",
    idPrefix: /^cs_/,
    events: [
      "checkout.session.completed",
      "checkout.session.async_payment_succeeded",
      "checkout.session.async_payment_failed",
      "checkout.session.expired",
    ],
    // No snapshot event announces an open one.
    listFilter: { status: "complete" },
    embedded: { field: "line_items", path: (id) => `/v1/checkout/sessions/${id}/line_items` },
  },
  payment_intent: {
    path: "/v1/payment_intents",
    idPrefix: /^pi_/,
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
    idPrefix: /^(ch|py)_/,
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
    idPrefix: /^(re|pyr)_/,
    events: ["refund.created", "refund.updated", "refund.failed"],
  },
  dispute: {
    path: "/v1/disputes",
    idPrefix: /^(dp|du|pdp)_/,
    events: [
      "charge.dispute.created",
      "charge.dispute.updated",
      "charge.dispute.closed",
      "charge.dispute.funds_withdrawn",
      "charge.dispute.funds_reinstated",
    ],
  },
  product: { path: "/v1/products", idPrefix: null, events: ["product.created", "product.updated", "product.deleted"] },
  price: { path: "/v1/prices", idPrefix: null, events: ["price.created", "price.updated", "price.deleted"] },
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

/** Whether `id` could be an id of this kind. An upcoming invoice's is not. */
export function isIdOf(kind: Kind, id: unknown): id is string {
  if (typeof id !== "string") return false;
  const { idPrefix } = KINDS[kind];
  return idPrefix ? idPrefix.test(id) && /^\w{4,255}$/.test(id) : /^(?!\.+$)\P{C}{1,255}$/u.test(id);
}
