import { ENTITLEMENTS, KINDS, type Kind } from "../../stripe/kinds.js";
import { at, isObject, type JsonObject } from "../../util/json.js";

export type FakeObject = JsonObject & { id: string; object: Kind; created: number };
export type FakeEvent = JsonObject & { id: string; type: string };

/** Fields that a scenario gives, and that Stripe shows only when they are expanded. */
const INCLUDABLE: Partial<Record<Kind, string[]>> = {
  "checkout.session": ["line_items"],
  price: ["tiers", "currency_options"],
  invoice: ["payments"],
};

/** The object as Stripe shows it: an embedded list has its first ten entries, and some fields are left out. */
export function render(object: FakeObject, included: string[] = []): JsonObject {
  const shown: JsonObject = structuredClone(object);
  const { embedded } = KINDS[object.object];
  if (embedded) shown[embedded.field] = firstPage(embeddedList(object), embedded.path(object.id));
  if (object.object === ENTITLEMENTS) {
    shown.entitlements = firstPage(listAt(object, "entitlements"), KINDS[ENTITLEMENTS].path);
    delete shown.id;
  }
  if (isObject(shown.balance_transaction) && !included.includes("balance_transaction"))
    shown.balance_transaction = shown.balance_transaction.id;
  for (const field of INCLUDABLE[object.object] ?? []) if (!included.includes(field)) delete shown[field];
  return shown;
}

/** Objects are kept as the newest API version has them. Of what older versions do differently, the fake knows these. */
const BEFORE_BASIL: Record<string, (object: JsonObject) => JsonObject> = {
  invoice: ({ parent, ...rest }) => ({
    subscription: at(parent, "subscription_details", "subscription") ?? null,
    subscription_details: { metadata: at(parent, "subscription_details", "metadata") ?? null },
    ...rest,
  }),
  line_item: ({ parent, pricing, ...rest }) => {
    const { price: id, product } = Object(at(pricing, "price_details"));
    const proration = at(parent, "subscription_item_details", "proration") === true;
    return { price: id ? { id, object: "price", product } : null, proration, ...rest };
  },
  subscription: (object) => {
    const { current_period_start, current_period_end } = listAt(object, "items")[0] ?? {};
    return { current_period_start, current_period_end, ...object };
  },
};

export function isBeforeBasil(apiVersion: string): boolean {
  return apiVersion < "2025-03-31";
}

/** A rendered object, and those inside it, as this API version shows them. */
export function inVersion(shown: JsonObject, apiVersion: string): JsonObject {
  const convert = (value: unknown): unknown =>
    Array.isArray(value) ? value.map(convert) : isObject(value) ? inVersion(value, apiVersion) : value;
  const object = Object.fromEntries(Object.entries(shown).map(([field, value]) => [field, convert(value)]));
  if (isBeforeBasil(apiVersion)) return BEFORE_BASIL[String(object.object)]?.(object) ?? object;
  // Since basil, an invoice's payment is found through /v1/invoice_payments.
  if (object.object === "invoice") delete object.payment_intent;
  return object;
}

export function embeddedList(object: FakeObject): JsonObject[] {
  return listAt(object, KINDS[object.object].embedded?.field ?? "");
}

/** A list can be given as an array or as a list object. */
export function listAt(object: JsonObject | undefined, field: string): JsonObject[] {
  const given = object?.[field];
  const data = Array.isArray(given) ? given : at(given, "data");
  return Array.isArray(data) ? data.filter(isObject) : [];
}

function firstPage(data: JsonObject[], url: string): JsonObject {
  return { object: "list", data: structuredClone(data.slice(0, 10)), has_more: data.length > 10, url };
}
