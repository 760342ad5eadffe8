import type { JsonObject } from "../../util/json.js";
import type { FakeAccount } from "./account.js";
import type { FakeObject } from "./render.js";

// The small acts that scenarios are made of, each with the events that Stripe raises for it.

const EMAIL = "jenny.rosen@example.com";
const MONTH = 30 * 24 * 3600;

export function newCustomer(stripe: FakeAccount): FakeObject {
  return stripe.create("customer", { email: EMAIL, name: "Jenny Rosen" });
}

/** The catalogue is older than the scenario, so it raises no events. */
export function newPrice(stripe: FakeAccount, name: string, amount: number, monthly = false): FakeObject {
  const product = stripe.create("product", { name, active: true }, { event: false });
  const recurring = monthly ? { interval: "month", interval_count: 1 } : null;
  const fields = {
    product: product.id,
    lookup_key: name.toLowerCase(),
    nickname: name,
    unit_amount: amount,
    currency: "usd",
    active: true,
    recurring,
  };
  return stripe.create("price", { ...fields, type: monthly ? "recurring" : "one_time" }, { event: false });
}

export function openCheckout(stripe: FakeAccount, customer: FakeObject, price: FakeObject): FakeObject {
  const amounts = { amount_subtotal: price.unit_amount, amount_total: price.unit_amount, currency: "usd" };
  return stripe.create("checkout.session", {
    ...amounts,
    mode: price.recurring ? "subscription" : "payment",
    status: "open",
    payment_status: "unpaid",
    customer: customer.id,
    customer_details: { email: EMAIL, name: customer.name },
    client_reference_id: "user_1",
    payment_intent: null,
    subscription: null,
    line_items: [
      { id: stripe.newId("li"), object: "item", description: price.nickname, price, quantity: 1, ...amounts },
    ],
  });
}

export function completeCheckout(stripe: FakeAccount, session: FakeObject, fields: JsonObject): void {
  stripe.update(
    session.id,
    { status: "complete", payment_status: "paid", ...fields },
    { event: "checkout.session.completed" },
  );
}

/** With an invoice, the payment is that invoice's. */
export function startPayment(stripe: FakeAccount, customer: FakeObject, amount: unknown, invoice?: string): FakeObject {
  const id = stripe.newId("pi");
  if (invoice) stripe.update(invoice, { payment_intent: id }, { event: false });
  return stripe.create("payment_intent", {
    id,
    customer: customer.id,
    amount,
    amount_received: 0,
    capture_method: "automatic_async",
    currency: "usd",
    status: "requires_payment_method",
    latest_charge: null,
    client_secret: stripe.newId(`${id}_secret`),
  });
}

/** Returns the charge. */
export function settlePayment(stripe: FakeAccount, { id, customer, amount }: FakeObject, paid = true): FakeObject {
  const charge = stripe.create(
    "charge",
    {
      customer,
      payment_intent: id,
      amount,
      amount_refunded: 0,
      currency: "usd",
      paid,
      refunded: false,
      disputed: false,
      status: paid ? "succeeded" : "failed",
      failure_code: paid ? null : "card_declined",
      billing_details: { email: EMAIL },
    },
    { event: paid ? "charge.succeeded" : "charge.failed" },
  );
  if (paid)
    stripe.update(
      id,
      { status: "succeeded", amount_received: amount, latest_charge: charge.id, last_payment_error: null },
      { event: "payment_intent.succeeded" },
    );
  else
    stripe.update(
      id,
      { latest_charge: charge.id, last_payment_error: { code: "card_declined" } },
      { event: "payment_intent.payment_failed" },
    );
  return charge;
}

/** The items of a subscription to one price, in its `month`th period, counted from 0. */
export function itemsOf({ id, created }: FakeObject, price: FakeObject, month: number, quantity = 1): JsonObject[] {
  const start = created + month * MONTH;
  return [
    {
      id: id.replace(/^[a-z]+/, "si"),
      object: "subscription_item",
      subscription: id,
      price,
      quantity,
      current_period_start: start,
      current_period_end: start + MONTH,
    },
  ];
}

/** A subscription through Checkout. It is `incomplete` and then `active` within one second. */
export function signUp(stripe: FakeAccount, customer: FakeObject, price: FakeObject): FakeObject {
  const session = openCheckout(stripe, customer, price);
  const draft = stripe.create(
    "subscription",
    { customer: customer.id, status: "incomplete", currency: "usd", cancel_at_period_end: false },
    { event: false },
  );
  const subscription = stripe.update(
    draft.id,
    { items: itemsOf(draft, price, 0) },
    { event: "customer.subscription.created" },
  );
  const invoice = bill(stripe, subscription, price, "subscription_create");
  settlePayment(stripe, startPayment(stripe, customer, price.unit_amount, invoice.id));
  markPaid(stripe, invoice);
  stripe.update(subscription.id, { status: "active", latest_invoice: invoice.id });
  completeCheckout(stripe, session, { subscription: subscription.id, invoice: invoice.id });
  return subscription;
}

export function bill(
  stripe: FakeAccount,
  subscription: FakeObject,
  price: FakeObject,
  reason: string,
  { quantity = 1, amount = quantity * Number(price.unit_amount) }: { quantity?: number; amount?: number } = {},
): FakeObject {
  const pricing = { type: "price_details", price_details: { price: price.id, product: price.product } };
  const { id } = stripe.create("invoice", {
    customer: subscription.customer,
    customer_email: EMAIL,
    status: "draft",
    billing_reason: reason,
    currency: "usd",
    attempt_count: 0,
    total: amount,
    amount_due: amount,
    amount_paid: 0,
    amount_remaining: amount,
    status_transitions: { paid_at: null },
    parent: { type: "subscription_details", subscription_details: { subscription: subscription.id, metadata: {} } },
    lines: [
      {
        id: stripe.newId("il"),
        object: "line_item",
        amount,
        currency: "usd",
        description: price.nickname,
        quantity,
        pricing,
        parent: {
          type: "subscription_item_details",
          subscription_item_details: { proration: reason === "subscription_update" },
        },
      },
    ],
  });
  return stripe.update(id, { status: "open" }, { event: "invoice.finalized" });
}

export function markPaid(stripe: FakeAccount, { id, total, created, attempt_count }: FakeObject): void {
  const paid = {
    status: "paid",
    amount_paid: total,
    amount_remaining: 0,
    attempt_count: Number(attempt_count) + 1,
    status_transitions: { paid_at: created },
  };
  stripe.update(id, paid, { event: "invoice.paid" });
  stripe.update(id, {}, { event: "invoice.payment_succeeded" });
}
