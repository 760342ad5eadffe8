// Makes a recording of the fake or of a sandbox, by asking both the questions that the inbox asks.
import Stripe from "stripe";
import { KINDS } from "../../src/stripe/kinds.js";
import { withQuery } from "../../src/stripe/reader.js";
import { SDK_VERSION, versionFor } from "../../src/stripe/versions.js";
import { idOf, objectsIn } from "../support/recordings.js";

export const VERSIONS = [SDK_VERSION, "2024-06-20"];

/** A client that keeps every answer. It takes only a test key. */
export function recordingClient(key, config) {
  if (!/^[sr]k_test_/.test(key))
    throw new Error("The contract suite makes payments, so it takes only a key that begins with sk_test_ or rk_test_.");
  const exchanges = [];
  const httpClient = Stripe.createFetchHttpClient(async (url, request) => {
    const response = await fetch(url, request);
    const { pathname, search } = new URL(url);
    if (response.status !== 429)
      exchanges.push({
        method: request.method,
        path: pathname + search,
        status: response.status,
        api_version: new Headers(request.headers).get("stripe-version"),
        date: response.headers.get("date"),
        body: await response.clone().json(),
      });
    return response;
  });
  return { stripe: new Stripe(key, { ...config, httpClient }), exchanges };
}

/** What is asked about each object, and in turn about those in the answers. */
const ABOUT = {
  customer: ({ id: customer }) => [
    [`/v1/customers/${customer}`],
    ["/v1/subscriptions", { customer, status: "all" }],
    ["/v1/subscriptions", { customer }],
    ["/v1/invoices", { customer }],
    ["/v1/checkout/sessions", { customer }],
    ["/v1/payment_intents", { customer }],
  ],
  subscription: ({ id: subscription }) => [
    ["/v1/checkout/sessions", { subscription }],
    ["/v1/subscription_items", { subscription }],
    ["/v1/invoices", { subscription }],
  ],
  invoice: ({ id: invoice }) => [
    [`/v1/invoices/${invoice}/lines`],
    ["/v1/invoice_payments", { invoice, expand: ["data.payment.payment_intent.latest_charge"] }],
    ["/v1/credit_notes", { invoice }],
  ],
  line_item: (line) => {
    const price = idOf(line.pricing?.price_details?.price ?? line.price);
    return price ? [[`/v1/prices/${price}`, { expand: KINDS.price.expand }]] : [];
  },
  "checkout.session": ({ id, mode, payment_intent, invoice, subscription }) => [
    ...(mode === "setup" ? [] : [[`/v1/checkout/sessions/${id}/line_items`]]),
    ...(payment_intent ? [[`/v1/payment_intents/${idOf(payment_intent)}`]] : []),
    ...(invoice ? [[`/v1/invoices/${idOf(invoice)}`]] : []),
    ...(subscription ? [[`/v1/subscriptions/${idOf(subscription)}`]] : []),
  ],
  payment_intent: ({ id: payment_intent }) => [
    [`/v1/payment_intents/${payment_intent}`, { expand: ["latest_charge.balance_transaction"] }],
    ["/v1/checkout/sessions", { payment_intent }],
    ["/v1/invoice_payments", { payment: { type: "payment_intent", payment_intent } }],
    ["/v1/refunds", { payment_intent }],
    ["/v1/disputes", { payment_intent }],
  ],
  charge: ({ id: charge }) => [
    [`/v1/charges/${charge}`, { expand: ["balance_transaction"] }],
    ["/v1/refunds", { charge }],
    ["/v1/disputes", { charge }],
  ],
};

const DATED = ["invoices", "checkout/sessions", "payment_intents", "charges", "refunds", "disputes", "credit_notes"];

const aboutAccount = (created) => [
  ["/v1/account"],
  ...DATED.map((name) => [`/v1/${name}`, { created }]),
  ...["draft", "open", "paid", "uncollectible"].map((status) => ["/v1/invoices", { created, status }]),
  ...["open", "complete"].map((status) => ["/v1/checkout/sessions", { created, status }]),
  ["/v1/checkout/sessions", { status: "open", created: { ...created, lte: created.gte + 3600 } }],
  ["/v1/subscriptions", { status: "all", current_period_start: created }],
  ["/v1/invoice_payments", { created, expand: ["data.invoice"] }],
  ["/v1/checkout/sessions", { created, expand: ["data.payment_intent.latest_charge.balance_transaction"] }],
  ["/v1/checkout/sessions", { created, expand: ["data.payment_intent.latest_charge.balance_transaction.source"] }],
  ["/v1/prices", { created, active: true }],
  ["/v1/prices", { created, active: false }],
  ["/v1/events", { created }],
  ["/v1/events", { created, types: ["invoice.paid", "payment_intent.succeeded"] }],
  ["/v1/customers/cus_that_never_was"],
  ["/v1/customers", { starting_after: "cus_that_never_was" }],
];

/** `since` is in Unix seconds. An error is an answer like any other. */
export async function askAbout(stripe, apiVersion, objects, since) {
  const asked = new Set();
  async function ask(path, params) {
    // As in /v1/invoices, /v1/checkout/sessions and /v1/invoices/in_1/lines.
    const isList = /^\/v1\/(checkout\/)?\w+s(\/[^/]+\/\w+)?$/.test(path);
    const question = withQuery(path, { ...(isList && { limit: 100 }), ...params });
    if (asked.has(question)) return null;
    asked.add(question);
    return stripe
      .rawRequest("GET", question, undefined, { apiVersion: versionFor(path, apiVersion) })
      .catch((error) => (error.statusCode ? null : Promise.reject(error)));
  }

  const waiting = [...objects];
  for (const object of waiting)
    for (const question of ABOUT[object.object]?.(object) ?? []) waiting.push(...objectsIn(await ask(...question)));

  const created = { gte: since };
  for (const question of aboutAccount(created)) await ask(...question);
  const firstPage = await ask("/v1/payment_intents", { created, limit: 2 });
  await ask("/v1/payment_intents", { created, limit: 2, starting_after: firstPage?.data.at(-1)?.id });
}
