import type { JsonObject } from "../../util/json.js";
import type { FakeObject } from "./render.js";
import type { Shop } from "./shop.js";

const DAY = 24 * 3600;
const MONTH = 30 * DAY;

/** One subscription of a shop's customer, from its sign-up through Checkout. */
export class Subscriber {
  readonly id: string;
  #quantity: number;
  #period: { start: number; end: number };

  /** With no trial, it is `incomplete` and then `active` within one second. */
  constructor(
    private readonly shop: Shop,
    private price: FakeObject,
    trialDays = shop.values.trial ?? 0,
  ) {
    const { stripe, customer, currency, values } = shop;
    const session = shop.openCheckout(price);
    const status = trialDays > 0 ? "trialing" : "incomplete";
    const fields = { customer: customer.id, status, currency, metadata: values.metadata, cancel_at_period_end: false };
    const { id, created } = stripe.create("subscription", fields, { event: false });
    this.id = id;
    this.#quantity = values.quantity;
    this.#period = { start: created, end: created + (trialDays * DAY || MONTH) };
    const trial = trialDays > 0 && { trial_start: created, trial_end: this.#period.end };
    stripe.update(id, { items: this.#items(), ...trial }, { event: "customer.subscription.created" });

    const invoice = this.bill("subscription_create", trial ? 0 : undefined);
    this.pay(invoice);
    if (!trial) stripe.update(id, { status: "active", latest_invoice: invoice.id });
    shop.completeCheckout(session, { subscription: id, invoice: invoice.id, amount_total: invoice.total });
  }

  /** Begins the next month, and returns its open invoice. */
  renew(): FakeObject {
    this.#period = { start: this.#period.end, end: this.#period.end + MONTH };
    const invoice = this.bill("subscription_cycle");
    this.shop.stripe.update(this.id, { status: "active", items: this.#items(), latest_invoice: invoice.id });
    return invoice;
  }

  change({ price = this.price, quantity = this.#quantity }: { price?: FakeObject; quantity?: number }): void {
    [this.price, this.#quantity] = [price, quantity];
    this.shop.stripe.update(this.id, { items: this.#items() });
  }

  /** Returns the open invoice. */
  bill(reason: string, amount = this.shop.totalOf(this.price, this.#quantity)): FakeObject {
    const { stripe, customer, currency, values } = this.shop;
    const line = {
      id: stripe.newId("il"),
      object: "line_item",
      amount,
      currency,
      description: this.price.nickname,
      quantity: this.#quantity,
      period: this.#period,
      pricing: { type: "price_details", price_details: { price: this.price.id, product: this.price.product } },
      parent: {
        type: "subscription_item_details",
        subscription_item_details: { proration: reason === "subscription_update" },
      },
    };
    const { id } = stripe.create("invoice", {
      customer: customer.id,
      customer_email: values.email,
      status: "draft",
      billing_reason: reason,
      currency,
      attempt_count: 0,
      total: amount,
      amount_due: amount,
      amount_paid: 0,
      amount_remaining: amount,
      status_transitions: { paid_at: null },
      parent: {
        type: "subscription_details",
        subscription_details: { subscription: this.id, metadata: values.metadata },
      },
      lines: [line],
    });
    return stripe.update(id, { status: "open" }, { event: "invoice.finalized" });
  }

  /** `payment` is one that has been tried before. Returns the charge, unless the invoice is free. */
  pay({ id, total, created }: FakeObject, payment?: FakeObject): FakeObject | undefined {
    const { shop } = this;
    const charge = total === 0 ? undefined : shop.pay(payment ?? shop.startPayment(total, { invoice: id }));
    const paid = {
      status: "paid",
      amount_paid: total,
      amount_remaining: 0,
      attempt_count: Number(shop.stripe.get(id).attempt_count) + 1,
      status_transitions: { paid_at: created },
    };
    shop.stripe.update(id, paid, { event: "invoice.paid" });
    shop.stripe.update(id, {}, { event: "invoice.payment_succeeded" });
    return charge;
  }

  #items(): JsonObject[] {
    const { start: current_period_start, end: current_period_end } = this.#period;
    const item = { id: this.id.replace(/^[a-z]+/, "si"), object: "subscription_item", subscription: this.id };
    return [{ ...item, price: this.price, quantity: this.#quantity, current_period_start, current_period_end }];
  }
}
