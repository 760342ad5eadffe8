import { cpSync, mkdtempSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { afterAll, inject, onTestFinished } from "vitest";
import { startPgBouncer } from "../../scripts/postgres.js";
import { createInbox } from "../../src/index.js";
import { openFolder } from "../../src/db/embedded/folder.js";
import { EmbeddedPool } from "../../src/db/embedded/pool.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { fakeStripe } from "../../src/testing/index.js";
import { delivery, newId, SECRET } from "./events.js";
import { postgresUrl } from "./postgres.js";

export const engine = inject("engine");

/** A transaction that is left open holds up everything else. */
export const oneConnection = engine === "embedded" || engine === "pool-of-one";

const poolSize = { pgbouncer: 20, "pool-of-one": 1 }[engine];
const bouncer = poolSize && (await startPgBouncer(await postgresUrl(), poolSize));

const connectionString = engine !== "embedded" && (bouncer?.url ?? (await postgresUrl()));
const folder = engine === "embedded" && copyEmbeddedDatabase();

/** Another pool to the database of this file. Whoever asks for it ends it. */
export const newPool = (max) =>
  folder ? new EmbeddedPool(() => openFolder(folder), max) : new pg.Pool({ connectionString, max });

export const pool = newPool(engine === "pool-of-one" ? 1 : 15);

afterAll(async () => {
  await pool.end();
  await pool.close?.();
  bouncer?.remove();
});

function copyEmbeddedDatabase() {
  const copy = mkdtempSync(join(inject("scratch"), "db-"));
  cpSync(join(inject("scratch"), "template"), join(copy, "data"), { recursive: true });
  return copy;
}

export function recordingLogger() {
  const lines = [];
  const method = (level) => (fields, message) => lines.push({ level, ...fields, message });
  return {
    lines,
    text: () => JSON.stringify(lines),
    debug: method("debug"),
    info: method("info"),
    warn: method("warn"),
    error: method("error"),
  };
}

/**
 * An inbox in a schema of its own, with an `effects` table beside it. `sql` reads `$s` as that schema.
 *
 * Its worker takes runs as usual. But the duties that go by the clock (scheduling chores, catch-up, the health check)
 * would race the test, above all after `moveClock`. So they are done only by `drain` and the cron route, unless the
 * test passes `duties: true`. A serverless inbox has them, because it does them before it answers.
 */
export async function open({ duties, ...options } = {}) {
  const schema = options.schema ?? newId("test");
  const alerts = [];
  const log = recordingLogger();
  const inbox = createInbox({
    secret: SECRET,
    mode: "test",
    database: pool,
    retry: { delayMs: () => 0 },
    onAlert: (alert) => void alerts.push(alert),
    logger: log,
    ...options,
    schema,
  });
  const { host, settings } = servicesOf(inbox);
  // Each seems to have begun just now, so none is ever due.
  if (!duties && !settings.serverless) host.memory.dutiesStartedAt.get = () => Date.now();
  const sql = async (text, values) => (await pool.query(text.replaceAll("$s", `"${schema}"`), values)).rows;
  await sql("create schema if not exists $s; create table if not exists $s.effects (n serial, value text)");
  let draining;
  onTestFinished(async () => {
    await inbox.stop({ timeoutMs: 100 });
    await draining;
    // A check that nobody waits for may still be reading, and can meet the first try in a deadlock. The file's own
    // server would never end that deadlock while its clock is ahead. It is thrown away whole, so it needs no drop.
    const drop = () => sql("drop schema $s cascade");
    if (!options.schema && (folder || process.env.TEST_DATABASE_URL)) await drop().catch(drop);
  });

  const deliver = async (event, how) => {
    const response = await inbox.fetch(delivery(event, how));
    return { status: response.status, reason: (await response.json()).reason };
  };
  return {
    inbox,
    schema,
    alerts,
    log,
    sql,
    deliver,
    /** Delivers in order, and waits until nothing is left to do. */
    async handle(...events) {
      for (const event of events) await deliver(event);
      await inbox.drain();
    },
    /** Works while the test goes on. The test ends when that has ended. */
    drainAside: () => void (draining = inbox.drain()),
    /** What needs attention once nothing is due. Workers and chores are left out, since no schedule runs. */
    async problems() {
      await inbox.drain();
      const all = (await inbox.status()).attention.filter(({ level }) => level === "problem");
      return all
        .map(({ message }) => message)
        .filter((message) => !/^The chore .* is (late|behind)|^A worker |^Recovery does not run/.test(message));
    },
    runs: () => sql("select * from $s.runs where handler not like 'stripe-inbox:%' order by id"),
    attempts: async () =>
      (await sql("select outcome from $s.attempts order by run_id, started_at")).map((row) => row.outcome),
    write: (db, value) => db.query(`insert into "${schema}".effects (value) values ($1)`, [value]),
    effects: async () => (await sql("select value from $s.effects order by n")).map((row) => row.value),
  };
}

/** A point where a handler waits until the test lets it pass. */
export function gate() {
  let arrive, release;
  const reached = new Promise((resolve) => (arrive = resolve));
  const opened = new Promise((resolve) => (release = resolve));
  onTestFinished(() => release());
  return { reached, open: release, pass: () => (arrive(), opened) };
}

/** The same, reading from a fake Stripe that delivers to it. */
export async function openWithStripe(options = {}, fake = {}) {
  const stripe = fake.options ? fake : await fakeStripe(fake);
  if (stripe !== fake) onTestFinished(() => stripe.close());
  const t = await open({
    ...stripe.options,
    ...(fake.readsPerSecond === Infinity && { readsPerSecond: Infinity }),
    ...options,
  });
  stripe.endpoint = t.inbox;
  stripe.afterDelivery = () => t.inbox.drain();
  return {
    ...t,
    stripe,
    reads: (part = "") => stripe.requests.filter(({ path }) => path.includes(part) && path !== "/v1/account").length,
  };
}
