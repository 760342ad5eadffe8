import { InboxError } from "../../util/errors.js";
import { suggest } from "../../util/validate.js";
import { FakeAccount } from "./account.js";
import type { FakeObject } from "./render.js";
import {
  bill,
  completeCheckout,
  itemsOf,
  markPaid,
  newCustomer,
  newPrice,
  openCheckout,
  settlePayment,
  signUp,
  startPayment,
} from "./shop.js";

export const SCENARIOS = {
  "checkout-card": payByCard,

  /** Two bank debits complete unpaid. Days later one succeeds and the other fails. */
  async "checkout-delayed-payment"(stripe) {
    const price = newPrice(stripe, "Teapot", 4200);
    const orders = [true, false].map((paid) => {
      const customer = newCustomer(stripe);
      const session = openCheckout(stripe, customer, price);
      const payment = startPayment(stripe, customer, price.unit_amount);
      stripe.update(payment.id, { status: "processing" }, { event: "payment_intent.processing" });
      completeCheckout(stripe, session, { payment_status: "unpaid", payment_intent: payment.id });
      return { session, payment, paid };
    });
    await stripe.deliver();

    for (const { session, payment, paid } of orders) {
      if (!paid) stripe.update(payment.id, { status: "requires_payment_method" }, { event: false });
      settlePayment(stripe, payment, paid);
      if (paid)
        stripe.update(session.id, { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
      else stripe.update(session.id, {}, { event: "checkout.session.async_payment_failed" });
    }
  },

  /** Sign-up, a paid renewal, a change of plan and a cancellation. */
  async "subscription-lifecycle"(stripe) {
    const [customer, basic, pro] = [
      newCustomer(stripe),
      newPrice(stripe, "Basic", 900, true),
      newPrice(stripe, "Pro", 2900, true),
    ];
    const subscription = signUp(stripe, customer, basic);
    await stripe.deliver();

    const invoice = renew(stripe, subscription, basic);
    settlePayment(stripe, startPayment(stripe, customer, basic.unit_amount, invoice.id));
    markPaid(stripe, invoice);
    await stripe.deliver();

    stripe.update(subscription.id, { items: itemsOf(subscription, pro, 1) });
    await stripe.deliver();

    stripe.delete(subscription.id);
  },

  /** A free trial, a paid month, two more seats with a proration, a month for three, half of it refunded, and a cancellation. */
  async "subscription-trial"(stripe) {
    const [customer, team] = [newCustomer(stripe), newPrice(stripe, "Team", 900, true)];
    const session = openCheckout(stripe, customer, team);
    const draft = stripe.create("subscription", { customer: customer.id, status: "trialing" }, { event: false });
    const subscription = stripe.update(
      draft.id,
      { items: itemsOf(draft, team, 0) },
      { event: "customer.subscription.created" },
    );
    const free = bill(stripe, subscription, team, "subscription_create", { amount: 0 });
    markPaid(stripe, free);
    completeCheckout(stripe, session, { amount_total: 0, subscription: subscription.id, invoice: free.id });

    const pay = async (reason: string, month: number, quantity: number, amount?: number): Promise<FakeObject> => {
      await stripe.deliver();
      stripe.update(subscription.id, { status: "active", items: itemsOf(subscription, team, month, quantity) });
      const invoice = bill(stripe, subscription, team, reason, { quantity, amount });
      const charge = settlePayment(stripe, startPayment(stripe, customer, invoice.total, invoice.id));
      markPaid(stripe, invoice);
      return charge;
    };
    await pay("subscription_cycle", 1, 1);
    await pay("subscription_update", 1, 3, 3);
    const { id, payment_intent } = await pay("subscription_cycle", 2, 3);
    await stripe.deliver();

    stripe.create("refund", { charge: id, payment_intent, currency: "usd", amount: 1350, status: "succeeded" });
    stripe.update(id, { amount_refunded: 1350 }, { event: "charge.refunded" });
    stripe.delete(subscription.id);
  },

  /** A renewal is declined twice, and paid at the third try. */
  async "payment-failure"(stripe) {
    const [customer, basic] = [newCustomer(stripe), newPrice(stripe, "Basic", 900, true)];
    const subscription = signUp(stripe, customer, basic);
    await stripe.deliver();

    const { id } = renew(stripe, subscription, basic);
    const payment = startPayment(stripe, customer, basic.unit_amount, id);
    for (const attempt_count of [1, 2]) {
      settlePayment(stripe, payment, false);
      stripe.update(id, { attempt_count }, { event: "invoice.payment_failed" });
      if (attempt_count === 1) stripe.update(subscription.id, { status: "past_due" });
      await stripe.deliver();
    }

    settlePayment(stripe, payment);
    markPaid(stripe, stripe.get(id));
    stripe.update(subscription.id, { status: "active" });
  },

  /** An order gets two partial refunds. Then the rest is disputed, and the dispute is lost. */
  async "refund-and-dispute"(stripe) {
    const charge = payByCard(stripe);
    const about = { charge: charge.id, payment_intent: charge.payment_intent, currency: "usd" };
    for (const amount_refunded of [1000, 2000]) {
      await stripe.deliver();
      stripe.create("refund", { ...about, amount: 1000, status: "succeeded" });
      stripe.update(charge.id, { amount_refunded }, { event: "charge.refunded" });
    }
    await stripe.deliver();

    stripe.update(charge.id, { disputed: true }, { event: false });
    const dispute = stripe.create("dispute", {
      ...about,
      amount: 2200,
      reason: "product_not_received",
      status: "needs_response",
    });
    stripe.update(dispute.id, {}, { event: "charge.dispute.funds_withdrawn" });
    await stripe.deliver();

    stripe.update(dispute.id, { status: "lost" }, { event: "charge.dispute.closed" });
  },
} satisfies Record<string, (stripe: FakeAccount) => unknown>;

export type ScenarioName = keyof typeof SCENARIOS;

export function findScenario<Fake extends FakeAccount>(
  scenario: string | ((stripe: Fake) => unknown),
): (stripe: Fake) => unknown {
  if (typeof scenario === "function") return scenario;
  const found = Object.entries(SCENARIOS).find(([name]) => name === scenario)?.[1];
  if (!found)
    throw new InboxError(
      "invalid_option",
      `There is no scenario "${scenario}". ${suggest(String(scenario), Object.keys(SCENARIOS))}`,
    );
  return found;
}

/** One order, paid at once. Returns the charge. */
function payByCard(stripe: FakeAccount): FakeObject {
  const [customer, price] = [newCustomer(stripe), newPrice(stripe, "Teapot", 4200)];
  const session = openCheckout(stripe, customer, price);
  const payment = startPayment(stripe, customer, price.unit_amount);
  const charge = settlePayment(stripe, payment);
  completeCheckout(stripe, session, { payment_intent: payment.id });
  return charge;
}

/** Returns the open invoice of the second month. */
function renew(stripe: FakeAccount, subscription: FakeObject, price: FakeObject): FakeObject {
  const invoice = bill(stripe, subscription, price, "subscription_cycle");
  stripe.update(subscription.id, { items: itemsOf(subscription, price, 1), latest_invoice: invoice.id });
  return invoice;
}
