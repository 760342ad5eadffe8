import type { FakeAccount } from "./account.js";
import { Shop } from "./shop.js";
import { Subscriber } from "./subscriber.js";
import type { Values } from "./values.js";

/** Each calls `deliver()` wherever time passes. */
export const SCENARIOS = {
  "checkout-card": (stripe, values) => new Shop(stripe, values).order(),

  /** Two bank debits complete unpaid. Days later one succeeds and the other fails. */
  async "checkout-delayed-payment"(stripe, values) {
    const orders = [true, false].map((paid, nth) => {
      const shop = new Shop(stripe, values, nth);
      const session = shop.openCheckout(shop.price("Teapot", 4200));
      const payment = shop.startPayment(session.amount_total, { payment_method_types: ["sepa_debit"] });
      stripe.update(payment.id, { status: "processing" }, { event: "payment_intent.processing" });
      shop.completeCheckout(session, { payment_status: "unpaid", payment_intent: payment.id });
      return { shop, session, payment, paid };
    });
    await stripe.deliver();

    for (const { shop, session, payment, paid } of orders) {
      if (paid) {
        shop.pay(payment);
        stripe.update(session.id, { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
      } else {
        stripe.update(payment.id, { status: "requires_payment_method" }, { event: false });
        shop.decline(payment);
        stripe.update(session.id, {}, { event: "checkout.session.async_payment_failed" });
      }
    }
  },

  /**
   * Two cards are only authorised. Later one is captured and the other released, with no event of a Checkout Session.
   */
  async "checkout-manual-capture"(stripe, values) {
    const orders = [true, false].map((captured, nth) => {
      const shop = new Shop(stripe, values, nth);
      const session = shop.openCheckout(shop.price("Teapot", 4200));
      const payment = shop.startPayment(session.amount_total, { capture_method: "manual" });
      const charge = shop.charge(payment, true, false);
      const held = { status: "requires_capture", amount_capturable: payment.amount, latest_charge: charge.id };
      stripe.update(payment.id, held, { event: "payment_intent.amount_capturable_updated" });
      shop.completeCheckout(session, { payment_status: "unpaid", payment_intent: payment.id });
      return { shop, session, payment, charge, captured };
    });
    await stripe.deliver();

    for (const { shop, session, payment, charge, captured } of orders) {
      stripe.update(payment.id, { amount_capturable: 0 }, { event: false });
      if (!captured) stripe.update(payment.id, { status: "canceled" }, { event: "payment_intent.canceled" });
      else {
        stripe.update(session.id, { payment_status: "paid" }, { event: false });
        shop.pay(payment, stripe.update(charge.id, shop.captured(payment.amount), { event: "charge.captured" }));
      }
    }
  },

  /** The application's own PaymentIntent, as with Elements. The first card is declined, and the second pays. */
  async "elements-payment"(stripe, values) {
    const shop = new Shop(stripe, values);
    const payment = shop.startPayment(shop.totalOf(shop.price("Teapot", 4200)));
    shop.decline(payment);
    await stripe.deliver();

    shop.pay(payment);
  },

  /** Sign-up, a paid renewal, a change of plan and a cancellation. */
  async "subscription-lifecycle"(stripe, values) {
    const shop = new Shop(stripe, values);
    const subscriber = new Subscriber(shop, shop.price("Basic", 900, true));
    await stripe.deliver();

    subscriber.pay(subscriber.renew());
    await stripe.deliver();

    subscriber.change({ price: shop.price("Pro", 2900, true, values.nextPrice) });
    await stripe.deliver();

    // Two events of one second, with different statuses: their times cannot order them.
    stripe.update(subscriber.id, { cancellation_details: { feedback: "unused" } });
    stripe.delete(subscriber.id);
  },

  /**
   * A free trial, a paid month, two more seats for half of it, another month, half of it refunded,
   * and a cancellation.
   */
  async "subscription-trial"(stripe, values) {
    const shop = new Shop(stripe, values);
    const subscriber = new Subscriber(shop, shop.price("Team", 900, true), values.trial ?? 14);
    await stripe.deliver();

    subscriber.pay(subscriber.renew());
    await stripe.deliver();

    subscriber.pay(subscriber.changeHalfway({ quantity: values.quantity + 2 }));
    await stripe.deliver();

    const charge = subscriber.pay(subscriber.renew());
    await stripe.deliver();

    if (charge) shop.refund(charge, Math.ceil(Number(charge.amount) / 2));
    stripe.delete(subscriber.id);
  },

  /** A renewal is declined twice, and paid at the third try. */
  async "payment-failure"(stripe, values) {
    const shop = new Shop(stripe, values);
    const subscriber = new Subscriber(shop, shop.price("Basic", 900, true));
    await stripe.deliver();

    const invoice = subscriber.renew();
    const payment = shop.startPayment(invoice.total, { invoice: invoice.id });
    for (const attempt_count of [1, 2]) {
      shop.decline(payment);
      stripe.update(invoice.id, { attempt_count }, { event: "invoice.payment_failed" });
      if (attempt_count === 1) stripe.update(subscriber.id, { status: "past_due" });
      await stripe.deliver();
    }

    subscriber.pay(invoice, payment);
    stripe.update(subscriber.id, { status: "active" });
  },

  /** An order gets two partial refunds. Then the rest is disputed, and the dispute is lost. */
  async "refund-and-dispute"(stripe, values) {
    const shop = new Shop(stripe, values);
    const charge = shop.order();
    const part = Math.min(1000, Math.floor(Number(charge.amount) / 4));
    for (const amount of [part, part]) {
      await stripe.deliver();
      shop.refund(charge, amount);
    }
    await stripe.deliver();

    const dispute = shop.dispute(charge, Number(charge.amount) - 2 * part);
    await stripe.deliver();

    stripe.update(dispute.id, { status: "lost" }, { event: "charge.dispute.closed" });
  },

  /**
   * Half of a subscription's first payment is refunded, and the refund fails. A dispute is lost, and then won after
   * all. A credit note puts a third of the payment on the customer's balance.
   */
  async "money-back-reversed"(stripe, values) {
    const shop = new Shop(stripe, values);
    const { invoice, charge } = new Subscriber(shop, shop.price("Basic", 900, true), 0).first;
    if (!charge) return;
    const amount = Number(charge.amount);
    await stripe.deliver();

    const refund = shop.refund(charge, Math.ceil(amount / 2));
    await stripe.deliver();

    stripe.update(refund.id, { status: "failed", failure_reason: "expired_or_canceled_card" });
    stripe.update(refund.id, {}, { event: "refund.failed" });
    const dispute = shop.dispute(charge, amount);
    for (const status of ["lost", "won"]) {
      await stripe.deliver();
      stripe.update(dispute.id, { status }, { event: "charge.dispute.closed" });
    }
    await stripe.deliver();

    const third = Math.ceil(amount / 3);
    stripe.create("credit_note", {
      invoice: invoice.id,
      customer: shop.customer.id,
      currency: shop.currency,
      status: "issued",
      type: "post_payment",
      amount: third,
      total: third,
      pre_payment_amount: 0,
      post_payment_amount: third,
      refunds: [],
    });
  },

  /** A seller finishes signing up, and gets two payouts. The bank sends the second one back after it has been paid. */
  async "connect-payout"(stripe, { account: id, metadata, email, price, quantity }) {
    const fields = { ...(id && { id }), email, metadata, charges_enabled: false, payouts_enabled: false };
    const account = stripe.create("account", fields, { event: false }).id;
    stripe.update(account, { charges_enabled: true, payouts_enabled: true });
    await stripe.deliver();

    const money = { amount: quantity * (price.amount ?? 4200), currency: price.currency ?? "usd", metadata };
    for (const returned of [false, true]) {
      stripe.create("transfer", { ...money, destination: account });
      const payout = stripe.create("payout", { ...money, status: "pending" }, { account });
      await stripe.deliver();

      stripe.update(payout.id, { status: "paid" }, { account, event: "payout.paid" });
      await stripe.deliver();
      if (returned)
        stripe.update(
          payout.id,
          { status: "failed", failure_code: "account_closed" },
          { account, event: "payout.failed" },
        );
    }
  },
} satisfies Record<string, (stripe: FakeAccount, values: Values) => unknown>;

export type ScenarioName = keyof typeof SCENARIOS;
