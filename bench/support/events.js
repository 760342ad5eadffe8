import { randomBytes } from "node:crypto";

export const CUSTOMERS = 2000;

const id = (prefix) => `${prefix}_${randomBytes(18).toString("base64url").replace(/[-_]/g, "x")}`;
const nulls = (names) => Object.fromEntries(names.split(/\s+/).map((name) => [name, null]));

const UNSET =
  nulls(`account_tax_ids application automatically_finalizes_at custom_fields customer_account customer_address
  customer_phone customer_shipping default_payment_method default_source description due_date footer from_invoice
  last_finalization_error latest_revision next_payment_attempt on_behalf_of receipt_number rendering shipping_cost
  shipping_details statement_descriptor test_clock`);

/** A new `invoice.paid` of about 4 KB, laid out as Stripe sends it. Its ids and links are random, as they compress least. */
export function invoicePaid(customer = `cus_${Math.floor(Math.random() * CUSTOMERS)}`, type = "invoice.paid") {
  const [invoice, subscription, now] = [id("in"), id("sub"), Math.floor(Date.now() / 1000)];
  const link = `acct_1Example/test_${randomBytes(72).toString("base64url")}`;
  const amounts = "amount_due amount_paid subtotal subtotal_excluding_tax total total_excluding_tax".split(" ");
  const line = {
    id: id("il"),
    object: "line_item",
    amount: 2900,
    currency: "usd",
    description: "1 x Pro (at $29.00 / month)",
    discountable: true,
    invoice,
    parent: {
      type: "subscription_item_details",
      subscription_item_details: { proration: false, subscription, subscription_item: id("si") },
    },
    period: { start: now, end: now + 2_592_000 },
    pricing: {
      type: "price_details",
      price_details: { price: "price_pro", product: "prod_pro" },
      unit_amount_decimal: "2900",
    },
    quantity: 1,
  };
  const object = {
    id: invoice,
    object: "invoice",
    account_country: "US",
    account_name: "Example Shop",
    ...Object.fromEntries(amounts.map((name) => [name, 2900])),
    amount_remaining: 0,
    attempt_count: 1,
    automatic_tax: { enabled: false, ...nulls("disabled_reason liability provider status") },
    billing_reason: "subscription_cycle",
    collection_method: "charge_automatically",
    created: now,
    currency: "usd",
    customer,
    customer_email: `${customer}@example.com`,
    hosted_invoice_url: `https://invoice.stripe.com/i/${link}?s=ap`,
    invoice_pdf: `https://pay.stripe.com/invoice/${link}/pdf?s=ap`,
    lines: { object: "list", data: [line], has_more: false, total_count: 1, url: `/v1/invoices/${invoice}/lines` },
    livemode: false,
    parent: { type: "subscription_details", quote_details: null, subscription_details: { metadata: {}, subscription } },
    payment_settings: nulls("default_mandate payment_method_options payment_method_types"),
    status: "paid",
    status_transitions: { finalized_at: now, paid_at: now, ...nulls("marked_uncollectible_at voided_at") },
    ...UNSET,
  };
  const request = nulls("id idempotency_key");
  const event = {
    id: id("evt"),
    object: "event",
    created: now,
    data: { object, ...(type === "invoice.updated" && { previous_attributes: { status: "open", amount_paid: 0 } }) },
    livemode: false,
    pending_webhooks: 1,
    request,
    type,
  };
  return JSON.stringify(event, null, 2);
}

export const MIX = [
  "invoice.created",
  "invoice.finalized",
  "invoice.updated",
  "invoice.paid",
  "invoice.payment_succeeded",
];

/** Any of the five events that a renewal's invoice raises. */
export const invoiceEvent = (customer) => invoicePaid(customer, MIX[Math.floor(Math.random() * MIX.length)]);
