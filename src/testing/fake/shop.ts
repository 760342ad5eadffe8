import type { JsonObject } from "../../util/json.js";
import type { FakeAccount } from "./account.js";
import type { FakeObject } from "./render.js";
import type { Values } from "./values.js";

/**
 * One customer's dealings: the small acts that scenarios are made of, each with the events that Stripe raises for it.
 */
export class Shop {
  readonly customer: FakeObject;
  readonly currency: string;

  /** `nth` tells a scenario's further customers from the one that the values describe. */
  constructor(
    readonly stripe: FakeAccount,
    readonly values: Values,
    nth = 0,
  ) {
    const id = nth === 0 && values.customer ? { id: values.customer } : {};
    this.customer = stripe.create("customer", { ...id, email: values.email, name: "Jenny Rosen" });
    this.currency = values.price.currency ?? "usd";
  }

  /** The catalogue is older than the scenario, so it raises no events. */
  price(name: string, amount: number, recurring = false, own = this.values.price): FakeObject {
    const product = this.stripe.create(
      "product",
      { ...(own.product && { id: own.product }), name, active: true },
      { event: false },
    );
    const fields = {
      ...(own.id && { id: own.id }),
      product: product.id,
      lookup_key: own.lookupKey ?? name.toLowerCase(),
      nickname: name,
      unit_amount: own.amount ?? amount,
      currency: this.currency,
      active: true,
      billing_scheme: "per_unit",
      recurring: recurring ? { interval: own.interval ?? "month", interval_count: 1, usage_type: "licensed" } : null,
      type: recurring ? "recurring" : "one_time",
    };
    return this.stripe.create("price", fields, { event: false });
  }

  totalOf(price: FakeObject, quantity = this.values.quantity): number {
    return quantity * Number(price.unit_amount);
  }

  openCheckout(price: FakeObject): FakeObject {
    const { email, reference, metadata, quantity } = this.values;
    const amounts = {
      amount_subtotal: this.totalOf(price),
      amount_total: this.totalOf(price),
      currency: this.currency,
    };
    return this.stripe.create("checkout.session", {
      ...amounts,
      mode: price.recurring ? "subscription" : "payment",
      status: "open",
      payment_status: "unpaid",
      customer: this.customer.id,
      customer_details: { email, name: this.customer.name },
      client_reference_id: reference,
      metadata,
      payment_intent: null,
      subscription: null,
      line_items: [
        { id: this.stripe.newId("li"), object: "item", description: price.nickname, price, quantity, ...amounts },
      ],
    });
  }

  completeCheckout(session: FakeObject, fields: JsonObject): void {
    const complete = { status: "complete", payment_status: "paid", ...fields };
    this.stripe.update(session.id, complete, { event: "checkout.session.completed" });
  }

  /** With an invoice, the payment is that invoice's. */
  startPayment(amount: unknown, { invoice, ...fields }: JsonObject & { invoice?: string } = {}): FakeObject {
    const id = this.stripe.newId("pi");
    if (invoice) this.stripe.update(invoice, { payment_intent: id }, { event: false });
    return this.stripe.create("payment_intent", {
      id,
      customer: this.customer.id,
      amount,
      amount_received: 0,
      capture_method: "automatic_async",
      currency: this.currency,
      status: "requires_payment_method",
      latest_charge: null,
      payment_method_types: ["card"],
      setup_future_usage: null,
      metadata: invoice ? {} : this.values.metadata,
      client_secret: this.stripe.newId(`${id}_secret`),
      ...fields,
    });
  }

  /** Only the charge. Its PaymentIntent is left as it is. */
  charge({ id, amount, payment_method_types }: FakeObject, paid: boolean, captured = paid): FakeObject {
    const fields = {
      customer: this.customer.id,
      payment_intent: id,
      amount,
      amount_captured: 0,
      amount_refunded: 0,
      balance_transaction: null,
      payment_method_details: { type: String(payment_method_types) },
      currency: this.currency,
      paid,
      captured,
      ...(captured && this.captured(amount)),
      refunded: false,
      disputed: false,
      status: paid ? "succeeded" : "failed",
      failure_code: paid ? null : "card_declined",
      billing_details: { email: this.values.email },
    };
    return this.stripe.create("charge", fields, { event: paid ? "charge.succeeded" : "charge.failed" });
  }

  /** What a charge has once its money is taken. */
  captured(amount: unknown): JsonObject {
    const transaction = { id: this.stripe.newId("txn"), object: "balance_transaction", created: this.stripe.now() };
    const balance_transaction = { ...transaction, amount, currency: this.currency };
    return { captured: true, amount_captured: amount, balance_transaction };
  }

  /** Returns the charge. */
  pay(payment: FakeObject, charge = this.charge(payment, true)): FakeObject {
    const paid = {
      status: "succeeded",
      amount_received: payment.amount,
      latest_charge: charge.id,
      last_payment_error: null,
    };
    this.stripe.update(payment.id, paid, { event: "payment_intent.succeeded" });
    return charge;
  }

  decline(payment: FakeObject): void {
    const declined = { latest_charge: this.charge(payment, false).id, last_payment_error: { code: "card_declined" } };
    this.stripe.update(payment.id, declined, { event: "payment_intent.payment_failed" });
  }

  /** One order through Checkout, paid at once. Returns the charge. */
  order(): FakeObject {
    const session = this.openCheckout(this.price("Teapot", 4200));
    const payment = this.startPayment(session.amount_total);
    const charge = this.pay(payment);
    this.completeCheckout(session, { payment_intent: payment.id });
    return charge;
  }

  /** Returns the refund. */
  refund({ id, payment_intent }: FakeObject, amount: number): FakeObject {
    const amount_refunded = Number(this.stripe.get(id).amount_refunded) + amount;
    this.stripe.update(id, { amount_refunded }, { event: "charge.refunded" });
    const fields = { charge: id, payment_intent, currency: this.currency, amount, status: "succeeded" };
    return this.stripe.create("refund", fields);
  }

  /** Returns the open dispute. */
  dispute({ id, payment_intent }: FakeObject, amount: number): FakeObject {
    const fields = { charge: id, payment_intent, currency: this.currency, amount, status: "needs_response" };
    const dispute = this.stripe.create("dispute", { ...fields, reason: "product_not_received" });
    return this.stripe.update(dispute.id, {}, { event: "charge.dispute.funds_withdrawn" });
  }
}
