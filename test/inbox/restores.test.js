import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { backUp, cron, nothing, outcomes, versions } from "../support/versions.js";

describe("a restore to before the deploy that added a payment handler", () => {
  /** One order comes before the backup, one between it and the deploy, and one after the deploy. */
  async function restored() {
    const shipped = [];
    const handlers = (options) => ({ orders: onCheckoutPaid(({ session }) => void shipped.push(session.id), options) });
    const v = await versions({ log: on("customer.created", nothing) });
    v.order();
    await moveClock(HOUR);
    await v.handleIn(v.all[0]);
    const restore = await backUp(v.all[0]);
    await moveClock(HOUR);
    const before = v.order();
    await v.handleIn(v.all[0]);
    await moveClock(HOUR);
    const deployedAt = new Date();
    const next = await v.deploy(handlers());
    await moveClock(HOUR);
    const after = v.order();
    await v.handleIn(next);
    await cron(next);
    expect(shipped.splice(0)).toEqual([after]);
    await moveClock(HOUR);
    await restore();
    const start = async (options) => {
      const t = await v.deploy(handlers(options));
      await moveClock(2 * MINUTE);
      await cron(t);
      return t;
    };
    return { shipped, start, next, before, after, deployedAt };
  }
  const states = async (t) => Object.fromEntries((await t.runs()).map((run) => [run.object_id, run.state]));

  test("makes a question of each payment since the backup, which a person answers", async () => {
    const { shipped, start, before, after } = await restored();
    const t = await start();
    expect([shipped, await states(t)]).toEqual([[], { [before]: "dead", [after]: "dead" }]);
    expect(await t.inbox.status()).toMatchObject({ ok: false, stuckPayments: [{ count: 2, amount: 8400 }] });
    await t.inbox.dismiss(before, { reason: "The old endpoint had it" });
    await t.inbox.retry({ dead: true });
    await t.inbox.drain();
    expect(shipped).toEqual([after]);
  });

  test("asks also if the application runs on through the restore", async () => {
    const { next, before, after } = await restored();
    await cron(next);
    await moveClock(2 * MINUTE);
    await cron(next);
    expect(await states(next)).toEqual({ [before]: "dead", [after]: "dead" });
  });

  test.each([false, true])("is answered by since (after the questions were asked: %s)", async (asked) => {
    const { shipped, start, after, deployedAt } = await restored();
    if (asked) await start();
    const t = await start({ since: deployedAt });
    expect([shipped, (await t.inbox.status()).ok]).toEqual([[after], true]);
  });
});

test("an ordinary deploy asks nothing about an order whose event the old code stored", async () => {
  const v = await versions({ log: on("customer.created", nothing) });
  await moveClock(HOUR);
  v.order();
  await v.sendTo(v.all[0]);
  await moveClock(MINUTE);
  const next = await v.deploy({ orders: onCheckoutPaid(nothing) });
  await moveClock(2 * MINUTE);
  await cron(next);
  expect(await next.runs()).toEqual([]);
});

test.each([
  ["on", (handle, options) => on("checkout.session.completed", handle, options)],
  ["payment", onCheckoutPaid],
])("since is the exact start of a handler (%s), whenever its events arrive", async (_, make) => {
  const v = await versions({});
  v.order();
  await moveClock(HOUR);
  const since = new Date();
  const stored = v.order();
  await moveClock(HOUR);
  await v.sendTo(v.all[0], {});
  const next = await v.deploy({ it: make(nothing, { since }) });
  await next.inbox.drain();
  expect(await next.runs()).toMatchObject([{ object_id: stored, state: "done" }]);

  const future = await v.deploy({ it: make(nothing, { since: new Date(Date.now() + DAY) }) });
  v.order();
  await v.handleIn(future);
  expect(await outcomes(future)).toEqual(["it done"]);
});

test("after a restore, a version that is reached again has a new idempotency key unless its state is the same", async () => {
  const keys = [];
  const names = onChange("customer", ({ step }) =>
    step("tell", ({ idempotencyKey }) => void keys.push(idempotencyKey)),
  );
  const v = await versions({ names });
  const [t] = v.all;
  const { id } = v.stripe.create("customer", { name: "a" });
  await v.handleIn(t);
  const restore = await backUp(t);
  for (const name of ["b", "c", "b"]) {
    v.stripe.update(id, { name });
    await v.handleIn(t);
    await restore();
  }
  expect([keys.length, keys[1] === keys[2], keys[1] === keys[3]]).toEqual([4, false, true]);
});

describe("a clock that was 30 days ahead at the first start, and is corrected", () => {
  test.each([
    ["after", true, "done"],
    ["before", false, "dead"],
  ])("finds a payment with no event that comes %s the inbox has noticed", async (_, restart, state) => {
    const handlers = { orders: onCheckoutPaid(nothing) };
    await moveClock(30 * DAY);
    const v = await versions(handlers);
    await moveClock(2 * MINUTE);
    await cron(v.all[0]);
    await moveClock(-30 * DAY);
    const t = restart ? await v.deploy(handlers) : v.all[0];
    const id = v.order(false);
    await moveClock(5 * MINUTE);
    await cron(t);
    await moveClock(DAY);
    await cron(t);
    expect(await t.runs()).toMatchObject([{ object_id: id, state }]);
    expect((await t.inbox.status()).ok).toBe(state === "done");
  });

  test("lets a waiting run go on", async () => {
    await moveClock(30 * DAY);
    const v = await versions({ it: on("*", ({ attempt, retryLater }) => attempt === 1 && retryLater(MINUTE)) });
    v.stripe.create("customer");
    await v.handleIn(v.all[0]);
    await moveClock(-30 * DAY + 2 * MINUTE);
    await v.all[0].inbox.drain();
    expect(await outcomes(v.all[0])).toEqual(["it done"]);
  });
});
