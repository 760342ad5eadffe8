// A Stripe that answers from one recording, with the last state that it shows of each object.
import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";
import { idOf, statesIn } from "./recordings.js";

const REFERENCES = ["balance_transaction", "charge", "invoice", "latest_charge", "latest_invoice", "payment_intent"];

/** The recorder's own expansions are undone, so that the inbox gets only what it asks for. */
function unexpanded(shown) {
  const object = { ...shown, payments: undefined };
  for (const field of REFERENCES) if (object[field]) object[field] = idOf(object[field]);
  return object;
}

/** What the inbox asks for and no recording has, made from the objects that are there. */
function* derivedFrom(object, objects) {
  const { id, created, currency, customer } = object;
  if (object.object === "charge" && object.payment_intent) {
    const { amount, amount_captured: amount_received, invoice, status } = object;
    const known = objects.get(object.payment_intent);
    const shared = { object: "payment_intent", created, currency, customer, invoice, metadata: {} };
    // Before 2022-11-15, a PaymentIntent had no `latest_charge`.
    yield { id: object.payment_intent, ...shared, amount, amount_received, status, ...known, latest_charge: id };
  }
  if (object.object === "invoice") {
    const { payment_intent, amount_paid, status } = object;
    const payment = { type: "payment_intent", payment_intent };
    if (payment_intent)
      yield { id: `inpay_${id}`, object: "invoice_payment", created, invoice: id, amount_paid, status, payment };
    for (const { pricing } of object.lines.data) {
      const { price, product } = pricing?.price_details ?? {};
      if (price && !objects.has(price))
        yield { id: price, object: "price", product, recurring: null, lookup_key: null };
    }
  }
  if (object.object === "credit_note")
    for (const { refund, amount_refunded: amount } of object.refunds) {
      const { payment } = [...objects.values()].find((one) => one.payment && one.invoice === object.invoice);
      const { id: payment_intent, latest_charge: charge } = objects.get(payment.payment_intent);
      yield { id: refund, object: "refund", created, currency, amount, status: "succeeded", charge, payment_intent };
    }
}

/** By id. */
export function objectsOf(recording) {
  const objects = new Map(statesIn(recording).map(({ object }) => [object.id, unexpanded(object)]));
  for (const object of Array.from(objects.values()))
    for (const one of derivedFrom(object, objects)) objects.set(one.id, one);
  // No charge was read again after its refunds.
  for (const { object, charge, amount } of objects.values())
    if (object === "refund") objects.get(charge).amount_refunded += amount;
  return objects;
}

function expand(value, [field, ...rest], objects) {
  if (Array.isArray(value)) return value.map((one) => expand(one, [field, ...rest], objects));
  if (field === undefined) return objects.get(value) ?? value;
  const object = objects.get(value) ?? value;
  return object?.[field] ? { ...object, [field]: expand(object[field], rest, objects) } : object;
}

function passes(object, [name, value]) {
  const path = name.split(/[[\]]+/).filter(Boolean);
  if (["limit", "expand"].includes(path[0]) || value === "all") return true;
  if (path[0] !== "created") return path.reduce((part, field) => part?.[field], object) === value;
  const after = object.created - Number(value);
  return { gt: after > 0, gte: after >= 0, lt: after < 0, lte: after <= 0 }[path[1]];
}

function answer({ pathname, searchParams }, objects) {
  const list = (data) => ({ object: "list", has_more: false, data });
  const [kinds, id, part] = pathname.replace("checkout/", "checkout.").split("/").slice(2);
  if (kinds === "account") return { id: "acct_recorded", object: "account" };
  const all = [...objects.values()].filter(({ object }) => `${object}s` === kinds);
  if (!id)
    return list(
      all.filter((one) => [...searchParams].every((pair) => passes(one, pair))).sort((a, b) => b.created - a.created),
    );
  const found = all.find((one) => one.id === id);
  // No session's lines were recorded. This one has its amount, and no price.
  return found && part
    ? list([{ id: "li_1", object: "item", quantity: 1, amount_subtotal: found.amount_subtotal }])
    : found;
}

/** `replay.objects` can be replaced, as time passes. A request as another account finds nothing. */
export async function replayStripe(objects, account) {
  const replay = { objects };
  const server = createServer((request, response) => {
    const url = new URL(request.url, "http://127.0.0.1");
    const known = request.headers["stripe-account"] === account ? replay.objects : new Map();
    const paths = [...url.searchParams].flatMap(([name, path]) => (name.startsWith("expand") ? [path.split(".")] : []));
    const body = paths.reduce((value, path) => expand(value, path, known), answer(url, known));
    const error = { type: "invalid_request_error", code: "resource_missing", message: `No such ${url.pathname}` };
    response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body ?? { error }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const stripeConfig = { host: "127.0.0.1", port: server.address().port, protocol: "http", maxNetworkRetries: 0 };
  return Object.assign(replay, { options: { apiKey: "sk_test_replay", stripeConfig, readsPerSecond: Infinity } });
}
