import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { backfill } from "../../src/walks/backfill.js";
import { repair, verify } from "../../src/copy/verify.js";
import { on, onChange } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { KINDS } from "../../src/stripe/kinds.js";
import { SCENARIOS } from "../../src/testing/fake/scenarios.js";
import { Random } from "../../src/testing/random.js";
import { sign, snapshot, textOf } from "../support/events.js";
import { gate, open, openWithStripe } from "../support/inbox.js";

const watching = async (kind, options, fake) => {
  const seen = [];
  const handlers = {
    watch: onChange(
      kind,
      ({ object, deleted }) => void seen.push(deleted ? `deleted ${object.status}` : object.status),
      { accounts: "all" },
    ),
  };
  return { ...(await openWithStripe({ handlers, ...options }, fake)), seen };
};
const refreshes = (t) =>
  t.sql("select state, attempts from $s.runs where handler = 'stripe-inbox:refresh' order by id");
const fill = async (t, kind, run = []) => {
  await servicesOf(t.inbox).ready();
  for await (const _ of backfill(servicesOf(t.inbox), { kind, account: null, run }));
};

describe("the copy and onChange", () => {
  test.each([1, 2, 3, 4, 5, 6])("never step back and end at Stripe's state, in random history %i", async (seed) => {
    const random = new Random(seed);
    const now = Date.now() + 5000; // Every event has the same second.
    const told = new Map();
    const handlers = {
      watch: onChange("subscription", async ({ object, transaction }) => {
        await sleep(random.next() * 20);
        if (random.chance(0.3)) throw new Error("flaky");
        await transaction("save", (db) => t.write(db, `${object.id} ${object.n}`));
        if (random.chance(0.2)) throw new Error("flaky");
      }),
    };
    const t = await openWithStripe({ handlers }, { seed, now: () => now, format: seed % 3 ? "snapshot" : "thin" });
    await (await open({ ...t.stripe.options, handlers, schema: t.schema })).inbox.start();
    await t.sql(`create table $s.copies (n serial, value text);
      create function $s.note() returns trigger language plpgsql as $$ begin insert into $s.copies (value) values (new.id || ' ' || (new.data ->> 'n')); return new; end $$;
      create trigger note after insert or update on $s._objects for each row execute function $s.note()`);
    t.stripe.afterDelivery = () => sleep(random.next() * 200);
    t.stripe.intercept = () => ({
      delayMs: random.chance(0.4) ? 700 : 0,
      status: random.chance(0.1) ? 500 : undefined,
    });

    const ids = ["cus_a", "cus_a", "cus_b"].map((customer) => t.stripe.create("subscription", { customer, n: 0 }).id);
    for (let n = 1; n <= 40; n++) {
      t.stripe.update(ids[Math.floor(random.next() * 3)], { n });
      if (random.chance(0.4)) await t.stripe.deliver({ reorder: true, duplicate: 0.3, twin: 0.2, drop: 0.25 });
      if (random.chance(0.1)) await t.stripe.retry({ drop: 0.5 });
    }
    await t.stripe.deliver({ drop: 0.5 });
    t.stripe.intercept = () => {};
    await t.inbox.recover();
    await t.inbox.drain();

    for (const table of ["effects", "copies"]) {
      for (const id of ids) told.set(id, []);
      for (const { value } of await t.sql(`select value from $s.${table} order by n`))
        told.get(value.split(" ")[0]).push(Number(value.split(" ")[1]));
      for (const [id, steps] of told) {
        expect(steps, table).toEqual(steps.toSorted((a, b) => a - b));
        expect(steps.at(-1), table).toBe(t.stripe.get(id).n);
      }
    }
  });

  test.each(Object.keys(SCENARIOS))("hold every kind as Stripe has it after %s", async (scenario) => {
    const t = await openWithStripe({ mirror: Object.keys(KINDS) });
    t.stripe.faults = { reorder: true, duplicate: 0.3 };
    t.stripe.afterDelivery = () => {};
    await t.stripe.play(scenario);
    await t.inbox.drain();
    const copies = await t.sql("select id, account, data from $s.objects");
    expect(copies.map(({ id }) => id).sort()).toEqual(
      [...new Set(t.stripe.events.flatMap(({ data: { object } }) => (object.object in KINDS ? object.id : [])))].sort(),
    );
    for (const { id, account, data } of copies) {
      const { status, disputed } = t.stripe.get(id, { account: account || undefined });
      expect([data.status, data.disputed]).toEqual([status, disputed]);
    }
  });

  test("a dispute refreshes its charge, which has no event of its own for that", async () => {
    const t = await openWithStripe({ mirror: ["charge"] });
    await t.stripe.play("refund-and-dispute");
    expect(await t.inbox.objects.list("charge")).toMatchObject([{ disputed: true }]);
  });

  test("a slow fetch cannot overwrite a newer one, and does not absorb the event that comes during it", async () => {
    const t = await watching("subscription");
    t.stripe.afterDelivery = () => {};
    t.stripe.intercept = () => ({ delayMs: t.reads("/subscriptions/") === 1 ? 1000 : 0 });
    const { id } = t.stripe.create("subscription", { status: "incomplete" });
    await t.stripe.deliver();
    await expect.poll(() => t.reads(id)).toBe(1);
    t.stripe.update(id, { status: "active" });
    await t.stripe.deliver();
    await t.inbox.drain();
    expect((await t.inbox.objects.get("subscription", id)).status).toBe("active");
    expect(t.seen.at(-1)).toBe("active");
  });

  test("a burst of 100 events costs a handful of reads", async () => {
    const t = await watching("subscription");
    const { id } = t.stripe.create("subscription");
    for (let n = 1; n < 100; n++) t.stripe.update(id, { status: `v${n}` });
    await t.stripe.deliver({ delayMs: 100 });
    expect(t.reads(id)).toBeLessThanOrEqual(5);
    expect(t.seen.at(-1)).toBe("v99");
  });

  test("an unchanged object queues nothing, though its links are signed afresh", async () => {
    const t = await watching("invoice");
    const { id } = t.stripe.create("invoice", { status: "open", invoice_pdf: "a" });
    await t.stripe.deliver();
    t.stripe.update(id, { invoice_pdf: "b" });
    await t.stripe.deliver();
    expect([t.seen, t.reads(id)]).toEqual([["open"], 2]);
  });

  test.each(["waiting", "running"])("a failing run that is %s when newer state comes is skipped", async (when) => {
    const [held, seen] = [gate(), []];
    const watch = onChange("subscription", async ({ object }) => {
      seen.push(object.status);
      if (object.status === "canceled") return;
      if (when === "running") await held.pass();
      throw new Error("down");
    });
    const t = await openWithStripe({
      handlers: { watch },
      retry: { delayMs: () => (when === "waiting" ? 60_000 : 0) },
    });
    t.stripe.afterDelivery = () => {};
    const { id } = t.stripe.create("subscription", { status: "active" });
    await t.stripe.deliver();
    await expect.poll(() => seen).toEqual(["active"]);
    t.stripe.delete(id);
    await t.stripe.deliver();
    await expect.poll(t.runs).toHaveLength(2);
    held.open();
    await t.inbox.drain();
    expect([seen, (await t.runs()).map(({ state }) => state)]).toEqual([
      ["active", "canceled"],
      ["skipped", "done"],
    ]);
  });

  test("an object that gains a customer does not overtake its own earlier run", async () => {
    const [held, seen] = [gate(), []];
    const t = await openWithStripe({
      handlers: {
        watch: onChange(
          "payment_intent",
          async ({ object }) => (object.customer || (await held.pass()), seen.push(object.customer)),
        ),
      },
    });
    t.stripe.afterDelivery = () => {};
    const { id } = t.stripe.create("payment_intent", { customer: null });
    await t.stripe.deliver();
    await held.reached;
    t.stripe.update(id, { customer: "cus_1" }, { event: "payment_intent.succeeded" });
    await t.stripe.deliver();
    await expect.poll(t.runs).toHaveLength(2);
    await t.inbox.drain({ timeoutMs: 200 });
    held.open();
    await t.inbox.drain();
    expect(seen).toEqual([null, "cus_1"]);
  });

  test("objects can be read inside a transaction, and a missing customer has none", async () => {
    const watch = onChange("subscription", ({ object, objects, transaction }) =>
      transaction("save", async (db) =>
        t.write(db, (await objects.list("subscription", { customer: object.customer })).length),
      ),
    );
    const t = await openWithStripe({ handlers: { watch } });
    for (const customer of ["cus_'1", "cus_2"]) t.stripe.create("subscription", { customer, note: "\0\ud800" });
    await t.stripe.deliver();
    expect(await t.effects()).toEqual(["1", "1"]);
    expect(await t.inbox.objects.list("subscription")).toHaveLength(2);
    expect(await t.inbox.objects.list("subscription", { customer: undefined })).toEqual([]);
    await expect(t.inbox.objects.get("invoice", "in_1")).rejects.toMatchObject({ code: "not_mirrored" });
  });

  test("the subscriptions view has all prices and the period's end, before and after basil", async () => {
    const t = await watching("subscription");
    const items = Array.from({ length: 25 }, (_, n) => ({
      id: `si_${n}`,
      price: { id: `price_${n}` },
      current_period_end: 2000 + n,
    }));
    t.stripe.create("subscription", { id: "sub_after", customer: "cus_1", status: "active", items });
    t.stripe.create("subscription", {
      id: "sub_before",
      customer: "cus_2",
      status: "canceled",
      current_period_end: 1000,
      items: [{ id: "si", plan: { id: "gold" } }],
    });
    await t.stripe.deliver();
    expect(await t.sql("select * from $s.subscriptions order by id")).toMatchObject([
      {
        customer_id: "cus_1",
        status: "active",
        prices: items.map(({ price }) => price.id),
        current_period_end: new Date(2000e3),
      },
      { customer_id: "cus_2", status: "canceled", prices: ["gold"], current_period_end: new Date(1000e3) },
    ]);
  });
});

describe("an object that cannot be read", () => {
  test.each(["customer", "product", "invoice"])(
    "a deleted %s stays as a tombstone with its last data",
    async (kind) => {
      const t = await watching(kind);
      const { id } = t.stripe.create(kind, { status: "last" });
      await t.stripe.deliver();
      t.stripe.delete(id);
      await t.stripe.deliver();
      expect(t.seen).toEqual(["last", "deleted last"]);
      expect(await t.sql("select deleted, data ->> 'status' as status from $s.objects")).toEqual([
        { deleted: true, status: "last" },
      ]);
      expect(await t.inbox.objects.get(kind, id)).toBeNull();
    },
  );

  test.each([
    ["product", "skipped"],
    ["subscription", "dead"],
  ])("a 404 for a %s never seen is no deletion, and its refresh ends %s", async (kind, state) => {
    const t = await watching(kind);
    const body = textOf(snapshot(`${kind}.updated`, { object: kind, id: "sub_elsewhere" }));
    await t.deliver(body, { signature: sign(body, t.stripe.options.secret) });
    await t.inbox.drain();
    expect([await refreshes(t), await t.sql("select from $s.objects")]).toEqual([[{ state, attempts: 1 }], []]);
  });

  test("a 404 to another key than the one that saw the object is no deletion", async () => {
    const before = await watching("product");
    const { id } = before.stripe.create("product");
    await before.stripe.deliver();
    await before.inbox.stop();
    before.stripe.options.apiKey = "sk_test_another";
    const t = await watching("product", { schema: before.schema }, before.stripe);
    t.stripe.update(id, { name: "x" });
    t.stripe.delete(id, { event: false });
    await t.stripe.deliver();
    expect(await t.inbox.objects.get("product", id)).toMatchObject({ id });
  });

  test("a revoked account keeps its copy, apart from another's of the same id, and nothing retries", async () => {
    const t = await watching("product");
    t.stripe.create("product", { id: "gold", status: "ours" });
    t.stripe.create("product", { id: "gold", status: "theirs" }, { account: "acct_1" });
    await t.stripe.deliver();
    t.stripe.update("gold", { status: "unseen" }, { account: "acct_1" });
    t.stripe.revoke("acct_1");
    await t.stripe.deliver();
    expect((await refreshes(t)).at(-1)).toEqual({ state: "dead", attempts: 1 });
    t.stripe.create("customer", {}, { account: "acct_1", event: "account.application.deauthorized" });
    t.stripe.update("gold", { status: "unseen" }, { account: "acct_1" });
    await t.stripe.deliver();
    expect((await refreshes(t)).at(-1)).toEqual({ state: "skipped", attempts: 1 });
    expect((await t.inbox.objects.get("product", "gold")).status).toBe("ours");
    expect((await t.inbox.objects.get("product", "gold", { account: "acct_1" })).status).toBe("theirs");
  });

  test.each([
    ["a proxy's 503", { status: 503, body: { message: "down" } }],
    ["another object", { body: { id: "sub_other", object: "subscription" } }],
  ])("%s is not taken for it", async (_, fault) => {
    const t = await watching("subscription");
    t.stripe.intercept = ({ path }) => t.reads("/subscriptions/") === 1 && path.includes("/subscriptions/") && fault;
    t.stripe.create("subscription", { status: "active" });
    await t.stripe.deliver();
    expect([t.seen, await refreshes(t)]).toEqual([["active"], [{ state: "done", attempts: 2 }]]);
  });

  test("429s are waited out, at the cost of no attempt", async () => {
    const t = await watching("subscription", { retry: { maxAttempts: 1 } });
    t.stripe.intercept = () => t.stripe.requests.length <= 3 && { status: 429 };
    t.stripe.create("subscription", { status: "active" });
    await t.stripe.deliver();
    await expect.poll(() => t.seen).toEqual(["active"]);
    expect([await refreshes(t), t.alerts]).toEqual([[{ state: "done", attempts: 1 }], []]);
  });

  test("sixty objects at once stay within the rate limit", async () => {
    const t = await watching("customer");
    for (let n = 0; n < 60; n++) t.stripe.create("customer");
    await t.stripe.deliver();
    expect(t.seen).toHaveLength(60);
    // The fake counts arrivals, which a busy machine can bunch. Unrationed, some 35 would be refused.
    expect(t.stripe.requests.filter(({ status }) => status === 429).length).toBeLessThan(10);
  });
});

describe("current() and stripe", () => {
  test.each([
    ["snapshot", "charge.dispute.created"],
    ["thin", "v1.charge.dispute.created"],
  ])("read a %s event's object by its kind, as its account", async (format, type) => {
    const seen = [];
    const handler = on(
      type,
      async ({ current, stripe }) =>
        void seen.push((await current()).status, (await stripe.disputes.retrieve(id)).status),
      { accounts: "connected" },
    );
    const t = await openWithStripe({ handlers: { handler } }, { format });
    const { id } = t.stripe.create("dispute", { status: "needs_response" }, { account: "acct_1" });
    t.stripe.update(id, { status: "won" }, { account: "acct_1" });
    await t.stripe.deliver();
    expect(seen).toEqual(["won", "won"]);
  });

  test("say so, with no retry, for a kind that cannot be fetched", async () => {
    const t = await open({
      apiKey: "sk_test_1",
      stripeConfig: { host: "127.0.0.1", port: 1 },
      worker: false,
      handlers: { it: on("*", ({ current }) => current()) },
    });
    await t.handle(
      snapshot("customer.discount.created", { object: "discount" }),
      snapshot("invoice.upcoming", { id: "upcoming_in_1" }),
    );
    expect(await t.runs()).toMatchObject(
      Array(2).fill({ state: "dead", attempts: 1, last_error: expect.stringContaining("no way to fetch") }),
    );
  });

  test("name the key when there is none, as does start() for what cannot do without", async () => {
    const t = await open({
      retry: { maxAttempts: 1 },
      handlers: {
        a: on("*", ({ current }) => current()),
        b: on("*", ({ stripe }) => stripe.v1),
        c: on("*", (context) => ({ ...context })),
      },
    });
    await t.handle(snapshot());
    const named = { last_error: expect.stringContaining("STRIPE_SECRET_KEY") };
    expect(await t.sql("select * from $s.runs order by handler")).toMatchObject([named, named, { state: "done" }]);
    await expect(
      (await open({ handlers: { access: onChange("subscription", () => {}) } })).inbox.start(),
    ).rejects.toThrow(/"access" needs an API key/);
  });
});

test("events in another API release alert once, across processes", async () => {
  const a = await open();
  const b = await open({ schema: a.schema });
  for (const t of [a, a, b]) await t.deliver(snapshot("a.b", {}, { api_version: "2020-08-27" }));
  expect([...a.alerts, ...b.alerts]).toMatchObject([{ kind: "api_version" }]);
});

describe("backfill", () => {
  test("copies all, cancelled subscriptions too, resumes, and runs a handler only when told", async () => {
    const t = await watching("subscription");
    for (let n = 0; n < 250; n++)
      t.stripe.create("subscription", { status: n % 2 ? "active" : "canceled" }, { event: false });
    t.stripe.intercept = () => t.reads() === 2 && { status: 500 };
    await expect(fill(t, "subscription")).rejects.toThrow();
    await fill(t, "subscription");
    await t.inbox.drain();
    expect([(await t.inbox.objects.list("subscription")).length, t.reads("/subscriptions"), t.seen]).toEqual([
      250,
      4,
      [],
    ]);

    t.stripe.create("subscription", { status: "new" }, { event: false });
    const empty = await watching("subscription", {}, t.stripe);
    await fill(empty, "subscription", ["watch"]);
    await empty.inbox.drain();
    expect(empty.seen).toHaveLength(251);
  });

  test("cannot overwrite what was refreshed while its page was on the way", async () => {
    const t = await watching("subscription");
    const { id } = t.stripe.create("subscription", { status: "active" }, { event: false });
    t.stripe.intercept = ({ path }) => path.includes("status=all") && { delayMs: 1500 };
    const filling = fill(t, "subscription");
    await expect.poll(() => t.reads("status=all")).toBe(1);
    t.stripe.delete(id);
    await t.stripe.deliver();
    await t.inbox.stop();
    await filling;
    expect((await t.inbox.objects.get("subscription", id)).status).toBe("canceled");
  });

  test("does not hide a change from onChange by copying it before its event arrives", async () => {
    const t = await watching("subscription");
    t.stripe.create("subscription", { status: "active" });
    await fill(t, "subscription");
    await t.stripe.deliver();
    expect(t.seen).toEqual(["active"]);
  });
});

test("verify finds what is missing, stale and gone, and a repair reaches onChange but not for history", async () => {
  const t = await watching("product");
  const [stale, gone] = ["a", "b", "c"].map((status) => t.stripe.create("product", { status }).id);
  await t.stripe.deliver();
  t.stripe.update(stale, { status: "changed" }, { event: false });
  t.stripe.delete(gone, { event: false });
  const missing = t.stripe.create("product", { status: "history", created: 1 }, { event: false }).id;

  const { drift } = await verify(servicesOf(t.inbox), "product", null);
  expect(Object.fromEntries(drift.map(({ problem, id }) => [problem, id]))).toEqual({ stale, gone, missing });
  for (const item of drift) await repair(servicesOf(t.inbox), item);
  await t.inbox.drain();
  expect((await verify(servicesOf(t.inbox), "product", null)).drift).toEqual([]);
  expect(t.seen.slice(3).sort()).toEqual(["changed", "deleted b"]);
});

test("the end of a subscription does not hide another that is older than the inbox", async () => {
  const seen = [];
  const access = onChange("subscription", async ({ object, objects }) => {
    seen.push((await objects.list("subscription", { customer: object.customer })).map(({ status }) => status).sort());
  });
  const { stripe } = await openWithStripe({ handlers: { access } });
  const [old] = ["cus_1", "cus_1", "cus_2"].map((customer) =>
    stripe.create("subscription", { customer, status: "active" }, { event: false }),
  );
  stripe.delete(old.id);
  await stripe.deliver();
  expect(seen).toEqual([["active", "canceled"]]);
});
