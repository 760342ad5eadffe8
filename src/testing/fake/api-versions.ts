import { referenceAt } from "../../events/envelope.js";
import { at, isObject, textAt, type JsonObject } from "../../util/json.js";
import { paymentsOf } from "./invoice-payments.js";
import { listAt, render, type FakeObject } from "./render.js";

/** The other objects of the same account. */
export interface Neighbours {
  get: (id: string | null) => FakeObject | undefined;
  invoices: () => FakeObject[];
}

type Conversion = (object: JsonObject, neighbours: Neighbours) => JsonObject;

/** Objects are kept as the newest API version has them. Of what older versions do differently, the fake knows these. */
const BEFORE_BASIL: Record<string, Conversion> = {
  invoice({ parent, ...rest }, { get }) {
    const payments = paymentsOf(get(textAt(rest, "id")) ?? rest);
    const paid = payments.filter(({ status }) => status === "paid").map(({ payment }) => payment);
    const payment = paid[0] ?? payments[0]?.payment;
    const intent = referenceAt(payment, "payment_intent");
    return {
      subscription: at(parent, "subscription_details", "subscription") ?? null,
      subscription_details: { metadata: at(parent, "subscription_details", "metadata") ?? null },
      payment_intent: intent,
      charge: referenceAt(payment, "charge") ?? referenceAt(get(intent), "latest_charge"),
      paid: rest.status === "paid",
      paid_out_of_band: paid.some((one) => at(one, "type") === "payment_record"),
      ...rest,
    };
  },
  line_item({ parent, pricing, ...rest }, { get }) {
    const { price: id, product } = Object(at(pricing, "price_details"));
    const price = get(id);
    const details = Object(at(parent, "subscription_item_details") ?? at(parent, "invoice_item_details"));
    const isPeriod = at(parent, "subscription_item_details") && details.proration !== true;
    return {
      type: isPeriod ? "subscription" : "invoiceitem",
      price: price ? structuredClone(render(price)) : id ? { id, object: "price", product } : null,
      proration: false,
      ...details,
      unit_amount_excluding_tax: rest.quantity ? String(Number(rest.amount) / Number(rest.quantity)) : null,
      ...rest,
    };
  },
  subscription(object) {
    const { current_period_start, current_period_end } = listAt(object, "items")[0] ?? {};
    return { current_period_start, current_period_end, ...object };
  },
  payment_intent: (object, neighbours) => ({ invoice: invoicePaidBy([object.id], neighbours), ...object }),
  charge: (object, neighbours) => ({
    invoice: invoicePaidBy([object.id, object.payment_intent], neighbours),
    ...object,
  }),
  credit_note({ refunds, pre_payment_amount: _pre, post_payment_amount: _post, ...rest }) {
    return { refund: referenceAt(listAt({ refunds }, "refunds")[0], "refund"), ...rest };
  },
};

/** Since basil, only invoice payments link an invoice and its money. */
const GONE_SINCE_BASIL: Record<string, string[]> = {
  invoice: ["payment_intent", "charge", "paid_out_of_band"],
  payment_intent: ["invoice"],
  charge: ["invoice"],
};

export function isBeforeBasil(apiVersion: string): boolean {
  return apiVersion < "2025-03-31";
}

/** A rendered object, and those inside it, as this API version shows them. */
export function inVersion(shown: JsonObject, apiVersion: string, neighbours: Neighbours): JsonObject {
  const convert = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(convert) : isObject(value) ? inVersion(value, apiVersion, neighbours) : value;
  const object = Object.fromEntries(Object.entries(shown).map(([field, value]) => [field, convert(value)]));
  if (isBeforeBasil(apiVersion)) return BEFORE_BASIL[String(object.object)]?.(object, neighbours) ?? object;
  for (const field of GONE_SINCE_BASIL[String(object.object)] ?? []) delete object[field];
  return object;
}

function invoicePaidBy(ids: unknown[], { invoices }: Neighbours): string | null {
  const pays = ({ payment }: JsonObject): boolean => ids.includes(at(payment, String(at(payment, "type"))));
  return invoices().find((invoice) => paymentsOf(invoice).some(pays))?.id ?? null;
}
