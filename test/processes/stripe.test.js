import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { createInbox, onCheckoutPaid } from "../../src/index.js";
import { fakeStripe } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { business } from "../support/business.js";
import { project } from "../support/command.js";

const fulfil = ({ session, transaction }) =>
  transaction("record", (db) => db.query("insert into orders values ($1)", [session.id]));

async function shop(options) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const app = await project(
    `export default createInbox({ ...${JSON.stringify(stripe.options)}, handlers: { orders: onCheckoutPaid(${fulfil.toString()}), access: onChange("subscription", () => {}) } });`,
    options,
  );
  await app.sql("create table orders (id text)");
  return { app, stripe };
}

test.skipIf(!available.postgres)(
  "success pages racing webhooks in another process fulfil once, and never where unpaid",
  async () => {
    const { app, stripe } = await shop({ engine: "postgres" });
    stripe.endpoint = (await app.serve()).url;
    const page = createInbox({
      ...stripe.options,
      database: app.url,
      worker: false,
      handlers: { orders: onCheckoutPaid(fulfil) },
      logger: { debug() {}, info() {}, warn() {}, error() {} },
    });
    onTestFinished(() => page.stop());

    const complete = (payment_status) =>
      stripe.create(
        "checkout.session",
        { status: "complete", mode: "payment", payment_status },
        { event: "checkout.session.completed" },
      ).id;
    const ids = ["paid", "no_payment_required", "unpaid", "unpaid"].map(complete);
    const race = () =>
      Promise.all([
        stripe.deliver({ duplicate: 1, delayMs: 20 }),
        ...[0, 250, 300, 350].flatMap((ms) => ids.map((id) => sleep(ms).then(() => page.sync("checkout.session", id)))),
      ]);
    const orders = async () => (await page.drain(), await app.sql("select id from orders")).map(({ id }) => id).sort();

    await race();
    expect(await orders()).toEqual(ids.slice(0, 2).sort());
    stripe.update(ids[2], { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
    stripe.update(ids[3], {}, { event: "checkout.session.async_payment_failed" });
    await race();
    expect(await orders()).toEqual(ids.slice(0, 3).sort());
  },
);

test("verify, backfill and recover work from the command line", async () => {
  const { app, stripe } = await shop();
  stripe.create("checkout.session", { status: "complete", payment_status: "paid", created: 1 });
  const { id } = stripe.create("subscription", { status: "active" }, { event: false });
  expect(await app.run(["verify"])).toMatchObject({ code: 1, stdout: expect.stringContaining("2 differ") });
  expect(await app.run(["backfill"])).toMatchObject({
    code: 0,
    stdout: "checkout.session: 1 object\nsubscription: 1 object\n",
  });
  expect(await app.sql("select from orders")).toHaveLength(0);
  await app.run(["backfill", "checkout.session", "--run", "orders", "--yes"]);
  expect(await app.sql("select from orders")).toHaveLength(1);

  stripe.delete(id);
  expect(await app.run(["verify", "--repair"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Repaired 1"),
  });
  expect((await app.run(["recover", "--since", "1h"])).stdout).toContain("Recovered 1 event");
  expect(await app.run(["recover", "--since", "01/02/2026"])).toMatchObject({ code: 2 });
});

test("trigger plays a scenario with no key and no secret, but not on a live inbox", async () => {
  const config = `export default createInbox({ handlers: { access: onChange("subscription", ({ object }) => console.log(object.status)) } });`;
  const app = await project(config, { env: { STRIPE_WEBHOOK_SECRET: undefined } });
  expect(await app.run(["trigger", "payment-failure"])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^active\npast_due\nactive\nWHAT HAPPENED/),
  });
  expect((await app.run(["trigger", "checkout-card"], { STRIPE_SECRET_KEY: "sk_live_1" })).code).toBe(2);
});

test("trigger plays a subscriber's life from the sign-up on", async () => {
  const app = await project(`export default createInbox({ handlers: {
    plan: onSubscriber(({ previous, subscription }) => console.log(previous?.status, subscription?.status)) } });`);
  expect(await app.run(["trigger", "subscription-lifecycle"])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^undefined active\n(active active\n)+active undefined\nWHAT HAPPENED/),
  });
});

test("trigger plays money that goes back and comes again", async () => {
  const app = await project(`export default createInbox({ handlers: {
    paid: onPayment(({ payment }) => console.log(payment.amount)), back: onMoneyBack(({ amount }) => console.log(amount)) } });`);
  expect(await app.run(["trigger", "money-back-reversed"])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^900\n450\n-450\n900\n-900\n300\nWHAT HAPPENED/),
  });
});

test("reconcile prints totals and what is not handled, as text, JSON or CSV, and repairs", async () => {
  const { app, stripe } = await shop();
  const server = await app.serve();
  stripe.endpoint = server.url;
  business(stripe).order("ann");
  await stripe.deliver();
  await expect.poll(() => app.sql("select from orders")).toHaveLength(1);
  const { id } = business(stripe, { raises: () => false }).order("bob", {
    customer: '=1+1,"x";=2',
    amount: 500,
    currency: "jpy",
  });

  const text = await app.run(["reconcile"]);
  expect(text).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(new RegExp(`jpy .*¥500.*usd .*\\$42.00.*missing .*${id}.*--repair`, "s")),
  });
  const json = JSON.parse((await app.run(["reconcile", "--json"])).stdout);
  expect(json).toMatchObject({
    ok: false,
    payments: [{ id, status: "missing" }, { status: "handled" }],
    totals: [{ amount: 500 }, { amount: 4200 }],
  });
  const month = new Date(stripe.get(id).created * 1000).toISOString().slice(0, 7);
  const csv = (await app.run(["reconcile", "--csv", "--month", month])).stdout.split("\r\n");
  expect(csv[1]).toMatch(`Z,checkout.session,${id},,"'=1+1,""x"";'=2",,500,jpy,orders,missing,`);
  expect(JSON.parse((await app.run(["reconcile", "--json", "--month", "2020-01"])).stdout)).toMatchObject({
    ok: true,
    payments: [],
  });
  expect((await app.run(["reconcile", "--month", "2020-13"])).code).toBe(2);

  expect(await app.run(["reconcile", "--repair"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Queued 1 payment"),
  });
  await expect.poll(() => app.sql("select from orders")).toHaveLength(2);
});

test("reconcile's CSV has a sign-up once, though two handlers take it, and its refund with a minus", async () => {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const app = await project(
    `export default createInbox({ ...${JSON.stringify(stripe.options)}, handlers: { a: onCheckoutPaid(() => {}), b: onInvoicePaid(() => {}), c: onRefund(() => {}) } });`,
  );
  stripe.endpoint = (await app.serve()).url;
  const m = stripe.merchant();
  m.refund(m.subscribe("ann").first, 300);
  await stripe.deliver();
  await expect.poll(() => app.sql("select from stripe_inbox.payments where status = 'handled'")).toHaveLength(3);
  const lines = (await app.run(["reconcile", "--csv"])).stdout.trim().split("\r\n");
  expect(lines.map((line) => line.split(",")[6])).toEqual(["amount", "9.00", "-3.00"]);
});

test("backfill shows a plan before it runs a payment handler on old orders", async () => {
  const { app, stripe } = await shop();
  business(stripe).order("ann", { created: 1 });
  const args = ["backfill", "checkout.session", "--run", "orders"];
  expect([(await app.run(args)).stdout, await app.sql("select from orders")]).toEqual([
    expect.stringMatching(/1 payment of \$42.00.*--yes/s),
    [],
  ]);
  await app.run([...args, "--yes"]);
  expect(await app.sql("select from orders")).toHaveLength(1);
});
