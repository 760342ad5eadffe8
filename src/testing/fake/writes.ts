import { isDeepStrictEqual } from "node:util";
import type Stripe from "stripe";
import { isKind, type Kind } from "../../stripe/kinds.js";
import { isObject, textAt, type JsonObject } from "../../util/json.js";
import type { FakeAccount } from "./account.js";
import { writeDestination } from "./destinations.js";
import type { Ledger } from "./ledger.js";
import { Refusal, unknownPath } from "./refusal.js";
import { render } from "./render.js";
import type { FakeRequest } from "./request.js";

/*
 * The fake keeps what it is given, and checks no parameter. It does not bill, charge or move money: it knows only the
 * status that a new object or an action usually has.
 */

/** A first part of a path that names a product, although it ends like a list. */
const PRODUCTS = new Set(["apps", "entitlements", "financial_connections", "test_helpers"]);

const WHEN_NEW: Partial<Record<Kind, JsonObject>> = {
  refund: { status: "succeeded" },
  payout: { status: "pending" },
  invoice: { status: "draft" },
  subscription: { status: "active" },
  payment_intent: { status: "requires_payment_method" },
  "checkout.session": { status: "open", payment_status: "unpaid", url: "https://checkout.stripe.com/c/pay/fake" },
};

const ACTIONS: Record<string, [status: string, event: Stripe.Event["type"]]> = {
  "payment_intent capture": ["succeeded", "payment_intent.succeeded"],
  "payment_intent confirm": ["succeeded", "payment_intent.succeeded"],
  "payment_intent cancel": ["canceled", "payment_intent.canceled"],
  "invoice finalize": ["open", "invoice.finalized"],
  "invoice pay": ["paid", "invoice.paid"],
  "invoice void": ["void", "invoice.voided"],
  "checkout.session expire": ["expired", "checkout.session.expired"],
  "dispute close": ["lost", "charge.dispute.closed"],
};

/** What a path names. With no id, it is the list itself. */
interface Target {
  kind: string;
  list: string;
  id: string | undefined;
  action: string | undefined;
}

/** Answers a POST or a DELETE to any v1 resource. */
export function write(fake: FakeAccount, ledger: Ledger, request: FakeRequest): JsonObject {
  const { expand: _, ...params } = request.body ?? {};
  const [path = ""] = request.path.split("?", 1);
  const destination = writeDestination(ledger, path, params);
  if (destination) return destination;
  if (!path.startsWith("/v1/")) throw unknownPath(request.method, path);
  const target = targetOf(path);
  const { kind } = target;
  return isKind(kind)
    ? writeCopied(fake, ledger, request, { ...target, kind }, params)
    : writeOther(ledger, request, target, params);
}

/** `/v1/customers/cus_1/balance_transactions` is a list, and `/v1/invoices/in_1/pay` an action. */
function targetOf(path: string): Target {
  const parts = path.split("/").slice(2);
  const product = parts.length > 1 && (!parts[0]?.endsWith("s") || PRODUCTS.has(parts[0])) ? parts.shift() : undefined;
  const action = parts.length > 2 && parts.length % 2 === 1 && !parts.at(-1)?.endsWith("s") ? parts.pop() : undefined;
  const id = parts.length % 2 === 0 ? parts.pop() : undefined;
  const names = parts.filter((_, index) => index % 2 === 0).map((name) => name.replace(/s$/, ""));
  return {
    kind: (product ? `${product}.` : "") + names.join("_"),
    list: ["/v1", product ?? [], parts].flat().join("/"),
    id: id && decodeURIComponent(id),
    action,
  };
}

function writeCopied(
  fake: FakeAccount,
  ledger: Ledger,
  request: FakeRequest,
  { kind, id, action }: Target & { kind: Kind },
  params: JsonObject,
): JsonObject {
  const account = request.account ?? undefined;
  if (!id) {
    const fields = { ...WHEN_NEW[kind], ...(kind === "refund" && refunded(ledger, request)), ...params };
    return render(fake.create(kind, fields, { account }));
  }

  // An id from the application's own test data is taken for one that Stripe knows.
  const { object, deleted } =
    ledger.entries.get(`${request.account} ${id}`) ?? ledger.add(kind, { id }, request.account);
  if (deleted || (request.method === "DELETE" && object.status === "canceled"))
    throw new Refusal(404, `No such ${kind}: '${id}'`, "resource_missing");
  if (request.method === "DELETE") {
    const gone = fake.delete(id, { account });
    return kind === "subscription" ? render(gone) : { id, object: kind, deleted: true };
  }
  const [status, event] = ACTIONS[`${kind} ${action}`] ?? [];
  const after = { ...merged(object, params), ...(status && { status }) };
  return render(isDeepStrictEqual(after, { ...object }) ? object : fake.update(id, after, { account, event }));
}

function writeOther(
  ledger: Ledger,
  { method, account }: FakeRequest,
  { kind, list, id }: Target,
  params: JsonObject,
): JsonObject {
  const known = id ?? textAt(params, "id") ?? ledger.newId(kind.replace(/\W/g, "_"));
  const key = `${account} ${list}/${known}`;
  if (method === "DELETE") {
    ledger.others.delete(key);
    return { id: known, object: kind, deleted: true };
  }
  const object = merged(
    ledger.others.get(key) ?? { id: known, object: kind, created: ledger.now(), livemode: false },
    params,
  );
  ledger.others.set(key, object);
  return object;
}

/** A refund is for the whole payment unless it says otherwise. */
function refunded({ entries }: Ledger, { account, body }: FakeRequest): JsonObject {
  const intent = entries.get(`${account} ${textAt(body, "payment_intent")}`)?.object;
  const charge = entries.get(`${account} ${textAt(body, "charge") ?? textAt(intent, "latest_charge")}`)?.object;
  const { amount, currency }: JsonObject = charge ?? intent ?? {};
  return { amount, currency, charge: charge?.id ?? null, payment_intent: intent?.id ?? charge?.payment_intent ?? null };
}

/** Metadata is changed key by key, and an empty value removes its key. A list such as `items` is left as it is. */
function merged(object: JsonObject, { metadata, ...params }: JsonObject): JsonObject {
  const fields = Object.entries(params).filter(([field]) => !(field === "items" && field in object));
  const keys = Object.entries({ ...Object(object.metadata), ...(isObject(metadata) && metadata) });
  return {
    ...object,
    ...Object.fromEntries(fields),
    metadata: Object.fromEntries(keys.filter(([, value]) => value !== "")),
  };
}
