import Stripe from "stripe";
import { expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";

async function start(options) {
  const fake = await fakeStripe(options);
  onTestFinished(() => fake.close());
  return { fake, sdk: new Stripe(fake.options.apiKey, fake.options.stripeConfig) };
}

test("the SDK pages through its lists in both directions, and through v2", async () => {
  const { fake, sdk } = await start();
  const ids = Array.from({ length: 25 }, () => fake.create("customer").id);
  const all = async (list) =>
    (await list.autoPagingToArray({ limit: 100 })).map((item) => item.related_object?.id ?? item.id);
  expect(await all(sdk.v1.customers.list())).toEqual(ids.toReversed());
  expect(await all(sdk.v1.customers.list({ ending_before: ids[0] }))).toEqual(ids.slice(1));
  expect(await all(sdk.v2.core.events.list({ types: ["v1.customer.created"] }))).toEqual(ids.toReversed());
});

test("it has Stripe's traps", async () => {
  const { fake, sdk } = await start();
  const [customer, product, subscription] = ["customer", "product", "subscription"].map(
    (kind) => fake.delete(fake.create(kind).id).id,
  );
  expect(await sdk.v1.customers.retrieve(customer)).toEqual({ id: customer, object: "customer", deleted: true });
  await expect(sdk.v1.products.retrieve(product)).rejects.toMatchObject({ statusCode: 404, code: "resource_missing" });
  expect((await sdk.v1.subscriptions.list()).data).toEqual([]);
  expect((await sdk.v1.subscriptions.list({ status: "all" })).data).toMatchObject([
    { id: subscription, status: "canceled" },
  ]);
  for (const params of [
    { limit: 101 },
    { types: Array(21).fill("a.b") },
    { type: "a.*", types: ["a.b"] },
    { starting_after: "evt_old" },
  ]) {
    await expect(sdk.v1.events.list(params)).rejects.toMatchObject({ statusCode: 400 });
  }
  await expect(sdk.v2.core.events.list({ created: { gte: 1 } })).rejects.toMatchObject({ statusCode: 400 });
});

test("it answers 429 beyond its limit", async () => {
  const { sdk } = await start({ readsPerSecond: 2 });
  const results = await Promise.allSettled([1, 2, 3].map(() => sdk.v1.customers.list()));
  expect(results.flatMap(({ reason }) => reason?.type ?? [])).toEqual(["StripeRateLimitError"]);
});

test("the SDK accepts its deliveries in both formats, and a seed repeats them", async () => {
  const play = async () => {
    const { fake, sdk } = await start({ format: "both", seed: 7, now: () => 1e12, readsPerSecond: Infinity });
    const seen = [];
    fake.faults = { reorder: true, drop: 0.2, duplicate: 0.2, twin: 0.2 };
    fake.endpoint = {
      async fetch(request) {
        const args = [await request.text(), request.headers.get("stripe-signature"), fake.options.secret];
        const event = args[0].includes("v2.core.event")
          ? sdk.parseEventNotification(...args)
          : sdk.webhooks.constructEvent(...args);
        seen.push([event.id, (event.data?.object ?? (await event.fetchRelatedObject())).id]);
        return new Response();
      },
    };
    await fake.play("subscription-lifecycle");
    return seen;
  };
  const first = await play();
  expect(first.length).toBeGreaterThan(20);
  expect(await play()).toEqual(first);
});

const ACACIA = { apiVersion: "2025-02-24.acacia" };

test("an invoice shows its payments when they are expanded, and only since basil", async () => {
  const { fake, sdk } = await start();
  const m = fake.merchant();
  const invoice = m.invoice("cus_1", 900, { open: true });
  const part = invoice.payPart(300);
  invoice.payOutside({ record: true });
  const simple = fake.create("invoice", { status: "paid", amount_paid: 500, payment_intent: "pi_1" });

  expect(await sdk.v1.invoices.retrieve(invoice.id)).not.toHaveProperty("payments");
  const { data } = await sdk.v1.invoices.list({ status: "paid", expand: ["data.payments"] });
  expect(data.map(({ payments }) => payments.data)).toMatchObject([
    [{ invoice: simple.id, status: "paid", amount_paid: 500, payment: { payment_intent: "pi_1" } }],
    [
      { status: "canceled", amount_paid: null, is_default: true },
      { status: "paid", amount_paid: 300, payment: { type: "payment_intent", payment_intent: part.intent } },
      { status: "paid", amount_paid: 600, payment: { type: "payment_record" } },
    ],
  ]);
  const payment = { type: "payment_intent", payment_intent: part.intent };
  expect((await sdk.v1.invoicePayments.list({ payment })).data).toMatchObject([{ invoice: invoice.id }]);
  await expect(sdk.v1.invoices.retrieve(invoice.id, { expand: ["payments"] }, ACACIA)).rejects.toThrow("expanded");
});

test("before basil, an invoice and its money name each other, and a line has its price", async () => {
  const { fake, sdk } = await start();
  const m = fake.merchant();
  const { id, first } = m.subscribe("ann", { price: m.price({ interval: "year" }) });
  expect(await sdk.v1.invoices.retrieve(first.id, { expand: ["charge"] }, ACACIA)).toMatchObject({
    subscription: id,
    payment_intent: first.intent,
    charge: { id: first.charge, invoice: first.id },
    paid_out_of_band: false,
    lines: { data: [{ type: "subscription", proration: false, price: { recurring: { interval: "year" } } }] },
  });
  expect(await sdk.v1.paymentIntents.retrieve(first.intent, {}, ACACIA)).toMatchObject({ invoice: first.id });
  expect(await sdk.v1.paymentIntents.retrieve(first.intent)).not.toHaveProperty("invoice");
});

test("a charge follows its refunds and disputes, and an invoice its credit notes", async () => {
  const { fake, sdk } = await start();
  const m = fake.merchant();
  const invoice = m.invoice("cus_1", 900);
  m.refund(invoice, 100).fail();
  m.creditNote(invoice, 50).void();
  m.creditNote(invoice, 300, { refund: 200 });
  m.dispute(invoice);
  await sdk.v1.refunds.create({ payment_intent: invoice.intent, amount: 10 });
  expect(fake.get(invoice.id).post_payment_credit_notes_amount).toBe(300);
  const { data } = await sdk.v1.refunds.list({ charge: invoice.charge, expand: ["data.charge.balance_transaction"] });
  expect(data[0].charge).toMatchObject({ amount_refunded: 210, disputed: true, balance_transaction: { amount: 900 } });
  const tooDeep = { expand: ["data.charge.payment_intent.latest_charge.balance_transaction"] };
  await expect(sdk.v1.refunds.list(tooDeep)).rejects.toThrow("4 levels");
});
