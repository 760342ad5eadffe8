import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { chmodSync, chownSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { TLSSocket, connect as connectTls } from "node:tls";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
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
  const [key, cert, otherCert, hba] = ["key.pem", "cert.pem", "other.pem", "hba.conf"].map((name) =>
    join(folder, name),
  );
  let server;
  beforeAll(async () => {
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=db.invalid".split(" ");
    execFileSync("openssl", [...request, "-keyout", key, "-out", cert], { stdio: "ignore" });
    execFileSync("openssl", ["req", "-x509", "-subj", "/CN=proxy.invalid", "-key", key, "-out", otherCert]);
    chmodSync(folder, 0o755);
    if (process.getuid?.() === 0) chownSync(key, Number(execFileSync("id", ["-u", "nobody"])), 0);
    const methods = Object.entries({ postgres: "trust", scram: "scram-sha-256", plain: "password", old: "md5" });
    writeFileSync(hba, methods.map(([role, method]) => `host all ${role} 127.0.0.1/32 ${method}\n`).join(""));
    server = await startPostgres({ fsync: "off", ssl: "on", ssl_key_file: key, ssl_cert_file: cert, hba_file: hba });
    const admin = new pg.Pool({ connectionString: server.url });
    await admin.query(`create user scram superuser password 'hunter2'; create user plain superuser password 'hunter2';
      set password_encryption = md5; create user old superuser password 'hunter2'`);
    await admin.end();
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

  describe("and channel binding", () => {
    const urlOf = (role, query, port = server.port) => `postgres://${role}:hunter2@127.0.0.1:${port}/postgres?${query}`;

    /** A proxy that ends TLS with the given certificate. It keeps what each connection sends to the server. */
    async function tlsProxy(certificate) {
      const sent = [];
      const proxy = createServer(async (socket) => {
        const upstream = connect(server.port, "127.0.0.1");
        for (const end of [socket, upstream]) end.on("error", () => {});
        upstream.write((await once(socket, "data"))[0]);
        socket.write((await once(upstream, "data"))[0]);
        const client = new TLSSocket(socket, {
          isServer: true,
          key: readFileSync(key),
          cert: readFileSync(certificate),
        });
        const database = connectTls({ socket: upstream, rejectUnauthorized: false });
        const index = sent.push("") - 1;
        client.on("data", (chunk) => (sent[index] += chunk));
        client.on("error", () => database.destroy()).pipe(database);
        database.on("error", () => client.destroy()).pipe(client);
      });
      await once(proxy.listen(0, "127.0.0.1"), "listening");
      onTestFinished(() => void proxy.close());
      return { port: proxy.address().port, sent };
    }

    test.each([
      ["sslmode=require&channel_binding=require", "", true],
      ["channel_binding=require", "", true],
      ["sslmode=require&channel_binding=prefer", "", true],
      ["sslmode=require", "require", true],
      ["sslmode=require&channel_binding=disable", "require", false],
    ])("with %s and PGCHANNELBINDING=%s, both pools' connections are bound: %s", async (query, variable, bound) => {
      vi.stubEnv("PGCHANNELBINDING", variable);
      onTestFinished(() => vi.unstubAllEnvs());
      const { port, sent } = await tlsProxy(cert);
      const handlers = { any: on("*", ({ transaction }) => transaction("read", (db) => db.query("select 'mine'"))) };
      const inbox = open(urlOf("scram", query, port), { handlers });
      expect((await inbox.fetch(delivery(snapshot()))).status).toBe(200);
      await inbox.drain();
      expect(sent.join()).toContain("'mine'");
      const signedIn = sent.filter((text) => text.includes("SCRAM"));
      expect(signedIn.length).toBeGreaterThan(1);
      expect(new Set(signedIn.map((text) => text.includes("SCRAM-SHA-256-PLUS")))).toEqual(new Set([bound]));
    });

    test.each(["postgres", "plain", "old"])("require refuses how %s signs in, and sends it nothing", async (role) => {
      const { port, sent } = await tlsProxy(cert);
      const inbox = open(urlOf(role, "sslmode=require&channel_binding=require", port));
      const refusal = { code: "database_tls", message: expect.stringContaining("channel_binding=prefer") };
      await expect(inbox.start()).rejects.toMatchObject(refusal);
      await expect(inbox.pool.query("select 1")).rejects.toMatchObject(refusal);
      expect(sent.join()).not.toMatch(/hunter2|md5|select/);
    });

    test("require refuses a connection without TLS", async () => {
      const started = open(urlOf("scram", "sslmode=disable&channel_binding=require")).start();
      await expect(started).rejects.toMatchObject({ code: "database_tls" });
    });

    test("require refuses a proxy that has another certificate", async () => {
      const { port } = await tlsProxy(otherCert);
      const started = open(urlOf("scram", "sslmode=require&channel_binding=require", port)).start();
      await expect(started).rejects.toMatchObject({
        code: "database_tls",
        message: expect.stringContaining("ends TLS"),
      });
    });

    test.each([
      ["plain", "require"],
      ["scram", "disable"],
    ])("prefer does without, for %s with sslmode=%s", async (role, mode) => {
      const { pool } = open(urlOf(role, `sslmode=${mode}&channel_binding=prefer`));
      expect((await pool.query("select current_user")).rows).toEqual([{ current_user: role }]);
    });

    test("a misspelt value is refused", () => {
      expect(() => open(urlOf("scram", "channel_binding=required"))).toThrow("require, prefer or disable");
    });
  });
});
