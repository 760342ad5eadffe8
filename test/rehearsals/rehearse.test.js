import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid, onRefund } from "../../src/index.js";
import { rehearse } from "../../src/testing/index.js";

let pool, mails;

const shop = {
  async setup(db) {
    [pool, mails] = [db, []];
    await db.query(`
      create table plans (id text primary key, status text);
      create table customers (id text primary key);
      create table invoices (id text primary key, customer text references customers);
      create table orders (id text);
      create table counter as select 0 as count`);
  },
  async observe(db) {
    const rows = async (table) => (await db.query(`select * from ${table} order by 1`)).rows;
    const [plans, invoices, orders, counter] = await Promise.all(["plans", "invoices", "orders", "counter"].map(rows));
    return { plans, invoices, orders, counter, mails: mails.toSorted() };
  },
};

const savePlan = (db, { id, status }) =>
  db.query("insert into plans values ($1, $2) on conflict (id) do update set status = $2", [id, status]);
const count = (db) => db.query("update counter set count = count + 1");
const addInvoice = (db, { id, customer }) => db.query("insert into invoices values ($1, $2)", [id, customer]);
const hasCustomer = async ({ customer }) =>
  (await pool.query("select from customers where id = $1", [customer])).rowCount > 0;
const addOrder = (db, { id }) => db.query("insert into orders values ($1)", [id]);
const customers = on("customer.created", ({ event, transaction }) =>
  transaction("add", (db) => db.query("insert into customers values ($1)", [event.data.object.id])),
);

const failure = (handlers, scenario = "subscription-lifecycle", options) =>
  rehearse({ ...shop, handlers, scenario, ...options }).then(
    () => expect.unreachable("The rehearsal passed."),
    (error) => error,
  );

describe("sound handlers pass", () => {
  test("through a subscription's life", async () => {
    const { trials, observed } = await rehearse({
      ...shop,
      scenario: "subscription-lifecycle",
      mayRepeat: ["receipt"],
      handlers: {
        customers,
        plans: onChange("subscription", ({ object, transaction }) => transaction("save", (db) => savePlan(db, object))),
        invoices: on("invoice.paid", async ({ event: { data }, transaction, step, retryLater }) => {
          if (!(await hasCustomer(data.object))) retryLater(60_000);
          await transaction("add", (db) => addInvoice(db, data.object).then(() => count(db)));
          await step("receipt", async () => mails.push(`receipt ${await hasCustomer(data.object)}`));
          await step("thanks", ({ idempotencyKey }) => mails.includes(idempotencyKey) || mails.push(idempotencyKey));
        }),
      },
    });
    expect(observed).toMatchObject({ plans: [{ status: "canceled" }], counter: [{ count: 2 }], mails: { length: 4 } });
    expect(trials).toBeGreaterThan(30);
  });

  test.each([
    ["onCheckoutPaid", onCheckoutPaid(({ session, transaction }) => transaction("add", (db) => addOrder(db, session)))],
    [
      "thin events",
      on(
        ["v1.checkout.session.completed", "v1.checkout.session.async_payment_succeeded"],
        async ({ current, transaction }) => {
          const session = await current();
          if (session.payment_status === "paid") await transaction({ once: session.id }, (db) => addOrder(db, session));
        },
      ),
    ],
  ])("with delayed payments, by %s", async (_, orders) => {
    const { observed } = await rehearse({ ...shop, scenario: "checkout-delayed-payment", handlers: { orders } });
    expect(observed.orders).toHaveLength(1);
  });

  test("whose refunds arrive before their order", async () => {
    const orders = onCheckoutPaid(({ session, transaction }) => transaction("add", (db) => addOrder(db, session)));
    const refunds = onRefund(({ transaction }) =>
      transaction("count", (db) => db.query("update counter set count = count + (select count(*) from orders)")),
    );
    const { observed } = await rehearse({ ...shop, scenario: "refund-and-dispute", handlers: { orders, refunds } });
    expect(observed.counter).toEqual([{ count: 2 }]);
  });

  test("that hold a connection across a step", async () => {
    const holding = on(["invoice.finalized", "invoice.paid"], async ({ step }) => {
      const client = await pool.connect();
      await step("mail", () => mails.push("invoice")).finally(() => client.release());
    });
    const { observed } = await rehearse({
      ...shop,
      scenario: "subscription-lifecycle",
      handlers: { holding },
      mayRepeat: ["ma*"],
    });
    expect(observed.mails).toHaveLength(4);
  });

  test("whose optional step fails, or meets a crash", async () => {
    const handler = async ({ step, transaction }) => {
      await step("chat", () => Promise.reject(new Error("down")), { optional: true });
      if (await step("look", () => true, { optional: true })) await transaction("count", count);
    };
    const scenario = (stripe) => stripe.create("customer");
    const { observed } = await rehearse({ ...shop, scenario, handlers: { it: on("*", handler) } });
    expect(observed).toMatchObject({ counter: [{ count: 1 }] });
  });

  test("whose catch and finally never see a crash", async () => {
    const handler = async ({ transaction }) => {
      await transaction("count", count).catch(() => mails.push("caught"));
    };
    const scenario = (stripe) => stripe.create("customer");
    const { observed } = await rehearse({ ...shop, scenario, handlers: { it: on("*", handler) } });
    expect(observed).toMatchObject({ counter: [{ count: 1 }], mails: [] });
  });
});

describe("a rehearsal catches", () => {
  test("a status written from the snapshot, and tells it in full", async () => {
    const plans = on("customer.subscription.*", ({ event, transaction }) =>
      transaction("save", (db) => savePlan(db, event.data.object)),
    );
    const error = await failure({ plans }, "subscription-lifecycle", { seed: "tuesday" });
    expect(error).toMatchObject({
      code: "rehearsal_failed",
      seed: "tuesday",
      schedule: [
        "customer.subscription.created (event 1, active) arrives after customer.subscription.deleted (event 5, canceled).",
      ],
    });
    expect(error.message).toMatch(
      /seed 'tuesday'[^]*arrives after[^]*\+ +status: 'active'\n- +status: 'canceled'[^]*onChange/,
    );
  });

  const invoices = (handler) => ({
    customers,
    invoices: on("invoice.paid", (context) => handler(context, context.event.data.object)),
  });
  test.each([
    ["an effect outside a step", () => void mails.push("receipt"), "after it returns", "other effects in step()"],
    ["a counter raised outside a transaction", () => count(pool), "after it returns", "writes in transaction()"],
    [
      "a counter raised in a step",
      ({ step }) => step("count", () => count(pool).then(() => {})),
      "not yet recorded",
      "into transaction()",
    ],
    [
      "credits raised in another database",
      ({ step }) => step("credit", () => void mails.push(100)),
      'step "credit" has had its effect',
      "mayRepeat",
    ],
    [
      "a key that the service ignores",
      ({ step }) => step("mail", (key) => mails.push(key.idempotencyKey)),
      "not yet recorded",
      "drop a repeated key",
    ],
    [
      "a child row that fails without its parent",
      ({ transaction }, invoice) => transaction("add", (db) => addInvoice(db, invoice)),
      "customer.created (event 1) arrives after invoice.paid (event 2",
      "retryLater()",
    ],
    [
      "a child row that is left out without its parent",
      async ({ transaction }, invoice) =>
        (await hasCustomer(invoice)) && transaction("add", (db) => addInvoice(db, invoice)),
      "customer.created (event 1) arrives after invoice.paid (event 2",
      "retryLater()",
    ],
  ])("%s", async (_, handler, happened, fix) => {
    expect(await failure(invoices(handler))).toMatchObject({
      code: "rehearsal_failed",
      schedule: [expect.stringContaining(happened)],
      fix: expect.stringContaining(fix),
    });
  });

  test("a write through the outer pool inside a transaction", async () => {
    const { difference } = await failure(invoices(({ transaction }) => transaction("count", () => count(pool))));
    expect(difference).toContain("another connection");
  });

  test("fulfilment of an unpaid Checkout Session", async () => {
    const orders = on("checkout.session.completed", ({ event, transaction }) =>
      transaction("add", (db) => addOrder(db, event.data.object)),
    );
    expect(await failure({ orders }, "checkout-delayed-payment")).toMatchObject({
      code: "rehearsal_failed",
      schedule: [expect.stringContaining("completes unpaid")],
      fix: expect.stringContaining("onCheckoutPaid"),
    });
  });

  test("fulfilment of an unpaid Checkout Session, by a handler that writes down that it is unpaid", async () => {
    const orders = on("checkout.session.completed", async ({ event: { data }, transaction, step }) => {
      await transaction("add", (db) => savePlan(db, { id: data.object.id, status: data.object.payment_status }));
      await step("ship", () => mails.push("parcel"));
    });
    expect((await failure({ orders }, "checkout-delayed-payment")).fix).toContain("onCheckoutPaid");
  });

  test("a snapshot guarded by its time, which ties", async () => {
    const plans = on("customer.subscription.*", ({ event: { created, data }, transaction }) =>
      transaction("save", async (db) => {
        const newest = await db.query("update counter set count = $1 where count <= $1", [created]);
        if (newest.rowCount > 0) await savePlan(db, data.object);
      }),
    );
    expect((await failure({ plans })).schedule).toEqual([expect.stringMatching(/active.*after.*canceled/)]);
  });

  test("an effect in only the last run of an onChange handler", async () => {
    const plans = onChange("subscription", ({ object }) => object.status === "canceled" && mails.push("goodbye"));
    expect((await failure({ plans })).schedule).toEqual([expect.stringContaining("the subscription (canceled)")]);
  });
});

test.each([
  ["that changes by itself", { observe: () => Math.random() }, "random ids"],
  ["that is not sorted", { observe: () => mails }, "Only the order differs"],
  ["that returns nothing", { observe() {} }, "nothing to compare"],
  ["that returns a whole query result", { observe: (db) => db.query("select") }, "a query's rows"],
  ["of a scenario that no handler takes", { scenario: "checkout-card" }, "no handler takes"],
  ["of a misspelt scenario", { scenario: "checkout-cart" }, 'Did you mean "checkout-card"?'],
])("an observation %s is named as the cause", async (_, options, cause) => {
  const mail = on("invoice.paid", ({ event, step }) => step("mail", () => mails.push(event.id)));
  expect((await failure({ mail }, undefined, { mayRepeat: ["mail"], ...options })).message).toContain(cause);
});
