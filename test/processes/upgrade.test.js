// Everything here is written by the real 0.1.0, and then opened by this code.
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import * as current from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { erase } from "../../src/operate/erase.js";
import { prune } from "../../src/walks/prune.js";
import { retryRuns } from "../../src/operate/retry.sql.js";
import { fakeStripe } from "../../src/testing/index.js";
import { available } from "../support/available.js";
import { engines, newDatabase, project } from "../support/command.js";
import { delivery, newId, SECRET, snapshot } from "../support/events.js";
import { importRelease, releaseFolder } from "../support/releases.js";
import { dumpSchema } from "../support/schema-dump.js";

const old = await importRelease("0.1.0");
const silent = { debug() {}, info() {}, warn() {}, error() {} };

function start(release, options, cwd = process.cwd()) {
  const before = process.cwd();
  process.chdir(cwd); // Where the embedded database is.
  const inbox = release.createInbox({ secret: SECRET, mode: "test", logger: silent, ...options });
  process.chdir(before);
  onTestFinished(() => inbox.stop({ timeoutMs: 100 }));
  return {
    inbox,
    sql: async (text, values) => (await inbox.pool.query(text, values)).rows,
    deliver: async (event) => (await inbox.fetch(delivery(event))).status,
  };
}

const write = (db, value) => db.query("insert into effects values ($1)", [value]);

describe.each(engines)("what 0.1.0 stored (%s)", (engine) => {
  test("opens whole, and nothing is repeated", async () => {
    const { url, cwd } = await project(undefined, { engine });
    const stripe = await fakeStripe({ readsPerSecond: Infinity });
    onTestFinished(() => stripe.close());
    const world = { broken: true, keys: [], alerts: [] };
    const optionsFor = ({ on, onChange, onCheckoutPaid }) => ({
      ...stripe.options,
      database: url,
      worker: false,
      retry: { delayMs: () => 3600_000 },
      onAlert: ({ kind }) => void world.alerts.push(kind),
      handlers: {
        credits: on("invoice.paid", async ({ event, transaction, step, giveUp, skip }) => {
          const { id, metadata } = event.data.object;
          if (metadata.ends === "skipped") skip("not ours");
          await transaction({ once: `credits:${metadata.fact ?? id}` }, (db) =>
            write(db, `credit ${metadata.fact ?? id}`),
          );
          await transaction("book", (db) => write(db, `book ${id}`));
          await step("mail", ({ idempotencyKey }) => {
            world.keys.push(`${id} ${idempotencyKey}`);
            if (world.broken && metadata.ends === "waiting") throw new Error("down");
          });
          if (world.broken && metadata.ends === "dead") giveUp("no");
        }),
        orders: onCheckoutPaid(async ({ session, transaction, step }) => {
          await transaction("record", (db) => write(db, `order ${session.id}`));
          await step("ship", ({ idempotencyKey }) => {
            world.keys.push(`${session.id} ${idempotencyKey}`);
            if (world.broken && session.metadata.ends === "waiting") throw new Error("down");
          });
        }),
        access: onChange("subscription", ({ object, transaction }) =>
          transaction("save", (db) => write(db, `access ${object.id} ${object.status}`)),
        ),
        paused: on("product.created", ({ transaction }) => transaction("save", (db) => write(db, "product"))),
      },
    });
    const command = (...args) => {
      const env = { PATH: process.env.PATH, ...(url && { DATABASE_URL: url }) };
      const main = join(releaseFolder("0.1.0"), "dist/cli/main.js");
      expect(spawnSync(process.execPath, [main, ...args, "--mode", "test"], { cwd, env }).status).toBe(0);
    };
    const invoice = (id, metadata) =>
      stripe.create("invoice", { id, customer: "cus_1", metadata }, { event: "invoice.paid" });
    const session = (id, fields) =>
      stripe.create(
        "checkout.session",
        { id, mode: "payment", status: "complete", payment_status: "paid", ...fields },
        { event: "checkout.session.completed" },
      );

    const before = start(old, optionsFor(old), cwd);
    await before.sql("create table effects (value text)");
    await before.inbox.start();
    stripe.endpoint = before.inbox;
    for (const ends of ["done", "skipped", "waiting", "dead"]) invoice(`in_${ends}`, { ends });
    session("cs_done");
    session("cs_waiting", { metadata: { ends: "waiting" } });
    session("cs_erased", { customer: "cus_erased", created: 1 });
    stripe.create("subscription", { id: "sub_1", customer: "cus_1", status: "active" });
    stripe.create("customer", {}, { account: "acct_connected" });
    await stripe.deliver({ duplicate: 1, twin: 1 });
    await before.inbox.recover();
    await before.inbox.drain();
    invoice("in_queued", {});
    invoice("in_running", {});
    session("cs_queued");
    stripe.create("product");
    await stripe.deliver();
    await before.sql(`update stripe_inbox._runs set state = 'running', ready = false, token = gen_random_uuid(), attempts = 1,
      started_at = now(), lease_until = now() where object_id = 'in_running'; insert into stripe_inbox._marks values (false, 'a', 'b')`);
    await before.inbox.stop();
    command("pause", "paused");
    command("erase", "cus_erased", "--yes");
    invoice("in_dropped", {});
    await stripe.deliver({ drop: 1 });

    const after = start(current, optionsFor(current), cwd);
    const tables = await after.sql("select tablename from pg_tables where schemaname = 'stripe_inbox'");
    for (const { tablename } of tables)
      expect(await after.sql(`select from stripe_inbox.${tablename}`), tablename).not.toEqual([]);
    const views = () =>
      Promise.all(
        ["events", "runs", "attempts", "objects", "subscriptions"].map((view) =>
          after.sql(`select * from stripe_inbox.${view} v order by v`),
        ),
      );
    const stored = await views();
    expect(new Set(stored[1].map(({ state }) => state))).toEqual(
      new Set(["pending", "running", "done", "skipped", "dead"]),
    );
    await after.inbox.start();
    expect(await views()).toMatchObject(stored);

    world.broken = false;
    world.alerts = [];
    stripe.endpoint = after.inbox;
    stripe.pending.push(...stripe.events.slice(0, -1));
    for (const id of ["cs_done", "cs_erased"])
      stripe.update(id, {}, { event: "checkout.session.async_payment_succeeded" });
    stripe.update("sub_1", {});
    invoice("in_same_fact", { fact: "in_done" });
    await stripe.deliver({ twin: 1 });
    await retryRuns(servicesOf(after.inbox).db, {});
    await lifecycleOf(after.inbox).chores.doAll();
    expect(await after.inbox.recover()).toEqual({ recovered: 1 });
    await after.inbox.drain();

    const paid = ["dead", "done", "dropped", "queued", "running", "waiting"].map((name) => `in_${name}`);
    expect((await after.sql("select value from effects")).map(({ value }) => value).sort()).toEqual(
      [
        "access sub_1 active",
        ...[...paid, "in_same_fact"].map((id) => `book ${id}`),
        ...paid.map((id) => `credit ${id}`),
        ...["done", "erased", "queued", "waiting"].map((name) => `order cs_${name}`),
      ].sort(),
    );
    const repeated = world.keys.filter((key, index) => world.keys.indexOf(key) < index);
    expect(repeated.map((key) => key.split(" ")[0]).sort()).toEqual(["cs_waiting", "in_waiting"]);
    expect(new Set(world.keys).size).toBe(new Set(world.keys.map((key) => key.split(" ")[0])).size);
    expect(await after.sql("select handler from stripe_inbox.runs where state not in ('done', 'skipped')")).toEqual([
      { handler: "paused" },
    ]);
    expect(await after.sql("select from stripe_inbox.objects where customer_id = 'cus_erased'")).toEqual([]);
    expect(new Set(world.alerts)).toEqual(new Set(["handler_failed", "events_recovered"]));

    const fresh = await project(undefined, { engine });
    await fresh.run(["migrate"], { STRIPE_SECRET_KEY: "sk_test_1" });
    await after.sql("drop function stripe_inbox.exchange_runs");
    expect(await dumpSchema(after.sql)).toBe(await dumpSchema(fresh.sql));
    // A PGlite with another major version of PostgreSQL could not open the folders that users have.
    if (engine === "embedded") expect(readFileSync(join(cwd, ".stripe-inbox/data/PG_VERSION"), "utf8")).toBe("19\n");
  });
});

describe.skipIf(!available.postgres)("on PostgreSQL", () => {
  async function formatOne(options) {
    const database = await newDatabase();
    const before = start(old, { database, ...options });
    await before.inbox.start();
    return { database, before };
  }

  test("a 0.1.0 process that is still up loses and doubles nothing", async () => {
    const outside = [];
    const handlersFor = ({ on }) => ({
      credits: on("invoice.paid", async ({ event, transaction, step }) => {
        await sleep(20);
        await transaction("credit", (db) => write(db, event.id));
        await step("mail", () => sleep(20));
        outside.push(event.id);
      }),
    });
    const { database, before } = await formatOne({ handlers: handlersFor(old) });
    await before.sql("create table effects (value text)");
    const after = start(current, { database, handlers: handlersFor(current) });

    const events = Array.from({ length: 300 }, () => snapshot("invoice.paid"));
    const refused = [];
    let upgraded;
    for (const [index, event] of events.entries()) {
      if (index === 100) upgraded = after.inbox.start();
      if (index === 200) await upgraded;
      if ((await before.deliver(event)) !== 200) refused.push(event);
    }
    for (const event of refused) expect(await after.deliver(event)).toBe(200);
    await after.inbox.drain();

    const ids = events.map(({ id }) => id).sort();
    expect((await after.sql("select value from effects")).map(({ value }) => value).sort()).toEqual(ids);
    expect(outside.sort()).toEqual(ids);
    expect(await after.sql("select distinct outcome from stripe_inbox.attempts")).toEqual([{ outcome: "done" }]);
  });

  test("an upgrade that waits for a long transaction lets deliveries through", async () => {
    const { database, before } = await formatOne();
    const backup = await before.inbox.pool.connect();
    await backup.query("begin; select from stripe_inbox._runs");
    const upgraded = start(current, { database }).inbox.start();
    await expect
      .poll(() => before.sql("select from pg_locks where not granted and relation = 'stripe_inbox._runs'::regclass"))
      .toHaveLength(1);
    expect(await before.deliver(snapshot())).toBe(200);
    await backup.query("commit").finally(() => backup.release());
    await upgraded;
  });

  test("the index is built while events are stored and handled, and a failed build is made again", async () => {
    const { database, before } = await formatOne({ worker: false });
    const after = start(current, { database, worker: false, handlers: { it: current.on("*", () => {}) } });
    await after.inbox.start();
    const writer = await before.inbox.pool.connect();
    await writer.query("begin; delete from stripe_inbox._attempts");
    const building = "select pid from pg_stat_progress_create_index where datname = current_database()";
    const chores = lifecycleOf(after.inbox).chores.doAll();
    await expect.poll(() => after.sql(building)).toHaveLength(1);

    expect([await after.deliver(snapshot()), await after.inbox.drain()]).toEqual([200, { drained: true }]);
    await after.sql(`select pg_cancel_backend(pid) from (${building}) b`);
    await chores;
    await writer.query("commit").finally(() => writer.release());
    await lifecycleOf(after.inbox).chores.doAll();
    expect(
      await after.sql("select indisprimary from pg_index where indrelid = 'stripe_inbox._attempts'::regclass"),
    ).toEqual([{ indisprimary: true }]);
  });

  test("only commands that start the inbox upgrade it", async () => {
    const { database, before } = await formatOne();
    const app = await project('export default createInbox({ mode: "test" });', { url: database });
    for (const args of [
      ["status"],
      ["events"],
      ["show", "cus_1"],
      ["retry", "--dead"],
      ["prune"],
      ["pause", "it"],
      ["recover"],
    ])
      expect(await app.run(args)).toMatchObject({ code: 1, stderr: expect.stringContaining("older release") });
    await app.run(["doctor"]);
    expect(await before.deliver(snapshot())).toBe(200);
    expect((await app.run(["migrate"])).stdout).toContain("has been upgraded");
    expect((await app.run(["status"])).code).toBe(0);
  });

  test("code works on past a compatible migration, keeps its functions, and stops at a breaking one", async () => {
    const database = await newDatabase();
    const newer = start(current, { database });
    await newer.inbox.start();
    await newer.sql(`insert into stripe_inbox._migrations (version, breaking, revision) values (99, false, 99);
      create or replace view stripe_inbox.attempts as select run_id, number, outcome, error, started_at, finished_at, 1 as newer from stripe_inbox._attempts`);
    await newer.sql((await (await project(undefined)).run(["migrate", "--sql"])).stdout);
    expect(await start(current, { database }).deliver(snapshot())).toBe(200);
    expect(await newer.sql("select newer from stripe_inbox.attempts")).toEqual([]);

    await newer.sql("insert into stripe_inbox._migrations (version, breaking) values (100, true)");
    await expect(start(current, { database }).inbox.start()).rejects.toMatchObject({ code: "schema_too_new" });
  });

  test("functions of an earlier revision are replaced", async () => {
    const database = await newDatabase();
    const first = start(current, { database, worker: false });
    await first.inbox.start();
    await first.sql("update stripe_inbox._migrations set revision = 0; drop function stripe_inbox.store_events");
    expect(await start(current, { database }).deliver(snapshot())).toBe(200);
  });

  test("erase and prune work when every table is published", async () => {
    const { database } = await formatOne({ worker: false });
    const after = start(current, { database, handlers: { it: current.on("*", ({ step }) => step("a", () => {})) } });
    await after.sql("create publication p for all tables");
    for (const customer of ["cus_1", "cus_2"]) await after.deliver(snapshot("invoice.paid", { customer }));
    await after.inbox.drain();
    await expect.poll(() => after.sql("select from stripe_inbox._migrations where slow_part_left")).toEqual([]);
    expect(await erase(servicesOf(after.inbox), "cus_1", true)).toMatchObject({ runs: 1 });
    expect(await prune(servicesOf(after.inbox).db, new Date(Date.now() + 60_000))).toBe(1);
  });

  test.each([
    ["a new inbox", []],
    ["an upgraded one", [old]],
  ])("a role that gets every new table in public reads nothing of %s", async (_, earlier) => {
    const database = await newDatabase();
    const anonymous = newId("anon");
    const after = start(current, { database, schema: "public" });
    await after.sql(`create role ${anonymous}; grant usage on schema public to ${anonymous};
      alter default privileges in schema public grant all on tables to ${anonymous};
      alter default privileges in schema public grant all on sequences to ${anonymous}; create table mine ()`);
    for (const release of earlier) await start(release, { database, schema: "public", worker: false }).inbox.start();
    await after.inbox.start();
    const readable = `select relname from pg_class where relnamespace = 'public'::regnamespace and relkind in ('r', 'v', 'S')
      and has_table_privilege($1, oid, 'select, insert, update, delete')`;
    expect(await after.sql(readable, [anonymous])).toEqual([{ relname: "mine" }]);
  });

  test("a role that was granted the old tables gets the new ones", async () => {
    const { database, before } = await formatOne({ worker: false });
    const role = newId("app");
    await before.sql(
      `create role ${role}; grant usage on schema stripe_inbox to ${role}; grant all on all tables in schema stripe_inbox to ${role}`,
    );
    await before.sql((await (await project(undefined)).run(["migrate", "--sql"])).stdout);
    const pool = new pg.Pool({ connectionString: database, options: `-c role=${role}` });
    onTestFinished(() => pool.end());
    const after = start(current, {
      database: pool,
      handlers: { it: current.on("*", ({ transaction }) => transaction("a", (db) => db.query("select"))) },
    });
    await after.deliver(snapshot());
    await after.inbox.drain();
    expect(await after.sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }]);
  });
});
