import type { JsonObject } from "../../../util/json.js";
import type { FakeObject } from "../render.js";
import { issue, newInvoice, settle } from "./invoice.js";
import { createIntent, methodType, newPayment, type HowPaid, type Payment } from "./payment.js";
import type { Records } from "./records.js";
import { NO_CONTACT, whole } from "./whole.js";

/** What a Checkout Session sells, and to whom. */
export interface Basket {
  reference: string | null;
  price: FakeObject;
  quantity: number;
  customer: string | null;
  metadata: Record<string, string>;
}

/** Returns the id of the open session. */
export function openCheckout(records: Records, basket: Basket, total: number, fields: JsonObject): string {
  const { reference: client_reference_id, price, quantity, customer, metadata } = basket;
  const id = records.newId("cs_test");
  const subtotal = quantity * Number(price.unit_amount);
  const amounts = { amount_subtotal: subtotal, amount_total: total, currency: price.currency };
  const amount_discount = 0;
  const line = { id: records.newId("li"), description: price.nickname, price, quantity, amount_discount, ...amounts };
  records.create("checkout.session", {
    id,
    client_reference_id,
    customer,
    metadata,
    ...amounts,
    mode: price.recurring ? "subscription" : "payment",
    url: `https://checkout.stripe.com/c/pay/${id}`,
    expires_at: records.now() + 86_400,
    total_details: { amount_discount, amount_shipping: 0, amount_tax: 0 },
    line_items: [whole("item", line)],
    ...fields,
  });
  return id;
}

export function completeCheckout(records: Records, id: string, fields: JsonObject, email?: string): void {
  const contact = records.contactOf(records.get(id).customer);
  const customer_details = {
    address: NO_CONTACT.address,
    phone: null,
    tax_exempt: "none",
    tax_ids: [],
    ...contact,
    ...(email && { email }),
  };
  records.update(id, { status: "complete", url: null, customer_details, ...fields }, "checkout.session.completed");
}

export interface OrderOptions extends HowPaid {
  /** As `invoice_creation`. */
  invoice?: boolean;
  /** As `payment_intent_data.metadata`. */
  paymentMetadata?: Record<string, string>;
  /** What the buyer types into Checkout. */
  email?: string;
}

/** Since 2024, Stripe books the money of a one-off payment a moment after it has succeeded. */
export function captureMethod({ beforeBasil }: Records, hold = false): string {
  if (hold) return "manual";
  return beforeBasil ? "automatic" : "automatic_async";
}

export function order(records: Records, basket: Basket, options: OrderOptions): Payment {
  const { update, newId } = records;
  const { price, quantity, customer } = basket;
  const { hold, debit, invoice: enabled = false, paymentMetadata: metadata = {}, email } = options;
  const [amount, currency] = [quantity * Number(price.unit_amount), price.currency];
  const payment_method_types = [methodType(currency, debit)];
  const id = openCheckout(records, basket, amount, { payment_method_types, invoice_creation: { enabled } });
  const intent = amount > 0 ? newId("pi") : null;

  function paid(): void {
    if (enabled) {
      const invoice = newInvoice(records, { id: newId("in"), customer, intent });
      issue(records, invoice, [{ price, quantity }], {});
      settle(records, invoice);
      payment.invoice = invoice.id;
    }
    const fields = { payment_status: intent ? "paid" : "no_payment_required", invoice: payment.invoice };
    update(id, fields, Boolean(debit && intent) && "checkout.session.async_payment_succeeded");
  }

  const failed = (): void => update(id, {}, "checkout.session.async_payment_failed");
  const payment = newPayment(records, { id, session: id, customer, intent }, { paid, failed });
  if (intent) {
    const capture_method = captureMethod(records, hold);
    createIntent(records, intent, { amount, currency, customer, metadata, capture_method, payment_method_types });
    payment.pay({ hold, debit });
  } else paid();
  completeCheckout(records, id, { payment_intent: intent }, email);
  return payment;
}
