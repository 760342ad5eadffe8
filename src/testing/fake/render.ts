import { ENTITLEMENTS, KINDS, type Kind } from "../../stripe/kinds.js";
import { at, isObject, type JsonObject } from "../../util/json.js";
import { paymentsOf } from "./invoice-payments.js";

export type FakeObject = JsonObject & { id: string; object: Kind; created: number };
export type FakeEvent = JsonObject & { id: string; type: string };

/** Fields that a scenario gives, and that Stripe shows only when they are expanded. */
const INCLUDABLE: Partial<Record<Kind, string[]>> = {
  "checkout.session": ["line_items"],
  price: ["tiers", "currency_options"],
  invoice: ["payments"],
};

/**
 * The object as Stripe shows it: an embedded list has its first ten entries, and some fields are left out.
 * It shares its parts with the stored object, so they must not be changed.
 */
export function render(object: FakeObject, included: string[] = []): JsonObject {
  const shown: JsonObject = { ...object };
  const { embedded } = KINDS[object.object];
  if (embedded) shown[embedded.field] = firstPage(embeddedList(object), embedded.path(object.id));
  if (object.object === ENTITLEMENTS) {
    shown.entitlements = firstPage(listAt(object, "entitlements"), KINDS[ENTITLEMENTS].path);
    delete shown.id;
  }
  if (object.object === "invoice" && included.includes("payments"))
    shown.payments = firstPage(paymentsOf(object), `/v1/invoice_payments?invoice=${object.id}`);
  if (isObject(shown.balance_transaction) && !included.includes("balance_transaction"))
    shown.balance_transaction = shown.balance_transaction.id;
  for (const field of INCLUDABLE[object.object] ?? []) if (!included.includes(field)) delete shown[field];
  return shown;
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
  return { object: "list", data: data.slice(0, 10), has_more: data.length > 10, url };
}
