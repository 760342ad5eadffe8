import type { FakeAccount } from "./account.js";
import { merchant, type PriceOptions } from "./merchant/merchant.js";
import type { HowPaid } from "./merchant/payment.js";
import type { Values } from "./values.js";

/** A merchant whose prices and customers have the scenario's values. */
export function shopWith(stripe: FakeAccount, values: Values) {
  const { reference, quantity, metadata, email, beforeBasil } = values;
  const acts = merchant(stripe, { beforeBasil });
  const currency = values.price.currency ?? "usd";
  // A scenario's further customers are others than the one that the values describe.
  let id = values.customer;
  function customer(): string {
    const made = acts.customer({ ...(id && { id }), email, name: "Jenny Rosen" });
    id = undefined;
    return made.id;
  }
  const plan = (name: string, amount: number, own: PriceOptions = values.price) =>
    acts.price({
      ...own,
      name,
      currency,
      amount: own.amount ?? amount,
      lookupKey: own.lookupKey ?? name.toLowerCase(),
    });
  const teapot = () => plan("Teapot", 4200, { ...values.price, interval: null });
  return {
    ...acts,
    plan,
    signUp: (name: string, trialDays = values.trial) =>
      acts.subscribe(reference, { customer: customer(), price: plan(name, 900), quantity, metadata, trialDays }),
    buy: (how?: HowPaid) =>
      acts.order(reference, {
        customer: customer(),
        price: teapot(),
        quantity,
        metadata,
        paymentMetadata: metadata,
        ...how,
      }),
    beginPayment() {
      const amount = quantity * (values.price.amount ?? 4200);
      return acts.elements({ customer: customer(), amount, currency, metadata, open: true });
    },
  };
}

/** Each calls `deliver()` wherever time passes. With a price of 0, each leaves out what needs money. */
export const SCENARIOS = {
  "checkout-card": (stripe, values) => shopWith(stripe, values).buy(),

  /** Two bank debits complete unpaid. Days later one succeeds and the other fails. */
  async "checkout-delayed-payment"(stripe, values) {
    const shop = shopWith(stripe, values);
    const [first, second] = [shop.buy({ debit: true }), shop.buy({ debit: true })];
    if (!first.intent) return;
    await stripe.deliver();

    first.succeed();
    second.fail();
  },

  /**
   * Two cards are only authorised. Later one is captured and the other released, with no event of a Checkout Session.
   */
  async "checkout-manual-capture"(stripe, values) {
    const shop = shopWith(stripe, values);
    const [first, second] = [shop.buy({ hold: true }), shop.buy({ hold: true })];
    if (!first.intent) return;
    await stripe.deliver();

    first.capture();
    second.release();
  },

  /** The application's own PaymentIntent, as with Elements. The first card is declined, and the second pays. */
  async "elements-payment"(stripe, values) {
    const payment = shopWith(stripe, values).beginPayment();
    payment.decline();
    await stripe.deliver();

    payment.pay();
  },

  /** Sign-up, a paid renewal, a change of plan and a cancellation. */
  async "subscription-lifecycle"(stripe, values) {
    const shop = shopWith(stripe, values);
    const subscription = shop.signUp("Basic");
    await stripe.deliver();

    subscription.renew();
    await stripe.deliver();

    subscription.change({ price: shop.plan("Pro", 2900, values.nextPrice), prorate: false });
    await stripe.deliver();

    // Two events of one second, with different statuses: their times cannot order them.
    stripe.update(subscription.id, { cancellation_details: { comment: null, feedback: "unused", reason: null } });
    subscription.cancel();
  },

  /**
   * A free trial, a paid month, two more seats for half of it, another month, half of it refunded,
   * and a cancellation.
   */
  async "subscription-trial"(stripe, values) {
    const shop = shopWith(stripe, values);
    const subscription = shop.signUp("Team", values.trial ?? 14);
    await stripe.deliver();

    subscription.renew();
    await stripe.deliver();

    subscription.change({ quantity: values.quantity + 2, left: 0.5 });
    await stripe.deliver();

    const renewal = subscription.renew();
    await stripe.deliver();

    if (renewal.charge) shop.refund(renewal, Math.ceil(renewal.amount / 2));
    subscription.cancel();
  },

  /** A renewal is declined twice, and paid at the third try. */
  async "payment-failure"(stripe, values) {
    const subscription = shopWith(stripe, values).signUp("Basic");
    await stripe.deliver();

    const renewal = subscription.renew({ open: true });
    if (!renewal.intent) return;
    for (const act of [renewal.decline, renewal.decline]) {
      act();
      await stripe.deliver();
    }

    renewal.pay();
  },

  /** An order gets two partial refunds. Then the rest is disputed, and the dispute is lost. */
  async "refund-and-dispute"(stripe, values) {
    const shop = shopWith(stripe, values);
    const order = shop.buy();
    const part = Math.min(1000, Math.floor(order.amount / 4));
    if (part === 0) return;
    for (const amount of [part, part]) {
      await stripe.deliver();
      shop.refund(order, amount);
    }
    await stripe.deliver();

    const dispute = shop.dispute(order, order.amount - 2 * part);
    await stripe.deliver();

    dispute.lose();
  },

  /**
   * Half of a subscription's first payment is refunded, and the refund fails. A dispute is lost, and then won after
   * all. A credit note puts a third of the payment on the customer's balance.
   */
  async "money-back-reversed"(stripe, values) {
    const shop = shopWith(stripe, values);
    const { first } = shop.signUp("Basic", 0);
    if (!first.charge) return;
    await stripe.deliver();

    const refund = shop.refund(first, Math.ceil(first.amount / 2));
    await stripe.deliver();

    refund.fail();
    const dispute = shop.dispute(first);
    for (const end of [dispute.lose, dispute.win]) {
      await stripe.deliver();
      end();
    }
    await stripe.deliver();

    shop.creditNote(first, Math.ceil(first.amount / 3));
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
