import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startPgBouncer, startPostgres } from "../../scripts/postgres.js";
import { createInbox, on } from "../../src/index.js";
import { readSettings } from "../../src/app/settings.js";
import { available } from "../support/available.js";
import { newDatabase } from "../support/command.js";
import { delivery, SECRET, snapshot } from "../support/events.js";
import { postgresUrl } from "../support/postgres.js";

const logger = { debug() {}, info() {}, warn() {}, error() {} };

function open(database, options) {
  const inbox = createInbox({ secret: SECRET, mode: "test", logger, database, ...options });
  onTestFinished(() => inbox.stop());
  return inbox;
}

test.each([
  [{ POSTGRES_URL: "postgres://vercel" }, "postgres://vercel"],
  [{ DATABASE_URL: "", SUPABASE_DB_URL: "postgresql://supabase" }, "postgresql://supabase"],
  [{ DATABASE_URL: "postgres://own", POSTGRES_URL: "postgres://vercel" }, "postgres://own"],
])("with %j, the database is %s", (env, url) => {
  expect(readSettings({ mode: "test" }, env).database).toBe(url);
});

describe.skipIf(!available.postgres)("a URL that is shared with Prisma", () => {
  const orders = on("*", ({ transaction }) =>
    transaction("add", (db) => db.query("insert into orders select pg_sleep(0.02)::text")),
  );

  test.each(["directly", ...(available.pgbouncer ? ["through a pooler"] : [])])(
    "finds its schema's tables %s",
    async (how) => {
      const url = await newDatabase();
      const bouncer = how !== "directly" && (await startPgBouncer(url, 1));
      onTestFinished(() => bouncer && bouncer.remove());
      const inbox = open(`${bouncer ? bouncer.url : url}?schema=My%20App&pgbouncer=true`, { handlers: { orders } });
      await inbox.pool.query('create schema "My App"; create table "My App".orders (id text)');
      await inbox.fetch(delivery(snapshot()));
      await inbox.drain();
      expect((await inbox.pool.query(`select from ${bouncer ? '"My App".' : ""}orders`)).rowCount).toBe(1);
      // A pooler's connection is the next client's too.
      if (bouncer) expect((await inbox.pool.query("show search_path")).rows[0].search_path).not.toContain("App");
    },
  );

  test.each([1, 2, 5])("stays within a connection_limit of %i", async (limit) => {
    const url = await newDatabase();
    const admin = new pg.Pool({ connectionString: await postgresUrl() });
    onTestFinished(() => admin.end());
    const inbox = open(`${url}?connection_limit=${limit}`, { handlers: { orders } });
    await inbox.pool.query("create table orders (id text)");
    await Promise.all(Array.from({ length: 30 }, () => inbox.fetch(delivery(snapshot()))));
    await inbox.drain();
    const held = await admin.query(
      "select from pg_stat_activity where datname = $1 and backend_type = 'client backend'",
      [new URL(url).pathname.slice(1)],
    );
    expect(held.rowCount).toBeLessThanOrEqual(limit);
    expect((await inbox.pool.query("select from orders")).rowCount).toBe(30);
  });
});

describe.skipIf(!available.cluster)("a server with a private certificate", () => {
  const folder = mkdtempSync(join(tmpdir(), "inbox-tls-"));
  const [key, cert] = ["key", "cert"].map((name) => join(folder, `${name}.pem`));
  let server;
  beforeAll(async () => {
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=db.invalid".split(" ");
    execFileSync("openssl", [...request, "-keyout", key, "-out", cert], { stdio: "ignore" });
    chmodSync(folder, 0o755);
    if (process.getuid?.() === 0) chownSync(key, Number(execFileSync("id", ["-u", "nobody"])), 0);
    server = await startPostgres({ fsync: "off", ssl: "on", ssl_key_file: key, ssl_cert_file: cert });
  });
  afterAll(async () => {
    await server.remove();
    rmSync(folder, { recursive: true });
  });

  test.each(["sslmode=require", "sslmode=prefer", "sslmode=verify-ca&sslrootcert=CERT"])(
    "is reached with %s",
    async (query) => {
      const inbox = open(`${server.url}?${query.replace("CERT", cert)}`, { worker: false });
      await inbox.start();
      expect((await inbox.pool.query("select ssl from pg_stat_ssl where pid = pg_backend_pid()")).rows).toEqual([
        { ssl: true },
      ]);
    },
  );

  test.each([
    ["sslrootcert=system", "sslrootcert=<file>"],
    ["sslmode=verify-full", "sslrootcert=<file>"],
    ["sslmode=require&sslaccept=strict", "sslrootcert=<file>"],
    ["sslmode=verify-full&sslrootcert=CERT", "another host name"],
    ["sslmode=verify-full&sslrootcert=none.pem", "does not exist"],
  ])("is refused with %s, and the error names the fix", async (query, fix) => {
    const started = open(`${server.url}?${query.replace("CERT", cert)}`).start();
    await expect(started).rejects.toMatchObject({ code: "database_tls", message: expect.stringContaining(fix) });
  });
});
