import { describe, expect, onTestFinished, test, vi } from "vitest";
import { on, onChange, onPayment } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause } from "../../src/operate/pause.js";
import { business } from "../support/business.js";
import { moveClock } from "../support/clock.js";
import { SLOW_RENEWAL } from "../support/crash.js";
import { snapshot } from "../support/events.js";
import { gate, oneConnection, open, openWithStripe } from "../support/inbox.js";

const [BACKLOG, QUICK, SLOTS] = [60, 12, 2];
const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));

/** While this process's clock stands, every handler is quick and no run has waited too long. */
function stopClock() {
  const [realNow, stoppedAt] = [Date.now, Date.now()];
  const now = vi.spyOn(Date, "now").mockReturnValue(stoppedAt);
  onTestFinished(() => now.mockRestore());
  return function goOn() {
    const lostMs = realNow() - stoppedAt;
    now.mockImplementation(() => realNow() - lostMs);
  };
}

/** Resolves when the worker has had the answer to a claim that it has sent from now on. */
async function nextClaim({ inbox }) {
  const query = vi.spyOn(servicesOf(inbox).db, "query");
  await expect.poll(() => query.mock.calls.filter(([text]) => /claim/.test(text)).length).toBeGreaterThan(1);
  query.mockRestore();
}

const held = async (t) => (await t.runs()).filter(({ state }) => state === "running").length;

/** A worker gets through the first runs of a backlog, and then hangs in `slow` with each of its slots. */
async function turnSlow({ customers = BACKLOG, slow = (_, hang) => hang(), handler, ...options } = {}) {
  const [hang, started] = [gate(), []];
  let hanging = 0;
  const handle = (context) => started.push(context.event) > QUICK && slow(context, () => (hanging++, hang.pass()), t);
  const handlers = { it: on("*", handle, handler) };
  const receiver = await open({ handlers, worker: false });
  await Promise.all(times(BACKLOG, (n) => receiver.deliver(snapshot("a.b", { customer: `cus_${n % customers}` }))));
  const t = await open({ handlers, schema: receiver.schema, concurrency: SLOTS, ...SLOW_RENEWAL, ...options });
  const goOn = stopClock();
  await t.inbox.start();
  await expect.poll(() => hanging).toBe(SLOTS);
  await expect.poll(async () => (await t.attempts()).filter((outcome) => outcome === "done")).toHaveLength(QUICK);
  return { ...t, hang, started, goOn };
}

async function withRunsAhead(options) {
  const t = await turnSlow(options);
  await expect.poll(() => held(t)).toBeGreaterThan(SLOTS + 4);
  return t;
}

async function startAnother(t, handle, options) {
  const other = await open({ schema: t.schema, handlers: { it: on("*", handle) }, ...options });
  await other.inbox.start();
  return other;
}

describe.skipIf(oneConnection)("a worker that claims ahead", () => {
  test("stays within its concurrency, and drain waits for all that it holds", async () => {
    const t = await withRunsAhead();
    expect(t.started).toHaveLength(QUICK + SLOTS);
    t.hang.open();
    await t.inbox.drain();
    expect([t.started.length, await t.attempts()]).toEqual([BACKLOG, Array(BACKLOG).fill("done")]);
  });

  test("frees the lanes at no cost when its handler turns slow", async () => {
    const t = await withRunsAhead();
    t.goOn();
    const attempts = [];
    await startAnother(t, ({ attempt }) => void attempts.push(attempt));
    await expect.poll(() => attempts).toEqual(Array(BACKLOG - QUICK - SLOTS).fill(1));
    t.hang.open();
    await t.inbox.drain();
    expect(await t.attempts()).toEqual(Array(BACKLOG).fill("done"));
  });

  test("leaves a second process its share of a few customers' backlog", async () => {
    const t = await turnSlow({ customers: 3 * SLOTS });
    await expect.poll(() => held(t)).toBeGreaterThan(SLOTS);
    await nextClaim(t);
    const seen = [];
    await startAnother(t, ({ event }) => seen.push(event.id) && t.hang.pass(), { concurrency: SLOTS });
    await expect.poll(() => seen).toHaveLength(SLOTS);
  });

  test("starts a new order before the runs that it holds", async () => {
    const t = await withRunsAhead();
    const order = snapshot("checkout.session.completed", { customer: "cus_new" });
    await t.deliver(order);
    await nextClaim(t);
    t.hang.open();
    await t.inbox.drain();
    expect(t.started.slice(QUICK + SLOTS, QUICK + 2 * SLOTS).map(({ id }) => id)).toContain(order.id);
  });

  test("starts none of them after a pause", async () => {
    const t = await withRunsAhead();
    t.goOn();
    await pause(servicesOf(t.inbox), "it", true);
    t.hang.open();
    await t.inbox.drain();
    expect([t.started.length, await held(t)]).toEqual([QUICK + SLOTS, 0]);
  });

  test("does no step for a customer who has been erased meanwhile", async () => {
    const mailed = [];
    const mail = ({ event, step }) => step("mail", () => void mailed.push(event.data.object.customer));
    const t = await withRunsAhead({ slow: (context, hang) => hang().then(() => mail(context)) });
    const started = t.started.map(({ id }) => id);
    const { customer_id } = (await t.runs()).find((run) => run.state === "running" && !started.includes(run.event_id));
    await t.inbox.erase(customer_id);
    t.hang.open();
    await t.inbox.drain();
    expect([mailed.length, mailed.includes(customer_id)]).toEqual([BACKLOG - QUICK - 1, false]);
  });

  test("gives them back when it stops", async () => {
    const t = await withRunsAhead();
    const stopped = t.inbox.stop({ timeoutMs: 60_000 });
    await expect.poll(() => held(t)).toBe(SLOTS);
    t.hang.open();
    await stopped;
    expect([t.started.length, await t.attempts()]).toEqual([QUICK + SLOTS, Array(QUICK + SLOTS).fill("done")]);
    expect((await t.runs()).filter(({ attempts }) => attempts === 0)).toHaveLength(BACKLOG - QUICK - SLOTS);
  });

  test("and crashes leaves no trace on them, but does on a run whose step had begun", async () => {
    const t = await withRunsAhead({ slow: ({ step }, hang) => step("mail", hang) });
    await moveClock(SLOW_RENEWAL.leaseMs + 1000);
    await startAnother(t, () => {}, { retry: { maxAttempts: 1, delayMs: () => 0 } });
    await expect.poll(async () => (await t.runs()).map(({ state }) => state)).toEqual(Array(BACKLOG).fill("done"));
    const inStep = t.started.slice(QUICK).map(({ id }) => id);
    const repeated = (await t.runs()).filter(({ attempts }) => attempts > 1).map((run) => run.event_id);
    expect(repeated.toSorted()).toEqual(inStep.toSorted());
    expect((await t.attempts()).filter((outcome) => outcome !== "done")).toEqual(Array(SLOTS).fill("crashed"));
  });

  test("and crashes just after a commit repeats no write, and that run goes before the backlog", async () => {
    const write = ({ event, transaction }, t) => transaction("write", async (db) => void (await t.write(db, event.id)));
    const t = await withRunsAhead({ slow: (context, hang, t) => write(context, t).then(hang) });
    const [committed, wereHeld, seen] = [await t.effects(), await held(t), []];
    await moveClock(SLOW_RENEWAL.leaseMs + 1000);
    await (await open({ schema: t.schema })).inbox.start();
    await expect
      .poll(async () => (await t.runs()).filter(({ attempts }) => attempts === 0).length)
      .toBeGreaterThan(BACKLOG - QUICK - wereHeld);
    // Lanes take turns in the order of their hashes, so some of these come before those of the crash.
    await Promise.all(times(BACKLOG, (n) => t.deliver(snapshot("a.b", { customer: `cus_later_${n}` }))));
    await startAnother(t, (context) => seen.push(context.event.id) && write(context, t), { concurrency: 1 });
    await expect.poll(async () => (await t.runs()).map(({ state }) => state)).toEqual(Array(2 * BACKLOG).fill("done"));
    expect((await t.effects()).toSorted()).toEqual(seen.toSorted());
    expect(seen.slice(0, wereHeld)).toEqual(expect.arrayContaining(committed));
  });

  test("takes no run of a handler that has its own concurrency", async () => {
    const t = await turnSlow({ handler: { concurrency: 50 } });
    await nextClaim(t);
    expect(await held(t)).toBe(SLOTS);
  });

  test.each([
    ["payment", onPayment, (stripe, n) => business(stripe).charge({ customer: `cus_${n}` })],
    ["change", (handle) => onChange("customer", handle), (stripe) => stripe.create("customer")],
  ])("takes no run for a %s, whose facts can change while it waits", async (_, declare, raise) => {
    const hang = gate();
    let started = 0;
    const handlers = { it: declare(() => ++started > 4 && hang.pass()) };
    const t = await openWithStripe({ handlers, worker: false }, { readsPerSecond: Infinity });
    await pause(servicesOf(t.inbox), "it", true);
    times(16, (n) => raise(t.stripe, n));
    await t.stripe.deliver();
    await pause(servicesOf(t.inbox), "it", false);
    stopClock();
    const worker = await open({ ...t.stripe.options, handlers, schema: t.schema, concurrency: SLOTS });
    await worker.inbox.start();
    await expect.poll(() => started).toBe(4 + SLOTS);
    await nextClaim(worker);
    expect(await held(t)).toBe(SLOTS);
  });
});
