import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { gate, open, openWithStripe } from "../support/inbox.js";

async function shop(options, fake) {
  const orders = [];
  const handlers = {
    orders: onCheckoutPaid(({ session, lineItems }) => void orders.push({ id: session.id, items: lineItems.length })),
    ...options?.handlers,
  };
  const t = await openWithStripe({ ...options, handlers }, fake);
  await t.inbox.start();
  const session = (fields) =>
    t.stripe.create(
      "checkout.session",
      { mode: "payment", status: "complete", payment_status: "paid", line_items: [{ id: "li_1" }], ...fields },
      { event: "checkout.session.completed" },
    );
  return { ...t, orders, session };
}

describe("onCheckoutPaid", () => {
  test.each([
    ["paid", {}, 1],
    ["free", { payment_status: "no_payment_required" }, 1],
    ["unpaid", { payment_status: "unpaid" }, 0],
    ["in setup mode", { mode: "setup", payment_status: "no_payment_required" }, 0],
    ["still open", { status: "open", payment_status: "no_payment_required" }, 0],
    ["in a status not invented yet", { payment_status: "pending" }, 0],
  ])("a Checkout Session that is %s", async (_, fields, fulfilled) => {
    const t = await shop();
    const { id } = t.session(fields);
    await t.stripe.deliver({ duplicate: 1, twin: 1 });
    t.stripe.update(id, { metadata: { changed: "yes" } }, { event: "checkout.session.async_payment_succeeded" });
    await t.stripe.deliver();
    expect(t.orders).toHaveLength(fulfilled);
  });

  test.each(["snapshot", "thin", "both"])(
    "fulfils the delayed payment that succeeds and not the one that fails (%s)",
    async (format) => {
      const t = await shop({}, { format });
      await t.stripe.play("checkout-delayed-payment");
      expect(t.orders.map(({ id }) => t.stripe.get(id).payment_status)).toEqual(["paid"]);
    },
  );

  test("gets all 120 line items", async () => {
    const t = await shop();
    t.session({ line_items: Array.from({ length: 120 }, (_, n) => ({ id: `li_${n}` })) });
    await t.stripe.deliver();
    expect(t.orders).toMatchObject([{ items: 120 }]);
  });

  test("is queued even when older code, which lacks it, does the refresh", async () => {
    const t = await shop({ worker: false });
    t.stripe.afterDelivery = () => {};
    t.session();
    await t.stripe.deliver();
    await (await open({ ...t.stripe.options, schema: t.schema, mirror: ["checkout.session"] })).inbox.drain();
    expect(await t.runs()).toMatchObject([{ handler: "orders", state: "pending" }]);
  });
});

describe("sync", () => {
  test("runs the handlers itself when no worker does, and only those of its object", async () => {
    const t = await shop({ worker: false, handlers: { other: on("customer.created", () => {}) } });
    t.stripe.afterDelivery = () => {};
    t.stripe.create("customer");
    await t.stripe.deliver();
    const { id } = t.session();
    expect(await t.inbox.sync("checkout.session", id)).toMatchObject({
      object: { id },
      settled: true,
      subscription: null,
      runs: [{ handler: "orders", state: "done" }],
    });
    expect(await t.runs()).toMatchObject([
      { handler: "other", state: "pending" },
      { handler: "orders", state: "done" },
    ]);
  });

  test.each([
    ["with", true],
    ["without", false],
  ])("includes the subscription, %s a handler for it", async (_, followed) => {
    const t = await shop({ handlers: followed ? { access: onChange("subscription", () => {}) } : {} });
    const subscription = t.stripe.create("subscription", { status: "active" }).id;
    const synced = await t.inbox.sync("checkout.session", t.session({ mode: "subscription", subscription }).id);
    expect(synced).toMatchObject({ subscription: { id: subscription, status: "active" }, settled: true });
    expect(synced.runs.map(({ handler }) => handler)).toEqual(followed ? ["orders", "access"] : ["orders"]);
  });

  test("fulfils nothing for a success URL from before the install, though its late event does", async () => {
    const t = await shop({ handlers: { access: onChange("subscription", () => {}) } });
    const subscription = t.stripe.create("subscription", { created: 1 }, { event: false }).id;
    const { id } = t.session({ created: 1, subscription });
    expect(await t.inbox.sync("checkout.session", id)).toMatchObject({ object: { id }, runs: [] });
    await t.stripe.deliver();
    expect(t.orders).toHaveLength(1);
  });

  test("gives null for an unknown or malformed id, and leaves no row", async () => {
    const t = await shop();
    for (const id of [
      null,
      undefined,
      "",
      ["cs_1"],
      "{CHECKOUT_SESSION_ID}",
      "cs_1/../../customers",
      "cs_1?expand[]=x",
      "cs_".padEnd(300, "x"),
    ]) {
      expect(await t.inbox.sync("checkout.session", id)).toBeNull();
    }
    expect(t.reads("checkout")).toBe(0);
    expect(await t.inbox.sync("checkout.session", "cs_test_unknown")).toBeNull();
    expect(await t.sql("select from $s.runs")).toEqual([]);
  });

  test.each([1, 6])(
    "settles buyers' pages among a crawler's ids, which cost few reads in %i processes",
    async (count) => {
      const t = await shop();
      t.stripe.afterDelivery = () => {};
      const inboxes = [t.inbox];
      const same = { ...t.stripe.options, schema: t.schema, handlers: { orders: onCheckoutPaid(() => {}) } };
      while (inboxes.length < count) inboxes.push((await open(same)).inbox);
      const sync = (n, id, timeoutMs) =>
        inboxes[n % count].sync("checkout.session", id, { timeoutMs }).catch(({ code }) => code);
      const startedAt = performance.now();
      const crawled = Promise.all(Array.from({ length: 150 }, (_, n) => sync(n, `cs_unknown_${n}`, 2000)));
      // No webhook comes for them.
      const buyers = await Promise.all([1, 2, 3].map((n) => sync(n, t.session().id, 30_000)));
      expect(buyers).toMatchObject([{ settled: true }, { settled: true }, { settled: true }]);
      expect(new Set(await crawled)).toEqual(new Set([null, "rate_limited"]));
      const seconds = (performance.now() - startedAt) / 1000;
      expect(t.reads("cs_unknown") + t.reads("=checkout.session.completed")).toBeLessThanOrEqual(12 + 2 * seconds);
    },
  );

  test("lets a buyer past a crawler when the webhook comes, though Stripe lists its event late", async () => {
    const t = await shop();
    t.stripe.intercept = ({ path }) => path.startsWith("/v1/events") && { body: { object: "list", data: [] } };
    const sync = (id) => t.inbox.sync("checkout.session", id, { timeoutMs: 4000 }).catch(({ code }) => code);
    const crawled = Promise.all(Array.from({ length: 60 }, (_, n) => sync(`cs_unknown_${n}`)));
    const buyers = Promise.all([1, 2, 3].map(() => sync(t.session().id)));
    await expect.poll(() => t.reads("=checkout.session.completed")).toBeGreaterThan(0);
    await t.stripe.deliver();
    expect(await buyers).not.toContain("rate_limited");
    await crawled;
  });

  test.each([
    ["slow", () => gate().pass, "running"],
    ["failing", () => () => Promise.reject(new Error("down")), "pending"],
  ])("does not keep the visitor waiting for a %s handler", async (_, handler, state) => {
    const t = await shop({ retry: undefined, handlers: { orders: onCheckoutPaid(handler()) } });
    expect(await t.inbox.sync("checkout.session", t.session().id, { timeoutMs: 1500 })).toMatchObject({
      settled: false,
      runs: [{ state }],
    });
  });

  test("inside a handler does not wait for the lane that the handler holds", async () => {
    let synced;
    const caller = on(
      "checkout.session.completed",
      async ({ event }) =>
        void (synced = await t.inbox.sync("checkout.session", event.data.object.id, { timeoutMs: 600_000 })),
    );
    const t = await shop({ concurrency: 1, handlers: { caller } });
    t.session({ customer: "cus_1" });
    await t.stripe.deliver();
    expect(synced.runs).toMatchObject([
      { handler: "caller", state: "running" },
      { handler: "orders", state: "pending" },
    ]);
    expect(t.orders).toHaveLength(1);
  });
});
