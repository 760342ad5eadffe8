import { Hono } from "hono";
import { expect, onTestFinished, test, vi } from "vitest";
import { toLambdaHandler } from "../../src/adapters/lambda.js";
import * as library from "../../src/index.js";
import { delivery, sign, snapshot, textOf } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";
import { blockOf, run } from "../support/manual.js";

// The manual's examples, as they are printed. Those that need another package are in integration/manual.test.js.

const example = (page, text, given) => run(blockOf(page, text), { ...library, ...given });

/** What an example passes to `createInbox`. */
async function optionsOf(page, text, given) {
  let options;
  await example(page, text, { handlers: {}, createInbox: (passed) => (options = passed), ...given });
  return options;
}

/** The handlers that an example makes with `on`, and does not export. */
async function handlersOf(page, text, given) {
  const made = [];
  await example(page, text, { on: (...how) => made.push(library.on(...how)), ...given });
  return Object.fromEntries(made.map((handler, index) => [`example ${index}`, handler]));
}

async function createTable(t, name, columns) {
  await t.sql(`create table ${name} (${columns})`);
  onTestFinished(() => t.sql(`drop table ${name}`));
}

test("a shop ships an order from its success page, books a refund, and sums its money", async () => {
  const shipped = [];
  const warehouse = { ship: ([item]) => void shipped.push(item.amount) };
  const t = await openWithStripe(await optionsOf("payments", "orders: onPayment", { warehouse }));
  await createTable(t, "orders", "id text primary key, total integer, returned integer default 0");
  await t.inbox.drain();
  const m = t.stripe.merchant();
  async function visit(id) {
    const respond = vi.fn();
    const request = new Request(`http://127.0.0.1/welcome?session_id=${id}`);
    await example("payments", "inbox.sync", { inbox: t.inbox, request, respond });
    return respond.mock.lastCall[0];
  }

  const [order, debit] = [m.order("ann", { amount: 4200 }), m.order("bob", { debit: true })];
  await expect.poll(() => visit(order.id)).toBe("Thank you. Your order is on its way.");
  expect(await visit(debit.id)).toBe("We will write when your payment has arrived.");
  expect(await visit("cs_test_guess")).toBe("No such order.");
  m.subscribe("cat", { price: m.price({ amount: 900 }) });
  m.refund(order, 1000);
  await t.stripe.deliver();

  expect(shipped).toEqual([4200]);
  expect(await t.sql("select * from orders")).toEqual([{ id: order.id, total: 4200, returned: 1000 }]);
  const sums = blockOf("reference", "sum(amount)")
    .replace("stripe_inbox", () => "$s")
    .replace("where livemode", "where not livemode")
    .replace(/'[\d-]+Z'(.*)'[\d-]+Z'/, "'-infinity'$1'infinity'");
  expect(await t.sql(sums)).toEqual([{ currency: "usd", sum: String(4200 + 900 - 1000) }]);
});

test.each([
  ["places", "findUser: [", { metadata: { user_id: "bob" } }],
  ["function", "findUser: async", { customer: "cus_bob" }],
])("findUser by %s prefers Checkout's reference, and finds a user without one", async (_, text, fields) => {
  const users = [];
  const { findUser } = await optionsOf("payments", text, { userIdOfCustomer: async (id) => id?.slice(4) });
  const paid = library.onPayment(async ({ user }) => void users.push(await user()));
  const t = await openWithStripe({ findUser, handlers: { paid } });
  await t.inbox.drain();
  t.stripe.create("customer", { id: "cus_bob" }, { event: false });
  for (const reference of ["ann", null]) t.stripe.merchant().order(reference, fields);
  await t.stripe.deliver();
  expect(users.toSorted()).toEqual(["ann", "bob"]);
});

test("with the stricter rule of access, a user whose renewal is past due is listed as having no plan", async () => {
  const { givesAccess } = await optionsOf("subscriptions", "givesAccess");
  const t = await openWithStripe({ givesAccess, mirror: ["subscriber"] });
  await createTable(t, "users", "id text primary key, plan text");
  await t.sql("insert into users values ('user_42', 'pro'), ('late', 'pro'), ('free', null)");
  await t.inbox.drain();
  const m = t.stripe.merchant();
  const [paying, late] = ["user_42", "late"].map((user) => m.subscribe(user, { price: m.price() }));
  t.stripe.update(late.id, { status: "past_due" });
  await t.stripe.deliver();

  const asked = blockOf("subscriptions", "inbox.subscriber") + "export default subscription.id;";
  expect(await run(asked, { inbox: t.inbox })).toEqual({ default: paying.id });
  const log = vi.fn();
  await example("moving-over", "inbox.subscriber", { inbox: t.inbox, console: { log } });
  expect(log.mock.calls).toEqual([["late"]]);
});

test("contacts follow a customer, and the copy has a price and the customer's invoices", async () => {
  const t = await openWithStripe({ handlers: await example("handlers", "onChange("), mirror: ["price", "invoice"] });
  await createTable(t, "contacts", "id text primary key, email text");
  t.stripe.create("customer", { id: "cus_123", email: "old@example.com" });
  t.stripe.update("cus_123", { email: "new@example.com" });
  t.stripe.create("price", { id: "price_123" });
  const { id } = t.stripe.create("invoice", { customer: "cus_123" });
  await t.stripe.deliver({ reorder: true });

  expect(await t.sql("select email from contacts")).toEqual([{ email: "new@example.com" }]);
  const read = blockOf("reference", "objects.get") + "export default [price, ...invoices].map(({ id }) => id);";
  expect(await run(read, { inbox: t.inbox })).toEqual({ default: ["price_123", id] });
  t.stripe.delete("cus_123");
  await t.stripe.deliver();
  expect(await t.sql("select email from contacts")).toEqual([{ email: null }]);
});

test("the optional step's run is done though the chat is down, and the handlers with lanes run", async () => {
  const [fetch, bookRevenue, trackSale] = [vi.fn(async () => new Response("", { status: 500 })), vi.fn(), vi.fn()];
  const lanes = await handlersOf("handlers", "lane:", { bookRevenue, trackSale });
  const [chat] = Object.values(await handlersOf("handlers", "optional: true", { fetch }));
  const t = await open({ handlers: { chat, ...lanes } });
  await t.handle(snapshot("invoice.paid"), snapshot("charge.succeeded"));
  expect([fetch, bookRevenue, trackSale].map(({ mock }) => mock.calls.length)).toEqual([1, 1, 1]);
  expect((await t.runs()).map(({ state }) => state)).toEqual(["done", "done", "done"]);
});

test("the renamed handler takes over a dead run of its former name, and repeats no finished one", async () => {
  const orders = library.onPayment(({ payment, giveUp }) => payment.amount === 2000 && giveUp("Sold out."));
  const before = await openWithStripe({ handlers: { orders } });
  await before.inbox.drain();
  for (const amount of [1000, 2000]) before.stripe.merchant().order("ann", { amount });
  await before.stripe.deliver();
  await before.inbox.stop();

  const fulfil = vi.fn();
  const options = await optionsOf("changing-handlers", "formerly", { fulfil });
  const after = await openWithStripe({ ...options, schema: before.schema }, before.stripe);
  await after.inbox.reconcile({ repair: true });
  await after.inbox.retry({ dead: true });
  await after.inbox.drain();
  expect(fulfil.mock.calls.map(([{ payment }]) => payment.amount)).toEqual([2000]);
});

test("the routes for Hono and Lambda store a delivery, and the cron route wants its secret", async () => {
  const { inbox, sql } = await open({ serverless: true });
  const hono = await example("frameworks", "new Hono", { Hono, inbox });
  const request = delivery(snapshot(), { url: "http://127.0.0.1/webhooks/stripe" });
  expect((await hono.default.fetch(request)).status).toBe(200);

  const { handler } = await example("serverless", "toLambdaHandler", { toLambdaHandler, inbox });
  const body = textOf(snapshot());
  const answer = await handler({ httpMethod: "POST", headers: { "stripe-signature": sign(body) }, body });
  expect(answer.statusCode).toBe(200);
  expect(await sql("select id from $s.events")).toHaveLength(2);

  vi.stubEnv("CRON_SECRET", "only-for-tests");
  onTestFinished(() => vi.unstubAllEnvs());
  const { GET } = await example("serverless", "export const GET", { inbox });
  const call = (secret) =>
    GET(new Request("http://127.0.0.1/cron", { headers: { authorization: `Bearer ${secret}` } }));
  expect([(await call("wrong")).status, (await call("only-for-tests")).status]).toEqual([401, 200]);
});
