import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { workerSeenAt } from "../../src/health/evidence.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { crashInHandlers } from "../support/crash.js";
import { SECRET, snapshot } from "../support/events.js";
import { engine, gate, oneConnection, open, openWithStripe as openWithFake, pool } from "../support/inbox.js";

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
    await crashInHandlers({ schema: t.schema }, (hangs) => ({ it: on("*", hangs) }), 2);
    t.drainAside();
    await expect.poll(() => seen).toEqual([1]);
    await expect.poll(() => seen).toEqual([1, 1]);
  });

  test("a crashed run goes on first, also where its process had passed over older runs of its lane", async () => {
    const seen = [];
    const t = await open({ worker: false, handlers: { it: on("*", ({ event }) => void seen.push(event.type)) } });
    for (const type of ["a.first", "a.second", "a.crashed"]) await t.deliver(snapshot(type, { customer: "cus_1" }));
    await crashInHandlers({ schema: t.schema }, (hang) => ({
      it: on("*", ({ event, retryLater }) => (event.type === "a.crashed" ? hang() : retryLater(10_000))),
    }));
    await t.inbox.drain();
    expect(seen).toEqual(["a.crashed", "a.first", "a.second"]);
  });

  test("a run that died of crashes is retried in its turn", async () => {
    const seen = [];
    const options = { worker: false, retry: { maxAttempts: 1, delayMs: () => 0 } };
    const t = await open({ ...options, handlers: { it: on("*", ({ event }) => void seen.push(event.type)) } });
    for (const type of ["a.failed", "a.crashed"]) await t.deliver(snapshot(type, { customer: "cus_1" }));
    // The first crash may be another run's fault.
    for (const _ of [1, 2])
      await crashInHandlers({ ...options, schema: t.schema }, (hang) => ({
        it: on("*", ({ event, giveUp }) => (event.type === "a.crashed" ? hang() : giveUp("no"))),
      }));
    await t.inbox.drain();
    expect(await t.runs()).toMatchObject([{ state: "dead" }, { state: "dead" }]);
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
  const t = await openWithStripe({ handlers: { access }, worker: false, retry: { delayMs: () => HOUR } });
  times(2, () => t.stripe.create("subscription", { customer: "cus_1", status: "active" }));
  const [first, second] = t.stripe.pending.splice(0);
  t.stripe.intercept = () => ({ status: 500 });
  await t.handle(second);
  t.stripe.intercept = () => {};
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

test("a serverless answer waits neither for another process's run nor for a health check that a worker does", async () => {
  const slow = gate();
  const handlers = { it: on("*", ({ event }) => event.type === "a.slow" && slow.pass()) };
  // Its only slot is taken, so the next run is not its to claim.
  const other = await open({ handlers, duties: true, concurrency: 1 });
  await other.deliver(snapshot("a.slow", { customer: "cus_slow" }));
  await slow.reached;
  await expect.poll(() => workerSeenAt(servicesOf(other.inbox).db)).toBeTruthy();
  const t = await open({ handlers, schema: other.schema, serverless: true });
  const { db } = servicesOf(t.inbox);
  const check = vi.spyOn(db, "queryAside").mockReturnValue(new Promise(() => {}));
  const query = vi.spyOn(db, "query");
  await t.deliver(snapshot());
  expect((await t.runs()).map(({ state }) => state)).toEqual(["running", "done"]);
  const statements = query.mock.calls.map(([text]) => text);
  const mostRepeats = Math.max(...statements.map((text) => statements.filter((other) => other === text).length));
  expect([check.mock.calls.length, mostRepeats < 8]).toEqual([0, true]);
});

test.skipIf(oneConnection)(
  "a run that another serverless process leaves behind a lane, just as that is freed, does not wait for the schedule",
  async () => {
    const options = { handlers: { it: on("*", () => {}) }, serverless: true };
    const first = await open(options);
    const second = await open({ ...options, schema: first.schema });
    await first.inbox.start();
    // The commit that frees the lane waits for this table, whichever tables it writes to.
    await first.sql(`create function $s.wait() returns trigger language plpgsql as $$
      begin if exists (select from $s.runs where handler = 'it' and state = 'done') then lock $s.effects; end if;
      return null; end $$`);
    const tables = "select tablename from pg_tables where schemaname = $1";
    for (const { tablename } of await first.sql(tables, [first.schema]))
      await first.sql(`create constraint trigger wait after insert or update or delete on $s.${tablename}
        initially deferred for each row execute function $s.wait()`);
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
    await moveClock(MINUTE);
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
    await moveClock(DAY);
    const { id } = t.stripe.create("customer", {}, { event: false });
    const changeAgo = (ms) => ((clock.offset = -ms), t.stripe.update(id, { ms }), t.stripe.pending.pop());
    return { ...t, handlers, seen, changeAgo };
  }

  test("gets on across calls that are each too short, and says that it has not finished", async () => {
    const t = await installedYesterday();
    const events = times(2000, (n) => t.changeAgo(720_000 - 300 * n));
    // All but the last have arrived. No handler takes this type, which saves the test 2,000 runs.
    const receiver = await open({ handlers: t.handlers, schema: t.schema, worker: false });
    await deliverAll(
      receiver,
      events.slice(0, -1).map((event) => ({ ...event, type: "x" })),
    );
    t.stripe.intercept = () => ({ delayMs: 100 });
    const answers = [];
    while (!answers.at(-1) && answers.length < 15) answers.push(await lifecycleOf(t.inbox).workOnSchedule(3000));
    expect([answers[0], answers.at(-1), t.seen]).toEqual([false, true, [events.at(-1).id]]);
  });

  test("alerts when it has made no progress for an hour", async () => {
    const t = await installedYesterday();
    t.stripe.intercept = () => ({ status: 500 });
    await lifecycleOf(t.inbox).workOnSchedule();
    await moveClock(HOUR + MINUTE);
    await lifecycleOf(t.inbox).workOnSchedule();
    expect(t.alerts).toContainEqual(
      expect.objectContaining({ kind: "recovery_failed", message: expect.stringContaining("is late") }),
    );
  });

  test.each([
    ["at the next sweep", 16 * MINUTE],
    ["when that day has passed", 2 * DAY],
  ])("is not blinded by a sweep while the clock of this process was a day ahead: %s", async (_, later) => {
    const t = await installedYesterday();
    const ahead = vi.spyOn(Date, "now").mockReturnValue(Date.now() + DAY);
    await t.inbox.recover().finally(() => ahead.mockRestore());
    const { id } = t.changeAgo(120_000);
    await moveClock(later);
    await lifecycleOf(t.inbox).workOnSchedule();
    expect(t.seen).toEqual([id]);
  });

  test("is not blinded by a sweep while every clock was a day ahead", async () => {
    const t = await installedYesterday();
    await moveClock(DAY);
    await t.inbox.recover();
    await moveClock(-DAY);
    const { id } = t.changeAgo(120_000);
    await lifecycleOf(t.inbox).workOnSchedule();
    expect(t.seen).toEqual([id]);
  });
});
