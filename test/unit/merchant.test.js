import Stripe from "stripe";
import { expect, onTestFinished, test } from "vitest";
import { SCENARIOS } from "../../src/testing/fake/scenarios.js";
import { fakeStripe } from "../../src/testing/index.js";

async function start(options) {
  const fake = await fakeStripe(options);
  onTestFinished(() => fake.close());
  fake.endpoint = { fetch: async () => new Response() };
  const statesOf = (kind) => fake.events.map(({ data }) => data.object).filter(({ object }) => object === kind);
  return { fake, shop: fake.merchant(), statesOf };
}

test("a declined renewal makes its subscription past due, until it is paid", async () => {
  const { fake, shop, statesOf } = await start();
  const renewal = shop.subscribe("ann").renew({ open: true });
  renewal.decline();
  renewal.decline();
  expect(renewal).toMatchObject({ amount: 0, charge: null });
  renewal.pay();
  expect(statesOf("subscription").map(({ status }) => status)).toEqual(["active", "active", "past_due", "active"]);
  expect(fake.get(renewal.id)).toMatchObject({ status: "paid", attempt_count: 3, amount_paid: 900 });
});

test("a cancellation is announced, happens, and is followed by a new subscription", async () => {
  const { shop, statesOf } = await start();
  const old = shop.subscribe("ann");
  old.cancel({ atPeriodEnd: true });
  old.cancel();
  const { id } = shop.subscribe("ann", { customer: old.customer });
  const [first, announced, ended, again] = statesOf("subscription");
  expect(announced).toMatchObject({ status: "active", cancel_at: first.items.data[0].current_period_end });
  expect([ended, again]).toMatchObject([{ status: "canceled" }, { id, status: "active", customer: old.customer }]);
});

test("a price's currency reaches all that follows from it", async () => {
  const { fake, shop } = await start();
  const subscription = shop.subscribe("ann", { price: shop.price({ currency: "jpy" }) });
  shop.creditNote(subscription.renew({ extra: 100 }), 300, { refund: 100 });
  shop.dispute(subscription.first);
  expect(JSON.stringify(fake.events)).not.toContain('"usd"');
});

test("an order's money is booked after charge.succeeded, and each refund shows what was refunded before", async () => {
  const { fake, shop, statesOf } = await start();
  const order = shop.order("ann");
  expect(statesOf("charge").map((charge) => charge.balance_transaction)).toEqual([null, expect.any(String)]);
  shop.refund(order, 200);
  shop.refund(order);
  expect(fake.events.filter(({ type }) => type === "charge.refunded").map(({ data }) => data)).toMatchObject([
    { previous_attributes: { amount_refunded: 0 }, object: { amount_refunded: 200, refunded: false } },
    { previous_attributes: { amount_refunded: 200 }, object: { amount_refunded: 4200, refunded: true } },
  ]);
});

test("the object of each thin event can be fetched", async () => {
  const { fake, shop } = await start({ format: "thin", readsPerSecond: Infinity });
  shop.subscribe("ann");
  const sdk = new Stripe(fake.options.apiKey, fake.options.stripeConfig);
  for (const { related_object: related } of fake.events)
    expect(await sdk.rawRequest("GET", related.url)).toMatchObject({ id: related.id, object: related.type });
});

test("a scenario can have the older order of a sign-up", async () => {
  const { fake, statesOf } = await start();
  await fake.play("subscription-lifecycle", { beforeBasil: true });
  expect(statesOf("subscription").slice(0, 2)).toMatchObject([{ status: "incomplete" }, { status: "active" }]);
});

test.each([0, 1, 49])("every scenario plays with a price of %i", async (amount) => {
  const { fake } = await start();
  for (const name of Object.keys(SCENARIOS)) {
    const before = fake.events.length;
    await fake.play(name, { price: { amount } });
    expect(fake.events.length, name).toBeGreaterThan(before);
  }
});

test.each([
  ["has 4200 left to refund, and not 5000", (shop) => shop.refund(shop.order("ann"), 5000)],
  ["has taken no money", (shop) => shop.dispute(shop.order("ann", { hold: true }))],
  ["holds only 4200", (shop) => shop.order("ann", { hold: true }).capture(5000)],
  ['decline() needs a payment that is "requires_payment_method"', (shop) => shop.subscribe("ann").renew().decline()],
  ["needs a price with an interval", (shop) => shop.subscribe("ann", { price: shop.price({ interval: null }) })],
  ["has been cancelled", (shop, one = shop.subscribe("ann")) => (one.cancel(), one.renew())],
  ["ends with this period", (shop, one = shop.subscribe("ann")) => (one.cancel({ atPeriodEnd: true }), one.renew())],
  ["is paid", (shop) => shop.invoice("cus_1", 900).void()],
  ['Did you mean "trialDays"?', (shop) => shop.subscribe("ann", { trialDay: 14 })],
  ["price: expected what price() returns", (shop) => shop.order("ann", { price: "price_1" })],
  ["amount", (shop) => shop.price({ amount: 9.99 })],
  ["left", (shop) => shop.subscribe("ann").change({ left: 50 })],
])("what could not happen at Stripe is refused: %s", async (why, act) => {
  const { shop } = await start();
  expect(() => act(shop)).toThrow(why);
});
