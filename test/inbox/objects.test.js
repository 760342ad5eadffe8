import { describe, expect, test } from "vitest";
import { backfill } from "../../src/walks/backfill.js";
import { repair, verify } from "../../src/copy/verify.js";
import { forward, on, onChange, onCheckoutPaid } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { erase } from "../../src/operate/erase.js";
import { findEvents } from "../../src/operate/events.sql.js";
import { findSubject } from "../../src/operate/subject.sql.js";
import { setPaused } from "../../src/operate/retry.sql.js";
import { SDK_MAJOR } from "../../src/stripe/versions.js";
import { SECRET, thin } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const SUMMARY = "entitlements.active_entitlement_summary";
const nothing = () => {};
const quietly = { event: false };

async function fill(t, kind, run = []) {
  await servicesOf(t.inbox).ready();
  for await (const _ of backfill(servicesOf(t.inbox), { kind, account: null, run }));
  await t.inbox.drain();
}
const drift = async (t, kind) => (await verify(servicesOf(t.inbox), kind, null)).drift;
const search = async (t, text) =>
  findEvents(servicesOf(t.inbox).db, { subject: await findSubject(servicesOf(t.inbox).db, text), limit: 10 });

/** Derives access as the docs do. */
async function members(options) {
  const access = [];
  const handler = onChange("subscription", async ({ object, objects }) => {
    const all = await objects.list("subscription", { customer: object.customer });
    access.push(all.some(({ status }) => status === "active"));
  });
  const t = await openWithStripe({ handlers: { access: handler }, worker: false, ...options });
  const { id } = t.stripe.create("subscription", { customer: "cus_1", status: "active" });
  await t.stripe.deliver();
  return { ...t, access, id };
}

describe("access", () => {
  test.each([
    ["is new", (stripe) => stripe.create("subscription", { customer: "cus_1", status: "active" }, quietly)],
    [
      "has just been paid",
      async (stripe) => {
        const { id } = stripe.create("subscription", { customer: "cus_1", status: "incomplete" });
        await stripe.deliver();
        stripe.update(id, { status: "active" }, quietly);
      },
    ],
  ])("stays when a subscription ends, and the event of its replacement, which %s, is late", async (_, replace) => {
    const t = await members();
    await replace(t.stripe);
    t.stripe.delete(t.id);
    await t.stripe.deliver();
    expect([new Set(t.access), (await t.inbox.objects.get("subscription", t.id)).status]).toEqual([
      new Set([true]),
      "canceled",
    ]);
  });

  test("ends after a missed cancellation, a backfill and a repair", async () => {
    const t = await members();
    t.stripe.delete(t.id, quietly);
    await fill(t, "subscription");
    const [found] = await drift(t, "subscription");
    expect(found).toMatchObject({ id: t.id, problem: "unhandled" });
    await repair(servicesOf(t.inbox), found);
    await t.inbox.drain();
    expect([t.access, await drift(t, "subscription")]).toEqual([[true, false], []]);
  });

  test("runs again on each subscription when a backfill is told to", async () => {
    const t = await members();
    await fill(t, "subscription", ["access"]);
    expect(t.access).toEqual([true, true]);
  });
});

test("previous is what the handler last finished with, else the copy before the change, else null", async () => {
  const seen = [];
  const it = onChange("subscription", ({ previous, object, giveUp }) => {
    seen.push(`${previous?.status} > ${object.status}`);
    if (object.status === "past_due") giveUp("no");
  });
  const t = await openWithStripe({ handlers: { it } });
  t.stripe.create("subscription", { id: "sub_old", status: "active", created: 1 }, quietly);
  await fill(t, "subscription");
  t.stripe.create("subscription", { id: "sub_new", status: "active" });
  await t.stripe.deliver();
  for (const fields of [{ status: "past_due" }, { status: "canceled" }, { n: 1 }]) {
    t.stripe.update("sub_old", fields);
    await t.stripe.deliver();
  }
  expect(seen).toEqual(["undefined > active", "active > past_due", "active > canceled", "canceled > canceled"]);
});

test.each(["user_42", "ann@example.com", "a/b c"])(
  "the customer %s is refreshed, fetched, searched and erased like any other",
  async (id) => {
    const seen = [];
    const handlers = {
      copy: onChange("customer", ({ object }) => void seen.push(object.id)),
      now: on("customer.updated", async ({ current }) => void seen.push((await current()).id)),
    };
    const t = await openWithStripe({ handlers });
    t.stripe.update(t.stripe.create("customer", { id }, quietly).id, { name: "Ann" });
    t.stripe.create("invoice", { customer: id });
    await t.stripe.deliver();
    expect([seen, (await t.inbox.sync("customer", id)).object.id, (await search(t, id)).length]).toEqual([
      [id, id],
      id,
      2,
    ]);
    expect(await erase(servicesOf(t.inbox), id, true)).toMatchObject({ events: 2, copies: 1 });
  },
);

test.each([
  ["with", ["subscription"]],
  ["without", []],
])("a customer is found by its customer_account, %s a copy", async (_, mirror) => {
  const t = await openWithStripe({ mirror });
  t.stripe.create("subscription", { customer: "cus_1", customer_account: "acct_ann" });
  t.stripe.create("invoice", { customer: "cus_1" });
  await t.stripe.deliver();
  if (mirror.length > 0) expect(await t.inbox.objects.list("subscription", { customer: "acct_ann" })).toHaveLength(1);
  expect(await search(t, "acct_ann")).toHaveLength(2);
  expect(await erase(servicesOf(t.inbox), "acct_ann", true)).toMatchObject({ events: 2, copies: mirror.length });
});

test.each(["snapshot", "thin"])(
  "accounts, payouts, transfers, payment methods and entitlements are copied (%s)",
  async (format) => {
    const mirror = ["account", "payout", "transfer", "payment_method", SUMMARY];
    const t = await openWithStripe({ mirror, handlers: { onboarding: onChange("account", nothing) } }, { format });
    t.stripe.create("customer", { id: "cus_1" });
    t.stripe.create("account", { id: "acct_1" }, { event: "account.updated" });
    for (const kind of ["payout", "transfer"]) t.stripe.create(kind);
    t.stripe.create("payment_method", { customer: "cus_1" }, { event: "payment_method.attached" });
    t.stripe.create(SUMMARY, {
      customer: "cus_1",
      entitlements: Array.from({ length: 12 }, (_, n) => ({ id: `ent_${n}` })),
    });
    await t.stripe.deliver();
    for (const kind of mirror)
      expect([(await t.inbox.objects.list(kind)).length, await drift(t, kind)], kind).toEqual([1, []]);
    expect((await t.inbox.objects.get(SUMMARY, "cus_1")).entitlements.data).toHaveLength(12);
    expect([await t.runs(), t.alerts]).toMatchObject([[{ handler: "onboarding", state: "done" }], []]);
  },
);

describe("expand", () => {
  const expand = { "checkout.session": ["line_items.data.price.product"] };

  function order(stripe) {
    const product = stripe.create("product", { name: "Teapot" }, quietly).id;
    const line_items = Array.from({ length: 12 }, (_, n) => ({ id: `li_${n}`, price: { id: "price_1", product } }));
    return stripe.create(
      "checkout.session",
      { mode: "payment", status: "complete", payment_status: "paid", line_items },
      { event: "checkout.session.completed" },
    );
  }

  test("reaches every line item, in handlers and in a backfill", async () => {
    const names = [];
    const orders = onCheckoutPaid(
      ({ lineItems }) => void names.push(...lineItems.map(({ price }) => price.product.name)),
    );
    const t = await openWithStripe({ expand, handlers: { orders } });
    order(t.stripe);
    await t.stripe.deliver();
    order(t.stripe);
    await fill(t, "checkout.session", ["orders"]);
    expect([names, await drift(t, "checkout.session")]).toEqual([Array(24).fill("Teapot"), []]);
  });

  test("holds for a run whose copy was written by code that lacks it", async () => {
    const names = [];
    const handlers = { orders: onCheckoutPaid(({ lineItems }) => void names.push(lineItems[0].price.product.name)) };
    const old = await openWithStripe({ handlers, worker: false });
    await old.inbox.start();
    await setPaused(servicesOf(old.inbox).db, "orders", true);
    order(old.stripe);
    await old.stripe.deliver();
    await setPaused(servicesOf(old.inbox).db, "orders", false);
    await (await open({ ...old.stripe.options, schema: old.schema, handlers, expand })).inbox.drain();
    expect(names).toEqual(["Teapot"]);
  });

  test("refuses a kind or a path that cannot be", async () => {
    await expect(open({ expand: { subscriptions: [] } })).rejects.toThrow('Did you mean "subscription"?');
    await expect(open({ expand: { invoice: ["a.b.c.d.e"] } })).rejects.toThrow("up to four fields");
  });
});

test("archived prices, with their tiers, and objects on a test clock are backfilled and verified", async () => {
  const mirror = ["price", "customer", "subscription", "subscription_schedule", "invoice"];
  const t = await openWithStripe({ mirror }, { readsPerSecond: Infinity });
  t.stripe.create("price", { active: false, tiers: [{ up_to: 5 }] }, quietly);
  t.stripe.create("customer", { id: "cus_1", test_clock: "clock_1" }, quietly);
  for (const kind of mirror.slice(2)) t.stripe.create(kind, { customer: "cus_1", test_clock: "clock_1" }, quietly);
  for (const kind of mirror) {
    expect(await drift(t, kind), kind).toMatchObject([{ problem: "missing" }]);
    await fill(t, kind);
    expect(await drift(t, kind), kind).toEqual([]);
  }
  expect(await t.inbox.objects.list("price")).toMatchObject([{ tiers: [{ up_to: 5 }] }]);
});

test("verify blames no subscription that only embeds a price which has changed, and the view has its dates", async () => {
  const t = await openWithStripe({ mirror: ["subscription"] });
  const items = (nickname, quantity) => [{ id: "si_1", quantity, price: { id: "price_1", object: "price", nickname } }];
  const { id } = t.stripe.create("subscription", {
    items: items("Old", 5),
    status: "active",
    cancel_at: 2,
    ended_at: null,
    trial_end: 1,
    pause_collection: { behavior: "void" },
  });
  await t.stripe.deliver();
  expect(await t.sql("select * from $s.subscriptions")).toMatchObject([
    { cancel_at: new Date(2000), ended_at: null, trial_end: new Date(1000), paused: true, quantities: [5] },
  ]);
  t.stripe.update(id, { items: items("New", 5) }, quietly);
  expect(await drift(t, "subscription")).toEqual([]);
  t.stripe.update(id, { items: items("New", 6) }, quietly);
  expect(await drift(t, "subscription")).toMatchObject([{ problem: "stale" }]);
});

describe("recovery", () => {
  test("gives a handler the object in the version that deliveries have, or alerts", async () => {
    const seen = [];
    // Where an invoice names its subscription, in the SDK's version.
    const subscriptionOf = (invoice) =>
      invoice.parent?.subscription_details.subscription ?? (SDK_MAJOR < 18 ? invoice.subscription : undefined);
    const it = on("invoice.*", ({ event }) => void seen.push([event.type, subscriptionOf(event.data.object)]), {
      lane: () => "one",
    });
    const t = await openWithStripe({ handlers: { it }, worker: false }, { defaultApiVersion: "2020-08-27" });
    await t.inbox.start();
    const parent = { subscription_details: { subscription: "sub_1" } };
    t.stripe.create("invoice", { parent }, { event: "invoice.paid" });
    t.stripe.delete(t.stripe.create("invoice", { parent }, quietly).id);
    await t.inbox.recover();
    await t.stripe.deliver();
    expect([seen, t.alerts.map(({ kind }) => kind)]).toEqual([
      [
        ["invoice.paid", "sub_1"],
        ["invoice.deleted", SDK_MAJOR < 18 ? "sub_1" : undefined],
      ],
      ["api_version", "events_recovered"],
    ]);
  });

  test("finds a v2 event for a relay with the default types", async () => {
    const t = await openWithStripe({ handlers: { relay: forward("http://127.0.0.1:1/") }, worker: false });
    await t.inbox.start();
    const event = {
      id: "evt_v2",
      object: "v2.core.event",
      type: "v2.core.account.updated",
      livemode: false,
      created: new Date().toISOString(),
    };
    t.stripe.intercept = ({ path }) =>
      path.startsWith("/v2/core/events") && { body: { data: [event], next_page_url: null } };
    expect([await t.inbox.recover(), await t.runs()]).toMatchObject([{ recovered: 1 }, [{ event_id: "evt_v2" }]]);
  });
});

test.each([
  "/v1/files/../account",
  "//evil.invalid/v1/x",
  "@evil.invalid/v1/x",
  "/v1/%2e%2e/x",
  "/v1\\x",
  "https://evil.invalid/v1/x",
])("a thin event whose object is at %s is not followed there", async (url) => {
  const t = await openWithStripe({
    secret: SECRET,
    handlers: { it: on("v1.*", ({ current }) => current()) },
    retry: { maxAttempts: 1 },
  });
  await t.handle(thin("v1.file.created", { type: "file", url }));
  expect([await t.runs(), t.reads("x")]).toMatchObject([
    [{ state: "dead", last_error: expect.stringContaining("not a path") }],
    0,
  ]);
});
