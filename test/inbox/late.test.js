import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid, onRefund } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause } from "../../src/operate/pause.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { SECRET, snapshot } from "../support/events.js";
import { gate, open, openWithStripe } from "../support/inbox.js";
import { cron } from "../support/versions.js";

const nothing = () => {};
const problemsOf = async ({ inbox }) =>
  (await inbox.status()).attention.flatMap(({ level, rule }) => (level === "problem" ? rule : []));
const alertsOn = (t, handler) => t.alerts.filter((alert) => alert.handler === handler).map(({ kind }) => kind);

async function shop(handlers, options) {
  const t = await openWithStripe({ handlers, worker: false, ...options }, { readsPerSecond: Infinity });
  await t.inbox.start();
  await moveClock(MINUTE);
  return { ...t, ...business(t.stripe) };
}

test("a payment handler that is paused and forgotten is a problem after an hour, and alerts every hour", async () => {
  const t = await shop({ orders: onCheckoutPaid(nothing) });
  await pause(servicesOf(t.inbox), "orders", true);
  t.order("user_1");
  await t.stripe.deliver();
  const after = async (ms) => [await moveClock(ms), await cron(t), await problemsOf(t), alertsOn(t, "orders")].slice(2);

  const problems = ["payments_late", "handler_paused"];
  expect(await after(55 * MINUTE)).toEqual([[], []]);
  expect((await t.inbox.status()).attention).toMatchObject([{ rule: "handler_paused", level: "warning" }]);
  expect(await after(10 * MINUTE)).toEqual([problems, ["needs_attention"]]);
  expect(await after(55 * MINUTE)).toEqual([problems, ["needs_attention"]]);
  expect(await after(10 * MINUTE)).toEqual([problems, ["needs_attention", "needs_attention"]]);
  expect(t.alerts.map(({ message }) => message).join()).toMatch(/1 payment of \$42.00/);
  await pause(servicesOf(t.inbox), "orders", false);
  expect(await problemsOf(t)).not.toContain("runs_overdue");
  expect((await after(0))[0]).toEqual([]);
});

describe("retryLater for three days", () => {
  const later = ({ retryLater }) => retryLater(3 * DAY);

  test("makes a payment late, and the refund that waits behind it", async () => {
    const t = await shop({ orders: onCheckoutPaid(later), refunds: onRefund(nothing) });
    t.refund(t.order("user_1"), 4200);
    await t.stripe.deliver();
    await moveClock(HOUR + MINUTE);
    await cron(t);
    expect(await problemsOf(t)).toEqual(["payments_late", "runs_late", "runs_late"]);
    expect(t.alerts.filter(({ handler }) => handler)).toMatchObject([
      { kind: "needs_attention", handler: "orders", count: 1, message: expect.stringContaining("retryLater") },
      { kind: "needs_attention", handler: "refunds", count: 1, message: expect.stringContaining("purchase") },
    ]);
  });

  test("is no problem in on or onChange, neither while it waits nor when it runs again", async () => {
    const held = gate();
    const it = (run) => (run.attempt === 1 ? later(run) : held.pass());
    const t = await shop({ a: on("customer.created", it), b: onChange("customer", it) });
    t.stripe.create("customer");
    await t.stripe.deliver();
    await moveClock(3 * DAY - MINUTE);
    await cron(t);
    expect([await problemsOf(t), t.alerts]).toEqual([[], []]);
    await moveClock(2 * MINUTE);
    t.drainAside();
    await held.reached;
    expect(await problemsOf(t)).toEqual([]);
  });
});

describe("a problem", () => {
  async function twoProcesses(options) {
    const handlers = { it: on("*", ({ giveUp }) => giveUp("A private reason")) };
    const a = await open({ handlers, worker: false, ...options });
    return [a, await open({ handlers, worker: false, schema: a.schema })];
  }
  const deaths = (...all) =>
    all.flatMap(({ alerts }) => alerts.flatMap(({ kind, count }) => (kind === "run_dead" ? count : [])));

  test("alerts once across processes, holds its news for five minutes, and reminds until it ends", async () => {
    const [a, b] = await twoProcesses();
    const after = async (ms) => [await moveClock(ms), await Promise.all([cron(a), cron(b)]), deaths(a, b).sort()][2];
    await a.handle(snapshot());
    await b.handle(snapshot(), snapshot());
    expect(await after(4 * MINUTE)).toEqual([1]);
    expect(await after(2 * MINUTE)).toEqual([1, 2]);
    expect(await after(58 * MINUTE)).toEqual([1, 2]);
    expect(await after(3 * MINUTE)).toEqual([1, 2, 3]);
    expect([...a.alerts, ...b.alerts].map(({ message }) => message).join()).not.toContain("private");
    for (const { event_id } of await a.runs()) await a.inbox.dismiss(event_id, { reason: "By hand" });
    expect(await after(2 * HOUR)).toEqual([1, 2, 3]);
  });

  test("of any kind alerts again after an outage of onAlert", async () => {
    const [a, b] = await twoProcesses({ onAlert: () => Promise.reject(new Error("Slack is down")) });
    await pause(servicesOf(a.inbox), "it", true);
    await a.deliver(snapshot());
    await moveClock(2 * HOUR);
    await cron(a);
    expect(a.log.text()).toContain("Slack is down");
    await moveClock(2 * MINUTE);
    await cron(b);
    expect(b.alerts).toMatchObject([{ kind: "needs_attention", handler: "it" }]);
  });

  test("is not silenced by a clock that was ahead", async () => {
    const [a] = await twoProcesses();
    await moveClock(30 * DAY);
    await a.handle(snapshot());
    await moveClock(-30 * DAY);
    await cron(a);
    expect(deaths(a)).toEqual([1, 1]);
  });

  test("is found by deliveries alone, where no worker runs", async () => {
    const [a] = await twoProcesses({ serverless: true });
    await a.deliver(snapshot());
    await moveClock(6 * MINUTE);
    await a.deliver(snapshot());
    expect(a.alerts).toMatchObject([{ kind: "backlog_stale", handler: "it", count: 1 }]);
  });
});

test("a rename that nobody declared is a problem whose alert says how to answer", async () => {
  const old = await shop({ orders: onCheckoutPaid(nothing) });
  const renamed = { handlers: { ship: onCheckoutPaid(nothing) }, schema: old.schema, worker: false };
  const t = await openWithStripe(renamed, old.stripe);
  await t.inbox.start();
  Object.assign(old.stripe, { endpoint: old.inbox, afterDelivery: () => old.inbox.drain() });
  old.order("user_1");
  await old.stripe.deliver();
  await cron(t);
  expect(await problemsOf(t)).toEqual(["payments_dead", "handler_replaced"]);
  expect(t.alerts).toMatchObject([
    { kind: "handler_replaced", handler: "ship", message: expect.stringMatching(/`formerly`.*`retry`/) },
  ]);
});

describe("a chore", () => {
  const handlers = { orders: onCheckoutPaid(nothing), refunds: onRefund(nothing) };

  test("is not late under a cron that runs once a day, and is after a day without one", async () => {
    const t = await shop(handlers);
    for (const _ of [1, 2, 3]) {
      await cron(t);
      await moveClock(DAY + HOUR);
      expect([await problemsOf(t), t.alerts]).toEqual([[], []]);
    }
    await moveClock(DAY + 2 * HOUR);
    expect(await problemsOf(t)).toEqual(["no_worker", "recovery_behind", "reconciliation_behind", "chore_failed"]);
    await cron(t);
    expect([await problemsOf(t), t.alerts]).toEqual([[], []]);
  });

  test("is late an hour after it was due, if a worker that does not take it has been there", async () => {
    const same = { it: on("invoice.paid", nothing) };
    const t = await shop(same);
    await cron(t);
    const keyless = await open({ schema: t.schema, worker: false, handlers: same });
    await moveClock(HOUR);
    await cron(keyless);
    expect(await problemsOf(t)).toEqual([]);
    await moveClock(HOUR);
    await cron(keyless);
    expect(await problemsOf(t)).toContain("recovery_behind");
  });

  test("was last checked when its least recently checked list was read to its end", async () => {
    const t = await shop(handlers);
    await moveClock(HOUR);
    await cron(t);
    t.stripe.intercept = ({ path }) => path.startsWith("/v1/refunds") && { status: 403 };
    await moveClock(3 * DAY);
    await cron(t);
    const { reconciliation } = await t.inbox.status();
    expect(Math.round((Date.now() - reconciliation.endedAt) / DAY)).toBe(3);
    const page = await t.inbox.dashboard({ authorize: () => true })(new Request("http://shop.example/payments"));
    expect((await page.text()).replace(/<[^>]+>/g, "")).toMatch(/last checked\s+3 days ago/);
    expect(await problemsOf(t)).toEqual(["reconciliation_behind", "chore_failed"]);
    expect(t.alerts).toMatchObject([{ kind: "chore_failed" }]);
  });
});

test("any run that is not finished, for any cause, is finished or a problem once the clock has moved on", async () => {
  const fail = () => Promise.reject(new Error("boom"));
  const TYPES = {
    event: (handle, options) => ({ it: on("checkout.session.completed", handle, options) }),
    change: (handle, options) => ({ it: onChange("checkout.session", handle, options) }),
    payment: (handle, options) => ({ it: onCheckoutPaid(handle, options) }),
    refund: (handle, options) => ({ it: onCheckoutPaid(handle, options), back: onRefund(nothing) }),
  };
  const CAUSES = {
    "no worker": { works: false },
    "a pause": { paused: true },
    "a failure": { handle: fail, options: { retry: { delayMs: () => 10 * DAY } } },
    "a death": { handle: ({ giveUp }) => giveUp("no") },
    retryLater: { handle: ({ retryLater }) => retryLater(10 * DAY) },
    "no user": { handle: ({ user }) => user() },
    "a handler that hangs": { handle: () => new Promise(nothing), options: { timeoutMs: 10 * DAY } },
    "an endless rate limit": { handle: ({ current }) => current?.(), stripe: 429 },
    "an outage at Stripe": { handle: ({ current }) => current?.(), stripe: 503 },
  };
  const WATCHERS = ["the cron route", "a delivery", "code without the handler"];

  async function finishesOrAlerts(type, cause, watcher, minutes) {
    const { handle = nothing, options, works = true, paused, stripe } = CAUSES[cause];
    const handlers = TYPES[type](handle, options);
    const t = await shop(handlers, { retry: { delayMs: () => MINUTE } });
    if (paused) await pause(servicesOf(t.inbox), "it", true);
    t.stripe.intercept = () => stripe && { status: stripe };
    t.stripe.afterDelivery = () => works && t.inbox.drain({ timeoutMs: 300 });
    t.refund(t.order(null), 4200);
    await t.stripe.deliver();
    // An attempt that outlasts the drain would end at some moment of the checks below.
    const hangs = cause === "a handler that hangs" ? "it" : "";
    const running = () => t.sql("select from $s.runs where state = 'running' and handler <> $1", [hangs]);
    await expect.poll(running).toHaveLength(0);

    await moveClock(minutes * MINUTE);
    const later = await openWithStripe(
      {
        handlers: watcher === WATCHERS[2] ? {} : handlers,
        schema: t.schema,
        worker: false,
        duties: true,
        secret: SECRET,
      },
      t.stripe,
    );
    if (watcher === "a delivery") await later.deliver(snapshot());
    else await cron(later, 300);
    await expect.poll(running).toHaveLength(0);

    const runs = await t.sql(
      `select distinct handler from $s.runs
       where state not in ('done', 'skipped') and created_at < now() - interval '1 hour'`,
    );
    const asked = cause === "retryLater" && ["event", "change"].includes(type);
    const stuck = runs.map(({ handler }) => handler).filter((handler) => !(asked && handler === "it"));
    const told = () => [...t.alerts, ...later.alerts].flatMap((a) => (a.kind === "handler_failed" ? [] : a.handler));
    await expect.poll(told).toEqual(expect.arrayContaining(stuck));
    const { ok, attention } = await later.inbox.status();
    const problems = attention.flatMap(({ level, message }) => (level === "problem" ? message : []));
    for (const handler of stuck)
      expect([ok, problems.join()]).toEqual([false, expect.stringContaining(`"${handler}"`)]);
    await Promise.all([t, later].map(({ inbox }) => inbox.stop({ timeoutMs: 0 })));
  }

  const oneOf = (names) => fc.constantFrom(...names);
  const minutes = fc.integer({ min: 61, max: 4 * 24 * 60 });
  await fc.assert(
    fc.asyncProperty(oneOf(Object.keys(TYPES)), oneOf(Object.keys(CAUSES)), oneOf(WATCHERS), minutes, finishesOrAlerts),
    {
      seed: Number(process.env.SEED ?? 1),
      numRuns: 24,
      endOnFailure: true,
      examples: Object.keys(CAUSES).map((cause) => ["refund", cause, WATCHERS[0], 61]),
    },
  );
});
