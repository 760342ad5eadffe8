import { ENTITLEMENTS, isKind } from "../../stripe/kinds.js";
import { pathOfList, type ListName, type ListParams } from "../../stripe/lists.js";
import { at, isObject, textAt, type JsonObject } from "../../util/json.js";
import { paymentsOf } from "./invoice-payments.js";
import type { Ledger } from "./ledger.js";
import { Refusal } from "./refusal.js";
import { listAt } from "./render.js";

/** Whether an object passes one parameter. For `created[gte]`, `part` is "gte". */
type Filter = (object: JsonObject, value: string, part: string) => boolean;

type Listed = Exclude<ListName, "event" | "thin_event">;

const equals =
  (field: string): Filter =>
  (object, value) =>
    String(object[field]) === value;

const within =
  (timeOf: (object: JsonObject) => unknown): Filter =>
  (object, value, part) => {
    if (!/^\d+$/.test(value)) throw new Refusal(400, `Invalid integer: ${value}`, "parameter_invalid_integer");
    const after = Number(timeOf(object)) - Number(value);
    return { gt: after > 0, gte: after >= 0, lt: after < 0, lte: after <= 0 }[part] ?? after === 0;
  };

const created = within((object) => object.created);
const [customer, status, charge] = [equals("customer"), equals("status"), equals("charge")];
const [payment_intent, test_clock] = [equals("payment_intent"), equals("test_clock")];

/** The parameters that the fake knows. Their names come from the SDK's types. It refuses any other. */
const FILTERS: { [Name in Listed]: { [Param in keyof ListParams[Name]]?: Filter } } = {
  customer: { created, test_clock, email: equals("email") },
  subscription: {
    created,
    customer,
    test_clock,
    status: (object, value, part) => value === "all" || status(object, value, part),
    current_period_start: within((object) => listAt(object, "items")[0]?.current_period_start),
  },
  subscription_schedule: { created, customer },
  invoice: {
    created,
    customer,
    status,
    subscription: (object, value) => at(object, "parent", "subscription_details", "subscription") === value,
  },
  credit_note: { created, customer, invoice: equals("invoice") },
  "checkout.session": { created, customer, status, payment_intent, subscription: equals("subscription") },
  payment_intent: { created, customer },
  charge: { created, customer, payment_intent },
  refund: { created, charge, payment_intent },
  dispute: { created, charge, payment_intent },
  product: { created },
  price: { created, product: equals("product"), active: (object, value) => String(object.active !== false) === value },
  account: { created },
  payout: { created, status },
  transfer: { created },
  payment_method: { customer },
  [ENTITLEMENTS]: { customer },
  invoice_payment: {
    created,
    status,
    invoice: equals("invoice"),
    payment: (object, value, part) => at(object, "payment", part) === value,
  },
  balance_transaction: {},
  test_clock: {},
};

/** A change makes a new invoice, so these never get stale. */
const paymentsByInvoice = new WeakMap<JsonObject, JsonObject[]>();

const PAGING = new Set(["limit", "starting_after", "ending_before", "expand"]);

/** What a list holds, newest first. Undefined if the path is no list's. */
export function readList(
  ledger: Ledger,
  { pathname, searchParams: query }: URL,
  account: string | null,
): JsonObject[] | undefined {
  const name = Object.keys(FILTERS)
    .filter(isListed)
    .find((one) => pathOfList(one) === pathname);
  if (!name) return undefined;
  const filters: Record<string, Filter | undefined> = FILTERS[name];
  let items = itemsOf(ledger, name, account).filter((object) => !isLeftOut(object, query));
  for (const [key, value] of query) {
    const [param = "", part = ""] = key.split(/[[\]]/);
    const filter = filters[param];
    if (filter) items = items.filter((object) => filter(object, value, part));
    else if (!PAGING.has(param)) throw new Refusal(400, `Received unknown parameter: ${param}`, "parameter_unknown");
  }
  return name === ENTITLEMENTS ? listAt(items[0], "entitlements") : items;
}

function isListed(name: string): name is Listed {
  return name in FILTERS;
}

/** What Stripe lists only when it is asked for. */
function isLeftOut(object: JsonObject, query: URLSearchParams): boolean {
  if (object.test_clock && !query.has("test_clock") && !query.has("customer") && !query.has("subscription"))
    return true;
  if (object.object === "subscription") return object.status === "canceled" && !query.has("status");
  return object.object === "price" && object.active === false && !query.has("active");
}

function itemsOf(ledger: Ledger, name: Listed, account: string | null): JsonObject[] {
  if (isKind(name)) return ledger.all(name, account);
  if (name === "balance_transaction")
    return ledger
      .all("charge", account)
      .map((charge) => charge.balance_transaction)
      .filter(isObject);
  if (name === "test_clock") {
    const onClocks = [...ledger.all("customer", account), ...ledger.all("subscription", account)];
    return [...new Set(onClocks.flatMap((object) => textAt(object, "test_clock") ?? []))].map((id) => ({
      id,
      object: "test_helpers.test_clock",
    }));
  }
  return ledger.all("invoice", account).flatMap((invoice) => {
    let payments = paymentsByInvoice.get(invoice);
    if (!payments) paymentsByInvoice.set(invoice, (payments = paymentsOf(invoice).reverse()));
    return payments;
  });
}
