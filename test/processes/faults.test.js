import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { describe, expect, onTestFinished, test } from "vitest";
import { startPostgres } from "../../scripts/postgres.js";
import { available } from "../support/available.js";
import { engines, project } from "../support/command.js";
import { snapshot } from "../support/events.js";

const EVENTS = Number(process.env.KILL_TEST_EVENTS ?? 1000);
const inboxWith = (handler, options = "") =>
  `import { setTimeout as sleep } from "node:timers/promises";
   export default createInbox({ mode: "test", leaseMs: 1000, retry: { delayMs: () => 10 }, handlers: { it: on("*", ${handler}) }, ${options} });`;
const states = (app) => app.sql("select state, count(*)::int from stripe_inbox.runs group by state");

describe.skipIf(!available.postgres)("on PostgreSQL", () => {
  test(
    `${EVENTS} events, duplicates, throwing handlers and repeated kill -9 lose nothing and double nothing`,
    { timeout: 600_000 },
    async () => {
      // Each run reads its customer's balance and writes it back, so two at once would lose an update.
      const app = await project(
        inboxWith(`async ({ event, attempt, transaction }) => {
        const { customer, n } = event.data.object;
        await transaction("credit", async (db) => {
          const { rows } = await db.query("select balance from balances where customer = $1", [customer]);
          await db.query("insert into effects values ($1)", [event.id]);
          await db.query("update balances set balance = $2 where customer = $1", [customer, rows[0].balance + 1]);
          if (attempt === 1 && n % 10 === 1) throw new Error("before the commit");
        });
        if (attempt === 1 && n % 10 === 2) throw new Error("after the commit");
      }`),
        { engine: "postgres" },
      );
      await app.sql(
        "create table effects (event text); create table balances as select 'cus_' || n as customer, 0 as balance from generate_series(0, 39) n",
      );
      const servers = await Promise.all([app.serve(), app.serve()]);

      const events = Array.from({ length: EVENTS }, (_, n) =>
        snapshot("invoice.paid", { customer: `cus_${n % 40}`, n }),
      );
      const queue = events.flatMap((event, n) => (n % 4 ? [event] : [event, event]));
      const perKill = Math.ceil(queue.length / (EVENTS < 5000 ? 6 : 21));
      let [kills, turn] = [0, 0];
      while (queue.length > 0) {
        const round = queue.splice(0, perKill);
        const senders = Array.from({ length: 16 }, async () => {
          for (let event; (event = round.shift());)
            while ((await servers[turn++ % 2].deliver(event).catch(() => 0)) !== 200);
        });
        while (round.length > perKill / 2) await sleep(2);
        await servers[kills % 2].kill();
        servers[kills++ % 2] = await app.serve();
        await Promise.all(senders);
      }

      await expect.poll(() => states(app), { timeout: 120_000 }).toEqual([{ state: "done", count: EVENTS }]);
      const [found] = await app.sql(
        `select
      (select $1 - count(distinct event) from effects)::int as lost,
      (select count(*) - count(distinct event) from effects)::int as doubled,
      (select $1 - sum(balance) from balances)::int as "lostUpdates",
      (select count(*) from stripe_inbox.attempts where outcome = 'crashed')::int as crashed`,
        [EVENTS],
      );
      if (process.env.KILL_TEST_EVENTS) console.log({ kills, ...found });
      expect(found).toMatchObject({ lost: 0, doubled: 0, lostUpdates: 0 });
      expect(found.crashed).toBeGreaterThan(0);
    },
  );

  test("a worker frozen past its lease, and then thawed, cannot commit", async () => {
    const app = await project(
      inboxWith(`({ attempt, transaction }) => transaction("record", async (db) => {
        await db.query("insert into effects values ($1)", [attempt]);
        if (attempt === 1) process.kill(process.pid, "SIGSTOP");
      }).catch((error) => { console.log("refused"); throw error; })`),
      { engine: "postgres" },
    );
    await app.sql("create table effects (attempt int)");
    const frozen = await app.serve();
    await frozen.deliver(snapshot());
    await expect.poll(() => states(app)).toEqual([{ state: "running", count: 1 }]);
    app.start(["work"]);
    await expect.poll(() => states(app)).toEqual([{ state: "done", count: 1 }]);

    frozen.child.kill("SIGCONT");
    await expect.poll(() => frozen.output.stdout).toContain("refused");
    expect(await app.sql("select * from effects")).toEqual([{ attempt: 2 }]);
    expect(await app.sql("select outcome from stripe_inbox.attempts order by number")).toEqual([
      { outcome: "crashed" },
      { outcome: "done" },
    ]);
  });

  test("a frozen worker does not keep the user's rows locked", async () => {
    const app = await project(
      inboxWith(`({ attempt, transaction }) => transaction("record", async (db) => {
        await db.query("update counter set n = n + 1");
        if (attempt === 1) process.kill(process.pid, "SIGSTOP");
      })`),
      { engine: "postgres" },
    );
    await app.sql("create table counter as select 0 as n");
    const [first] = await Promise.all([app.serve(), app.serve()]);
    await first.deliver(snapshot());
    await expect.poll(() => app.sql("select n from counter")).toEqual([{ n: 1 }]);
  });

  test("eight processes that start at once on an empty database migrate it once", async () => {
    const app = await project(null, { engine: "postgres" });
    const results = await Promise.all(Array.from({ length: 8 }, () => app.run(["migrate"])));
    expect(results.map(({ code, stderr }) => [code, stderr])).toEqual(Array(8).fill([0, ""]));
    const alone = await project(null, { engine: "postgres" });
    await alone.run(["migrate"]);
    const versions = "select version from stripe_inbox._migrations order by 1";
    expect(await app.sql(versions)).toEqual(await alone.sql(versions));
  });

  test.skipIf(!available.cluster)(
    "a database restart gives 503s and then service again, with no process restart",
    async () => {
      const postgres = await startPostgres();
      onTestFinished(postgres.remove);
      const app = await project(
        inboxWith(`({ transaction }) => transaction("wait", (db) => db.query("select pg_sleep(0.3)"))`),
        { url: postgres.url },
      );
      const server = await app.serve();
      const health = async () => (await fetch(new URL("/healthz", server.url))).status;
      expect([await server.deliver(snapshot()), await health()]).toEqual([200, 200]);

      await postgres.crash();
      expect([await server.deliver(snapshot()), await health()]).toEqual([503, 503]);
      await postgres.start();
      expect([await server.deliver(snapshot()), await health()]).toEqual([200, 200]);
      await expect.poll(() => states(app)).toEqual([{ state: "done", count: 2 }]);
    },
  );

  test("a database that does not answer gives a 503", async () => {
    const app = await project(inboxWith("() => {}"), { engine: "postgres" });
    const server = await app.serve();
    const holder = new pg.Client(app.url);
    await holder.connect();
    onTestFinished(() => holder.end());
    await holder.query("begin; lock stripe_inbox._events");
    expect(await server.deliver(snapshot())).toBe(503);
  });
});

test.each(engines)("a handler that kills its process ends dead, and the runs beside it do not (%s)", async (engine) => {
  const handler = `async ({ event }) => { await sleep(event.type === "a.poison" ? 100 : 300); if (event.type === "a.poison") process.exit(1); }`;
  // The embedded database takes one statement at a time, and its first ones can outlast a short lease.
  const leaseMs = engine === "embedded" ? 8000 : 2000;
  const options = `leaseMs: ${leaseMs}, retry: { maxAttempts: 2, delayMs: () => 0 }, worker: !process.env.RECEIVE_ONLY`;
  const app = await project(inboxWith(handler, options), { engine });
  const server = await app.serve([], { RECEIVE_ONLY: "1" });
  for (let n = 0; n < 10; n++) await server.deliver(snapshot(n === 4 ? "a.poison" : "a.b", { customer: `cus_${n}` }));
  server.child.kill("SIGTERM");
  await server.exited;

  for (let crashes = 0; crashes < 3; crashes++) await app.run(["work"]);
  const last = app.start(["work"]);
  await expect.poll(() => last.output.stderr).toContain("run_dead");
  await expect
    .poll(async () => (await states(app)).sort((a, b) => a.count - b.count))
    .toEqual([
      { state: "dead", count: 1 },
      { state: "done", count: 9 },
    ]);
  expect(await app.sql("select count(*)::int from stripe_inbox.attempts where outcome = 'crashed'")).toEqual([
    { count: 12 },
  ]);
});

test("three processes share one embedded folder, and each takes over when its owner is killed", async () => {
  const app = await project(
    inboxWith(`({ event, transaction }) => transaction("record", async (db) => {
      await db.query("create table if not exists effects (event text)");
      await db.query("insert into effects values ($1)", [event.id]);
    })`),
    { template: false },
  );
  const servers = await Promise.all([app.serve(), app.serve(), app.serve()]);
  expect(readFileSync(join(app.cwd, ".stripe-inbox/.gitignore"), "utf8")).toBe("*\n");

  const send = async (server, event) => {
    while ((await server.deliver(event)) !== 200) await sleep(20);
  };
  let sent = 0;
  for (; servers.length > 0; await servers.shift().kill()) {
    await Promise.all(Array.from({ length: 60 }, () => send(servers[sent++ % servers.length], snapshot())));
  }
  expect(existsSync(join(app.cwd, ".stripe-inbox/data"))).toBe(true);

  await app.serve();
  await expect.poll(() => states(app)).toEqual([{ state: "done", count: 180 }]);
  expect(await app.sql("select count(*)::int as rows, count(distinct event)::int as events from effects")).toEqual([
    { rows: 180, events: 180 },
  ]);
});

test.skipIf(!available.cluster)("a 2xx survives a crash of a server that is set to commit lazily", async () => {
  // Left to itself, this server writes nothing out for ten seconds.
  const server = await startPostgres({
    synchronous_commit: "off",
    wal_writer_delay: "10s",
    wal_writer_flush_after: "1GB",
  });
  onTestFinished(server.remove);
  const app = await project("export default createInbox({ mode: 'test', worker: false });", { url: server.url });
  const receiver = await app.serve();
  await app.sql("checkpoint");
  for (let n = 0; n < 5; n++) expect(await receiver.deliver(snapshot())).toBe(200);
  await server.crash();
  await server.start();
  expect(await app.sql("select from stripe_inbox.events")).toHaveLength(5);
});
