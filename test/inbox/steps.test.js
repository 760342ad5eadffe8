import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { on } from "../../src/index.js";
import { SLOW_RENEWAL, takeOver } from "../support/crash.js";
import { snapshot } from "../support/events.js";
import { gate, oneConnection, open, pool } from "../support/inbox.js";

const openWith = (handler, options) => open({ handlers: { it: on("*", handler) }, ...options });
const oneAttempt = { retry: { maxAttempts: 1 } };

describe("transaction", () => {
  test("commits once when the handler throws before and after the commit", async () => {
    const results = [];
    const t = await openWith(async ({ attempt, transaction }) => {
      const result = await transaction("record", async (db) => {
        await t.write(db, `attempt ${attempt}`);
        if (attempt === 1) throw new Error("before");
        return { attempt, at: new Date(0), text: "it's $1 \\ \0 stripe_inbox" };
      });
      results.push(result);
      if (attempt === 2) throw new Error("after");
    });
    await t.handle(snapshot());
    expect(await t.effects()).toEqual(["attempt 2"]);
    expect(results).toEqual(
      Array(2).fill({ attempt: 2, at: "1970-01-01T00:00:00.000Z", text: "it's $1 \\ \0 stripe_inbox" }),
    );
    expect(await t.attempts()).toEqual(["failed", "failed", "done"]);
  });

  test.skipIf(oneConnection)("cannot commit once the run has been taken over", async () => {
    const held = gate();
    const t = await openWith(
      ({ attempt, transaction }) =>
        attempt === 1 && transaction("record", async (db) => (await t.write(db, "late"), held.pass())),
      SLOW_RENEWAL,
    );
    await t.deliver(snapshot());
    await held.reached;
    await takeOver(t);
    held.open();
    await expect.poll(t.log.text).toContain("lost its lease");
    expect(await t.effects()).toEqual([]);
  });

  test.each([
    ["swallows a failed query", (db) => db.query("select 1/0").catch(() => {}), /aborted/],
    ["rolls back by itself", (db) => db.query("rollback"), /ended early/],
  ])("is not recorded as finished when its callback %s", async (_, mistake, error) => {
    const t = await openWith(
      ({ transaction }) => transaction("record", async (db) => (await t.write(db, "lost"), mistake(db))),
      oneAttempt,
    );
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "dead", last_error: expect.stringMatching(error) }]);
    expect(await t.sql("select * from $s._steps")).toEqual([]);
  });

  test("is waited for when the handler forgets to", async () => {
    const t = await openWith(
      ({ transaction }) => void transaction("record", async (db) => (await sleep(50), t.write(db, "kept"))),
    );
    await t.handle(snapshot());
    expect(await t.effects()).toEqual(["kept"]);
  });

  test("takes its connection back from a handler that keeps it", async () => {
    const t = await openWith(async ({ transaction }) => {
      let kept;
      await transaction("record", (db) => void (kept = db));
      await t.write(kept, "outside");
    }, oneAttempt);
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ last_error: expect.stringContaining("has ended") }]);
  });

  test("is rolled back when the handler times out inside it", async () => {
    const handler = ({ attempt, transaction }) =>
      transaction("record", async (db) => {
        await t.write(db, `attempt ${attempt}`);
        if (attempt === 1) await new Promise(() => {});
      });
    const t = await open({ handlers: { it: on("*", handler, { timeoutMs: 2000 }) } });
    await t.handle(snapshot());
    expect(await t.effects()).toEqual(["attempt 2"]);
  });

  test.each([
    ["statement by statement", async (db, write) => (await db.query("begin"), await write(), db.query("commit")), []],
    ["among other statements", async (db, write) => (await write(), db.query("commit; select 1")), []],
  ])("that is committed by its callback, %s, is not repeated", async (_, helper, effects) => {
    const t = await openWith(({ transaction }) => transaction("record", (db) => helper(db, () => t.write(db, "x"))));
    await t.handle(snapshot());
    expect([await t.runs(), await t.effects()]).toMatchObject([[{ state: "dead", attempts: 1 }], effects]);
  });

  test.each(["step", "transaction"])("is done as a %s that is not awaited, though `skip` follows", async (sort) => {
    const done = [];
    const handle = (context) => (
      context[sort]("it", () => void done.push(sort)),
      context.skip("The rest is not needed.")
    );
    const t = await open({ handlers: { it: on("*", handle) } });
    await t.handle(snapshot());
    expect([done, await t.attempts()]).toEqual([[sort], ["skipped"]]);
  });

  test("fails the attempt when it fails unawaited", async () => {
    const t = await openWith(async ({ attempt, transaction }) => {
      void transaction("record", () => attempt > 1 || Promise.reject(new Error("no")));
      await sleep(200);
    });
    await t.handle(snapshot());
    expect(await t.attempts()).toEqual(["failed", "done"]);
  });

  test.skipIf(oneConnection)("and the application cannot take the connections that receiving needs", async () => {
    const t = await open();
    await t.inbox.start();
    const taken = await Promise.all(Array.from({ length: pool.options.max }, () => pool.connect()));
    const answer = await t.deliver(snapshot());
    for (const client of taken) client.release();
    expect(answer.status).toBe(200);
  });
});

describe("step", () => {
  test("keeps its idempotency key until it finishes, and is then not repeated", async () => {
    const keys = [];
    const t = await openWith(async ({ attempt, step }) => {
      const result = await step("ship", ({ idempotencyKey }) => {
        keys.push(idempotencyKey);
        if (attempt === 1) throw new Error("timeout");
      });
      if (attempt === 2 || result !== undefined) throw new Error("after");
    });
    await t.handle(snapshot());
    expect(keys).toEqual([keys[0], keys[0]]);
    expect(await t.runs()).toMatchObject([{ state: "done", attempts: 3 }]);
  });

  test("has another key for every event, handler and name", async () => {
    const keys = new Set();
    const handler = on("*", ({ step }) =>
      Promise.all(["a", "b"].map((name) => step(name, ({ idempotencyKey }) => void keys.add(idempotencyKey)))),
    );
    await (await open({ handlers: { one: handler, two: handler } })).handle(snapshot(), snapshot());
    expect(keys.size).toBe(8);
  });

  test("is recorded even though a step beside it has already failed", async () => {
    let mails = 0;
    const t = await openWith(({ attempt, step }) =>
      Promise.all([
        step("mail", async () => (await sleep(50), ++mails)),
        step("fail", () => attempt > 1 || Promise.reject(new Error("no"))),
      ]),
    );
    await t.handle(snapshot());
    expect([mails, await t.attempts()]).toEqual([1, ["failed", "done"]]);
  });

  test("is not repeated because its record failed at first", async () => {
    let mails = 0;
    const t = await openWith(({ step }) =>
      step("mail", async () => {
        await t.sql("alter table $s._steps add constraint outage check (false)");
        return ++mails;
      }),
    );
    await t.deliver(snapshot());
    await expect.poll(t.log.text).toContain("cannot record it");
    await t.sql("alter table $s._steps drop constraint outage");
    await t.inbox.drain();
    expect([mails, await t.attempts()]).toEqual([1, ["done"]]);
  });

  test("that finishes just after the timeout is not repeated", async () => {
    let mails = 0;
    const handler = ({ step, signal }) => step("mail", () => once(signal, "abort").then(() => ++mails));
    const t = await open({ handlers: { it: on("*", handler, { timeoutMs: 2000 }) } });
    await t.handle(snapshot());
    expect([mails, await t.attempts()]).toEqual([1, ["failed", "done"]]);
  });

  test("whose result is not JSON ends the run, where a retry would repeat the effect", async () => {
    const t = await openWith(({ step }) => step("count", () => 1n));
    await t.handle(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "dead", attempts: 1, last_error: expect.stringContaining("JSON") }]);
  });

  test.each([
    [
      "a name used twice",
      async ({ step, transaction }) => (await step("x", () => {}), transaction("x", () => {})),
      /used twice/,
    ],
    [
      "a step inside a transaction",
      ({ step, transaction }) => transaction("x", () => step("y", () => {})),
      /inside a transaction/,
    ],
    ["an undefined once key", ({ step }) => step({ once: undefined }, () => {}), /needs a name/],
  ])("refuses %s", async (_, handler, error) => {
    const t = await openWith(handler, oneAttempt);
    await t.handle(snapshot());
    expect((await t.runs())[0].last_error).toMatch(error);
  });
});

describe.each(["step", "transaction"])("a once key of a %s", (method) => {
  test("is used once across events, handlers and lanes that race, and all get its result", async () => {
    let calls = 0;
    const results = [];
    const handler = on(
      "*",
      async (context) =>
        void results.push(await context[method]({ once: "credits:in_1" }, async () => (await sleep(30), ++calls))),
      { lane: false },
    );
    const t = await open({ handlers: { one: handler, two: handler } });
    await Promise.all(Array.from({ length: 5 }, () => t.deliver(snapshot())));
    await t.inbox.drain();
    expect(results).toEqual(Array(10).fill(1));
    expect(await t.attempts()).toEqual(Array(10).fill("done"));
  });

  test("is free again when the attempt that had it fails", async () => {
    let calls = 0;
    const t = await openWith(
      (context) => context[method]({ once: "key" }, () => ++calls > 1 || Promise.reject(new Error("no"))),
      oneAttempt,
    );
    await t.handle(snapshot(), snapshot(), snapshot());
    expect([calls, (await t.runs()).map((run) => run.state).sort()]).toEqual([2, ["dead", "done", "done"]]);
  });
});
