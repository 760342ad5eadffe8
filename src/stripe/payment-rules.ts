import { referenceAt, type Envelope } from "../events/envelope.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { inBothFormats, snapshotTypeOf } from "./kinds.js";

/** The kinds of object in which money moves. */
export type PaymentKind =
  "checkout.session" | "invoice" | "payment_intent" | "charge" | "refund" | "dispute" | "credit_note";

interface PaymentRule {
  /** What the handler's context calls the object. */
  name: string;
  /** Money that goes back waits for its purchase. */
  direction: "in" | "back";
  /** An allowlist, because Stripe can add statuses. */
  isPaid: (object: JsonObject) => boolean;
  amountField: string;
  /** The events that report the payment. One that arrives is handled, however old the object is. */
  events: string[];
  /** Other events by which applications learn of the same payment. */
  alsoReportedBy: string[];
}

export const PAYMENT_RULES: Record<PaymentKind, PaymentRule> = {
  "checkout.session": {
    name: "session",
    direction: "in",
    // A delayed payment is `complete` while still `unpaid`.
    isPaid: ({ status, payment_status, mode }) =>
      status === "complete" &&
      (payment_status === "paid" || payment_status === "no_payment_required") &&
      mode !== "setup",
    amountField: "amount_total",
    events: ["checkout.session.completed", "checkout.session.async_payment_succeeded", "payment_intent.succeeded"],
    alsoReportedBy: [],
  },
  invoice: {
    name: "invoice",
    direction: "in",
    isPaid: ({ status }) => status === "paid",
    amountField: "amount_paid",
    events: ["invoice.paid", "invoice.payment_succeeded"],
    alsoReportedBy: ["invoice_payment.paid"],
  },
  payment_intent: {
    name: "paymentIntent",
    direction: "in",
    isPaid: ({ status }) => status === "succeeded",
    amountField: "amount_received",
    events: ["payment_intent.succeeded"],
    alsoReportedBy: ["charge.succeeded", "charge.captured"],
  },
  charge: {
    name: "charge",
    direction: "in",
    isPaid: ({ status = "succeeded", captured }) => status === "succeeded" && captured !== false,
    amountField: "amount_captured",
    events: ["charge.succeeded", "charge.captured"],
    alsoReportedBy: [],
  },
  refund: {
    name: "refund",
    direction: "back",
    isPaid: ({ status }) => status === "succeeded",
    amountField: "amount",
    events: ["refund.created", "refund.succeeded"],
    alsoReportedBy: ["charge.refunded", "refund.updated", "charge.refund.updated"],
  },
  dispute: {
    name: "dispute",
    direction: "back",
    isPaid: ({ status }) => status === "lost",
    amountField: "amount",
    events: ["charge.dispute.closed", "charge.dispute.lost"],
    alsoReportedBy: [],
  },
  credit_note: {
    name: "creditNote",
    direction: "back",
    isPaid: ({ status, type }) => status === "issued" && type !== "pre_payment",
    amountField: "post_payment_amount",
    events: ["credit_note.created"],
    alsoReportedBy: [],
  },
};

export const PAYMENT_KINDS = Object.keys(PAYMENT_RULES).filter(isPaymentKind);

export function kindsGoing(direction: PaymentRule["direction"]): PaymentKind[] {
  return PAYMENT_KINDS.filter((kind) => PAYMENT_RULES[kind].direction === direction);
}

export function isPaymentKind(kind: unknown): kind is PaymentKind {
  return typeof kind === "string" && Object.hasOwn(PAYMENT_RULES, kind);
}

/** Whether this event says that the object has just been paid, and not that something else about it has changed. */
export function reportsPayment(kind: PaymentKind, { type, event }: Envelope): boolean {
  const statusChanged = kind === "refund" && at(event, "data", "previous_attributes", "status") !== undefined;
  return statusChanged || PAYMENT_RULES[kind].events.includes(snapshotTypeOf(type));
}

/** Every type, in both formats, by which a handler may have acted on a payment of this kind. */
export function eventsAboutPayment(kind: PaymentKind): string[] {
  return inBothFormats([...PAYMENT_RULES[kind].events, ...PAYMENT_RULES[kind].alsoReportedBy]);
}

/** The kind of payment that events of this type can report, if any. */
export function kindReportedBy(type: string): PaymentKind | undefined {
  return PAYMENT_KINDS.findLast((kind) => eventsAboutPayment(kind).includes(type));
}

/** Events of these types can come before the money has moved, and only their object tells. */
export function mayBeEarly(type: string): boolean {
  return /(checkout\.session\.completed|charge\.(succeeded|dispute\.closed)|refund\.(created|updated))$/.test(type);
}

/** For an event that can report a payment: whether it shows for certain that the money had moved. */
export function showsMoneyMoved({ type, event, kind }: Envelope): boolean {
  const object = at(event, "data", "object");
  if (!mayBeEarly(type)) return true;
  return isObject(object) && isPaymentKind(kind) && PAYMENT_RULES[kind].isPaid(object);
}

/** When the money moved, in Unix seconds. Unless its payment is expanded, an object may only know when it was made. */
export function paidAtOf(object: unknown): number {
  const payment = at(object, "object") === "checkout.session" ? at(object, "payment_intent") : object;
  const times = [
    at(object, "status_transitions", "paid_at"),
    at(object, "invoice", "status_transitions", "paid_at"),
    at(payment, "latest_charge", "balance_transaction", "created"),
    at(payment, "latest_charge", "created"),
    at(object, "created"),
  ];
  return times.find((time) => typeof time === "number") ?? 0;
}

export function moneyOf(kind: PaymentKind, object: JsonObject): { amount: number; currency: string | null } {
  return {
    amount: Number(object[PAYMENT_RULES[kind].amountField] ?? object.amount) || 0,
    currency: textAt(object, "currency"),
  };
}

/** The payment in an event that reports one, unless its snapshot is unpaid. A thin event does not tell the amount. */
export function paymentShownBy({ event, created }: Envelope) {
  const object = at(event, "data", "object");
  const paidAt = created.getTime() / 1000;
  if (!isObject(object) || !isPaymentKind(object.object)) return { amount: 0, currency: null, paidAt };
  if (!PAYMENT_RULES[object.object].isPaid(object)) return undefined;
  return { ...moneyOf(object.object, object), paidAt, paymentId: signUpInvoiceOf(object) ?? undefined };
}

/** A sign-up's payment has the id of its first invoice, and not of its Checkout Session. */
export function signUpInvoiceOf(object: JsonObject): string | null {
  return object.mode === "subscription" ? referenceAt(object, "invoice") : null;
}

/** How a PaymentIntent is captured, if it says so. A single payment method can be set to manual capture too. */
export function captureOf(intent: unknown): "manual" | "automatic" | null {
  const methods = Object.values(Object(at(intent, "payment_method_options")));
  if ([intent, ...methods].some((one) => at(one, "capture_method") === "manual")) return "manual";
  return textAt(intent, "capture_method")?.startsWith("automatic") ? "automatic" : null;
}
