import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { PRIORITY } from "../../src/queue/choose.sql.js";
import { business } from "../support/business.js";
import { SECRET, snapshot } from "../support/events.js";
import { engine, gate, oneConnection, open, openWithStripe as openWithFake, pool } from "../support/inbox.js";

const DAY = 86_400_000;
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const renewal = (n) => snapshot("invoice.paid", { customer: `cus_${n}`, billing_reason: "subscription_cycle" });
const openWithStripe = (options, fake) => openWithFake({ secret: [SECRET, "whsec_fake"], ...options }, fake);
const deliverAll = (t, events) => Promise.all(events.map((event) => t.deliver(event)));

describe("slots", () => {
  const imported = (n) => snapshot("customer.subscription.created", { customer: `cus_${n}` });
  const paidUp = snapshot("customer.subscription.updated", { customer: "cus_new", status: "active" });
  paidUp.data.previous_attributes = { status: "incomplete" };

  test.each([
    ["a new order", "renewals", snapshot("checkout.session.completed", { customer: "cus_new" }), renewal],
    ["a new order", "an import", snapshot("checkout.session.completed", { customer: "cus_new" }), imported],
    ["a subscription that has been paid up", "renewals", paidUp, renewal],
  ])("%s goes before %s, also of its own handler", async (_, __, order, backlog) => {
    const seen = [];
    const it = on("*", ({ event }) => void seen.push(event.type));
    const t = await open({ handlers: { it }, worker: false, concurrency: 1 });
    await deliverAll(t, times(40, backlog));
    await t.handle(order);
    expect(seen.indexOf(order.type)).toBe(0);
  });

  test("handlers take turns", async () => {
    const seen = [];
    const note = ({ event }) => void seen.push(event.type);
    const t = await open({
      handlers: { many: on("invoice.paid", note), few: on("a.*", note) },
      worker: false,
      concurrency: 1,
    });
    await deliverAll(t, [...times(40, renewal), ...times(3, (n) => snapshot("a.b", { customer: `other_${n}` }))]);
    await t.inbox.drain();
    expect(seen.lastIndexOf("a.b")).toBeLessThan(6);
  });

  test("a handler that hangs leaves room for another, also for the same events", async () => {
    const [hang, seen] = [gate(), []];
    const handlers = { crm: on("*", hang.pass), mail: on("*", ({ event }) => void seen.push(event.id)) };
    const t = await open({ handlers });
    await deliverAll(t, times(40, renewal));
    // All but those whose lane the hanging attempts hold.
    await expect.poll(() => seen.length).toBeGreaterThanOrEqual(31);
  });

  test("refreshes that hang take no handler's slot", async () => {
    const seen = [];
    const t = await openWithStripe({
      mirror: ["customer"],
      concurrency: 2,
      handlers: { it: on("a.*", () => seen.push(1)) },
    });
    t.stripe.intercept = ({ path }) => path.includes("/customers") && { delayMs: 60_000 };
    t.stripe.afterDelivery = () => {};
    times(10, () => t.stripe.create("customer"));
    await t.stripe.deliver();
    await expect.poll(() => t.reads("/customers/")).toBeGreaterThan(1);
    await t.deliver(snapshot("a.b"));
    await expect.poll(() => seen, { timeout: 5000 }).toEqual([1]);
  });

  test("a suspect that hangs does not hold up the next for long", async () => {
    const [hang, seen] = [gate(), []];
    const t = await open({ worker: false, handlers: { it: on("*", () => seen.push(1) && hang.pass()) } });
    await deliverAll(t, times(2, renewal));
    await t.sql(
      `update $s._runs set state = 'running', ready = false, token = gen_random_uuid(), attempts = 1, started_at = now(), lease_until = now()`,
    );
    t.drainAside();
    await expect.poll(() => seen).toEqual([1]);
    await expect.poll(() => seen).toEqual([1, 1]);
  });

  test("a crashed run goes on first, also where its process had passed over older runs of its lane", async () => {
    const seen = [];
    const t = await open({ worker: false, handlers: { it: on("*", ({ event }) => void seen.push(event.type)) } });
    for (const type of ["a.first", "a.second", "a.crashed"]) await t.deliver(snapshot(type, { customer: "cus_1" }));
    await t.sql(`update $s._runs set state = 'running', ready = false, token = gen_random_uuid(), attempts = 1, started_at = now(), lease_until = now()
      where id = (select max(id) from $s._runs)`);
    await t.inbox.drain();
    expect(seen).toEqual(["a.crashed", "a.first", "a.second"]);
  });

  test("a run that died of crashes is retried in its turn", async () => {
    const seen = [];
    const t = await open({ worker: false, handlers: { it: on("*", ({ event }) => void seen.push(event.type)) } });
    for (const type of ["a.failed", "a.crashed"]) await t.deliver(snapshot(type, { customer: "cus_1" }));
    await t.sql(`update $s._runs set state = 'dead', ready = false, attempts = 25, finished_at = now(),
      priority = case when id = (select max(id) from $s._runs) then ${PRIORITY.suspect} else priority end`);
    await t.inbox.retry({ dead: true });
    await t.inbox.drain();
    expect(seen).toEqual(["a.failed", "a.crashed"]);
  });

  test("a handler's own concurrency holds across processes", async () => {
    let [now, most] = [0, 0];
    const busy = async () => {
      most = Math.max(most, ++now);
      await sleep(60);
      now--;
    };
    const handlers = { it: on("*", busy, { concurrency: 3 }) };
    const t = await open({ handlers, worker: false });
    const other = await open({ handlers, schema: t.schema, worker: false });
    await deliverAll(t, times(20, renewal));
    await Promise.all([t.inbox.drain(), other.inbox.drain()]);
    expect([most, await t.attempts()]).toEqual([3, Array(20).fill("done")]);
  });
});

test("a customer's two subscriptions that are both new to the copy are seen together", async () => {
  const seen = [];
  const access = onChange(
    "subscription",
    async ({ objects }) => void seen.push((await objects.list("subscription")).length),
  );
  const t = await openWithStripe({ handlers: { access }, worker: false });
  times(2, () => t.stripe.create("subscription", { customer: "cus_1", status: "active" }));
  const [first, second] = t.stripe.pending.splice(0);
  await t.deliver(second);
  await t.sql("update $s._runs set ready = false, due_at = now() + interval '1 hour'");
  await t.handle(first);
  expect(seen).toEqual([2]);
});

describe("sync", () => {
  test("works at a concurrency of one, also from a handler, and costs no read once it has settled", async () => {
    const seen = [];
    const handlers = {
      orders: onCheckoutPaid(({ session }) => void seen.push(session.id)),
      it: on(
        "a.*",
        async ({ event }) => void seen.push((await t.inbox.sync("checkout.session", event.data.object.order)).settled),
      ),
    };
    const t = await openWithStripe({ handlers, concurrency: 1, worker: false });
    await t.inbox.start();
    const [first, second] = times(2, (n) => business(t.stripe).order("ann", { customer: `cus_${n}` }).id);
    expect((await t.inbox.sync("checkout.session", first)).settled).toBe(true);
    const reads = t.reads();
    for (let n = 0; n < 5; n++) expect((await t.inbox.sync("checkout.session", first)).object.id).toBe(first);
    expect(t.reads()).toBe(reads);
    await t.handle(snapshot("a.b", { order: second, customer: "cus_other" }));
    expect(seen).toEqual([first, second, true]);
  });

  test("stays within the concurrency", async () => {
    let [now, most] = [0, 0];
    const orders = onCheckoutPaid(async () => {
      most = Math.max(most, ++now);
      await sleep(100);
      now--;
    });
    const t = await openWithStripe({ handlers: { orders }, concurrency: 2 }, { readsPerSecond: Infinity });
    await t.inbox.start();
    const synced = await Promise.all(
      times(6, () => t.inbox.sync("checkout.session", business(t.stripe).order("ann").id, { timeoutMs: 20_000 })),
    );
    expect([most, synced.every(({ settled }) => settled)]).toEqual([2, true]);
  });
});

test.skipIf(engine === "embedded")(
  "three processes share one budget of reads, and write no attempt while they wait",
  async () => {
    const options = { mirror: ["customer"], concurrency: 50 };
    const t = await openWithStripe(options);
    for (const _ of [1, 2]) await (await open({ ...t.stripe.options, ...options, schema: t.schema })).inbox.start();
    times(45, () => t.stripe.create("customer"));
    await t.stripe.deliver();
    expect(t.stripe.requests.filter(({ status }) => status === 429)).toEqual([]);
    expect(await t.attempts()).toEqual(Array(45).fill("done"));
  },
);

test("a serverless answer waits neither for another process's run nor for the backlog check", async () => {
  const slow = gate();
  const handlers = { it: on("*", ({ event }) => event.type === "a.slow" && slow.pass()) };
  const other = await open({ handlers });
  await other.deliver(snapshot("a.slow", { customer: "cus_slow" }));
  await slow.reached;
  const t = await open({ handlers, schema: other.schema, serverless: true });
  const { db } = servicesOf(t.inbox);
  const check = vi.spyOn(db, "queryAside").mockReturnValue(new Promise(() => {}));
  const query = vi.spyOn(db, "query");
  await t.deliver(snapshot());
  expect((await t.runs()).map(({ state }) => state)).toEqual(["running", "done"]);
  expect([
    check.mock.calls.length,
    query.mock.calls.filter(([sql]) => sql.includes("settle_and_claim")).length < 8,
  ]).toEqual([1, true]);
});

test.skipIf(oneConnection)(
  "a run that another serverless process leaves behind a lane, just as that is freed, does not wait for the schedule",
  async () => {
    const options = { handlers: { it: on("*", () => {}) }, serverless: true };
    const first = await open(options);
    const second = await open({ ...options, schema: first.schema });
    await first.inbox.start();
    // The commit that frees the lane waits for this table.
    await first.sql(`
      create function $s.wait() returns trigger language plpgsql as 'begin lock $s.effects; return null; end';
      create constraint trigger wait after insert on $s._attempts initially deferred for each row execute function $s.wait()`);
    const holder = await pool.connect();
    onTestFinished(() => holder.release(true));
    await holder.query(`begin; lock "${first.schema}".effects`);

    const answered = first.deliver(snapshot("a.first", { customer: "cus_1" }));
    const waiting = "select from pg_locks where relation = '$s.effects'::regclass and not granted";
    await expect.poll(() => first.sql(waiting)).toHaveLength(1);
    await second.deliver(snapshot("a.second", { customer: "cus_1" }));
    await holder.query("commit");
    await answered;
    expect((await first.runs()).map(({ state }) => state)).toEqual(["done", "done"]);
  },
);

test.runIf(engine === "postgres")(
  "a serverless process's connections end by themselves, and none is used after a freeze",
  async () => {
    const t = await open({ serverless: true });
    const ask = () =>
      servicesOf(t.inbox).db.one("select pg_backend_pid() as pid, current_setting('idle_session_timeout') as timeout");
    const before = await ask();
    expect([before.timeout, await ask()]).toEqual(["30s", before]);
    const later = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
    onTestFinished(() => later.mockRestore());
    expect((await ask()).pid).not.toBe(before.pid);
  },
);

describe.runIf(engine === "postgres")("recovery", () => {
  async function installedYesterday() {
    const [seen, clock] = [[], { offset: 0 }];
    const handlers = { it: on("customer.updated", ({ event }) => void seen.push(event.id)) };
    const t = await openWithStripe(
      { handlers, serverless: true },
      { now: () => Date.now() + clock.offset, readsPerSecond: Infinity },
    );
    await t.inbox.start();
    await t.sql("update $s._routes set first_seen_at = now() - interval '1 day'");
    await t.inbox.drain();
    const { id } = t.stripe.create("customer", {}, { event: false });
    const changeAgo = (ms) => ((clock.offset = -ms), t.stripe.update(id, { ms }), t.stripe.pending.pop());
    return { ...t, seen, changeAgo };
  }

  test("gets on across calls that are each too short, and says that it has not finished", async () => {
    const t = await installedYesterday();
    const events = times(2000, (n) => t.changeAgo(720_000 - 300 * n));
    await t.sql(
      "insert into $s._events (livemode, id, type, created_at, source, deliveries) select false, unnest($1::text[]), 'x', now(), 'webhook', 1",
      [events.slice(0, -1).map(({ id }) => id)],
    );
    t.stripe.intercept = () => ({ delayMs: 100 });
    const answers = [];
    while (!answers.at(-1) && answers.length < 15) answers.push(await lifecycleOf(t.inbox).workOnSchedule(3000));
    expect([answers[0], answers.at(-1), t.seen]).toEqual([false, true, [events.at(-1).id]]);
  }, 60_000);

  test("alerts when one sweep has been under way for an hour", async () => {
    const t = await installedYesterday();
    t.stripe.intercept = () => ({ status: 500 });
    await lifecycleOf(t.inbox).workOnSchedule();
    await t.sql(
      `delete from $s._chores; update $s._facts set value = (value::jsonb || '{"beganAt": 1}')::text where name like 'sweep %'`,
    );
    await lifecycleOf(t.inbox).workOnSchedule();
    expect(t.alerts.at(-1)).toMatchObject({ kind: "recovery_failed", message: expect.stringContaining("is behind") });
  });

  test.each(["this process", "the database"])(
    "is not blinded by a sweep while the clock of %s was a day ahead",
    async (whose) => {
      const t = await installedYesterday();
      const ahead = vi.spyOn(Date, "now").mockReturnValue(Date.now() + (whose === "this process" ? DAY : 0));
      await t.inbox.recover().finally(() => ahead.mockRestore());
      if (whose === "this process") {
        expect(await t.sql("select from $s._accounts where recovered_through > now() + interval '1 minute'")).toEqual(
          [],
        );
        await t.sql("delete from $s._chores");
      } else {
        await t.sql(`update $s._accounts set recovered_through = now() + interval '1 day';
        update $s._chores set ended_at = now() + interval '1 day', lease_until = now() + interval '1 day'`);
      }
      const { id } = t.changeAgo(120_000);
      await lifecycleOf(t.inbox).workOnSchedule();
      expect(t.seen).toEqual([id]);
    },
  );
});
