import { at, textAt, type JsonObject } from "../../../util/json.js";
import { paymentsOf } from "../invoice-payments.js";
import { listAt, type FakeObject } from "../render.js";
import { createIntent, newPayment, type Consequences, type Payment, type PaymentFacts } from "./payment.js";
import { refuse, type Records } from "./records.js";
import { whole } from "./whole.js";

/** Stripe carries a smaller amount over to the customer's next invoice. */
const MINIMUM_CHARGE = 50;

export interface Invoice extends Payment {
  /** Returns the part, which can be refunded. */
  payPart: (amount: number) => PaymentFacts;
  /** Pays it with a PaymentIntent that has succeeded, or with a part of that. */
  attach: (payment: PaymentFacts, amount?: number) => void;
  /** Marks it paid, with or without a payment record. */
  payOutside: (how?: { record?: boolean }) => void;
  markUncollectible: () => void;
  void: () => void;
}

export interface HowBilled {
  /** Leaves it unpaid, for `pay()` or `decline()`. */
  open?: boolean;
  /** By a bank debit, which is under way until `succeed()` or `fail()`. */
  debit?: boolean;
}

export interface Line {
  price: FakeObject;
  quantity?: number;
  /** A trial's is 0, and a proration has none. Default: the price's. */
  unit?: number | null;
  amount?: number;
  discount?: number;
  period?: { start: number; end: number };
  /** The details of its subscription item. */
  item?: JsonObject;
}

export const amountOf = ({ price, quantity = 1, unit, amount }: Line): number =>
  amount ?? quantity * (unit ?? Number(price.unit_amount));

const sumOf = (lines: Line[], part: (line: Line) => number): number => lines.reduce((sum, one) => sum + part(one), 0);

function lineItem({ newId, now }: Records, invoice: string, line: Line): JsonObject {
  const { price, quantity = 1, unit = Number(price.unit_amount), discount, period, item } = line;
  const type = item ? "subscription_item_details" : "invoice_item_details";
  const details = { proration: false, proration_details: { credited_items: null }, subscription: null, ...item };
  return whole("line_item", {
    id: newId("il"),
    invoice,
    subscription: details.subscription,
    description: price.nickname,
    currency: price.currency,
    amount: amountOf(line),
    subtotal: amountOf(line),
    quantity,
    quantity_decimal: String(quantity),
    discountable: unit !== null,
    ...(discount && { discount_amounts: [{ amount: discount, discount: "di_fake" }] }),
    period: period ?? { start: now(), end: now() },
    parent: { invoice_item_details: null, subscription_item_details: null, type, [type]: details },
    pricing: {
      type: "price_details",
      price_details: { price: price.id, product: price.product },
      unit_amount_decimal: unit?.toString() ?? null,
    },
  });
}

/** The acts of an invoice, which `issue` makes. `intent` is its own PaymentIntent, if anything is due. */
export function newInvoice(
  records: Records,
  facts: Partial<PaymentFacts> & { id: string },
  { paid, failed }: Consequences = {},
): Invoice {
  const { get, find, update, newId, now } = records;
  const { id, customer } = facts;
  const payment = newPayment(
    records,
    { ...facts, invoice: id },
    {
      paid(received) {
        if (!find(id)) return; // Checkout takes the money before there is an invoice.
        settle(records, payment);
        paid?.(received);
      },
      failed() {
        const invoice = get(id);
        const attempt = { attempted: true, attempt_count: Number(invoice.attempt_count) + 1 };
        update(id, { ...attempt, next_payment_attempt: now() + 3 * 86_400 }, "invoice.payment_failed");
        if (invoice.billing_reason !== "subscription_create")
          moveSubscription(records, invoice, ["active"], "past_due");
        failed?.();
      },
    },
  );
  const attach = ({ intent }: PaymentFacts, amount: number): void =>
    receive(records, payment, { payment_intent: intent, amount });

  return Object.assign(payment, {
    payPart(amount: number) {
      const intent = newId("pi");
      createIntent(records, intent, { amount, customer, currency: unpaid(records, id).currency });
      const part = newPayment(records, { id, invoice: id, customer, amount, intent });
      part.pay();
      attach(part, amount);
      return part;
    },
    attach: (other: PaymentFacts, amount = other.amount) => attach(other, amount),
    payOutside: ({ record = false } = {}) =>
      record
        ? receive(records, payment, { payment_record: newId("pr"), amount: get(id).amount_remaining })
        : setLeft(records, payment, 0, { paid_out_of_band: true }),
    markUncollectible() {
      const status_transitions = transitions(unpaid(records, id), { marked_uncollectible_at: now() });
      update(id, { status: "uncollectible", status_transitions }, "invoice.updated", "invoice.marked_uncollectible");
    },
    void: () => setLeft(records, payment, 0, { status: "void" }),
  });
}

/**
 * Makes the open invoice. Checkout's is never a draft, and has the PaymentIntent that Checkout made.
 * Any other first uses up the customer's balance, and returns the PaymentIntent that it needs for the rest.
 */
export function issue(
  records: Records,
  { id, customer, intent }: Pick<PaymentFacts, "id" | "customer"> & { intent?: string | null },
  lines: Line[],
  { payment_method = null, ...fields }: JsonObject,
): string | null {
  const { create, update, find, now, newId, balances } = records;
  const byCheckout = intent !== undefined;
  const [subtotal, discount] = [sumOf(lines, amountOf), sumOf(lines, (line) => line.discount ?? 0)];
  const [total, currency] = [subtotal - discount, lines[0]?.price.currency];
  const starting_balance = byCheckout ? 0 : (balances.get(String(customer)) ?? 0);
  const owed = total + starting_balance;
  const due = owed < MINIMUM_CHARGE && !byCheckout ? 0 : owed;
  if (!byCheckout) balances.set(String(customer), owed - due);

  const own = byCheckout || due === 0 ? (intent ?? null) : newId("pi");
  const { email: customer_email, name: customer_name } = records.contactOf(customer);
  const draft = whole("invoice", {
    id,
    customer,
    customer_email,
    customer_name,
    currency,
    starting_balance,
    subtotal,
    subtotal_excluding_tax: subtotal,
    total,
    total_excluding_tax: total,
    amount_due: due,
    amount_remaining: due,
    period_start: now(),
    period_end: now(),
    total_discount_amounts: discount ? [{ amount: discount, discount: "di_fake" }] : [],
    lines: lines.map((line) => lineItem(records, id, line)),
    ...fields,
  });
  const open = {
    status: "open",
    status_transitions: transitions(draft, { finalized_at: now() }),
    effective_at: now(),
    ending_balance: owed - due,
    number: `FAKE-${id.slice(3, 11).toUpperCase()}`,
    hosted_invoice_url: `https://invoice.stripe.com/i/${id}`,
    invoice_pdf: `https://pay.stripe.com/invoice/${id}/pdf`,
    payments: own ? [{ payment_intent: own, amount: due, status: "open" }] : [],
  };
  if (find(customer)?.currency === null) update(String(customer), { currency }, "customer.updated");
  create("invoice", { ...draft, ...(byCheckout && open) }, "invoice.created");
  if (own && !byCheckout) createIntent(records, own, { amount: due, currency, customer, payment_method });
  update(id, open, !byCheckout && "invoice.updated", "invoice.finalized");
  return own;
}

/** An invoice that Checkout does not make. */
export function bill(
  records: Records,
  facts: Pick<PaymentFacts, "id" | "customer">,
  lines: Line[],
  { open, debit, ...fields }: HowBilled & JsonObject,
): Invoice {
  const invoice = newInvoice(records, { ...facts, intent: issue(records, facts, lines, fields) });
  if (!invoice.intent) settle(records, invoice);
  else if (!open) invoice.pay({ debit });
  return invoice;
}

/** Marks it paid by its own PaymentIntent, which has succeeded, or by nothing if nothing is due. */
export function settle(records: Records, payment: PaymentFacts): void {
  const own = listAt(records.get(payment.id), "payments").find(isOpen);
  if (own) receive(records, payment, own);
  else setLeft(records, payment, 0);
}

const isOpen = ({ status }: JsonObject): boolean => status === "open";

function receive(records: Records, payment: PaymentFacts, part: JsonObject): void {
  const invoice = unpaid(records, payment.id);
  const [amount, intent] = [Number(part.amount), textAt(part, "payment_intent")];
  const payments = listAt(invoice, "payments");
  const place = isOpen(part) ? payments.findIndex(isOpen) : payments.length;
  payments[place] = { ...part, status: "paid", paid_at: records.now() };
  if (intent) {
    const charge = records.get(intent).latest_charge;
    Object.assign(payment, { amount: payment.amount + amount, intent, charge });
  }
  setLeft(records, payment, Math.max(0, Number(invoice.amount_remaining) - amount), {
    payments,
    amount_paid: Number(invoice.amount_paid) + amount,
    attempt_count: Number(invoice.attempt_count) + Number(isOpen(part)),
  });
  records.announce({ ...paymentsOf(records.get(payment.id))[place] }, !records.beforeBasil && "invoice_payment.paid");
}

/** With nothing left, the invoice is paid, unless `more` voids it. Its own PaymentIntent asks for what is left. */
export function setLeft(records: Records, payment: PaymentFacts, left: number, more: JsonObject = {}): void {
  const { update, now } = records;
  const invoice = { ...unpaid(records, payment.id), ...more };
  const payments = listAt(invoice, "payments").map((part) => {
    if (!isOpen(part)) return part;
    const intent = String(part.payment_intent);
    if (left > 0) update(intent, { amount: left });
    else update(intent, { status: "canceled", canceled_at: now() }, "payment_intent.canceled");
    return { ...part, ...(left > 0 ? { amount: left } : { status: "canceled" }) };
  });
  const fields = { ...more, amount_remaining: left, payments };
  if (left > 0) return update(invoice.id, fields, "invoice.updated");

  const ended = { ...fields, auto_advance: false, next_payment_attempt: null };
  if (more.status === "void") {
    const status_transitions = transitions(invoice, { voided_at: now() });
    return update(invoice.id, { ...ended, status_transitions }, "invoice.updated", "invoice.voided");
  }
  const paid = { status: "paid", attempted: true, status_transitions: transitions(invoice, { paid_at: now() }) };
  const succeeded = !more.paid_out_of_band && "invoice.payment_succeeded";
  update(invoice.id, { ...ended, ...paid }, "invoice.updated", "invoice.paid", succeeded);
  payment.total = Math.max(0, payment.amount, Number(invoice.total) - Number(invoice.pre_payment_credit_notes_amount));
  moveSubscription(records, invoice, ["past_due", "unpaid"], "active");
}

/** A subscription's status follows its latest invoice. */
function moveSubscription({ find, update }: Records, invoice: FakeObject, from: string[], status: string): void {
  const subscription = find(at(invoice, "parent", "subscription_details", "subscription"));
  if (subscription?.latest_invoice === invoice.id && from.includes(String(subscription.status)))
    update(subscription.id, { status }, "customer.subscription.updated");
}

function unpaid({ get }: Records, id: string): FakeObject {
  const invoice = get(id);
  return invoice.status === "paid" || invoice.status === "void" ? refuse(`${id} is ${invoice.status}.`) : invoice;
}

function transitions(invoice: JsonObject, times: JsonObject): JsonObject {
  return { ...Object(invoice.status_transitions), ...times };
}
