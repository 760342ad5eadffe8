import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { on } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { findRuns } from "../../src/operate/runs.sql.js";
import { snapshot } from "../support/events.js";
import { gate, open, pool } from "../support/inbox.js";

const nothing = () => {};
const fail = () => Promise.reject(new Error("down"));
const kinds = (t) => t.alerts.map(({ kind }) => kind);
const states = async (t) => (await t.runs()).map(({ state }) => state);

const openWith = (handler, options) =>
  open({ handlers: { it: on("*", handler) }, worker: false, retry: { maxAttempts: 2, delayMs: () => 0 }, ...options });

/** Gives the handler one event, and two attempts. */
async function handled(handler, options) {
  const t = await openWith((context) => handler(context, t), options);
  await t.handle(snapshot());
  return t;
}

describe("a serialization failure", () => {
  const conflict = (db) => db.query("do $$ begin raise 'conflict' using errcode = '40001'; end $$");

  test("that never passes gets a few restarts in each attempt, and then fails it", async () => {
    let starts = 0;
    const t = await handled(({ transaction }) => (starts++, transaction("record", conflict)));
    expect([await t.attempts(), await states(t), starts]).toEqual([["failed", "failed"], ["dead"], 18]);
    expect(kinds(t)).toEqual(["handler_failed", "run_dead"]);
  });

  test("that passes repeats no finished step, whatever the handler's catch does", async () => {
    let [starts, mails] = [0, 0];
    const t = await handled(async ({ step, transaction, giveUp }, t) => {
      const mail = await step("mail", () => ++mails);
      await step({ once: "mail" }, () => ++mails);
      const record = (db) => (++starts < 3 ? conflict(db) : t.write(db, mail));
      await transaction("record", record).catch(() => giveUp("No"));
    });
    expect([await t.attempts(), await t.effects(), mails]).toEqual([["done"], ["1"], 2]);
  });

  test("leaves nothing that the first start can still do", async () => {
    let [starts, mails] = [0, 0];
    const again = gate();
    const t = await handled(({ step, transaction, giveUp }) => {
      const first = ++starts === 1;
      if (!first) again.open();
      const mail = again.pass().then(() => step("mail", () => ++mails).catch(() => giveUp("No")));
      return Promise.all([transaction("record", first ? conflict : nothing), mail]);
    });
    expect([await t.attempts(), mails]).toEqual([["done"], 1]);
  });
});

describe("a failure that the handler catches", () => {
  const failing = {
    transaction: ({ transaction }) => transaction("grant", (db) => db.query("select 1 / 0")),
    step: ({ step }) => step("mail", fail),
    "once key": ({ step }) => step({ once: "mail:1" }, fail),
    "invalid name": ({ step }) => step("", nothing),
    "name used twice": ({ step }) => Promise.all([step("mail", nothing), step("mail", nothing)]),
    "user()": ({ user }) => user(),
  };

  describe.each(Object.entries(failing))("of a %s", (_, call) => {
    test("fails the attempt", async () => {
      const t = await handled((context) => call(context).catch(nothing), { findUser: fail });
      expect([await t.attempts(), await states(t)]).toEqual([["failed", "failed"], ["dead"]]);
      expect(kinds(t)).toEqual(["error_caught", "handler_failed", "run_dead"]);
      expect(t.alerts[1].error).toMatchObject({ code: "error_caught", cause: expect.any(Error) });
    });

    test("ends the run if another step is then finished", async () => {
      const t = await handled((context) => call(context).catch(() => context.step("instead", nothing)), {
        findUser: fail,
      });
      expect(await t.runs()).toMatchObject([
        { state: "dead", attempts: 1, last_error: expect.stringMatching(/caught.*"instead"/) },
      ]);
      expect(kinds(t)).toContain("error_caught");
    });
  });

  test("in Promise.allSettled is tried again, without the steps beside it", async () => {
    let mails = 0;
    const t = await handled(({ attempt, step }) =>
      Promise.allSettled([step("a", () => attempt > 1 || fail()), step("b", () => sleep(50).then(() => ++mails))]),
    );
    expect([await t.attempts(), mails]).toEqual([["failed", "done"], 1]);
  });

  test.each([
    ["skips", ({ skip }) => skip("Known"), ["skipped"]],
    ["gives up", ({ giveUp }) => giveUp("Known"), ["failed"]],
    ["asks for a retry", ({ retryLater }) => retryLater(0), ["postponed", "postponed"]],
    ["throws it again", (_, error) => Promise.reject(error), ["failed", "failed"]],
    ["throws it as a cause", (_, cause) => Promise.reject(new Error("No mail", { cause })), ["failed", "failed"]],
  ])("is no mistake if the handler then takes a note and %s", async (_, then, attempts) => {
    const t = await handled((context) =>
      context.step("mail", fail).catch((error) => context.step("note", nothing).then(() => then(context, error))),
    );
    expect([await t.attempts(), kinds(t).includes("error_caught")]).toEqual([attempts, false]);
  });

  test.each([
    ["a later step fails", ({ step }) => step("mail", fail)],
    ["the handler throws something else", () => Promise.reject(new Error("later"))],
    ["the user is not known yet", ({ user }) => user()],
  ])("is not tried again after its substitute when %s", async (_, later) => {
    const shipped = [];
    const t = await handled(async (context) => {
      await context
        .step("by air", () => (context.attempt === 1 ? fail() : shipped.push("air")))
        .catch(() => context.step("by sea", () => shipped.push("sea")));
      if (context.attempt === 1) await later(context);
    });
    expect([shipped, await states(t)]).toEqual([["sea"], ["dead"]]);
  });

  test.each([
    ["user()", ({ user }) => user()],
    ["a step", ({ step }) => step("mail", nothing)],
  ])("from %s inside a transaction rolls that back", async (_, call) => {
    const t = await handled(
      (context, t) => context.transaction("grant", async (db) => t.write(db, await call(context).catch(() => "none"))),
      { findUser: fail },
    );
    expect([await t.effects(), await t.attempts()]).toEqual([[], ["failed", "failed"]]);
  });

  test.each([
    ["a step", ({ step }) => step("inner", fail), fail],
    ["user()", ({ user }) => user(), fail],
    ["a user() that waits", ({ user }) => user(), () => null],
  ])("from %s inside a step ends the run, since no retry would reach it", async (_, call, findUser) => {
    const t = await handled((context) => context.step("outer", () => call(context).catch(nothing)), { findUser });
    expect([await t.attempts(), await states(t)]).toEqual([["failed"], ["dead"]]);
  });

  test("is not tried again if its transaction may have committed", async () => {
    const t = await handled(({ transaction }) => transaction("grant", (db) => db.query("commit")).catch(nothing));
    expect([await t.attempts(), await states(t)]).toEqual([["failed"], ["dead"]]);
  });
});

describe("an optional step", () => {
  const optional = { optional: true };
  const stepsOf = async (t) => (await findRuns(servicesOf(t.inbox).db, [(await t.runs())[0].id]))[0].steps;

  test.each([
    ["throws", fail],
    ["returns a failure", () => ({ data: null, error: { message: "down" } })],
    ["cannot get its user", ({ user }) => user()],
  ])("that %s gives undefined, and its failure is on record", async (_, call) => {
    const results = [];
    const t = await handled(
      async (context) => {
        results.push(await context.step("chat", () => call(context), optional));
        results.push(await context.step("mail", () => "sent", optional));
      },
      { findUser: fail },
    );
    expect([results, await t.attempts(), t.alerts]).toEqual([[undefined, "sent"], ["done"], []]);
    expect(await stepsOf(t)).toEqual([
      { name: "chat", result: null, error: expect.stringContaining("down") },
      { name: "mail", result: '"sent"', error: null },
    ]);
  });

  test.each(["by air", { once: "by air" }])("%j is not tried again after its substitute", async (name) => {
    const shipped = [];
    const t = await handled(async ({ attempt, step }) => {
      const sent = await step(name, () => (attempt === 1 ? fail() : shipped.push("air")), optional);
      if (!sent) await step("by sea", () => shipped.push("sea"));
      if (attempt === 1) await fail();
    });
    expect([shipped, await t.attempts()]).toEqual([["sea"], ["failed", "done"]]);
  });

  test("that fails leaves its once key to the next run", async () => {
    let calls = 0;
    const t = await openWith(({ step }) => step({ once: "welcome" }, () => ++calls > 1 || fail(), optional));
    await t.handle(snapshot(), snapshot(), snapshot());
    expect([calls, await states(t)]).toEqual([2, ["done", "done", "done"]]);
  });

  test("does not hide a wait for the user", async () => {
    const t = await handled(({ step, user }) => step("mail", user, optional), { findUser: () => null });
    expect([await t.runs(), await stepsOf(t)]).toMatchObject([[{ state: "pending", waits_for: "user" }], []]);
  });

  test("that the timeout cuts short is tried again", async () => {
    const mail = ({ attempt, signal }) => attempt > 1 || sleep(60_000, undefined, { signal });
    const it = on("*", (context) => context.step("mail", () => mail(context), optional), { timeoutMs: 1000 });
    const t = await handled(nothing, { handlers: { it } });
    expect(await stepsOf(t)).toEqual([{ name: "mail", result: "true", error: null }]);
  });
});

describe("what a callback returns", () => {
  const error = { message: "Not allowed" };

  describe.each(["step", "transaction"])("is the failure of a %s", (method) => {
    test.each([
      ["Resend's", () => ({ data: null, error: { ...error, name: "validation_error" }, headers: {} })],
      [
        "a supabase-js query's",
        () => ({ success: false, error, data: null, count: null, status: 403, statusText: "" }),
      ],
      ["a supabase-js sign-up's", () => ({ data: { user: null, session: null }, error: new Error("Not allowed") })],
      ["a supabase-js list's", () => ({ data: { users: [] }, error: new Error("Not allowed") })],
      ["one with a field that we do not know", () => ({ data: null, error, rateLimit: 2 })],
      ["a plain one", () => ({ data: null, error: "Not allowed" })],
      ["a 503", () => new Response("busy", { status: 503 })],
    ])("if it is %s", async (_, answer) => {
      const t = await handled((context, t) =>
        context[method]("mail", async (db) => {
          if (method === "transaction") await t.write(db, "lost");
          return answer();
        }),
      );
      expect([await t.effects(), await t.runs()]).toMatchObject([
        [],
        [{ state: "dead", attempts: 2, last_error: expect.stringMatching(/"mail".*(Not allowed|503)/) }],
      ]);
    });
  });

  test.each([
    [{ data: { id: "1" }, error: null }],
    [{ data: null, error: null, status: 201 }],
    [{ data: null, error: "" }],
    [{ data: { sent: 3 }, error }],
    [{ error: "card_declined" }],
    [{ id: 7, data: null, error }],
    [{ order_id: 7, data: null, error }],
    [{ kind: "log", data: null, error: "card_declined" }],
    [{ ok: false, status: 404 }],
    [new Response(null, { status: 204 })],
  ])("is ordinary data if it is %j", async (result) => {
    expect(await states(await handled(({ step }) => step("read", () => result)))).toEqual(["done"]);
  });
});

describe("findUser", () => {
  const orm = {
    async transact(work) {
      const client = await pool.connect();
      try {
        await client.query("begin");
        return await work(client, async (sql) => (await client.query(sql)).rows);
      } finally {
        await client.query("commit").finally(() => client.release());
      }
    },
  };

  test.each([NaN, Infinity, 2 ** 53, "", " ", "undefined", "null", "NaN", "[object Object]", "a\0"])(
    "fails the attempt if it returns %o",
    async (found) => {
      const t = await handled(({ user }) => user(), { findUser: () => found });
      expect(await t.runs()).toMatchObject([{ state: "dead", user_id: null }]);
      expect(t.alerts[0].error).toMatchObject({ code: "invalid_user" });
    },
  );

  test("is not asked again by a run that has its user", async () => {
    const [answers, users] = [["ann", "bob"], []];
    const t = await handled(async ({ attempt, user }) => users.push(await user()) && attempt === 1 && fail(), {
      findUser: () => answers.shift(),
    });
    expect([users, answers, await t.runs()]).toMatchObject([["ann", "ann"], ["bob"], [{ user_id: "ann" }]]);
  });

  test.each([
    ["after a transaction", async ({ user, transaction }, wait) => (await transaction("a", user), wait())],
    ["after a once key", async ({ user, transaction }, wait) => (await transaction({ once: "a" }, user), wait())],
    ["after an ORM's transaction", async ({ user, transaction }, wait) => (await transaction("a", orm, user), wait())],
    ["during a step", async ({ user, step }, wait) => (await user(), step("a", wait))],
    ["during a step that has asked for it", ({ user, step }, wait) => step("a", () => user().then(wait))],
  ])("has its answer stored for a process that dies %s", async (_, handler) => {
    const held = gate();
    const t = await openWith((context) => handler(context, held.pass), { findUser: () => "ann" });
    await t.deliver(snapshot());
    t.drainAside();
    await held.reached;
    expect(await t.runs()).toMatchObject([{ state: "running", user_id: "ann" }]);
    held.open();
  });

  test("may return 0", async () => {
    const t = await handled(({ user }) => user(), { findUser: () => 0 });
    expect(await t.runs()).toMatchObject([{ state: "done", user_id: "0" }]);
  });
});
