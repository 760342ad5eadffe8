import { describe, expect, test } from "vitest";
import { on, onChange } from "../../src/index.js";
import { lifecycleOf } from "../../src/lifecycle/internals.js";
import { toBullMQ } from "../../src/relays/index.js";
import { DAY, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";

async function recording(types, options, fake) {
  const seen = [];
  const clock = { offset: 0 };
  const record = ({ event }) => void seen.push(event.id);
  const handlers = Object.fromEntries(
    Object.entries(types).map(([name, patterns]) => [name, on(patterns, record, { accounts: "all" })]),
  );
  const t = await openWithStripe(
    { worker: false, handlers, ...options },
    fake?.options ? fake : { now: () => Date.now() + clock.offset, ...fake },
  );
  await t.inbox.start();
  const ago = (ms, act) => {
    clock.offset = -ms;
    act();
    clock.offset = 0;
  };
  const recover = async (how) => {
    const { recovered } = await t.inbox.recover(how);
    await t.inbox.drain();
    return recovered;
  };
  return { ...t, seen, ago, recover };
}

test("1,000 dropped deliveries are each handled once, oldest first, also when Stripe's retries arrive later", async () => {
  const t = await recording({ it: "customer.updated" });
  const { id } = t.stripe.create("customer");
  for (let n = 0; n < 1000; n++) t.stripe.update(id, { n });
  await t.stripe.deliver({ drop: 1 });
  expect(await t.recover()).toBe(1000);
  expect(t.alerts).toMatchObject([{ kind: "events_recovered", count: 1000 }]);
  await t.stripe.retry({ delayMs: 100 });
  expect(await t.recover()).toBe(0);
  expect(t.seen).toEqual(t.stripe.events.slice(1).map((event) => event.id));
  expect(await t.sql("select count(*)::int from $s.events where source = 'recovery' and deliveries = 1")).toEqual([
    { count: 1000 },
  ]);
});

describe("history", () => {
  test("is left alone unless since says so", async () => {
    const t = await recording({ it: "*" });
    t.ago(60_000, () => t.stripe.create("customer"));
    expect(await t.recover()).toBe(0);
    expect(await t.recover({ since: new Date(Date.now() - DAY) })).toBe(1);
  });

  test("is left alone by a new handler, and by an old one for a type that is new to it", async () => {
    const old = await recording({ kept: "customer.created" });
    await moveClock(DAY);
    old.ago(60_000, () => ["customer", "product"].map((kind) => old.stripe.create(kind)));
    const t = await recording({ kept: ["customer.*", "product.*"], added: "*" }, { schema: old.schema }, old.stripe);
    expect(await t.recover()).toBe(1);
    expect(await t.runs()).toMatchObject([{ handler: "kept", object_id: expect.stringMatching(/^cus_/) }]);
  });

  test("beyond 30 days alerts once, and the rest is recovered", async () => {
    const t = await recording({ it: "*" });
    await moveClock(40 * DAY);
    for (const days of [35, 29]) t.ago(days * DAY, () => t.stripe.create("customer"));
    expect([await t.inbox.recover(), await t.inbox.recover()]).toEqual([{ recovered: 1 }, { recovered: 0 }]);
    await t.inbox.stop();
    expect(t.alerts.map(({ kind }) => kind)).toEqual(["recovery_gap", "events_recovered"]);
  });
});

test("an event that Stripe lists late is found by the next sweep", async () => {
  const t = await recording({ it: "*" });
  await moveClock(DAY);
  await t.inbox.recover();
  t.ago(120_000, () => t.stripe.create("customer"));
  expect(await t.inbox.recover()).toEqual({ recovered: 1 });
});

test("a sweep that fails midway keeps what it had done, and goes on from there", async () => {
  const t = await recording({ it: "*" }, {}, { readsPerSecond: Infinity });
  await moveClock(10 * DAY);
  for (const days of [9, 1]) t.ago(days * DAY, () => Array.from({ length: 1050 }, () => t.stripe.create("customer")));
  t.stripe.intercept = () => t.log.text().includes("recovered evt") && { status: 500 };
  await expect(t.inbox.recover()).rejects.toThrow();
  const { length: stored } = await t.sql("select from $s.events");
  expect([stored > 0, stored <= 1050]).toEqual([true, true]);
  t.stripe.intercept = () => {};
  const asked = t.stripe.requests.length;
  expect(await t.inbox.recover()).toEqual({ recovered: 2100 - stored });
  const from = new URL(t.stripe.requests[asked].path, "http://127.0.0.1").searchParams.get("created[gte]");
  expect(Date.now() - 1000 * from).toBeLessThan(9.1 * DAY);
});

test("more than 20 types are recovered, and no others", async () => {
  const t = await recording({ it: [...Array.from({ length: 25 }, (_, n) => `other.type_${n}`), "product.created"] });
  for (const kind of ["customer", "product"]) t.stripe.create(kind);
  expect(await t.recover()).toBe(1);
});

test("known connected accounts are covered, and a revoked one stops nothing", async () => {
  const t = await recording({ it: "customer.*" });
  const accounts = ["acct_a", "acct_b"];
  for (const account of accounts) t.stripe.create("customer", {}, { account });
  await t.stripe.deliver();
  for (const account of accounts) t.stripe.create("customer", {}, { account });
  t.stripe.revoke("acct_a");
  expect(await t.recover()).toBe(1);
  expect(await t.sql("select account from $s.events where source = 'recovery'")).toEqual([{ account: "acct_b" }]);
});

test("a connected account is swept back to when it connected, and no further", async () => {
  const t = await recording({ it: "customer.created" });
  await moveClock(DAY);
  const account = "acct_a";
  t.ago(DAY / 2, () => t.stripe.create("customer", {}, { account }));
  t.ago(DAY / 3, () => t.stripe.create("product", {}, { account, event: "account.application.authorized" }));
  t.ago(DAY / 4, () => t.stripe.create("customer", {}, { account }));
  await t.stripe.deliver({ drop: 1 });
  t.stripe.create("customer", {}, { account });
  await t.stripe.deliver();
  expect(await t.inbox.recover()).toEqual({ recovered: 1 });
});

describe("formats", () => {
  test.each([
    ["dropped", 1],
    ["delivered", 0],
  ])("a thin event that was %s serves the copy, and its snapshot a handler that got none", async (_, drop) => {
    const handlers = { copy: onChange("customer", () => {}), log: on("customer.updated", () => {}) };
    const t = await recording({}, { handlers }, { format: "thin" });
    const { id } = t.stripe.create("customer");
    await t.stripe.deliver();
    t.stripe.update(id, { name: "new" });
    await t.stripe.deliver({ drop });
    await t.recover();
    expect((await t.runs()).map(({ handler }) => handler).sort()).toEqual(["copy", "copy", "log"]);
  });

  test("thin events are recovered from the v2 list, page by page", async () => {
    const t = await recording({ it: "v1.customer.created" }, {}, { format: "thin" });
    for (let n = 0; n < 150; n++) t.stripe.create("customer");
    expect([await t.recover(), t.reads("/v1/events")]).toEqual([150, 0]);
  });

  test.each([
    ["snapshot", "customer.created", "v1.customer.created"],
    ["thin", "v1.customer.created", "customer.created"],
  ])("an event delivered as %s is not run again in the other format", async (format, delivered, other) => {
    const t = await recording({ a: delivered, b: other }, {}, { format });
    t.stripe.create("customer");
    await t.stripe.deliver();
    expect([await t.recover(), t.seen.length, t.alerts]).toEqual([0, 1, []]);
  });

  test("with a destination for each, a handler still gets the event that it missed", async () => {
    const t = await recording({ a: "customer.created", b: "v1.customer.created" }, {}, { format: "both" });
    t.stripe.create("customer");
    await t.stripe.deliver();
    t.stripe.create("customer");
    t.stripe.pending.pop();
    await t.stripe.deliver();
    expect([await t.recover(), t.seen.length]).toEqual([1, 4]);
  });

  test("a copy that thin events keep current misses nothing", async () => {
    const t = await recording({}, { handlers: { it: onChange("customer", () => {}) } }, { format: "thin" });
    t.stripe.create("customer");
    await t.stripe.deliver();
    expect(await t.recover()).toBe(0);
  });
});

test("the worker recovers by itself, one process at a time, and then not for 15 minutes", async () => {
  const t = await recording({ it: "*" });
  const other = await recording({ it: "*" }, { schema: t.schema }, t.stripe);
  await moveClock(DAY);
  t.ago(300_000, () => t.stripe.create("customer"));
  const worker = await recording({ it: "*" }, { schema: t.schema, worker: true, duties: true }, t.stripe);
  await Promise.all([t, other].map(({ inbox }) => lifecycleOf(inbox).workOnSchedule()));
  await expect.poll(() => [t, other, worker].flatMap(({ seen }) => seen)).toHaveLength(1);
  await moveClock(10 * MINUTE);
  await lifecycleOf(t.inbox).workOnSchedule();
  expect(t.reads("/v1/events")).toBe(1);
});

test("an automatic sweep that Stripe refuses alerts", async () => {
  const t = await recording({ it: "*" });
  await moveClock(DAY);
  t.stripe.intercept = () => ({ status: 403 });
  await lifecycleOf(t.inbox).workOnSchedule();
  expect(t.alerts).toMatchObject([{ kind: "recovery_failed" }]);
});

test("a relay that names no types is brought only what an endpoint is subscribed to", async () => {
  const passedOn = [];
  const queue = { add: async (type) => passedOn.push(type) };
  const t = await openWithStripe({ handlers: { it: toBullMQ(queue) } });
  await t.inbox.start();
  t.stripe.destinations.push({
    id: "we_1",
    url: "https://shop.example",
    status: "disabled",
    enabled_events: ["invoice.paid"],
  });
  for (const event of ["invoice.paid", "invoice.payment_succeeded"]) t.stripe.create("invoice", {}, { event });
  await t.inbox.recover();
  await t.inbox.drain();
  expect(passedOn).toEqual(["invoice.paid"]);
});
