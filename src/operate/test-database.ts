import { randomBytes } from "node:crypto";
import { tmpdir } from "node:os";
import type pg from "pg";
import type { Services } from "../app/services.js";
import { startBackend, type Backend } from "../db/embedded/backend.js";
import { newSocketName, socketPath } from "../db/embedded/ownership.js";
import { EmbeddedPool } from "../db/embedded/pool.js";
import { listen } from "../db/embedded/wire.js";
import { postgresPool } from "../db/pools.js";
import { explainTlsError, isPostgresUrl, readDatabaseUrl } from "../db/url.js";
import { openTransaction } from "../queue/scope.js";
import { InboxError } from "../util/errors.js";
import { at, textAt } from "../util/json.js";
import { ignoreIdleErrors } from "../util/pg-pools.js";
import { unwrap } from "../util/secrets.js";
import {
  backdateRoutes,
  dropInbox,
  dropOtherSchemas,
  dropPublicTables,
  emptyInbox,
  findLiveInbox,
  resetSession,
} from "./test-database.sql.js";

/** Starting one takes seconds, so it waits a moment for the next test. Left open, it would hold much memory. */
const SPARE_MS = 500;
const spare: { backend: Backend; closing: NodeJS.Timeout }[] = [];

export interface TestDatabase {
  /** The options that put an inbox into it. */
  options: { database: string | pg.Pool; schema: string };
  /** For the test and the application. */
  pool: pg.Pool;
  /** Of the user's own database, it empties only the inbox. */
  empty(): Promise<void>;
  close(): Promise<void>;
}

export function openTestDatabase(given: string | pg.Pool | undefined): Promise<TestDatabase> {
  return given === undefined ? openInMemory() : openUsersOwn(given);
}

/** Makes the handlers as old as a scenario that plays in the past. Otherwise its payments would be history. */
export async function backdate(services: Services, to: Date): Promise<void> {
  await services.ready();
  // What is made in the very second of first sight could be older than the handlers.
  await backdateRoutes(services.db, new Date(to.getTime() - 1000));
  await services.noteWorking();
}

async function openUsersOwn(database: string | pg.Pool): Promise<TestDatabase> {
  if (typeof database === "string" && !isPostgresUrl(unwrap(database)))
    throw new InboxError(
      "invalid_option",
      "database is not a PostgreSQL URL. It must start with postgres:// or postgresql://.",
    );
  const pool =
    typeof database === "string" ? ignoreIdleErrors(postgresPool(readDatabaseUrl(unwrap(database)), 10)) : database;
  const end = (): Promise<void> => (pool === database ? Promise.resolve() : pool.end());
  const live = await findLiveInbox(pool).catch((error: unknown) => Promise.reject(explainTlsError(error)));
  if (live) {
    await end();
    throw new InboxError(
      "wrong_database",
      `This database holds a live inbox, in the schema "${live}". A test makes up payments, ` +
        `so give it a database of its own.`,
    );
  }
  const schema = `stripe_inbox_test_${randomBytes(6).toString("hex")}`;
  return {
    options: { database, schema },
    pool,
    empty: () => emptyInbox(pool, schema),
    close: () => dropInbox(pool, schema).finally(end),
  };
}

async function openInMemory(): Promise<TestDatabase> {
  const used = spare.pop();
  clearTimeout(used?.closing);
  const backend = used?.backend ?? (await startBackend());
  const path = socketPath(tmpdir(), `stripe-inbox-${newSocketName()}`);
  const server = await listen(path);
  server.serve(backend);

  const session = async () => ({ path: () => path, close: async () => {} });
  const [inboxPool, pool] = [new EmbeddedPool(session, 10), new ApplicationPool(session, 10)];
  ignoreIdleErrors(pool);
  const schema = "stripe_inbox";
  inboxPool.on("connect", prepareStatements);
  async function empty(): Promise<void> {
    if (!(await dropPublicTables(inboxPool))) await dropOtherSchemas(inboxPool);
    await emptyInbox(inboxPool, schema);
  }
  await resetSession(inboxPool);
  await empty();
  return {
    options: { database: inboxPool, schema },
    pool,
    empty,
    async close() {
      await Promise.all([inboxPool.end(), server.close()]);
      spare.push({ backend, closing: setTimeout(() => void spare.shift()?.backend.close(), SPARE_MS).unref() });
    },
  };
}

/** A rehearsal sends a few dozen statements thousands of times. With names, each is planned only once. */
function prepareStatements(client: pg.PoolClient): void {
  // All connections share the one session, and so its names.
  const [query, prefix] = [client.query.bind(client), randomBytes(6).toString("hex")];
  const names = new Map<string, string>();
  function named(statement: unknown): unknown {
    const text = textAt(statement, "text");
    if (!text || !Object(at(statement, "values")).length) return statement;
    if (!names.has(text)) names.set(text, `${prefix}_${names.size}`);
    return { ...Object(statement), name: names.get(text) };
  }
  Object.assign(client, {
    query: (statement: unknown, ...rest: unknown[]) => Reflect.apply(query, undefined, [named(statement), ...rest]),
  });
}

/** The database is one session, so a second connection inside a transaction would wait for ever. */
class ApplicationPool extends EmbeddedPool {
  override connect(): Promise<pg.PoolClient>;
  override connect(callback: Parameters<pg.Pool["connect"]>[0]): void;
  override connect(callback?: Parameters<pg.Pool["connect"]>[0]): Promise<pg.PoolClient> | void {
    if (openTransaction()) {
      throw new InboxError(
        "outside_transaction",
        "A query inside transaction() went through another connection, where it would not roll back. " +
          "Use the one that the callback is given.",
      );
    }
    return callback ? super.connect(callback) : super.connect();
  }
}
