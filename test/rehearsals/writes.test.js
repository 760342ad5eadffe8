import pg from "pg";
import Stripe from "stripe";
import { describe, expect, onTestFinished, test } from "vitest";
import { freePort } from "../../scripts/postgres.js";
import { createInbox, on, onCheckoutPaid, onInvoicePaid, onPaymentSucceeded, onRefund } from "../../src/index.js";
import { fakeStripe, rehearse, testInbox } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { newDatabase } from "../support/command.js";

const TRANSFER = { amount: 500, currency: "usd", destination: "acct_seller" };
const outcomeOf = (options) =>
  rehearse({ scenario: "checkout-card", observe: () => "nothing", ...options }).catch((error) => error);

describe("a transfer in a step", () => {
  const paying = (write) => ({
    seller: onCheckoutPaid(({ step, stripe }) => step("transfer", (key) => write(stripe, key))),
  });

  test("passes with the idempotency key", async () => {
    const handlers = paying((stripe, key) => stripe.transfers.create(TRANSFER, key));
    expect(await outcomeOf({ handlers })).toMatchObject({ observed: "nothing" });
  });

  test.each([[[]], [["transfer"]]])("fails without it, whatever is observed, with mayRepeat: %j", async (mayRepeat) => {
    expect(
      await outcomeOf({ handlers: paying((stripe) => stripe.transfers.create(TRANSFER)), mayRepeat }),
    ).toMatchObject({
      schedule: [expect.stringContaining('step "transfer" has had its effect')],
      difference: expect.stringContaining("POST /v1/transfers 2 times"),
      fix: expect.stringContaining("idempotency key"),
    });
  });

  test("fails if its parameters change under the key", async () => {
    const handlers = paying((stripe, key) =>
      stripe.transfers.create({ ...TRANSFER, description: String(Math.random()) }, key),
    );
    expect((await outcomeOf({ handlers })).fix).toContain("same parameters");
  });

  test("is seen through the application's own client too", async () => {
    const stripePort = await freePort();
    const own = new Stripe("sk_test_mine", { host: "127.0.0.1", port: stripePort, protocol: "http" });
    expect((await outcomeOf({ handlers: paying(() => own.transfers.create(TRANSFER)), stripePort })).fix).toContain(
      "idempotency key",
    );
  });
});

describe("a transfer that a row of the application guards", () => {
  const rows = new Set();
  const guarded = (pay) => ({
    setup: () => rows.clear(),
    handlers: { seller: onCheckoutPaid((context) => (rows.has(context.session.id) ? undefined : pay(context))) },
  });

  test("is found lost, if the row comes first", async () => {
    const options = guarded(({ session, step, stripe }) => {
      rows.add(session.id);
      return step("transfer", (key) => stripe.transfers.create(TRANSFER, key));
    });
    expect((await outcomeOf(options)).difference).toContain("lost: Stripe carried out POST /v1/transfers 0 times");
  });

  test("is found doubled, if the row comes after it and there is no step", async () => {
    const options = guarded(async ({ session, stripe }) => {
      await stripe.transfers.create(TRANSFER);
      rows.add(session.id);
    });
    expect(await outcomeOf(options)).toMatchObject({
      schedule: [expect.stringContaining("after stripe.transfers.create")],
      difference: expect.stringContaining("POST /v1/transfers 2 times"),
    });
  });
});

test("deliver() needs only the type to make an invoice a paid one", async () => {
  const { deliver, close } = await testInbox({ handlers: { credits: onInvoicePaid(() => {}) } });
  onTestFinished(close);
  const runs = await deliver({ type: "invoice.paid", data: { object: { object: "invoice", customer: "cus_1" } } });
  expect(runs).toMatchObject([{ handler: "credits", state: "done" }]);
});

test("a refund that a handler makes reaches onRefund, once", async () => {
  const refunded = new Set();
  const handlers = {
    soldOut: onCheckoutPaid(({ session, step, stripe }) =>
      step("refund", (key) => stripe.refunds.create({ payment_intent: session.payment_intent }, key)),
    ),
    refunds: onRefund(({ refund }) => void refunded.add(`${refund.id} ${refund.amount}`)),
  };
  const { observed } = await rehearse({
    handlers,
    scenario: "checkout-card",
    setup: () => refunded.clear(),
    observe: () => [...refunded],
  });
  expect(observed).toEqual([expect.stringMatching(/^re_\w+ 4200$/)]);
});

describe("the fake Stripe", () => {
  async function open() {
    const fake = await fakeStripe({ readsPerSecond: Infinity });
    onTestFinished(() => fake.close());
    return { fake, stripe: new Stripe(fake.options.apiKey, fake.options.stripeConfig) };
  }

  test("takes writes to any v1 resource, and shows each key and body", async () => {
    const { fake, stripe } = await open();
    const { id } = await stripe.customers.create({ metadata: { a: "1", b: "2" } }, { idempotencyKey: "one" });
    expect((await stripe.customers.update(id, { metadata: { a: "" } })).metadata).toEqual({ b: "2" });
    const grant = await stripe.billing.creditGrants.create({
      customer: id,
      amount: { type: "monetary", monetary: { currency: "usd", value: 5 } },
    });
    expect(await stripe.billing.creditGrants.retrieve(grant.id)).toMatchObject({
      object: "billing.credit_grant",
      customer: id,
    });
    expect(await stripe.customers.createBalanceTransaction(id, { amount: -100, currency: "usd" })).toMatchObject({
      amount: -100,
    });
    expect(await stripe.invoices.pay("in_own")).toMatchObject({ status: "paid" });
    expect(await stripe.subscriptions.cancel("sub_own")).toMatchObject({ status: "canceled" });
    expect(fake.requests[0]).toMatchObject({ idempotencyKey: "one", body: { metadata: { a: "1", b: "2" } } });
  });

  test.each([
    [500, 500],
    [402, 402],
    [429, 200],
    [400, 200],
  ])("answers a key whose first request got a %i with a %i", async (first, second) => {
    const { fake, stripe } = await open();
    fake.intercept = () => fake.requests.length === 1 && { status: first };
    for (const _ of [1, 2, 3]) await stripe.transfers.create(TRANSFER, { idempotencyKey: "k" }).catch(() => {});
    expect(fake.requests.map(({ status }) => status)).toEqual([first, second, second]);
    expect((await stripe.transfers.list()).data).toHaveLength(second === 200 ? 1 : 0);
  });

  test("refuses a key that is in use, or that comes with other parameters", async () => {
    const { fake, stripe } = await open();
    fake.intercept = () => fake.requests.length === 1 && { delayMs: 500 };
    const send = (amount) =>
      stripe.transfers.create({ ...TRANSFER, amount }, { idempotencyKey: "k" }).catch((error) => error);
    const first = send(1);
    await expect.poll(() => fake.requests).toHaveLength(1);
    expect([await send(1), await send(2), await first]).toMatchObject([
      { statusCode: 409 },
      { type: "StripeIdempotencyError" },
      { amount: 1 },
    ]);
  });
});

describe("a scenario", () => {
  async function play(scenario, values, handlers, options) {
    const t = await testInbox({ handlers, ...options });
    onTestFinished(t.close);
    await t.stripe.play(scenario, values);
    return t.runs();
  }

  test("takes the application's own values", async () => {
    const seen = [];
    const credits = onInvoicePaid(async ({ invoice, user }) =>
      seen.push([await user(), invoice.amount_paid, invoice.lines.data[0].pricing.price_details.price]),
    );
    const values = {
      price: { id: "price_mine", amount: 700 },
      quantity: 3,
      reference: "u7",
      metadata: { team: "red" },
      trial: 7,
    };
    await play(
      "payment-failure",
      values,
      { credits },
      { findUser: ({ reference, metadata }) => `${reference} ${metadata.team}` },
    );
    expect(seen).toEqual([
      ["u7 red", 0, "price_mine"],
      ["u7 red", 2100, "price_mine"],
    ]);
    await expect(play("checkout-card", { quantiy: 2 }, {})).rejects.toThrow('Did you mean "quantity"?');
  });

  test.each([
    ["checkout-manual-capture", onCheckoutPaid(() => {}), 1],
    ["elements-payment", onPaymentSucceeded(() => {}), 1],
    ["connect-payout", on(["payout.paid", "payout.failed"], () => {}, { accounts: "connected" }), 3],
  ])("of %s reaches its handler", async (scenario, it, runs) => {
    expect((await play(scenario, {}, { it })).map(({ state }) => state)).toEqual(Array(runs).fill("done"));
  });
});

test("a rehearsal tries a payment whose events are never raised", async () => {
  const late = new Set();
  let requests;
  const scenario = (stripe) => ((requests = stripe.requests), stripe.play("checkout-card"));
  const orders = onCheckoutPaid(() => void late.add(requests.some(({ path }) => path.includes("status=complete"))));
  expect(
    await outcomeOf({ handlers: { orders }, scenario, setup: () => late.clear(), observe: () => [...late] }),
  ).toMatchObject({
    schedule: [expect.stringContaining("is never raised")],
  });
});

describe.skipIf(!available.postgres)("on the user's own database", () => {
  test("a module-level client works unchanged, a write outside the transaction is caught, and no schema is left", async () => {
    const database = await newDatabase();
    const own = new pg.Pool({ connectionString: database }).on("error", () => {}); // The database is dropped as it closes.
    onTestFinished(() => own.end());
    await own.query("create table orders (id text)");
    const add = (db) => db.query("insert into orders values ('one')").then(() => {});
    const options = {
      database,
      setup: () => own.query("truncate orders"),
      observe: async () => (await own.query("table orders")).rows,
    };
    const through = (choose) => ({
      orders: onCheckoutPaid(({ transaction }) => transaction("add", (db) => add(choose(db)))),
    });

    expect(await outcomeOf({ ...options, handlers: through((db) => db) })).toMatchObject({ observed: [{ id: "one" }] });
    expect(await outcomeOf({ ...options, handlers: through(() => own) })).toMatchObject({ code: "rehearsal_failed" });
    expect((await own.query("select from pg_namespace where nspname like 'stripe%'")).rowCount).toBe(0);
  });

  test("a live inbox, in any schema, is refused before setup runs", async () => {
    const database = await newDatabase();
    const live = createInbox({
      secret: "whsec_1",
      mode: "live",
      database,
      schema: "billing",
      worker: false,
      handlers: { it: on("*", () => {}) },
    });
    await live.start().finally(live.stop);
    const setup = () => expect.unreachable();
    expect(await outcomeOf({ database, setup, handlers: {} })).toMatchObject({
      code: "wrong_database",
      message: expect.stringContaining('"billing"'),
    });
    await expect(testInbox({ database })).rejects.toThrow("live inbox");
  });
});
