import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { on, onChange } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { readStatus } from "../../src/health/status.js";
import { SLOW_RENEWAL, takeOver } from "../support/crash.js";
import { newId, snapshot } from "../support/events.js";
import { engine, gate, oneConnection, open, openWithStripe } from "../support/inbox.js";
import { postgresUrl } from "../support/postgres.js";

const openWith = (callback, options) =>
  open({
    handlers: { it: on("*", (context) => context.transaction("record", (db) => callback(db, context))) },
    retry: { maxAttempts: 3, delayMs: () => 0 },
    ...options,
  });
const events = (count) => Array.from({ length: count }, () => snapshot());

async function ownPool(options) {
  const pool = new pg.Pool({ connectionString: await postgresUrl(), ...options });
  onTestFinished(() => pool.end());
  return pool;
}

describe("a forgotten await", () => {
  test("commits nothing, and is named", async () => {
    const t = await openWith((db) =>
      ["a", "b"].forEach(async (item) => {
        await t.write(db, `debit ${item}`);
        await t.write(db, `credit ${item}`);
      }),
    );
    await t.handle(snapshot());
    expect([await t.effects(), await t.runs()]).toMatchObject([
      [],
      [{ state: "dead", last_error: expect.stringContaining("await is missing") }],
    ]);
  });

  test("that shows only after the run is done makes it dead", async () => {
    const held = gate();
    const t = await openWith((db) => void held.pass().then(() => t.write(db, "late")));
    await t.handle(snapshot());
    held.open();
    await expect
      .poll(t.runs)
      .toMatchObject([{ state: "dead", last_error: expect.stringContaining("await is missing") }]);
    await expect.poll(() => t.alerts).toMatchObject([{ kind: "run_dead" }]);
    expect(await t.effects()).toEqual([]);
  });

  test("is not seen in queries that are awaited side by side", async () => {
    const t = await openWith((db) => Promise.all(["a", "b"].map((item) => t.write(db, item))));
    await t.handle(snapshot());
    expect(await t.effects()).toEqual(["a", "b"]);
  });
});

test.each([
  ["begin; INSERT; commit; -- done", 0],
  ["INSERT; /* now */ end; select 1", 0],
  ["set local work_mem = '8MB'; INSERT; commit; -- done", 1],
  ["rollback; INSERT; -- outside", 1],
])("%s, and then a throw, commits at most once", async (script, times) => {
  const t = await openWith(async (db) => {
    await db.query(script.replace("INSERT", `insert into "${t.schema}".effects (value) values ('x')`)).catch(() => {});
    throw new Error("afterwards");
  });
  await t.handle(snapshot());
  expect(await t.effects()).toHaveLength(times);
  expect(await t.runs()).toMatchObject([
    { state: "dead", attempts: 1, last_error: expect.stringContaining("ended early") },
  ]);
});

test.runIf(engine === "postgres")("ten handlers that query through the pool inside a transaction finish", async () => {
  const database = await ownPool();
  const t = await openWith(async (db) => (await db.query("select pg_sleep(0.2)"), database.query("select")), {
    database,
    worker: false,
  });
  await t.handle(...events(10));
  expect(await t.attempts()).toEqual(Array(10).fill("done"));
});

test.runIf(engine === "pool-of-one")("a transaction that waits for the only connection fails by name", async () => {
  const t = await openWith(() => t.inbox.pool.query("select"), { retry: { maxAttempts: 1 }, leaseMs: 1000 });
  await t.deliver(snapshot());
  await expect.poll(() => t.alerts[0]?.error.code).toBe("transaction_idle");
});

test.runIf(engine === "postgres").each([
  ["a throw", () => Promise.reject(new Error("no"))],
  ["skip", (_, { skip }) => skip("no")],
  ["a failed query", (db) => db.query("select 1 / 0")],
])("%s rolls back, and keeps the connection", async (_, end) => {
  const backends = new Set();
  const t = await openWith(
    async (db, context) => {
      backends.add((await db.query("select pg_backend_pid() as pid")).rows[0].pid);
      await t.write(db, "x");
      await end(db, context);
    },
    { database: await ownPool({ max: 2 }), worker: false },
  );
  await t.handle(...events(10));
  expect(backends.size).toBeLessThanOrEqual(2);
  expect(await t.effects()).toEqual([]);
});

test("a transaction can take a role, under which row-level security holds", async () => {
  const role = newId("tenant");
  const it = onChange("customer", ({ object, objects, transaction }) =>
    transaction("record", async (db) => {
      await db.query(`set local role ${role}`);
      if (!oneConnection) await objects.get("customer", object.id);
      await db.query(`update ${role}.rows set n = n + 1`);
    }),
  );
  const t = await openWithStripe({ handlers: { it } });
  await t.sql(`create role ${role}; create schema ${role}; create table ${role}.rows as select 0 as n, mine from unnest(array[false, true]) mine;
    alter table ${role}.rows enable row level security; create policy own on ${role}.rows using (mine);
    grant usage on schema ${role} to ${role}; grant all on ${role}.rows to ${role}`);
  t.stripe.create("customer");
  await t.stripe.deliver();
  expect([await t.attempts(), await t.sql(`select n from ${role}.rows order by mine`)]).toEqual([
    ["done", "done"],
    [{ n: 0 }, { n: 1 }],
  ]);
});

test("a transaction can choose its isolation level, and outlast a heartbeat", async () => {
  const t = await openWith(
    async (db) => {
      await db.query("set transaction isolation level serializable");
      await t.write(db, (await db.query("show transaction_isolation")).rows[0].transaction_isolation);
      await sleep(500);
    },
    { leaseMs: 2000 },
  );
  await t.handle(snapshot());
  expect([await t.effects(), await t.attempts()]).toEqual([["serializable"], ["done"]]);
});

test.skipIf(oneConnection)("a serializable transaction cannot commit once its run has been taken over", async () => {
  const held = gate();
  const t = await openWith(async (db, { attempt }) => {
    if (attempt > 1) return;
    await db.query("set transaction isolation level serializable");
    await t.write(db, "late");
    await held.pass();
  }, SLOW_RENEWAL);
  await t.deliver(snapshot());
  await held.reached;
  await takeOver(t);
  held.open();
  await expect.poll(t.log.text).toContain("lost its lease");
  expect(await t.effects()).toEqual([]);
});

test.skipIf(oneConnection)(
  "after a conflict the handler starts again from the top, at the cost of no attempt",
  async () => {
    const it = on("*", ({ transaction }) => {
      const lines = ["a"];
      return transaction("record", async (db) => {
        await db.query("set transaction isolation level repeatable read");
        for (let line; (line = lines.shift());) await t.write(db, line);
        await db.query(`update "${t.schema}".effects set value = value where value = 'shared'; select pg_sleep(0.05)`);
      });
    });
    const t = await open({ handlers: { it }, worker: false });
    await t.write(t.inbox.pool, "shared");
    await t.handle(...events(5));
    expect([await t.effects(), await t.attempts()]).toEqual([["shared", ...Array(5).fill("a")], Array(5).fill("done")]);
  },
);

test("of a query's result, the rows and their count are stored", async () => {
  const t = await openWith((db) => db.query("select 1 as n"));
  await t.handle(snapshot());
  expect(await t.sql("select result from $s._steps")).toEqual([{ result: '{"rows":[{"n":1}],"rowCount":1}' }]);
});

test.runIf(engine === "postgres")("a report is never compiled, and leaves the application's JIT on", async () => {
  const database = await ownPool({ options: "-c jit=on", max: 1 });
  const { inbox } = await open({ database });
  const inReport = await servicesOf(inbox).db.queryAside("show jit");
  expect([inReport, (await database.query("show jit")).rows]).toEqual([[{ jit: "off" }], [{ jit: "on" }]]);
});

test.runIf(engine === "postgres").each(["default_transaction_isolation=serializable", "DateStyle=SQL,DMY"])(
  "%s makes no difference",
  async (setting) => {
    const database = await ownPool({ options: `-c ${setting}` });
    const count = (db) => db.query(`update "${a.schema}".effects set value = (value::int + 1)::text`);
    const handlers = { it: on("*", ({ event, transaction }) => transaction({ once: event.id }, count)) };
    const a = await open({ database, handlers });
    const b = await open({ database, handlers, schema: a.schema });
    await a.write(database, "0");
    const answers = await Promise.all(events(100).flatMap((event) => [a.deliver(event), b.deliver(event)]));
    await a.inbox.drain();
    expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([200]));
    expect([await a.effects(), await a.attempts(), a.alerts, b.alerts]).toEqual([
      ["100"],
      Array(100).fill("done"),
      [],
      [],
    ]);
    expect(Date.now() - (await readStatus(servicesOf(a.inbox))).lastEventAt).toBeLessThan(600_000);
  },
);
