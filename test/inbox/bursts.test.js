import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { on, onChange, onInvoicePaid } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { Random } from "../../src/testing/random.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { SECRET } from "../support/events.js";
import { engine, oneConnection, open, openWithStripe as openWithFake } from "../support/inbox.js";

const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const openWithStripe = (options, fake) => openWithFake({ secret: [SECRET, "whsec_fake"], ...options }, fake);
const deliverPending = (t) => Promise.all(t.stripe.pending.splice(0).map((event) => t.deliver(event)));

describe("a burst", () => {
  const COUNT = oneConnection ? 120 : 300;

  async function subscribers(handlers, seed, options) {
    const clock = { offset: -40 * DAY };
    const t = await openWithStripe(
      { handlers, worker: false, ...options },
      { seed, now: () => Date.now() + clock.offset },
    );
    t.stripe.afterDelivery = () => {};
    const signUps = times(COUNT, (n) => business(t.stripe, { raises: () => false }).signUp(`user_${n}`, `cus_${n}`));
    for (const { complete } of signUps) complete();
    clock.offset = 0;
    await t.inbox.start();
    const renew = ({ id }, fields) =>
      t.stripe.update(id, { items: [{ current_period_start: Math.floor(Date.now() / 1000) }], ...fields });
    return { ...t, renew, subscriptions: signUps.map(({ subscription }) => subscription) };
  }

  test("of renewals that are new to the copy is read in pages, users included", async () => {
    const seen = new Set();
    const note =
      (what) =>
      async ({ user }) =>
        void seen.add(`${what} ${await user()}`);
    const t = await subscribers({
      access: onChange("subscription", note("access")),
      credits: onInvoicePaid(note("credits")),
    });
    const second = t.stripe.create("subscription", { customer: "cus_7", created: 1 }, { event: false });
    for (const subscription of t.subscriptions) {
      t.renew(subscription);
      business(t.stripe, { raises: (type) => type === "invoice.paid" }).bill(subscription, 900, "subscription_cycle");
    }
    await deliverPending(t);
    await sleep(350);
    await t.inbox.drain({ timeoutMs: 60_000 });
    expect([...seen].sort()).toEqual(
      times(COUNT, (n) => [`access user_${n}`, `credits user_${n}`])
        .flat()
        .sort(),
    );
    expect(await t.inbox.objects.get("subscription", second.id)).not.toBeNull();
    expect(t.reads()).toBeLessThan(90);
  });

  /** Single reads are slow until a page is asked for. Else they could finish the burst before a pager has begun. */
  function interceptReads(t, { page, single }, list = "/v1/customers?") {
    t.stripe.intercept = ({ path }) => {
      if (path.startsWith(list)) return page?.();
      return t.reads(list) === 0 ? { delayMs: 1100 } : single?.();
    };
  }

  async function burstOfCustomers(count, faults = {}, options = {}) {
    const t = await openWithStripe({ mirror: ["customer"], worker: false, ...options }, { readsPerSecond: Infinity });
    times(count, () => t.stripe.create("customer"));
    await deliverPending(t);
    await sleep(350);
    interceptReads(t, faults);
    return t;
  }

  /** A payment with no customer is urgent. One for a customer and without metadata looks like a renewal's. */
  async function burstOfPayments({ urgent, usual }, faults = {}) {
    const t = await openWithStripe({ mirror: ["payment_intent"], worker: false }, { readsPerSecond: Infinity });
    const pay = (customer) =>
      t.stripe.create("payment_intent", { customer, metadata: {} }, { event: "payment_intent.succeeded" }).id;
    const urgentIds = times(urgent, () => pay(null));
    times(usual, (n) => pay(`cus_${n}`));
    await deliverPending(t);
    await sleep(350);
    interceptReads(t, faults, "/v1/payment_intents?");
    return { ...t, urgentIds };
  }

  test("is fetched singly when its list fails", async () => {
    const t = await burstOfCustomers(100, { page: () => ({ status: 500 }) });
    await t.inbox.drain();
    expect([(await t.inbox.objects.list("customer")).length, t.reads("/customers?") > 0]).toEqual([100, true]);
  });

  const copies = async (t) => (await t.sql("select from $s.objects")).length;

  test("has not drained while its pager waits for the rate limit", async () => {
    let until;
    const t = await burstOfCustomers(100, {
      page: () => Date.now() < (until ??= Date.now() + 4000) && { status: 429 },
    });
    expect([await t.inbox.drain(), await copies(t)]).toEqual([{ drained: true }, 100]);
  });

  test("has not drained while single refreshes wait for the rate limit", async () => {
    const t = await burstOfCustomers(5);
    const until = Date.now() + 4000;
    t.stripe.intercept = () => Date.now() < until && { status: 429 };
    expect([await t.inbox.drain(), await copies(t)]).toEqual([{ drained: true }, 5]);
  });

  test("has not drained while refreshes are parked for a pager that has failed", async () => {
    let outage;
    const t = await burstOfCustomers(100, {
      // The database is lost just as the first page is read, so the pager fails and waits for its retry.
      page: () => void (outage ??= vi.spyOn(servicesOf(first.inbox).db, "query").mockRejectedValue(new Error("Lost"))),
    });
    const first = await open({ ...t.stripe.options, mirror: ["customer"], schema: t.schema });
    await first.inbox.start();
    await expect.poll(first.log.text).toContain("A page of customer failed");
    outage.mockRestore();
    await first.inbox.stop();
    expect(await t.inbox.drain({ timeoutMs: 4000 })).toEqual({ drained: false });
    expect(t.reads("/customers?")).toBe(1);
  });

  test("is fetched singly when its list has been refused for minutes", async () => {
    const t = await burstOfCustomers(100, { page: () => ({ status: 429 }) }, { leaseMs: HOUR });
    const drained = t.inbox.drain({ timeoutMs: HOUR });
    await expect.poll(() => t.reads("/customers?")).toBeGreaterThan(0);
    const aMinuteLater = () => moveClock(MINUTE).then(t.log.text);
    await expect.poll(aMinuteLater, { interval: 1000 }).toContain("so each is fetched singly");
    expect([await drained, await copies(t)]).toEqual([{ drained: true }, 100]);
  });

  test("does not keep a few urgent refreshes waiting for its pages", async () => {
    const t = await burstOfPayments({ urgent: 45, usual: 155 }, { page: () => ({ delayMs: 60_000 }) });
    t.drainAside();
    const copied = () => t.sql("select from $s.objects where id = any ($1)", [t.urgentIds]);
    await expect.poll(copied, { timeout: 25_000 }).toHaveLength(45);
    expect(t.reads("/payment_intents?")).toBeGreaterThan(0);
  });

  test("of urgent refreshes is read in pages", async () => {
    const t = await burstOfPayments({ urgent: 200, usual: 0 });
    await t.inbox.drain();
    expect([await copies(t), t.reads("/payment_intents/") < 100]).toEqual([200, true]);
  });

  test.each([
    ["at once", 0],
    ["after the parking has run out", 3 * MINUTE],
  ])("is still read in pages when another process takes over %s", async (_, later) => {
    const t = await burstOfCustomers(200, { page: () => t.reads("/customers?") === 1 && { delayMs: 60_000 } });
    t.drainAside();
    await expect.poll(() => t.reads("/customers?")).toBe(1);
    await t.inbox.stop({ timeoutMs: 0 });
    await moveClock(later);
    t.stripe.intercept = ({ path }) => path.includes("/customers/") && { delayMs: 1100 };
    const next = await open({ ...t.stripe.options, mirror: ["customer"], schema: t.schema, worker: false });
    await next.inbox.drain();
    expect([await copies(t), t.reads("/customers/") < 100]).toEqual([200, true]);
  });

  test.each([
    ["is slow", { delayMs: 2100 }],
    ["fails", { status: 500 }],
  ])("of invoices is read in pages, though the list of Checkout Sessions %s", async (_, fault) => {
    const t = await openWithStripe({ handlers: { credits: onInvoicePaid(() => {}) }, worker: false });
    await t.inbox.start();
    for (let n = 0; n < 150; n++) {
      const subscription = t.stripe.create("subscription", { customer: `cus_${n}` }, { event: false });
      business(t.stripe, { raises: (type) => type === "invoice.paid" }).bill(subscription, 900, "subscription_cycle");
    }
    t.stripe.intercept = ({ path }) => /checkout\/sessions\?.*status=complete/.test(path) && fault;
    await deliverPending(t);
    await sleep(350);
    await t.inbox.drain({ timeoutMs: 60_000 });
    expect((await t.runs()).map(({ state }) => state)).toEqual(Array(150).fill("done"));
    expect([t.reads("status=complete") <= 3, t.reads("/invoices/") < 100]).toEqual([true, true]);
  });

  /** Calls `first` before each statement that hands out a page, which is the one that holds many customers. */
  function beforeEachPage(t, first) {
    const { db } = servicesOf(t.inbox);
    const query = db.query.bind(db);
    vi.spyOn(db, "query").mockImplementation(async (text, values, ...rest) => {
      if (JSON.stringify(values ?? []).match(/\bcustomer\b/g)?.length > 10) await first(db, db.sql(text), values);
      return query(text, values, ...rest);
    });
  }

  test("is still read in pages when every other page fails", async () => {
    const t = await burstOfCustomers(COUNT);
    let pages = 0;
    beforeEachPage(t, () => pages++ % 2 === 0 && Promise.reject(new Error("Query read timeout")));
    await t.inbox.drain({ timeoutMs: 60_000 });
    expect(await t.sql("select from $s.objects")).toHaveLength(COUNT);
    expect(t.reads("/customers/")).toBeLessThan(COUNT / 2);
  });

  test.runIf(engine === "postgres" && !oneConnection)(
    "costs little for each page, though the statistics know of no parked refresh",
    async () => {
      const t = await burstOfCustomers(1000);
      // An inbox with no key finds the refreshes due, and starts none.
      await (await open({ schema: t.schema, handlers: { other: on("a.b", () => {}) } })).inbox.drain();
      await t.sql("analyze");
      const rowsIn = (node) =>
        Math.max(
          node["Actual Loops"] * Math.max(1, node["Actual Rows"] + (node["Rows Removed by Filter"] ?? 0)),
          ...(node.Plans ?? []).map(rowsIn),
        );
      const rows = [];
      beforeEachPage(t, (db, text, values) =>
        db.withClient(async (client) => {
          await client.query("begin");
          const explained = await client.query(`explain (analyze, format json) ${text}`, values);
          await client.query("rollback");
          rows.push(rowsIn(explained.rows[0]["QUERY PLAN"][0].Plan));
        }),
      );
      await t.inbox.drain({ timeoutMs: 60_000 });
      expect(rows).toHaveLength(10);
      expect(Math.max(...rows)).toBeLessThan(20_000);
    },
  );

  test.each(engine === "postgres" ? [1, 2, 3] : [1])(
    "never steps back when slow pages race single refreshes, in random history %i",
    async (seed) => {
      const random = new Random(seed);
      const t = await openWithStripe({ mirror: ["customer"], worker: false }, { seed, readsPerSecond: Infinity });
      const workers = [
        t,
        await open({
          ...t.stripe.options,
          mirror: ["customer"],
          readsPerSecond: Infinity,
          schema: t.schema,
          worker: false,
        }),
      ];
      await t.inbox.start();
      await t.sql(`create function $s.note() returns trigger language plpgsql as $$
      begin if (new.data ->> 'n')::int < (old.data ->> 'n')::int then insert into $s.effects (value) values (new.id); end if; return new; end $$;
      create trigger note after update on $s._objects for each row execute function $s.note()`);
      const ids = times(150, () => t.stripe.create("customer", { n: 0 }).id);
      await deliverPending(t);
      await sleep(350);

      // A delayed answer holds the state from before its delay. Meanwhile, some objects change and are fetched singly.
      let [n, changes] = [0, Promise.resolve()];
      const change = async () => {
        await sleep(20);
        for (const id of ids) if (random.chance(0.1)) t.stripe.update(id, { n: ++n });
        await deliverPending(t);
      };
      interceptReads(t, {
        single: () => ({ delayMs: 100 * random.next() }),
        page() {
          if (n < 60) changes = changes.then(change);
          return { delayMs: 600 + 900 * random.next() };
        },
      });
      await Promise.all(workers.map(({ inbox }) => inbox.drain()));
      await changes;
      await t.inbox.drain();

      expect([await t.effects(), t.reads("/customers?") > 0]).toEqual([[], true]);
      const copied = await t.inbox.objects.list("customer");
      expect(copied.map((copy) => copy.n)).toEqual(copied.map(({ id }) => t.stripe.get(id).n));
      expect(copied).toHaveLength(150);
    },
  );
});
