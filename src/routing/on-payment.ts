import type Stripe from "stripe";
import { kindsGoing, type PaymentKind } from "../stripe/payment-rules.js";
import type { Payment } from "../stripe/payment.js";
import type { RunContext } from "./context.js";
import type { Objects } from "./objects.js";
import { checkHandler, type HandlerOptions } from "./options.js";

export interface PaymentContext extends RunContext {
  /** The copy, for the payment's account. */
  objects: Objects;
  payment: Payment;
}

export interface MoneyBackContext extends PaymentContext {
  /**
   * The movement's own. It derives from its cause, so it is the same after a restore. It is the cause's id, and
   * `<cause>-2` and so on for a reversal.
   */
  id: string;
  /**
   * What went back this time. The sum is never more than `payment.total`. It is negative when money comes again. It can
   * be 0.
   */
  amount: number;
  /** That sum so far. */
  returned: number;
  /** The same as a share of `payment.total`, from 0 to 1. */
  share: number;
  cause: Stripe.Refund | Stripe.Dispute | Stripe.CreditNote;
  /**
   * True if no payment handler has had this payment, because it is older than they are. It is false if you have no
   * handler for payments at all.
   */
  history: boolean;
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
  /** The kinds of object that it follows. They all go in one direction. */
  kinds: PaymentKind[];
  /** It runs once for each payment or movement, and not for each object. */
  whole: boolean;
  /** It tells another application, whose data a restore of the inbox does not take back. */
  remote?: boolean;
  handle: (context: PaymentContext) => unknown;
}

/** Whether it handles money that comes in, and not money that goes back. */
export function goesIn({ kinds }: PaymentHandler): boolean {
  return kinds.some((kind) => kindsGoing("in").includes(kind));
}

function following(kinds: PaymentKind[], where: string, handler: unknown, options: unknown): PaymentHandler {
  return { trigger: "payment", kinds, whole: kinds.length > 1, ...checkHandler(where, handler, options) };
}

/**
 * A handler that runs once for each payment, whether Checkout, an invoice or Elements took it. A payment that has gone
 * back in full before any such handler began a step or transaction is `skipped`, also if its run is dead or waits for
 * its user. So is an invoice that a credit note writes off. `onRefund` still runs then, so pair this with
 * `onMoneyBack`.
 *
 * @example
 * onPayment(async ({ payment, step }) => {
 *   await step("ship", ({ idempotencyKey }) => warehouse.ship(payment.items, { idempotencyKey }));
 * });
 */
export function onPayment(handler: (context: PaymentContext) => unknown, options: HandlerOptions = {}): PaymentHandler {
  return following(kindsGoing("in"), "onPayment()", handler, options);
}

/**
 * A handler that runs once for each refund, lost dispute and credit note, and again if one is reversed. It runs in
 * order, after the handlers of the payment.
 *
 * - A refund counts once it has succeeded, a dispute also if it was settled by paying the buyer, and a credit note for
 *   the part that is no refund. A released hold, or the rest of a partial capture, was never taken. A refund of no
 *   payment, as from a cash balance, is `skipped`.
 * - It waits until the payment's runs are done, skipped or dismissed, and starts them if their event has not come. It
 *   also waits while the payment is under way, as between two captures.
 * - After a backfill or replay of a payment, its movements that did nothing run again. A handler that had acted gets
 *   one more, with `amount` 0, so that it writes `share` again.
 *
 * @example
 * onMoneyBack(async ({ payment, returned, transaction }) => {
 *   const values = [payment.id, returned];
 *   await transaction("book", (db) => db.query("update orders set returned = $2 where id = $1", values));
 * });
 */
export function onMoneyBack(
  handler: (context: MoneyBackContext) => unknown,
  options: HandlerOptions = {},
): PaymentHandler {
  return following(kindsGoing("back"), "onMoneyBack()", handler, options);
}

/**
 * A handler that runs once for each Checkout Session that is complete and paid, or that needs no payment. It never runs
 * in `setup` mode. Like the other handlers for one kind of object, it is not skipped for a full refund, and works with
 * a key that cannot read the whole payment unless it touches `payment`.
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
  return following(["checkout.session"], "onCheckoutPaid()", handler, options);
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
  return following(["invoice"], "onInvoicePaid()", handler, options);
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
  return following(["payment_intent"], "onPaymentSucceeded()", handler, options);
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
  return following(["refund"], "onRefund()", handler, options);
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
  return following(["dispute"], "onDisputeLost()", handler, options);
}
