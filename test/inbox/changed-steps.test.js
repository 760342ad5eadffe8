import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { on, onCheckoutPaid } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause as setPaused } from "../../src/operate/pause.js";
import { retryRuns } from "../../src/operate/retry.sql.js";
import { business } from "../support/business.js";
import { HOUR, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const outcomes = async (t) => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`).sort();
const nothing = () => {};
const fail = () => Promise.reject(new Error("down"));

describe("a retry after a deploy", () => {
  /** One attempt of the old code, and then the new code's. */
  async function deployBetweenAttempts(before, after) {
    const old = await open({ handlers: { it: on("*", before) }, worker: false, retry: { delayMs: () => HOUR } });
    await old.handle(snapshot());
    await moveClock(HOUR);
    const next = await open({ handlers: { it: on("*", after) }, worker: false, schema: old.schema });
    await next.inbox.drain();
    return next;
  }

  test.each([
    ["credit", '"credit"'],
    [{ once: "credit:in_1" }, '"credit:in_1"'],
  ])("stops where %j has a new name, until a person retries", async (name, shown) => {
    let credits = 0;
    const t = await deployBetweenAttempts(
      ({ transaction }) => transaction(name, () => void (credits += 100)).then(fail),
      ({ transaction }) => transaction("grant", () => void (credits += 100)).catch(() => {}),
    );
    const [run] = await t.runs();
    expect([credits, run.state]).toEqual([100, "dead"]);
    expect(t.alerts.map(({ kind }) => kind)).toContain("run_dead");
    expect(run.last_error).toMatch(new RegExp(`${shown}.*"grant"`));
    await retryRuns(servicesOf(t.inbox).db, { deadOnly: true });
    await t.inbox.drain();
    expect([credits, await outcomes(t)]).toEqual([200, ["it done"]]);
  });

  const looping = ({ attempt, step }) => step(`ship li_${attempt}`, nothing).then(() => attempt === 1 && fail());
  const branching = async ({ attempt, step }) =>
    attempt === 1 ? step("trial", () => 1).then(fail) : step("paid", () => 2);
  const choosing = ({ attempt, step }) =>
    step(attempt === 1 ? "trial" : "paid", nothing).then(() => attempt === 1 && fail());

  test.each([
    [
      "steps side by side",
      ({ step }) => Promise.all([step("a", fail), step("b", nothing)]),
      ({ step }) => Promise.all([step("a", nothing), sleep(200).then(() => step("b", fail))]),
    ],
    [
      "a step added at the end",
      ({ step }) => step("a", nothing).then(fail),
      ({ step }) => step("a", fail).then(() => step("b", nothing)),
    ],
    ["a loop over a list that has changed", looping, looping],
    ["another branch of unchanged code", branching, branching],
    ["another name for one callback in unchanged code", choosing, choosing],
  ])("goes on with %s", async (_, before, after) => {
    expect(await outcomes(await deployBetweenAttempts(before, after))).toEqual(["it done"]);
  });
});

describe.each([
  ["an event", (handle) => on("checkout.session.completed", handle)],
  ["a payment", onCheckoutPaid],
])("two handlers of %s, in two versions", (_, declare) => {
  /** One order. `handler` runs in the version `first`, and then the other version does what is left. */
  async function straddle(versions, first, handler) {
    const handlersOf = (version) =>
      Object.fromEntries(Object.entries(versions[version]).map(([name, handle]) => [name, declare(handle)]));
    const old = await openWithStripe({ handlers: handlersOf("old"), worker: false });
    const { stripe, schema } = old;
    const inboxes = {
      old,
      new: await open({ ...stripe.options, schema, handlers: handlersOf("new"), worker: false }),
    };
    for (const { inbox } of Object.values(inboxes)) await inbox.start();
    Object.assign(stripe, { endpoint: inboxes.new.inbox, afterDelivery: nothing });
    business(stripe).order("ann");
    await stripe.deliver();

    const others = Object.keys(versions.new).filter((name) => name !== handler);
    const pause = (paused) => Promise.all(others.map((name) => setPaused(servicesOf(old.inbox), name, paused)));
    await pause(true);
    await inboxes[first].inbox.drain();
    await pause(false);
    await inboxes[first === "old" ? "new" : "old"].inbox.drain();
    await inboxes.new.inbox.drain();
    return inboxes.new;
  }

  let credits;
  const credit = ({ step }) => step("credit", () => void credits++);
  const moves = {
    "to a new handler": {
      old: { orders: ({ step }) => step("ship", nothing).then(() => step("credit", () => void credits++)) },
      new: {
        orders: ({ step }) => step("ship", nothing), // The next handler has step("credit", …).
        credits: ({ step }) => step("credit", () => void (credits += 1)),
      },
    },
    "to a handler that was there": {
      old: { orders: (context) => credit(context), credits: ({ log }) => log.debug({}, "Soon") },
      new: { orders: ({ step }) => step("ship", nothing), credits: (context) => credit(context) },
    },
    "out of a function that the handler calls": {
      old: { orders: calling(credit) },
      new: { orders: calling(nothing), credits: credit },
    },
  };
  function calling(work) {
    return (context) => work(context);
  }

  describe.each(Object.entries(moves))("ask about a step that has moved %s", (_, versions) => {
    test.each([
      ["old", "orders", ["credits dead", "orders done"]],
      ["new", "credits", ["credits done", "orders dead"]],
    ])("when the %s code is first", async (first, handler, expected) => {
      credits = 0;
      const t = await straddle(versions, first, handler);
      expect([credits, await outcomes(t)]).toEqual([1, expected]);
      await retryRuns(servicesOf(t.inbox).db, { deadOnly: true });
      await t.inbox.drain();
      expect(await outcomes(t)).toEqual(["credits done", "orders done"]);
    });
  });

  const save = ({ step }) => step("save", nothing);
  const changed = ({ step }) => step("save", nothing).then(nothing);
  const shared = (context) => save(context);
  const sharedChanged = (context) => save(context).then(nothing);

  describe.each([
    ["nothing has changed", { old: { a: shared, b: shared }, new: { a: shared, b: shared } }],
    ["one has changed", { old: { a: shared, b: shared }, new: { a: sharedChanged, b: shared } }],
    ["both have changed", { old: { a: save, b: save }, new: { a: changed, b: changed } }],
    ["one has changed and one is new", { old: { a: save }, new: { a: changed, b: save } }],
  ])('both finish their own "save" if %s', (_, versions) => {
    test.each([
      ["old", "a"],
      ["new", "b"],
    ])("and the %s code is first", async (first, handler) => {
      expect(await outcomes(await straddle(versions, first, handler))).toEqual(["a done", "b done"]);
    });
  });
});
