import type Stripe from "stripe";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { RunContext } from "./context.js";
import type { Objects } from "./objects.js";
import { checkHandler, type HandlerOptions } from "./options.js";

export interface PaymentContext extends RunContext {
  /** The copy, for the payment's account. */
  objects: Objects;
}

export interface CheckoutContext extends PaymentContext {
  session: Stripe.Checkout.Session;
  /** All of them, however many pages they take. */
  lineItems: Stripe.LineItem[];
}

export interface InvoiceContext extends PaymentContext {
  /** With all its lines. */
  invoice: Stripe.Invoice;
}

export interface PaymentIntentContext extends PaymentContext {
  paymentIntent: Stripe.PaymentIntent;
}

/** What was bought: the first of these that the payment has. `object` says which it is. */
export type Purchase = Stripe.Checkout.Session | Stripe.Invoice | Stripe.PaymentIntent | Stripe.Charge;

export interface RefundContext extends PaymentContext {
  refund: Stripe.Refund;
  purchase: Purchase;
}

export interface DisputeContext extends PaymentContext {
  dispute: Stripe.Dispute;
  purchase: Purchase;
}

export interface PaymentHandler extends HandlerOptions {
  trigger: "payment";
  kind: PaymentKind;
  handle: (context: PaymentContext) => unknown;
}

/**
 * A handler that runs once for each Checkout Session that is complete and paid, or that needs no payment.
 *
 * @example
 * onCheckoutPaid(async ({ lineItems, step }) => {
 *   await step("ship", ({ idempotencyKey }) => warehouse.ship(lineItems, { idempotencyKey }));
 * });
 */
export function onCheckoutPaid(
  handler: (context: CheckoutContext) => unknown,
  options: HandlerOptions = {},
): PaymentHandler {
  return { trigger: "payment", kind: "checkout.session", ...checkHandler("onCheckoutPaid()", handler, options) };
}

/**
 * A handler that runs once for each invoice that is paid, also when nothing was due.
 *
 * @example
 * onInvoicePaid(async ({ invoice, user, transaction }) => {
 *   const values = [invoice.id, await user(), invoice.amount_paid];
 *   await transaction("book", (db) => db.query("insert into revenue values ($1, $2, $3)", values));
 * });
 */
export function onInvoicePaid(
  handler: (context: InvoiceContext) => unknown,
  options: HandlerOptions = {},
): PaymentHandler {
  return { trigger: "payment", kind: "invoice", ...checkHandler("onInvoicePaid()", handler, options) };
}

/**
 * A handler that runs once for each succeeded PaymentIntent that no Checkout Session or invoice made.
 *
 * @example
 * onPaymentSucceeded(async ({ paymentIntent, step }) => {
 *   await step("ship", ({ idempotencyKey }) => ship(paymentIntent.metadata.order, { idempotencyKey }));
 * });
 */
export function onPaymentSucceeded(
  handler: (context: PaymentIntentContext) => unknown,
  options: HandlerOptions = {},
): PaymentHandler {
  return { trigger: "payment", kind: "payment_intent", ...checkHandler("onPaymentSucceeded()", handler, options) };
}

/**
 * A handler that runs once for each refund that has succeeded, after the handlers of its purchase.
 *
 * @example
 * onRefund(async ({ refund, purchase, transaction }) => {
 *   const values = [purchase.id, refund.amount];
 *   await transaction("book", (db) => db.query("update orders set refunded = refunded + $2 where id = $1", values));
 * });
 */
export function onRefund(handler: (context: RefundContext) => unknown, options: HandlerOptions = {}): PaymentHandler {
  return { trigger: "payment", kind: "refund", ...checkHandler("onRefund()", handler, options) };
}

/**
 * A handler that runs once for each dispute that is lost, after the handlers of its purchase.
 *
 * @example
 * onDisputeLost(async ({ purchase, transaction }) => {
 *   await transaction("book", (db) => db.query("update orders set disputed = true where id = $1", [purchase.id]));
 * });
 */
export function onDisputeLost(
  handler: (context: DisputeContext) => unknown,
  options: HandlerOptions = {},
): PaymentHandler {
  return { trigger: "payment", kind: "dispute", ...checkHandler("onDisputeLost()", handler, options) };
}
