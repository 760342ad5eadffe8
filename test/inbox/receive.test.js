import { createHash } from "node:crypto";
import Stripe from "stripe";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { on } from "../../src/index.js";
import { delivery, newId, now, SECRET, sign, snapshot, textOf, thin } from "../support/events.js";
import { open } from "../support/inbox.js";

const all = on("*", () => {}, { accounts: "all" });

async function countedDeliveries({ inbox }) {
  const page = await inbox.dashboard({ authorize: () => true })(new Request("http://127.0.0.1/metrics"));
  const lines = (await page.text()).matchAll(/^stripe_inbox_deliveries_total{.*reason="(\w+)"} (\d+)$/gm);
  return Object.fromEntries([...lines].map(([, reason, count]) => [reason, Number(count)]));
}

describe("an accepted delivery", () => {
  test("is stored with its runs before the answer", async () => {
    const t = await open({ worker: false, handlers: { all } });
    const event = snapshot("invoice.paid", { id: "in_1", customer: "cus_1" }, { account: "acct_1" });
    expect(await t.deliver(event)).toEqual({ status: 200, reason: "stored" });
    expect(await t.sql("select * from $s.events")).toMatchObject([
      {
        id: event.id,
        type: "invoice.paid",
        livemode: false,
        account: "acct_1",
        object_id: "in_1",
        customer_id: "cus_1",
        source: "webhook",
        deliveries: 1,
        body: textOf(event),
        created_at: new Date(event.created * 1000),
      },
    ]);
    expect(await t.runs()).toMatchObject([
      { event_id: event.id, handler: "all", state: "pending", attempts: 0, customer_id: "cus_1" },
    ]);
    expect(t.log.text()).toContain(`stored ${event.id}`);
  });

  test("twenty times at once, through two inboxes, is one event and one run", async () => {
    const a = await open({ handlers: { all } });
    const b = await open({ handlers: { all }, schema: a.schema });
    const event = snapshot();
    const answers = await Promise.all(Array.from({ length: 20 }, (_, n) => (n % 2 ? a : b).deliver(event)));
    expect(answers.map(({ reason }) => reason).sort()).toEqual([...Array(19).fill("duplicate"), "stored"]);
    expect(await a.sql("select deliveries from $s.events")).toEqual([{ deliveries: 20 }]);
    expect(await a.runs()).toHaveLength(1);
  });

  test("may be thin, of an unknown type, or as bare as in 2014", async () => {
    const seen = [];
    const record =
      (name) =>
      ({ event }) =>
        void seen.push(`${name} ${event.type}`);
    const t = await open({
      handlers: { snapshots: on("*", record("snapshots")), thin: on("v1.invoice.*", record("thin")) },
    });
    await t.handle(thin(), thin("v2.core.event_destination.ping"), snapshot("not.invented_yet"), {
      id: "evt_old",
      type: "ping",
      created: 1400000000,
    });
    expect(seen.sort()).toEqual(["snapshots not.invented_yet", "snapshots ping", "thin v1.invoice.paid"]);
    expect(await t.sql("select id from $s.events")).toHaveLength(4);
  });

  test.each([
    ["an escaped NUL", { description: "a\0b", customer: "cus_\0" }],
    ["a lone surrogate", { description: "\ud83d", id: "in_\udc00", customer_email: "\ud800@example.com" }],
    ["text that only looks like an escape", { customer: "cus_\\u0000\\" }],
    ["emoji", { description: "🧾 領収書" }],
    ["no object id", { id: undefined, customer: undefined }],
    ["900 KB of body", { description: Array.from({ length: 45_000 }, () => newId("abc")).join("") }],
  ])("with %s is kept as received and breaks no view", async (_, object) => {
    let handled;
    const t = await open({ handlers: { all: on("*", ({ event }) => void (handled = event)) } });
    const event = snapshot("invoice.updated", object);
    await t.handle(event);
    expect(await t.sql("select * from $s.events")).toMatchObject([{ body: textOf(event) }]);
    expect(await t.runs()).toMatchObject([{ state: "done" }]);
    expect(handled).toEqual(event);
  });

  test("can be signed with any of the secrets, and carry unknown header items", async () => {
    const t = await open({ secret: [" whsec_old\n", undefined, "whsec_new"] });
    for (const secret of ["whsec_old", "whsec_new"]) {
      const body = textOf(snapshot());
      expect((await t.deliver(body, { signature: `${sign(body, secret)},v0=00, destination=we_1` })).status).toBe(200);
    }
  });

  test("is not failed by a row beside it that the database refuses", async () => {
    const t = await open();
    await t.inbox.start();
    await t.sql("alter table $s._events add check (type <> 'poison.pill')");
    const answers = await Promise.all(["a.b", "a.b", "poison.pill", "a.b"].map((type) => t.deliver(snapshot(type))));
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 503, 200]);
  });

  test("is not stored when its runs cannot be", async () => {
    const t = await open({ handlers: { all } });
    await t.inbox.start();
    await t.sql(`create function $s.refuse() returns trigger language plpgsql as $$
      begin if exists (select from $s.runs where handler = 'all') then raise 'refused'; end if; return null; end $$;
      create constraint trigger refuse after insert on $s._events initially deferred
      for each row execute function $s.refuse()`);
    expect((await t.deliver(snapshot())).status).toBe(503);
    expect(await t.sql("select * from $s._events")).toEqual([]);
  });

  test.each([100, 30_000])(
    "keeps each body with its event in a burst, with up to %i characters of text",
    async (size) => {
      const t = await open({ worker: false });
      const text = (n) => "é🧾".repeat(Math.floor(size / 2 / (1 + (n % 2))));
      const events = Array.from({ length: 100 }, (_, n) => snapshot("invoice.sent", { description: text(n) }));
      await Promise.all(events.map((event) => t.deliver(event)));
      const stored = new Map((await t.sql("select id, body from $s.events")).map(({ id, body }) => [id, body]));
      expect(events.filter((event) => stored.get(event.id) !== textOf(event)).length).toBe(0);
    },
  );

  test("starts the worker if nobody did", async () => {
    const t = await open({ handlers: { all } });
    await t.deliver(snapshot());
    await expect.poll(t.runs).toMatchObject([{ state: "done" }]);
  });
});

describe("a refused delivery", () => {
  const body = textOf(snapshot());
  const compact = JSON.stringify(JSON.parse(body));
  const checksum = createHash("sha256").update(body).digest("hex").slice(-8);

  test.each([
    ["no signature", body, () => "", "signature_missing", /no Stripe-Signature header/],
    ["a malformed signature", body, () => "t=abc,v1=", "signature_malformed", /malformed/],
    ["another secret", body, () => sign(body, "whsec_other"), "signature_mismatch", /wrong secret/],
    [
      "a signature that is not hex",
      body,
      () => `t=${now()},v1=${"é".repeat(64)}`,
      "signature_mismatch",
      /wrong secret/,
    ],
    ["an old timestamp", body, () => sign(body, SECRET, now() - 900), "signature_stale", /stale: 9\d\d s behind/],
    [
      "an old timestamp and another secret",
      body,
      () => sign(body, "whsec_other", now() - 900),
      "signature_mismatch",
      /wrong secret/,
    ],
    ["a re-serialised body", compact, () => sign(body), "signature_mismatch", /body was altered/],
    [
      "an edited body",
      body.replace("invoice", "inv0ice"),
      () => `${sign(body)},payload=${checksum}`,
      "signature_mismatch",
      /body was altered/,
    ],
    ["signed text that is not JSON", "hello", () => sign("hello"), "not_an_event", /not a Stripe event/],
    ["signed JSON that is not an event", "null", () => sign("null"), "not_an_event", /not a Stripe event/],
  ])("with %s gets a 400 and a log line with the cause", async (_, sent, signature, reason, cause) => {
    const t = await open();
    await t.inbox.start();
    expect(await t.deliver(sent, { signature: signature() })).toEqual({ status: 400, reason });
    expect(t.log.lines[0].message).toMatch(cause);
    // What has no signature is a stranger's probe.
    expect(t.alerts).toMatchObject(reason === "signature_missing" ? [] : [{ kind: "signature_rejected" }]);
    expect(await t.sql("select * from $s.events")).toEqual([]);
  });

  test("cannot coax any part of the secret into the answer, the log or an alert", async () => {
    const t = await open();
    const response = await t.inbox.fetch(delivery(body, { signature: `${sign(body, "whsec_other")},secret=****abcd` }));
    expect((await response.text()) + t.log.text() + JSON.stringify(t.alerts)).not.toContain(SECRET.slice(-4));
  });

  test("a thousand times over is one alert, a few log lines and one count", async () => {
    const t = await open();
    for (let n = 0; n < 1000; n++) await t.deliver(body, { signature: sign(body, "whsec_other") });
    expect(t.alerts).toHaveLength(1);
    expect(t.log.lines.length).toBeLessThan(50);
    await t.inbox.drain();
    expect(await countedDeliveries(t)).toEqual({ signature_mismatch: 1000 });
  });

  test.each(["test", "live"])("of the other mode, at a %s inbox, alerts and is not stored", async (mode) => {
    const t = await open({ mode });
    await t.inbox.start();
    expect(await t.deliver(snapshot("invoice.paid", {}, { livemode: mode === "test" }))).toEqual({
      status: 400,
      reason: "mode_mismatch",
    });
    expect(t.alerts).toMatchObject([{ kind: "mode_mismatch" }]);
    expect(await t.sql("select * from $s.events")).toEqual([]);
  });

  test("that is a connected account's test event, at a live inbox, gets a 200 and is only counted", async () => {
    const t = await open({ mode: "live" });
    expect(await t.deliver(snapshot("invoice.paid", {}, { account: "acct_1" }))).toEqual({
      status: 200,
      reason: "test_event_ignored",
    });
    await t.inbox.drain();
    expect(await t.sql("select * from $s.events")).toEqual([]);
    expect(await countedDeliveries(t)).toEqual({ test_event_ignored: 1 });
    expect(t.alerts).toEqual([]);
  });

  test("with an endless body gets a 413", async () => {
    const t = await open();
    const endless = new ReadableStream({ pull: (controller) => controller.enqueue(new Uint8Array(65536)) });
    expect(
      (await t.inbox.fetch(new Request("http://127.0.0.1", { method: "POST", body: endless, duplex: "half" }))).status,
    ).toBe(413);
  });

  test("that is not a POST gets a 405", async () => {
    const response = await (await open()).inbox.fetch(new Request("http://127.0.0.1"));
    expect([response.status, response.headers.get("allow")]).toEqual([405, "POST"]);
  });

  test("whose body was already parsed gets a 500, and the log names the fix", async () => {
    const t = await open();
    const request = delivery(body);
    await request.json();
    expect((await t.inbox.fetch(request)).status).toBe(500);
    expect(t.log.text()).toContain("before express.json()");
  });

  test("at an inbox with no secret gets a 500, and start() names the setting too", async () => {
    const t = await open({ secret: undefined });
    expect(await t.deliver(body)).toEqual({ status: 500, reason: "not_configured" });
    expect(t.log.text()).toContain("STRIPE_WEBHOOK_SECRET");
    await expect(t.inbox.start()).rejects.toThrow("STRIPE_WEBHOOK_SECRET");
  });
});

describe("twins", () => {
  test("are both stored, and only the first is run", async () => {
    const t = await open({ handlers: { all } });
    const first = snapshot("checkout.session.completed", { id: "cs_1" });
    const second = snapshot("checkout.session.completed", { id: "cs_1" }, { created: now() + 5 });
    await t.deliver(first);
    expect(await t.deliver(second)).toEqual({ status: 200, reason: "twin" });
    expect(await t.sql("select twin_of from $s.events order by received_at")).toEqual([
      { twin_of: null },
      { twin_of: first.id },
    ]);
    expect(await t.runs()).toMatchObject([{ event_id: first.id }]);
  });

  test("that race in opposite orders through two inboxes neither deadlock nor run twice", async () => {
    const a = await open({ handlers: { all }, worker: false });
    const b = await open({ handlers: { all }, worker: false, schema: a.schema });
    const events = () => Array.from({ length: 150 }, (_, n) => snapshot("charge.succeeded", { id: `ch_${n}` }));
    const answers = await Promise.all([
      ...events().map((event) => a.deliver(event)),
      ...events()
        .reverse()
        .map((event) => b.deliver(event)),
    ]);
    expect(answers.filter(({ reason }) => reason === "twin")).toHaveLength(150);
    expect(await a.runs()).toHaveLength(150);
  });
});

test("a live and a test inbox share a schema and never touch each other's rows", async () => {
  const seen = [];
  const handlers = (mode) => ({
    all: on("*", ({ event, step }) => step({ once: "key" }, () => seen.push([mode, event.livemode]))),
  });
  const live = await open({ mode: "live", handlers: handlers("live"), worker: false });
  const sandbox = await open({ handlers: handlers("test"), schema: live.schema });
  const event = snapshot("charge.succeeded");
  await live.deliver({ ...event, livemode: true });
  await sandbox.handle(event);
  expect(seen).toEqual([["test", false]]);
  await live.inbox.drain();
  expect(seen).toEqual([
    ["test", false],
    ["live", true],
  ]);
});

test("a schema newer than the code is refused", async () => {
  const first = await open();
  await first.inbox.start();
  await first.sql("insert into $s._migrations (version) values (999)");
  const second = await open({ schema: first.schema });
  await expect(second.inbox.start()).rejects.toMatchObject({
    code: "schema_too_new",
    message: expect.stringContaining("Upgrade"),
  });
  expect((await second.deliver(snapshot())).status).toBe(500);
});

test("a runtime whose crypto throws gets a 5xx, and the log does not blame the secret", async () => {
  const t = await open({ handlers: { all } });
  const provider = Object.getPrototypeOf(Stripe.createNodeCryptoProvider());
  const broken = vi.spyOn(provider, "computeHMACSignatureAsync").mockRejectedValue(new Error("HMAC is switched off"));
  onTestFinished(() => broken.mockRestore());
  expect(await t.deliver(snapshot())).toEqual({ status: 500, reason: "verification_failed" });
  expect(t.log.text()).toMatch(/HMAC is switched off.*The secret is not the cause/);
});

test.each([
  ["type", (event) => ({ ...event, type: "invoice.voided" })],
  ["object", (event) => ({ ...event, data: snapshot().data })],
])("a stored event's id with another %s is a duplicate, with a warning", async (_, change) => {
  const t = await open({ handlers: { all } });
  const warnings = () => t.log.lines.filter(({ level }) => level === "warn").length;
  const [first, second] = [snapshot(), snapshot()];
  await t.handle(first, first);
  expect(warnings()).toBe(0);
  expect([await t.deliver(change(first)), warnings()]).toEqual([{ status: 200, reason: "duplicate" }, 1]);
  await Promise.all([snapshot(), second, change(second)].map((event) => t.deliver(event)));
  expect([warnings(), (await t.runs()).length]).toEqual([2, 3]);
});
