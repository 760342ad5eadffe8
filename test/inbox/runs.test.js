import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { on } from "../../src/index.js";
import { lifecycleOf } from "../../src/lifecycle/internals.js";
import { HOUR, MINUTE, moveClock } from "../support/clock.js";
import { crashInHandlers } from "../support/crash.js";
import { snapshot } from "../support/events.js";
import { engine, gate, open } from "../support/inbox.js";

const openWith = (handler, options) => open({ handlers: { it: on("*", handler) }, ...options });
const of = (customer, n) => snapshot("invoice.updated", { customer, n });
const fail = () => Promise.reject(new Error("boom"));
const kinds = (t) => t.alerts.map((alert) => alert.kind);

describe("a run", () => {
  test("that keeps failing alerts at first, and again when it is dead", async () => {
    const t = await openWith(fail, { retry: { maxAttempts: 3, delayMs: () => 0 } });
    const event = snapshot();
    await t.handle(event);
    expect(await t.runs()).toMatchObject([
      { state: "dead", attempts: 3, last_error: "boom", finished_at: expect.any(Date) },
    ]);
    const about = { handler: "it", eventId: event.id, error: new Error("boom") };
    expect(t.alerts).toMatchObject([
      { kind: "handler_failed", ...about },
      { kind: "run_dead", ...about },
    ]);
  });

  test("waits about five seconds by default, each run a little differently", async () => {
    const t = await openWith(fail, { retry: undefined });
    await t.handle(snapshot(), snapshot(), snapshot());
    const rows = await t.sql(
      "select extract(epoch from due_at - a.finished_at)::float as wait from $s.runs join $s.attempts a on run_id = id where number = attempts",
    );
    expect(new Set(rows.map(({ wait }) => wait)).size).toBe(3);
    for (const { wait } of rows) expect(Math.abs(wait - 5)).toBeLessThanOrEqual(1);
  });

  test("follows its handler's retry options before the inbox's", async () => {
    const t = await open({
      retry: { maxAttempts: 4, delayMs: () => 0 },
      handlers: { a: on("*", fail), b: on("*", fail, { retry: { maxAttempts: 2 } }) },
    });
    await t.handle(snapshot());
    expect(await t.sql("select attempts from $s.runs order by handler")).toEqual([{ attempts: 4 }, { attempts: 2 }]);
  });

  test("can be skipped, even from inside the handler's own try", async () => {
    const t = await openWith(({ skip }) => {
      try {
        skip("not our customer");
      } catch {}
    });
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "skipped", last_error: "not our customer" }]);
    expect(t.alerts).toEqual([]);
  });

  test("can be given up at once", async () => {
    const t = await openWith(({ giveUp }) => giveUp("unknown product"));
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "dead", attempts: 1, last_error: "unknown product" }]);
    expect(kinds(t)).toContain("run_dead");
  });

  test("that asks for later alerts only when its budget ends", async () => {
    const t = await openWith(({ retryLater }) => retryLater(10), { retry: { maxAttempts: 3 } });
    await t.handle(snapshot());
    expect(await t.attempts()).toEqual(["postponed", "postponed", "postponed"]);
    expect(kinds(t)).toEqual(["run_dead"]);
  });

  test("that hangs is ended by the timeout, and its signal says so", async () => {
    let signal;
    const t = await open({
      handlers: {
        it: on("*", (context) => ((signal = context.signal), new Promise(() => {})), {
          timeoutMs: 1500,
          retry: { maxAttempts: 1 },
        }),
      },
    });
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "dead", last_error: expect.stringContaining("timed out") }]);
    expect(signal.reason.code).toBe("handler_timeout");
  });

  test.each([
    ["NUL and a lone surrogate", new Error("a\0b\ud800"), "a\uFFFDb\uFFFD"],
    ["a megabyte of text", new Error("x".repeat(1e6)), "x".repeat(4000)],
    ["secrets", new Error("sk_live_abc123 at postgres://me:hunter2@db/x"), "sk_live_*** at postgres://me:***@db/x"],
    ["a cause", new Error("fetch failed", { cause: new Error("ECONNREFUSED") }), "fetch failed: ECONNREFUSED"],
    ["undefined", undefined, "undefined"],
  ])("records a failure that holds %s", async (_, thrown, recorded) => {
    const t = await openWith(() => Promise.reject(thrown), { retry: { maxAttempts: 1 } });
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "dead", last_error: recorded }]);
  });

  test("outlasts its lease while its worker lives", async () => {
    const t = await openWith(() => sleep(6000), { leaseMs: 2500 });
    const rescuer = await open({ schema: t.schema, leaseMs: 100 });
    await rescuer.inbox.start();
    await t.handle(snapshot());
    expect(await t.attempts()).toEqual(["done"]);
  });

  test("of a handler that this code lacks is left for code that has it", async () => {
    const next = await open({ worker: false, handlers: { added: on("*", () => {}), kept: on("*", () => {}) } });
    const old = await open({ schema: next.schema, handlers: { kept: on("*", () => {}) } });
    await next.deliver(snapshot());
    await old.inbox.drain();
    expect(await next.sql("select state from $s.runs order by handler")).toEqual([
      { state: "pending" },
      { state: "done" },
    ]);
  });

  test("is not made for an event from before its handler, even if that is delivered again", async () => {
    const before = await open();
    const event = snapshot();
    await before.deliver(event);
    const after = await openWith(() => {}, { schema: before.schema });
    await after.handle(event);
    expect(await after.runs()).toEqual([]);
  });
});

describe("a lane", () => {
  test("runs oldest first and one at a time, across workers, beside other lanes", async () => {
    const [busy, order] = [new Set(), { cus_a: [], cus_b: [], cus_c: [] }];
    let [overlaps, widest] = [0, 0];
    const allBusy = gate();
    const handler = async ({ event }) => {
      const { customer, n } = event.data.object;
      if (busy.has(customer)) overlaps++;
      widest = Math.max(widest, busy.add(customer).size);
      if (widest === 3) allBusy.open();
      await allBusy.pass();
      await sleep(3);
      order[customer].push(n);
      busy.delete(customer);
    };
    const a = await openWith(handler, { worker: false });
    const b = await openWith(handler, { schema: a.schema });
    const numbers = Array.from({ length: 20 }, (_, n) => n);
    for (const n of numbers) for (const customer in order) await a.deliver(of(customer, n));
    await Promise.all([a.inbox.drain(), b.inbox.drain()]);
    expect({ overlaps, widest, order }).toEqual({
      overlaps: 0,
      widest: 3,
      order: { cus_a: numbers, cus_b: numbers, cus_c: numbers },
    });
  });

  test("is freed by a run that waits to retry", async () => {
    const t = await openWith(({ event }) => event.data.object.n === 1 && fail(), { retry: { delayMs: () => 60_000 } });
    await t.handle(of("cus_a", 1), of("cus_a", 2));
    expect(await t.runs()).toMatchObject([{ state: "pending" }, { state: "done" }]);
  });

  test("with a backlog takes turns with the others", async () => {
    const order = [];
    const t = await openWith(({ event }) => void order.push(event.data.object.customer), {
      worker: false,
      concurrency: 1,
    });
    await t.handle(...Array.from({ length: 30 }, (_, n) => of("cus_busy", n)), of("cus_a"), of("cus_b"));
    expect(order.slice(0, 3).sort()).toEqual(["cus_a", "cus_b", "cus_busy"]);
  });

  test.each([
    ["none", false, ["cus_a", "cus_a"], 2],
    ["one of its own", () => "warehouse", ["cus_a", "cus_b"], 1],
    ["a function that throws", () => JSON.parse("{"), ["cus_a", "cus_a"], 1],
  ])("can be chosen by the handler: %s", async (_, lane, customers, atOnce) => {
    const held = gate();
    const t = await open({ worker: false, handlers: { it: on("*", held.pass, { lane }) } });
    for (const customer of customers) await t.deliver(of(customer));
    const drained = t.inbox.drain();
    await held.reached;
    expect(await t.sql("select from $s.runs where state = 'running'")).toHaveLength(atOnce);
    held.open();
    expect(await drained).toEqual({ drained: true });
  });
});

describe("stop", () => {
  test("lets a running handler finish, and claims no more", async () => {
    const held = gate();
    const t = await openWith(held.pass);
    await t.deliver(of("cus_a", 1));
    await t.deliver(of("cus_a", 2));
    await held.reached;
    const stopped = t.inbox.stop();
    held.open();
    await stopped;
    expect(await t.runs()).toMatchObject([{ state: "done" }, { state: "pending" }]);
  });

  test("releases a handler that takes too long, at no cost to its budget", async () => {
    const held = gate();
    const t = await openWith(held.pass);
    await t.deliver(snapshot());
    await held.reached;
    await t.inbox.stop({ timeoutMs: 20 });
    expect(await t.runs()).toMatchObject([{ state: "pending", attempts: 0 }]);
    expect([await t.attempts(), t.alerts]).toEqual([["released"], []]);
    held.open();
    await t.inbox.start();
    await expect.poll(t.runs).toMatchObject([{ state: "done" }]);
  });
});

test("a stop during start wins", async () => {
  const t = await openWith(() => {});
  const keepRunning = vi.spyOn(lifecycleOf(t.inbox).worker, "keepRunning");
  await Promise.all([t.inbox.start(), t.inbox.stop()]);
  await t.deliver(snapshot());
  expect(keepRunning).not.toHaveBeenCalled();

  await t.inbox.start();
  expect(keepRunning).toHaveBeenCalledOnce();
  await expect.poll(t.runs).toMatchObject([{ state: "done" }]);
});

test.each([
  ["backlog_stale", { it: on("*", () => {}) }],
  ["unknown_handler", {}],
])("a delivery that finds overdue runs alerts %s", async (kind, handlers) => {
  const before = await openWith(() => {}, { worker: false });
  await before.deliver(snapshot());
  await before.inbox.stop();
  await moveClock(HOUR);
  const t = await open({ handlers, schema: before.schema, worker: false, duties: true });
  await t.deliver(snapshot());
  await expect.poll(() => t.alerts).toMatchObject([{ kind, handler: "it", count: 1 }]);
});

test("drain says when it ran out of time", async () => {
  const t = await openWith(gate().pass);
  await t.deliver(snapshot());
  expect(await t.inbox.drain({ timeoutMs: 50 })).toEqual({ drained: false });
});

describe("onAlert", () => {
  test.each([
    ["throws", () => JSON.parse("{")],
    ["hangs", () => new Promise(() => {})],
  ])("that %s harms nothing", async (_, onAlert) => {
    const t = await openWith(({ attempt }) => attempt === 1 && fail(), { onAlert });
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "done" }]);
    expect((await t.deliver("{}", { signature: "" })).status).toBe(400);
  });

  test("hears of a storm in a few messages, which count every failure", async () => {
    const t = await openWith(fail, { retry: { maxAttempts: 1 } });
    await Promise.all(Array.from({ length: 300 }, () => t.deliver(snapshot())));
    await t.inbox.drain();
    await t.inbox.stop();
    expect(t.alerts).toHaveLength(4);
    for (const kind of ["handler_failed", "run_dead"]) {
      expect(t.alerts.filter((alert) => alert.kind === kind).reduce((sum, { count }) => sum + count, 0)).toBe(300);
    }
  });

  test("hears of a dead run from another process, if it was down for the first", async () => {
    const first = await openWith(({ giveUp }) => giveUp("no"), { onAlert: fail, leaseMs: 500 });
    await first.handle(snapshot());
    await first.inbox.stop();
    const second = await open({ schema: first.schema, leaseMs: 500 });
    await second.inbox.start();
    await expect.poll(() => kinds(second)).toEqual(["run_dead"]);
    await second.inbox.stop();
    await moveClock(10 * MINUTE);
    const third = await open({ schema: first.schema });
    await third.inbox.drain();
    expect(kinds(third)).not.toContain("run_dead");
  });
});

test("a rescued run goes ahead of a backlog", async () => {
  const order = [];
  const it = on("*", ({ event }) => sleep(5).then(() => order.push(event.id)));
  const t = await open({ handlers: { it }, worker: false, concurrency: 1 });
  const crashed = snapshot();
  await t.deliver(crashed);
  await crashInHandlers({ schema: t.schema }, (hang) => ({ it: on("*", hang) }));
  // These are urgent, so the crashed run would come last.
  await Promise.all(Array.from({ length: 29 }, () => t.deliver(snapshot("customer.subscription.created"))));
  await t.inbox.drain();
  expect(order).toHaveLength(30);
  expect(order.slice(0, 15)).toContain(crashed.id);
});

test.runIf(engine === "postgres")(
  "a burst after a quiet time reads no more rows for each run as it goes on",
  async () => {
    const RUNS = 400;
    const it = on("*", ({ attempt, retryLater }) => attempt === 1 && retryLater(0));
    const t = await open({ handlers: { it }, worker: false });
    await t.handle(snapshot());
    const tables = "from pg_stat_user_tables where schemaname = $1";
    for (const { relname } of await t.sql(`select relname ${tables}`, [t.schema]))
      await t.sql(`vacuum analyze $s.${relname}`);
    await t.handle(snapshot());
    await Promise.all(Array.from({ length: RUNS }, (_, n) => t.deliver(snapshot("a.b", { customer: `cus_${n}` }))));
    await t.inbox.drain();
    await t.inbox.stop(); // A connection reports its counts when it ends.
    const counts = async () =>
      (
        await t.sql(
          `select sum(n_tup_del)::integer as deleted, max(seq_tup_read + idx_tup_fetch)::integer as read ${tables}`,
          [t.schema],
        )
      )[0];
    await expect.poll(async () => (await counts()).deleted).toBeGreaterThanOrEqual(3 * RUNS);
    expect((await counts()).read / RUNS).toBeLessThan(60);
  },
);
