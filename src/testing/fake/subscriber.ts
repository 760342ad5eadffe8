import { SDK_VERSION } from "../../stripe/versions.js";
import { at, type JsonObject } from "../../util/json.js";
import { isBeforeBasil } from "./api-versions.js";
import type { FakeObject } from "./render.js";
import type { Shop } from "./shop.js";

const DAY = 24 * 3600;

interface Plan {
  price?: FakeObject;
  quantity?: number;
}

/** One subscription of a shop's customer, from its sign-up through Checkout. */
export class Subscriber {
  readonly id: string;
  /** The sign-up's invoice, and its charge unless it was free. */
  readonly first: { invoice: FakeObject; charge: FakeObject | undefined };
  #quantity: number;
  #period: { start: number; end: number };

  /** Since basil, Checkout takes the money first. Before, the subscription was `incomplete` until it was paid. */
  constructor(
    private readonly shop: Shop,
    private price: FakeObject,
    trialDays = shop.values.trial ?? 0,
  ) {
    const { stripe, customer, currency, values } = shop;
    const session = shop.openCheckout(price);
    const isFree = trialDays > 0 || session.amount_total === 0;
    const saved = { setup_future_usage: "off_session", metadata: {} };
    const payment = isFree ? undefined : shop.startPayment(session.amount_total, saved);
    const paysLast = payment && isBeforeBasil(SDK_VERSION);
    let charge = payment && !paysLast ? shop.pay(payment) : undefined;

    const status = trialDays > 0 ? "trialing" : paysLast ? "incomplete" : "active";
    const fields = { customer: customer.id, status, currency, metadata: values.metadata, cancel_at_period_end: false };
    const { id, created } = stripe.create("subscription", fields, { event: false });
    this.id = id;
    this.#quantity = values.quantity;
    this.#period = { start: created, end: trialDays > 0 ? created + trialDays * DAY : this.#periodEnd(created) };
    const trial = trialDays > 0 && { trial_start: created, trial_end: this.#period.end };
    const line = this.#line(trial ? 0 : Number(price.unit_amount));
    const latest_invoice = stripe.newId("in");
    stripe.update(id, { items: this.#items(), latest_invoice, ...trial }, { event: "customer.subscription.created" });

    const invoice = this.#bill("subscription_create", [line], { id: latest_invoice, payment_intent: payment?.id });
    if (paysLast) charge = shop.pay(payment);
    this.#markPaid(invoice);
    if (paysLast) stripe.update(id, { status: "active" });
    shop.completeCheckout(session, { subscription: id, invoice: invoice.id, amount_total: invoice.total });
    this.first = { invoice, charge };
  }

  /** Begins the next period, and returns its open invoice. */
  renew(): FakeObject {
    this.#period = { start: this.#period.end, end: this.#periodEnd(this.#period.end) };
    const invoice = this.#bill("subscription_cycle", [this.#line(Number(this.price.unit_amount))]);
    this.shop.stripe.update(this.id, { status: "active", items: this.#items(), latest_invoice: invoice.id });
    return invoice;
  }

  /** With no proration. */
  change({ price = this.price, quantity = this.#quantity }: Plan): void {
    [this.price, this.#quantity] = [price, quantity];
    this.shop.stripe.update(this.id, { items: this.#items() });
  }

  /** Returns the open invoice, which credits the unused half of the period and charges for the new plan. */
  changeHalfway(plan: Plan): FakeObject {
    const credit = this.#prorationLine(-1);
    this.change(plan);
    return this.#bill("subscription_update", [credit, this.#prorationLine(1)]);
  }

  /** `payment` is one that has been tried before. Returns the charge, unless the invoice is free. */
  pay(invoice: FakeObject, payment?: FakeObject): FakeObject | undefined {
    const { shop } = this;
    const { id, total } = invoice;
    const charge = total === 0 ? undefined : shop.pay(payment ?? shop.startPayment(total, { invoice: id }));
    this.#markPaid(invoice);
    return charge;
  }

  /** Returns the open invoice. */
  #bill(reason: string, lines: JsonObject[], fields: JsonObject = {}): FakeObject {
    const { stripe, customer, currency, values } = this.shop;
    const total = lines.reduce((sum, { amount }) => sum + Number(amount), 0);
    const { id } = stripe.create("invoice", {
      customer: customer.id,
      customer_email: values.email,
      status: "draft",
      billing_reason: reason,
      currency,
      attempt_count: 0,
      total,
      amount_due: total,
      amount_paid: 0,
      amount_remaining: total,
      pre_payment_credit_notes_amount: 0,
      post_payment_credit_notes_amount: 0,
      status_transitions: { paid_at: null },
      parent: {
        type: "subscription_details",
        subscription_details: { subscription: this.id, metadata: values.metadata },
      },
      lines,
      ...fields,
    });
    return stripe.update(id, { status: "open" }, { event: "invoice.finalized" });
  }

  #markPaid({ id, total }: FakeObject): void {
    const { stripe } = this.shop;
    const paid = {
      status: "paid",
      amount_paid: total,
      amount_remaining: 0,
      attempt_count: Number(stripe.get(id).attempt_count) + 1,
      status_transitions: { paid_at: stripe.now() },
    };
    stripe.update(id, paid, { event: "invoice.paid" });
    stripe.update(id, {}, { event: "invoice.payment_succeeded" });
  }

  /** A trial's line has no flag: only its unit amount is 0. A proration has no unit amount. */
  #line(unitAmount: number | null, credited_items: JsonObject | null = null): JsonObject {
    return {
      id: this.shop.stripe.newId("il"),
      object: "line_item",
      amount: this.#quantity * (unitAmount ?? 0),
      currency: this.shop.currency,
      description: this.price.nickname,
      quantity: this.#quantity,
      period: this.#period,
      pricing: {
        type: "price_details",
        price_details: { price: this.price.id, product: this.price.product },
        unit_amount_decimal: unitAmount?.toString() ?? null,
      },
      parent: {
        type: "subscription_item_details",
        subscription_item_details: {
          subscription: this.id,
          proration: unitAmount === null,
          proration_details: { credited_items },
        },
      },
    };
  }

  #prorationLine(sign: 1 | -1): JsonObject {
    const { start, end } = this.#period;
    const amount = sign * Math.round(this.shop.totalOf(this.price, this.#quantity) / 2);
    const credited =
      sign < 0 ? { invoice: this.shop.stripe.get(this.id).latest_invoice, invoice_line_items: [] } : null;
    return { ...this.#line(null, credited), amount, period: { start: (start + end) / 2, end } };
  }

  /** A period that begins on the 31st ends on the last day of a shorter month. */
  #periodEnd(start: number): number {
    const end = new Date(start * 1000);
    const day = end.getUTCDate();
    end.setUTCMonth(end.getUTCMonth() + (at(this.price, "recurring", "interval") === "year" ? 12 : 1));
    if (end.getUTCDate() !== day) end.setUTCDate(0);
    return end.getTime() / 1000;
  }

  #items(): JsonObject[] {
    const { start: current_period_start, end: current_period_end } = this.#period;
    const item = { id: this.id.replace(/^[a-z]+/, "si"), object: "subscription_item", subscription: this.id };
    return [{ ...item, price: this.price, quantity: this.#quantity, current_period_start, current_period_end }];
  }
}
