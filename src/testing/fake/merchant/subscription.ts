import { at, type JsonObject } from "../../../util/json.js";
import type { FakeObject } from "../render.js";
import { completeCheckout, openCheckout, type Basket } from "./checkout.js";
import { amountOf, bill, issue, newInvoice, settle, type HowBilled, type Invoice, type Line } from "./invoice.js";
import { checkOptions } from "./options.js";
import { createIntent, createMethod, methodType } from "./payment.js";
import { refuse, type Records } from "./records.js";
import { whole } from "./whole.js";

const DAY = 86_400;

export interface SignUpOptions {
  trialDays?: number;
  /** A coupon that lasts for ever. */
  percentOff?: number;
  /** The first payment is a bank debit. */
  debit?: boolean;
  /** Checkout has only taken the money, until `complete()`. It makes no difference before basil. */
  lag?: boolean;
}

export interface PlanChange extends HowBilled {
  price?: FakeObject;
  quantity?: number;
  /** The share of the period that is left, from 0 to 1. By default, the fake's clock decides. */
  left?: number;
}

export interface Subscription {
  id: string;
  customer: string;
  session: string;
  /** The sign-up's invoice. */
  first: Invoice;
  complete: () => void;
  /** Begins the next period, and bills it. `usage` is a metered price's quantity. `extra` adds a one-off amount. */
  renew: (how?: HowBilled & { usage?: number; extra?: number }) => Invoice;
  /** Bills a credit and a charge for the rest of the period: now, with the next renewal, or never. */
  change: {
    (how: PlanChange & { prorate?: true }): Invoice;
    (how: PlanChange & { prorate: "later" | false }): undefined;
  };
  /** Begins a new cycle, and credits the rest of the old one. */
  restart: (how?: PlanChange) => Invoice;
  /** With `atPeriodEnd`, it only announces the end. Call it again when that comes. */
  cancel: (how?: { atPeriodEnd?: boolean }) => void;
}

/** A period that begins on the 31st ends on the last day of a shorter month. */
function periodFrom(start: number, { recurring }: FakeObject): { start: number; end: number } {
  const [interval, count] = [at(recurring, "interval"), Number(at(recurring, "interval_count"))];
  if (interval === "day" || interval === "week")
    return { start, end: start + count * (interval === "day" ? 1 : 7) * DAY };
  const end = new Date(start * 1000);
  const day = end.getUTCDate();
  end.setUTCMonth(end.getUTCMonth() + count * (interval === "year" ? 12 : 1));
  if (end.getUTCDate() !== day) end.setUTCDate(0);
  return { start, end: end.getTime() / 1000 };
}

/** The older form of a recurring price, which Stripe still sends beside it. */
function planOf(price: FakeObject): JsonObject {
  const { id, active, billing_scheme, created, currency, livemode, metadata, nickname, product } = price;
  const shared = { id, active, billing_scheme, created, currency, livemode, metadata, nickname, product };
  const amounts = { amount: price.unit_amount, amount_decimal: price.unit_amount_decimal };
  return whole("plan", { ...shared, ...amounts, ...Object(price.recurring) });
}

function recurring(price: FakeObject): FakeObject {
  return price.recurring ? price : refuse(`a subscription needs a price with an interval, and ${price.id} has none.`);
}

/** Since basil, Checkout takes the money first. Before, the subscription was `incomplete` until it was paid. */
export function subscribe(
  records: Records,
  basket: Basket & { customer: string },
  { trialDays = 0, percentOff = 0, debit = false, lag = false }: SignUpOptions,
  oneOffPrice: (amount: number) => FakeObject,
): Subscription {
  const { create, update, get, find, now, newId, beforeBasil } = records;
  const { customer, metadata } = basket;
  const [id, itemId] = [newId("sub"), newId("si")];
  const item = { subscription: id, subscription_item: itemId, invoice_item: null };
  const subscription_details = { subscription: id, metadata };
  const parent = { type: "subscription_details", quote_details: null, subscription_details };
  let [price, quantity] = [recurring(basket.price), basket.quantity];
  let [period, created] = [{ start: 0, end: 0 }, 0];
  /** Prorations for the next invoice. */
  let waiting: Line[] = [];

  const { currency } = price;
  const isMetered = (): boolean => at(price, "recurring", "usage_type") === "metered";
  const discountOn = (amount: number): number => Math.round((amount * percentOff) / 100);

  function periodLine(fields: Partial<Line> = {}): Line {
    const line = { price, quantity, period, item, ...fields };
    return { ...line, discount: discountOn(amountOf(line)) };
  }

  /** A proration's amount has the discount in it already. */
  function prorationLine(sign: 1 | -1, start: number): Line {
    const full = amountOf({ price, quantity });
    const amount = sign * Math.round(((full - discountOn(full)) * (period.end - start)) / (period.end - period.start));
    const credited_items = sign < 0 ? { invoice: get(id).latest_invoice, invoice_line_items: [] } : null;
    const proration = { ...item, proration: true, invoice_item: newId("ii"), proration_details: { credited_items } };
    return { price, quantity, unit: null, amount: amount || 0, period: { start, end: period.end }, item: proration };
  }

  /** Returns when it changes, and the credit for the old plan. */
  function changePlan({ left, ...next }: PlanChange): [number, Line] {
    const { start, end } = period;
    running();
    const time = left === undefined ? Math.min(Math.max(now(), start), end) : Math.round(end - left * (end - start));
    const credit = prorationLine(-1, time);
    [price, quantity] = [recurring(next.price ?? price), next.quantity ?? quantity];
    return [time, credit];
  }

  function planFields(): JsonObject {
    const times = { created, current_period_start: period.start, current_period_end: period.end };
    const plan = { plan: planOf(price), ...(!isMetered() && { quantity }) };
    return { ...plan, items: [whole("subscription_item", { id: itemId, subscription: id, price, ...plan, ...times })] };
  }

  function running(): FakeObject {
    const subscription = find(id) ?? refuse(`${id} does not exist until complete() is called.`);
    return subscription.status === "canceled" ? refuse(`${id} has been cancelled. Subscribe again.`) : subscription;
  }

  function invoice(billing_reason: string, lines: Line[], { open, debit }: HowBilled): Invoice {
    const { status: before, default_payment_method: payment_method } = running();
    const status = before === "past_due" || before === "unpaid" ? before : "active";
    const [latest_invoice, all] = [newId("in"), [...waiting, ...lines]];
    waiting = [];
    update(id, { status, latest_invoice, ...planFields() }, "customer.subscription.updated");
    return bill(records, { id: latest_invoice, customer }, all, {
      billing_reason,
      parent,
      payment_method,
      open,
      debit,
    });
  }

  const full = trialDays || isMetered() ? 0 : amountOf({ price, quantity });
  const total = full - discountOn(full);
  const payment_method_types = [methodType(currency, debit)];
  const total_details = { amount_discount: discountOn(full), amount_shipping: 0, amount_tax: 0 };
  const session = openCheckout(records, basket, total, { payment_method_types, total_details });
  const intent = total > 0 ? newId("pi") : null;
  const markPaid = (): void =>
    update(
      session,
      { payment_status: "paid" },
      get(session).status === "complete" && "checkout.session.async_payment_succeeded",
    );
  const first = newInvoice(
    records,
    { id: newId("in"), customer, session, intent },
    { paid: markPaid, failed: () => (first.void(), update(session, {}, "checkout.session.async_payment_failed")) },
  );

  /** Returns the payment method that is saved. */
  function takeMoney(): unknown {
    if (!intent) return createMethod(records, methodType(currency, debit), customer, true).id;
    const saves = { setup_future_usage: "off_session", description: "Subscription creation" };
    createIntent(records, intent, { amount: total, currency, customer, payment_method_types, ...saves });
    first.pay({ debit });
    return get(intent).payment_method;
  }

  const paysLast = beforeBasil && total > 0;
  const default_payment_method = paysLast ? null : takeMoney();

  function complete(): void {
    if (created) return;
    created = now();
    period = trialDays ? { start: created, end: created + trialDays * DAY } : periodFrom(created, price);
    const fields = {
      id,
      customer,
      currency,
      metadata,
      default_payment_method,
      latest_invoice: first.id,
      ...planFields(),
      status: trialDays ? "trialing" : paysLast ? "incomplete" : "active",
      start_date: created,
      billing_cycle_anchor: trialDays ? period.end : created,
      ...(trialDays && { trial_start: created, trial_end: period.end }),
    };
    create("subscription", fields, "customer.subscription.created");
    const line = periodLine(trialDays ? { unit: 0 } : isMetered() ? { quantity: 0 } : {});
    issue(records, first, [line], { billing_reason: "subscription_create", parent });
    if (paysLast)
      update(id, { status: "active", default_payment_method: takeMoney() }, "customer.subscription.updated");
    else if (!intent || get(intent).status === "succeeded") {
      settle(records, first);
      markPaid();
    }
    completeCheckout(records, session, { subscription: id, invoice: first.id });
  }
  if (!lag || beforeBasil) complete();

  function change(how: PlanChange & { prorate?: true }): Invoice;
  function change(how: PlanChange & { prorate: "later" | false }): undefined;
  function change({ prorate = true, ...how }: PlanChange & { prorate?: boolean | "later" }): Invoice | undefined {
    checkOptions("change", { prorate, ...how });
    const [time, credit] = changePlan(how);
    if (prorate) waiting.push(credit, prorationLine(1, time));
    if (prorate === true) return invoice("subscription_update", [], how);
    update(id, planFields(), "customer.subscription.updated");
    return undefined;
  }

  return {
    id,
    customer,
    session,
    first,
    complete,
    change,
    renew({ usage = 0, extra, ...how } = {}) {
      checkOptions("renew", { usage, extra, ...how });
      if (running().cancel_at_period_end) refuse(`${id} ends with this period. Call cancel() for that.`);
      const ended = period;
      period = periodFrom(ended.end, price);
      const line = periodLine(isMetered() ? { quantity: usage, period: ended } : {});
      return invoice("subscription_cycle", extra ? [{ price: oneOffPrice(extra) }, line] : [line], how);
    },
    restart(how = {}) {
      checkOptions("restart", how);
      const [time, credit] = changePlan(how);
      period = periodFrom(time, price);
      update(id, { billing_cycle_anchor: time });
      return invoice("subscription_update", [credit, periodLine()], how);
    },
    cancel({ atPeriodEnd } = {}) {
      const { canceled_at, cancellation_details: details } = running();
      const cancellation_details = { ...Object(details), reason: "cancellation_requested" };
      const asked = { canceled_at: canceled_at ?? now(), cancellation_details };
      const announced = { ...asked, cancel_at_period_end: true, cancel_at: period.end };
      if (atPeriodEnd) update(id, announced, "customer.subscription.updated");
      else update(id, { ...asked, status: "canceled", ended_at: now() }, "customer.subscription.deleted");
    },
  };
}
