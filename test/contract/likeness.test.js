// The fake's objects and events, against the SDK's types and against Stripe's real ones.
import { readFileSync } from "node:fs";
import Stripe from "stripe";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";
import { objectsIn, published, statesIn } from "../support/recordings.js";
import { isBeforeBasil } from "./evidence.js";

/** The SDK's file for each kind that a purchase makes. The first interface in it is the object. */
const TYPES = {
  customer: "Customers",
  product: "Products",
  price: "Prices",
  "checkout.session": "Checkout/Sessions",
  item: "LineItems",
  payment_method: "PaymentMethods",
  payment_intent: "PaymentIntents",
  charge: "Charges",
  balance_transaction: "BalanceTransactions",
  subscription: "Subscriptions",
  subscription_item: "SubscriptionItems",
  invoice: "Invoices",
  line_item: "InvoiceLineItems",
  invoice_payment: "InvoicePayments",
  refund: "Refunds",
  dispute: "Disputes",
  credit_note: "CreditNotes",
  credit_note_line_item: "CreditNoteLineItems",
};

/** Stripe sends these only when they are expanded. */
const INCLUDABLE = ["customer.invoice_credit_balance", "customer.tax", "charge.refunds", "invoice.confirmation_secret"];

function fieldsInSdk(kind) {
  const types = readFileSync(`node_modules/stripe/esm/resources/${TYPES[kind]}.d.ts`, "utf8");
  const fields = /^export interface \w+ \{\n(.*?)^\}/ms.exec(types)[1].matchAll(/^ {4}(\w+)(\??): (.*)/gm);
  return [...fields].map(([, name, optional, type]) => ({ name, optional, nullable: type.endsWith("| null;") }));
}

/** Every state of every object of a story, as events and reads show it. */
let shown;
const ofKind = (objects, kind) => objects.filter(({ object }) => object === kind);

beforeAll(async () => {
  const fake = await fakeStripe({ readsPerSecond: Infinity });
  const shop = fake.merchant();
  const order = shop.order("ann", { invoice: true });
  shop.refund(order, 100);
  shop.dispute(shop.elements()).lose();
  const subscription = shop.subscribe("bob");
  subscription.renew({ open: true }).decline();
  shop.creditNote(subscription.change({ quantity: 3, left: 0.5 }), 300, { refund: 100 });
  subscription.cancel();

  const { v1 } = new Stripe(fake.options.apiKey, fake.options.stripeConfig);
  const reads = await Promise.all([
    v1.products.list(),
    v1.checkout.sessions.listLineItems(order.id),
    v1.charges.list({ expand: ["data.balance_transaction"] }),
    v1.invoices.list({ expand: ["data.payments"] }),
  ]);
  shown = objectsIn(JSON.parse(JSON.stringify([fake.events.map(({ data }) => data), reads])));
  await fake.close();
});

test.each(Object.keys(TYPES))("every %s has each field that the SDK's type promises", (kind) => {
  const objects = ofKind(shown, kind);
  const lacks = ({ name, optional, nullable }) =>
    !optional && objects.some((one) => one[name] === undefined || (one[name] === null && !nullable));
  expect(objects).not.toEqual([]);
  expect(fieldsInSdk(kind).filter(lacks)).toEqual([]);
});

describe.skipIf(Object.keys(published).length === 0)("against published recordings", () => {
  const real = Object.values(published)
    .flatMap(statesIn)
    .flatMap(({ object, version }) => (version && !isBeforeBasil(version) ? object : []));
  const namesIn = (objects) => [...new Set(objects.flatMap(Object.keys))];

  test.each(Object.keys(TYPES).filter((kind) => ofKind(real, kind).length > 0))("a %s has the real fields", (kind) => {
    const [ours, theirs] = [ofKind(shown, kind), ofKind(real, kind)];
    const missing = namesIn(theirs).filter((name) => !namesIn(ours).includes(name));
    expect(missing.filter((name) => !INCLUDABLE.includes(`${kind}.${name}`))).toEqual([]);

    const known = [...namesIn(theirs), ...fieldsInSdk(kind).map(({ name }) => name)];
    expect(namesIn(ours).filter((name) => !known.includes(name))).toEqual([]);

    // An expanded object counts as its id.
    const typeOf = (value) => (Array.isArray(value) ? "array" : typeof (value.id ?? value));
    const typesIn = (objects, name) => objects.flatMap((one) => (one[name] == null ? [] : typeOf(one[name])));
    const differs = (name) =>
      typesIn(theirs, name).length > 0 && typesIn(ours, name).some((type) => !typesIn(theirs, name).includes(type));
    expect(namesIn(ours).filter(differs)).toEqual([]);
  });

  test.each([
    ["checkout-payment", (shop) => shop.order("ann", { customer: shop.customer().id })],
    ["checkout-subscription", (shop) => shop.subscribe("ann")],
  ])("%s has the real events, in their order", async (name, act) => {
    const { events } = published[name];
    const fake = await fakeStripe();
    onTestFinished(() => fake.close());
    act(fake.merchant({ beforeBasil: isBeforeBasil(events[0].api_version) }));

    const inWords = ({ type, data }) => `${type} ${data.object.status ?? ""}`;
    expect(fake.events.map(inWords).sort()).toEqual(events.map(inWords).sort());
    // A recording cannot order the events of one second.
    const times = fake.events.map(({ type }) => events.find((one) => one.type === type).created);
    expect(times).toEqual(times.toSorted((a, b) => a - b));
  });
});

test("since basil, a sign-up takes the money first, and is never incomplete", async () => {
  const fake = await fakeStripe();
  onTestFinished(() => fake.close());
  fake.merchant().subscribe("ann");
  const types = fake.events.map(({ type }) => type);
  expect(types.indexOf("payment_intent.succeeded")).toBeLessThan(types.indexOf("customer.subscription.created"));
  expect(types).toEqual(expect.arrayContaining(["payment_method.attached", "invoice.updated", "invoice_payment.paid"]));
  expect(ofKind(objectsIn(fake.events), "subscription").map(({ status }) => status)).toEqual(["active"]);
});
