// How the schema gets from one format to the next: its locks, its rights, and what users have built on it.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { available } from "../support/available.js";
import { DAY, moveClock } from "../support/clock.js";
import { engines, project } from "../support/command.js";
import { newId, snapshot } from "../support/events.js";
import { dumpSchema } from "../support/schema-dump.js";
import { installation, TODAY } from "../support/upgrade.js";

const RELEASES = ["0.1.0", "0.2.0"];
let printed;
const script = async () => (printed ??= (await (await project(undefined)).run(["migrate", "--sql"])).stdout);

test.each(engines)("an upgraded schema equals a new one (%s)", async (engine) => {
  const t = await installation(engine);
  const dumpAfter = async (...versions) => {
    for (const version of versions) {
      if (version === "by hand") await t.sql(await script());
      // The command also builds the indexes that 0.2.0 leaves to the background.
      else if (version === "migrate") await t.command("0.2.0", "migrate");
      else await t.start(version).then(({ inbox }) => inbox.stop());
    }
    // It is there only for the 0.2.0 processes that are still up.
    await t.sql("drop function if exists stripe_inbox.settle_and_claim_runs");
    const dump = await dumpSchema(t.sql);
    await t.sql("drop schema stripe_inbox cascade");
    return dump;
  };
  const fresh = await dumpAfter(TODAY);
  expect(await dumpAfter("0.1.0", TODAY)).toBe(fresh);
  expect(await dumpAfter("0.1.0", "0.2.0", TODAY)).toBe(fresh);
  expect(await dumpAfter("0.2.0", "migrate", TODAY)).toBe(fresh);
  expect(await dumpAfter("0.2.0", "by hand", "by hand", TODAY)).toBe(fresh);
  // A PGlite with another major version of PostgreSQL could not open the folders that users have.
  if (engine === "embedded") expect(readFileSync(join(t.cwd, ".stripe-inbox/data/PG_VERSION"), "utf8")).toBe("19\n");
});

describe.skipIf(!available.postgres)("on PostgreSQL", () => {
  const oneHandler = ({ on, onCheckoutPaid }) => ({
    retry: { maxAttempts: 1 },
    handlers: {
      it: on("invoice.*", ({ transaction }) => transaction("a", (db) => db.query("select"))),
      orders: onCheckoutPaid(() => {}),
    },
  });

  async function installed(version) {
    const t = await installation("postgres", oneHandler);
    return { ...t, before: await t.start(version) };
  }

  function poolOf(t, role) {
    const pool = new pg.Pool({ connectionString: t.url, options: `-c role=${role}` });
    onTestFinished(() => pool.end());
    return pool;
  }

  describe.each(RELEASES)("from %s", (version) => {
    test("an upgrade that waits for a long transaction lets deliveries through", async () => {
      const t = await installed(version);
      const backup = await t.before.inbox.pool.connect();
      await backup.query("begin; select from stripe_inbox.runs");
      const upgraded = t.start(TODAY);
      await expect.poll(() => t.sql("select from pg_locks where not granted")).toHaveLength(1);
      expect(await t.before.deliver(snapshot())).toBe(200);
      await backup.query("commit").finally(() => backup.release());
      await upgraded;
    });

    test("an upgrade gets through while deliveries come without a break", async () => {
      const t = await installed(version);
      let isUpgraded = false;
      const senders = Array.from({ length: 8 }, async () => {
        while (!isUpgraded) await t.before.deliver(snapshot("invoice.sent"));
      });
      const upgraded = t.command(TODAY, "migrate").finally(() => (isUpgraded = true));
      await Promise.all([upgraded, ...senders]);
      expect(await upgraded).toContain("has been upgraded");
    });

    test.skipIf(process.env.TEST_DATABASE_URL)("an upgrade does not wait for a slow autovacuum", async () => {
      const t = await installed(version);
      const setNap = async (to) => {
        for (const sql of [`alter system set autovacuum_naptime = ${to}`, "select pg_reload_conf()"]) await t.sql(sql);
      };
      onTestFinished(() => setNap("default"));
      await t.sql(`alter table stripe_inbox._events
          set (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
        insert into stripe_inbox._events (livemode, id, type, created_at, source, deliveries)
        select false, 'evt_' || n, 'invoice.sent', now(), 'webhook', 1 from generate_series(1, 100000) n`);
      await setNap(1);
      const vacuums = "select from pg_stat_activity where query like 'autovacuum:%stripe_inbox._events'";
      await expect.poll(() => t.sql(vacuums)).toHaveLength(1);
      expect(await t.command(TODAY, "migrate")).toContain("has been upgraded");
    });

    test("only commands that start the inbox upgrade it", async () => {
      const t = await installed(version);
      for (const line of ["status", "events", "show cus_1", "retry --dead", "prune", "pause it", "recover"])
        expect(await t.spawnCommand(TODAY, ...line.split(" ")).exited).toEqual({
          code: 1,
          output: expect.stringContaining("older release"),
        });
      await t.spawnCommand(TODAY, "doctor").exited;
      expect(await t.before.deliver(snapshot())).toBe(200);
      expect(await t.command(TODAY, "migrate")).toContain("has been upgraded");
      await t.command(TODAY, "events");
    });

    test("the upgrade, erase and prune work when every table is published", async () => {
      const t = await installed(version);
      await t.sql("create publication p for all tables");
      for (const customer of ["cus_1", "cus_2"]) await t.before.deliver(snapshot("invoice.sent", { customer }));
      await t.before.inbox.drain();
      const { inbox } = await t.start(TODAY);
      expect(await inbox.erase("cus_1")).toMatchObject({ runs: 1 });
      await moveClock(100 * DAY);
      expect(await t.command(TODAY, "prune")).toContain("Pruned 1 event");
    });

    test("a role that was granted the old tables gets the new ones, also from a script applied twice", async () => {
      const t = await installed(version);
      const role = newId("app");
      await t.sql(`create role ${role}; grant usage on schema stripe_inbox to ${role};
        grant all on all tables in schema stripe_inbox to ${role}`);
      await t.before.deliver(snapshot());
      for (const sql of [await script(), await script()]) await t.sql(sql);
      const after = t.open(TODAY, () => ({ database: poolOf(t, role) }));
      await after.deliver(snapshot());
      await after.cron();
      expect(await t.sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }, { state: "done" }]);
      expect(await after.inbox.status()).toMatchObject({ ok: true });
    });

    test("an owner with no right to temporary tables and a short statement timeout can upgrade", async () => {
      const t = await installation("postgres", oneHandler);
      const [role, database] = [newId("app"), new URL(t.url).pathname.slice(1)];
      await t.sql(`create role ${role}; grant create on database ${database} to ${role};
        revoke temporary on database ${database} from public`);
      await t.open(version, () => ({ database: poolOf(t, role) })).inbox.start();
      await t.sql(`set role ${role}; set statement_timeout = 30; ${await script()} reset role; reset all`);
      expect(await t.open(TODAY, () => ({ database: poolOf(t, role) })).deliver(snapshot())).toBe(200);
    });
  });

  test("a user's own view, and a role that may read only the public views, go on working", async () => {
    const t = await installed("0.2.0");
    const role = newId("reports");
    await t.sql(`create view mine as select handler, state from stripe_inbox.runs; create role ${role};
      grant usage on schema stripe_inbox to ${role}; grant select on mine, stripe_inbox.payments to ${role}`);
    t.session("cs_1");
    await t.stripe.deliver();
    await t.before.inbox.drain();
    await t.start(TODAY);
    t.session("cs_2");
    await t.stripe.deliver();

    const pool = poolOf(t, role);
    expect((await pool.query("select state from mine where handler = 'orders'")).rows).toEqual([{ state: "done" }]);
    expect((await pool.query("select id, status from stripe_inbox.payments order by id")).rows).toEqual([
      { id: "cs_1", status: "handled" },
      { id: "cs_2", status: "waiting" },
    ]);
  });

  test("an upgrade gets through while the application reads the views without a break", async () => {
    const t = await installed("0.2.0");
    let reading = true;
    const readers = ["runs", "payments", "attempts"].map(async (view) => {
      while (reading) await t.sql(`select from stripe_inbox.subscriptions; select from stripe_inbox.${view}`);
    });
    await t.start(TODAY).finally(() => (reading = false));
    await Promise.all(readers);
    expect(await t.before.deliver(snapshot())).toBe(503);
  });

  test("code works on past a compatible migration, keeps its functions, and stops at a breaking one", async () => {
    const t = await installed(TODAY);
    await t.sql(`insert into stripe_inbox._migrations (version, breaking, revision) values (99, false, 99);
      create or replace view stripe_inbox.attempts as
      select run_id, number, outcome, error, started_at, finished_at, 1 as newer from stripe_inbox._attempts`);
    await t.sql(await script());
    expect(await t.open(TODAY).deliver(snapshot())).toBe(200);
    expect(await t.sql("select newer from stripe_inbox.attempts")).toEqual([]);

    await t.sql("insert into stripe_inbox._migrations (version, breaking) values (100, true)");
    await expect(t.start(TODAY)).rejects.toMatchObject({ code: "schema_too_new" });
  });

  test("0.2.0 refuses to start on the new schema", async () => {
    await expect((await installed(TODAY)).start("0.2.0")).rejects.toMatchObject({ code: "schema_too_new" });
  });

  test("functions of an earlier revision are replaced", async () => {
    const t = await installed(TODAY);
    await t.sql("update stripe_inbox._migrations set revision = 0; drop function stripe_inbox.store_events");
    expect(await t.open(TODAY).deliver(snapshot())).toBe(200);
  });

  test.each([[[]], [["0.1.0"]], [["0.2.0"]]])(
    "a role that gets every new table in public reads nothing of the inbox, after %j",
    async (earlier) => {
      const t = await installation("postgres", () => ({ schema: "public" }));
      const anonymous = newId("anon");
      await t.sql(`create role ${anonymous}; grant usage on schema public to ${anonymous};
        alter default privileges in schema public grant all on tables to ${anonymous};
        alter default privileges in schema public grant all on sequences to ${anonymous}; create table effects ()`);
      for (const version of [...earlier, TODAY]) await t.start(version);
      const readable = `select relname from pg_class
        where relnamespace = 'public'::regnamespace and relkind in ('r', 'v', 'S')
          and has_table_privilege($1, oid, 'select, insert, update, delete')`;
      expect(await t.sql(readable, [anonymous])).toEqual([{ relname: "effects" }]);
    },
  );
});
