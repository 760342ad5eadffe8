import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, inject, test } from "vitest";
import { on } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { retry } from "../../src/operate/retry.js";
import { snapshot } from "../support/events.js";
import { open } from "../support/inbox.js";

const kinds = (t) => t.alerts.map(({ kind }) => kind);
const outcomes = async (t) => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`).sort();
const nothing = () => {};

describe("a retry after a deploy", () => {
  const fail = () => Promise.reject(new Error("down"));

  /** One attempt of the old code, and then the new code's. */
  async function deployBetweenAttempts(before, after) {
    const old = await open({ handlers: { it: on("*", before) }, worker: false, retry: { delayMs: () => 3600_000 } });
    await old.handle(snapshot());
    await old.sql("update $s._runs set due_at = now()");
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
    expect([credits, run.state, kinds(t)]).toEqual([100, "dead", ["run_dead"]]);
    expect(run.last_error).toMatch(new RegExp(`${shown}.*"grant"`));
    await retry(servicesOf(t.inbox), { deadOnly: true });
    await t.inbox.drain();
    expect([credits, await outcomes(t)]).toEqual([200, ["it done"]]);
  });

  test("stops where the name has changed in a module that the handler calls", async () => {
    const handlerFor = async (name) => {
      const file = join(mkdtempSync(join(inject("scratch"), "code-")), "credits.mjs");
      writeFileSync(file, `export const credit = ({ step }) => step("${name}", () => {});`);
      const { credit } = await import(file);
      return (context) => credit(context).then(() => context.attempt === 1 && fail());
    };
    const t = await deployBetweenAttempts(await handlerFor("credit"), await handlerFor("grant"));
    expect(await outcomes(t)).toEqual(["it dead"]);
  });

  test("stops where the name comes from a constant", async () => {
    const handlerFor =
      (name) =>
      ({ attempt, step }) =>
        step(name, nothing).then(() => attempt === 1 && fail());
    expect(await outcomes(await deployBetweenAttempts(handlerFor("credit"), handlerFor("grant")))).toEqual(["it dead"]);
  });

  const looping = ({ attempt, step }) => step(`ship li_${attempt}`, nothing).then(() => attempt === 1 && fail());
  const branching = async ({ attempt, step }) =>
    attempt === 1 ? step("trial", () => 1).then(fail) : step("paid", () => 2);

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
    ["a branch on changed state, in another process", branching, branching],
  ])("goes on with %s", async (_, before, after) => {
    expect(await outcomes(await deployBetweenAttempts(before, after))).toEqual(["it done"]);
  });
});

test("a part that is split off from a handler stops at the step that has moved", async () => {
  let credits = 0;
  const credit = ({ step }) => step("credit", () => void credits++);
  const before = { orders: on("*", (context) => context.step("ship", nothing).then(() => credit(context))) };
  const after = { orders: on("*", ({ step }) => step("ship", nothing)), credits: on("*", credit) };
  const old = await open({ handlers: before, worker: false });
  await old.inbox.start();
  const next = await open({ handlers: after, worker: false, schema: old.schema });
  await next.inbox.start();
  await old.handle(snapshot());
  await next.inbox.drain();
  expect([credits, await outcomes(old)]).toEqual([1, ["credits dead", "orders done"]]);
});
