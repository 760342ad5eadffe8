import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { toLambdaHandler } from "../../src/adapters/lambda.js";
import { createInbox, on, toCronHandler } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { fromRequest } from "../../src/receive/fetch.js";
import { HOUR, MINUTE, moveClock } from "../support/clock.js";
import { crashInHandlers } from "../support/crash.js";
import { delivery, SECRET, sign, snapshot, textOf } from "../support/events.js";
import { engine, gate, open, openWithStripe } from "../support/inbox.js";
import { postgresUrl } from "../support/postgres.js";

const handlers = { it: on("*", () => sleep(100)) };
const setEnv = (name, value) => {
  vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
};

test.each(["VERCEL", "AWS_LAMBDA_FUNCTION_NAME"])(
  "with %s set, runs are done before the answer and nothing polls after it",
  async (name) => {
    setEnv(name, "1");
    const t = await open({ handlers });
    await t.inbox.start();
    await t.deliver(snapshot());
    expect(await t.runs()).toMatchObject([{ state: "done" }]);

    const query = vi.spyOn(servicesOf(t.inbox).db, "query");
    await sleep(1200);
    expect(query).not.toHaveBeenCalled();
    await expect(createInbox({ secret: "whsec_1" }).start()).rejects.toThrow("A serverless inbox needs PostgreSQL");
  },
);

describe("the cron route", () => {
  const call = (t, authorization = "") =>
    toCronHandler(t.inbox)(new Request("http://127.0.0.1", { headers: { authorization } }));

  test.each([
    [undefined, "Bearer undefined"],
    ["", "Bearer "],
    ["s3cret", "Bearer guess"],
  ])("is closed with CRON_SECRET=%s and %s", async (secret, header) => {
    setEnv("CRON_SECRET", secret);
    expect((await call(await open(), header)).status).toBe(401);
  });

  test("rescues, retries and recovers", async () => {
    setEnv("CRON_SECRET", "s3cret");
    const before = await openWithStripe({ handlers, worker: false });
    before.stripe.afterDelivery = () => {};
    before.stripe.create("customer", { id: "cus_frozen" });
    await before.stripe.deliver();
    await crashInHandlers({ schema: before.schema }, (hang) => ({ it: on("*", hang) }));
    before.stripe.create("customer", { id: "cus_waiting" });
    await before.stripe.deliver();
    before.stripe.create("customer", { id: "cus_missed" });
    await moveClock(2 * MINUTE);

    const t = await open({ ...before.stripe.options, handlers, schema: before.schema, serverless: true });
    expect(await (await call(t, "Bearer s3cret")).json()).toEqual({ drained: true });
    expect((await t.runs()).map(({ state }) => state)).toEqual(["done", "done", "done"]);
  });
});

test("with no schedule, a delivery recovers what was missed, and leaves that to a schedule that runs", async () => {
  const missOne = async (scheduled) => {
    const before = await openWithStripe({ handlers, worker: false }, { now: () => Date.now() - 120_000 });
    await before.inbox.start();
    await moveClock(HOUR);
    // This one has no key, so it recovers nothing itself.
    if (scheduled) await lifecycleOf((await open({ handlers, schema: before.schema })).inbox).workOnSchedule();
    before.stripe.create("customer", { id: "cus_missed" });
    const t = await open({
      ...before.stripe.options,
      secret: SECRET,
      handlers,
      schema: before.schema,
      serverless: true,
    });
    await t.deliver(snapshot());
    return (await t.runs()).map(({ state }) => state);
  };
  expect([await missOne(false), await missOne(true)]).toEqual([["done", "done"], ["done"]]);
});

test("a new process leaves out the chores only where the same code has finished them in this minute", async () => {
  await moveClock(MINUTE - (Date.now() % MINUTE));
  const { schema, stripe, inbox } = await openWithStripe({ handlers, worker: false });
  await inbox.start();
  const standsIn = async (more) => {
    const t = await open({ ...stripe.options, secret: SECRET, handlers, schema, serverless: true, ...more });
    const query = vi.spyOn(servicesOf(t.inbox).db, "query");
    await t.deliver(snapshot());
    return query.mock.calls.some(([text]) => text.includes("note_quiet_accounts"));
  };
  expect([await standsIn({ apiKey: undefined }), await standsIn(), await standsIn()]).toEqual([true, true, false]);
  expect(await standsIn({ handlers: { ...handlers, added: on("a.*", () => {}) } })).toBe(true);

  await moveClock(20 * MINUTE);
  stripe.intercept = ({ path }) => path.startsWith("/v1/events") && { delayMs: 2000 };
  expect([await standsIn(), await standsIn()]).toEqual([true, true]);
});

describe("on Lambda", () => {
  const base64 = (body) => ({ body: Buffer.from(body).toString("base64"), isBase64Encoded: true });

  test.each([
    [
      "a REST API",
      (body) => ({ httpMethod: "POST", headers: { "Stripe-Signature": sign(body) }, body, isBase64Encoded: false }),
    ],
    [
      "an HTTP API or a function URL",
      (body) => ({
        version: "2.0",
        requestContext: { http: { method: "POST" } },
        headers: { "stripe-signature": sign(body) },
        ...base64(body),
      }),
    ],
    [
      "multi-value headers",
      (body) => ({
        httpMethod: "POST",
        headers: null,
        multiValueHeaders: { "Stripe-Signature": [sign(body)] },
        ...base64(body),
      }),
    ],
  ])("an event from %s is handled before the answer", async (_, wrap) => {
    const t = await open({ handlers });
    const result = await toLambdaHandler(t.inbox)(wrap(textOf(snapshot("a.b", { name: "Zoë 🧾" }))));
    expect([result.statusCode, await t.runs()]).toMatchObject([200, [{ state: "done" }]]);
  });

  const fromBus = (detail) => ({ source: "aws.partner/stripe.com/ed_1", "detail-type": detail.type, detail });

  test("an event from EventBridge is stored and handled once, with no signing secret", async () => {
    const t = await open({ handlers, secret: [] });
    const event = snapshot();
    for (const _ of [1, 2]) await toLambdaHandler(t.inbox)(fromBus(event));
    expect(await t.runs()).toMatchObject([{ state: "done", event_id: event.id }]);
  });

  test("an EventBridge event in an HTTP request needs a signature like any other", async () => {
    const t = await open({ handlers });
    const forged = fromBus(snapshot());
    const result = await toLambdaHandler(t.inbox)({ ...forged, httpMethod: "POST", body: JSON.stringify(forged) });
    expect([result.statusCode, JSON.parse(result.body).reason]).toEqual([400, "signature_missing"]);
  });

  test.each([
    ["the database is down", { database: "postgres://127.0.0.1:1/none" }, fromBus(snapshot())],
    ["it is of the other mode", {}, fromBus(snapshot("a.b", {}, { livemode: true }))],
    ["a queue has wrapped it", {}, { Records: [{ body: JSON.stringify(fromBus(snapshot())) }] }],
    ["the rule has passed on only its detail", {}, snapshot()],
    ["the rule has passed on only its type and data", {}, { type: "invoice.paid", data: snapshot().data }],
  ])("an event that is not stored throws, so that AWS keeps it: %s", async (_, options, event) => {
    const t = await open({ handlers, ...options });
    await expect(toLambdaHandler(t.inbox)(event)).rejects.toMatchObject({ code: "event_not_stored" });
  });

  test("a scheduled invocation does what is left", async () => {
    const t = await open({ handlers, worker: false });
    await t.deliver(snapshot());
    await toLambdaHandler(t.inbox)({ source: "aws.events" });
    expect(await t.runs()).toMatchObject([{ state: "done" }]);
  });
});

test.runIf(engine === "postgres")("a delivery that stands in for the schedule opens no more connections", async () => {
  const t = await openWithStripe({ handlers, secret: SECRET, serverless: true, database: await postgresUrl() });
  await t.inbox.start();
  t.stripe.create("customer", { id: "cus_missed" });
  await moveClock(20 * MINUTE);
  await t.deliver(snapshot());
  expect(await t.sql("select from $s.events where source = 'recovery'")).toHaveLength(1);
  expect(t.inbox.pool.totalCount).toBeLessThanOrEqual(1);
});

describe("after a deploy that adds a handler", () => {
  /** The old code has stored three events. The new code has no run for the event that it gets itself. */
  async function deployed(added) {
    const old = await open({ worker: false });
    const t = await open({ handlers: { added: on("a.*", added) }, schema: old.schema, serverless: true });
    await t.inbox.start();
    for (const _ of [1, 2, 3]) await old.deliver(snapshot("a.missed", { customer: "cus_1" }));
    return { ...t, old };
  }
  const states = async (t) => (await t.runs()).map(({ state }) => state);

  test("no run starts once the inbox has been stopped", async () => {
    const held = gate();
    const t = await deployed(held.pass);
    let afterAnswer = Promise.resolve();
    await lifecycleOf(t.inbox).receive(fromRequest(delivery(snapshot())), { later: (work) => (afterAnswer = work()) });
    await held.reached;
    const stopped = t.inbox.stop();
    held.open();
    await Promise.all([stopped, afterAnswer]);
    expect(await states(t)).toEqual(["done", "pending", "pending"]);
  });

  test("what catch-up has queued is run, also if it then fails", async () => {
    const t = await deployed(() => {});
    await lifecycleOf(t.old.inbox).workOnSchedule();
    vi.spyOn(servicesOf(t.inbox).newRuns, "ring").mockImplementation(() => {});
    const { db } = servicesOf(t.inbox);
    const query = db.query.bind(db);
    let lost = false;
    vi.spyOn(db, "query").mockImplementation(async (text, ...rest) => {
      const rows = await query(text, ...rest);
      if (!text.includes("update stripe_inbox._routings")) return rows;
      lost = true;
      throw new Error("The connection was lost after the commit.");
    });
    await t.deliver(snapshot());
    expect(lost).toBe(true);
    expect(await states(t)).toEqual(["done", "done", "done"]);
  });
});

test.runIf(engine === "postgres")("a connection that is slow to open is waited for, and closed by stop()", async () => {
  const write = on("*", ({ transaction }) => transaction("write", (db) => db.query("select")));
  const { schema, inbox } = await open();
  await inbox.start();
  const options = { handlers: { write }, schema, serverless: true, database: await postgresUrl() };
  const [used, unused] = [await open(options), await open(options)];
  await inbox.stop();
  const { connect } = pg.Client.prototype;
  const opened = vi.spyOn(pg.Client.prototype, "connect").mockImplementation(function (callback) {
    setTimeout(() => connect.call(this, callback), 300);
  });
  onTestFinished(() => opened.mockRestore());

  await used.deliver(snapshot());
  await unused.inbox.start();
  await unused.inbox.stop();
  expect([used.inbox.pool.totalCount, unused.inbox.pool.totalCount]).toEqual([1, 0]);
});

test("a handler's error reaches the database as a value, which no log of statements shows", async () => {
  const fails = on("*", () => Promise.reject(new Error("No user for jo@example.com")), { retry: { maxAttempts: 1 } });
  const t = await open({ handlers: { fails }, serverless: true });
  const query = vi.spyOn(pg.Client.prototype, "query");
  onTestFinished(() => query.mockRestore());
  await t.deliver(snapshot());
  expect(await t.runs()).toMatchObject([{ state: "dead", last_error: "No user for jo@example.com" }]);
  expect(query.mock.calls.filter(([sent]) => (sent.text ?? sent).includes("jo@example.com"))).toEqual([]);
});
