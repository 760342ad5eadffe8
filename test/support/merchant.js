/*
 * What happens at a merchant's Stripe account, with the objects and the events that the real Stripe makes for it.
 * No act delivers, and none moves the clock.
 *
 *   const m = merchant(stripe, { raises, account, beforeBasil });
 *
 * `raises(type)` decides for each event whether it is raised at all. `beforeBasil` chooses the old order of a sign-up
 * and the old refunds of holds; by default it follows the SDK. `stripe.get(id)` shows any object.
 *
 * Most acts return a payment: `{ id, customer, intent, charge, session, invoice, amount, total }`, with ids or null.
 * `id` is the one that `onPayment` should get. `amount` is the cash taken so far. Later acts keep the fields current.
 *
 * m.price({ amount = 900, interval = "month", count, metered })     With `interval: null` it is a one-off price
 *
 * m.order(reference, { amount = 4200, customer, metadata, invoice, hold, debit })
 *     Through Checkout. `invoice: true` is `invoice_creation`. An amount of 0 is a free order
 * m.elements({ amount = 500, customer, metadata, hold, debit, ...fields of the PaymentIntent })
 *     With `hold`:  payment.capture(amount, { final = true }), payment.release()
 *     With `debit`: payment.succeed(), payment.fail()
 * m.charge({ amount = 500, customer, metadata })                    A charge with no PaymentIntent
 *
 * m.subscribe(reference, { price, quantity, customer, metadata, trialDays, percentOff, debit, lag })
 *     Through Checkout. Returns `{ id, customer, session, first }`, where `first` is the first invoice.
 *     With `lag`, since basil, only the money is taken until `complete()` is called. A coupon lasts for ever.
 *   .renew({ usage, extra, ...how })       `usage` is a metered price's quantity. `extra` adds a one-off line
 *   .change({ price, quantity, left, ...how })     Invoices a credit and a charge for the rest of the period
 *   .change({ ..., prorate: "later" })             Puts them on the next renewal. With `false` there are none
 *   .restart({ price, quantity, left, ...how })    Begins a new cycle, and credits the rest of the old one
 *   .cancel()
 *     `left` is the share of the period that is left. By default the clock decides.
 * m.invoice(customer, amount, { metadata, ...how })                 A one-off invoice
 *     `how` is `{ debit }`, or `{ open: true }` to leave the invoice unpaid. The customer's balance is applied.
 *     A negative invoice adds to that balance, and less than 50 cents are carried over to the next invoice.
 *   .pay({ debit })                        Pays what is left
 *   .payPart(amount)                       Returns the part, which can be refunded
 *   .attach(payment, amount)               Attaches a PaymentIntent that has succeeded, or a part of it
 *   .payOutside({ record })                Marks it paid, with or without a payment record
 *   .markUncollectible(), .void()
 *
 * m.refund(payment, amount = all, { pending })       Returns `{ id, succeed(), fail() }`
 * m.refundCashBalance(customer, amount)              The same, for a refund of no payment
 * m.dispute(payment, amount = all)                   Returns `{ id, lose(), win() }`. A lost one can still be won
 * m.preventDispute(payment, { amount, refund, block })    Pays the buyer back, with or without a Refund. `block` does not
 * m.creditNote(payment, amount, { refund, outside })      Returns `{ id, refund, void() }`
 *     On an open invoice it lowers what is due, and can write all of it off. On a paid one, `refund` cents are
 *     refunded, `outside` cents are paid back outside Stripe, and the rest goes to the customer's balance.
 */
import Stripe from "stripe";
import { billing } from "./merchant/billing.js";
import { moneyBack } from "./merchant/money-back.js";
import { payments } from "./merchant/payments.js";

export function merchant(stripe, { raises = () => true, account, beforeBasil = !Stripe.API_VERSION } = {}) {
  const how = (event) => ({ event: event && raises(event) && event, account });
  const get = (id) => stripe.get(id, { account });
  const tools = {
    beforeBasil,
    get,
    now: () => stripe.now(),
    newId: (prefix) => stripe.newId(prefix),
    create: (kind, fields, event = false) => stripe.create(kind, { currency: "usd", ...fields }, how(event)),
    update(id, fields, event = false, ...more) {
      stripe.update(id, fields, how(event));
      for (const type of more) stripe.update(id, {}, how(type));
    },
    /** What each customer owes. A credit is negative. */
    balances: new Map(),
  };
  Object.assign(tools, payments(tools));
  Object.assign(tools, billing(tools));
  const { price, order, elements, charge, subscribe, invoice } = tools;
  return { price, order, elements, charge, subscribe, invoice, ...moneyBack(tools) };
}
