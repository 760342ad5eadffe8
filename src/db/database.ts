import pLimit, { type LimitFunction } from "p-limit";
import pg from "pg";
import { cacheSuccess } from "../util/async.js";
import { ignoreIdleErrors } from "../util/pg-pools.js";
import type { Execute } from "../util/transaction.js";
import { EmbeddedPool } from "./embedded/pool.js";
import { expireWhenIdle } from "./frozen-pools.js";
import { closeIdle, DATABASE_TIMEOUT_MS, poolLike, sendScript } from "./pools.js";
import { uncached } from "./uncached.js";
import { explainTlsError } from "./url.js";

interface Connecting {
  ownConnections: number;
  /** Where handlers' transactions look for the application's tables. */
  searchPath?: string;
  /** The process can be frozen while it holds connections. */
  freezes?: boolean;
  /** A handler will soon need a connection, and the pool is the inbox's to open. */
  ahead?: boolean;
  /** A proxy may answer a repeated `select` from its cache, as Cloudflare's Hyperdrive does by default. */
  behindCache?: boolean;
}

type Literal = string | number | boolean | null | string[];

/** It is timed by the client: that works behind a pooler, and on a connection that has gone silent. */
type Statement = { text: string; values: unknown[]; query_timeout: number };

const ASIDE_TIMEOUT_MS = 120_000;
const BEGIN = "begin isolation level read committed; set local datestyle = 'ISO, MDY'; set local jit = off";

/** By pool, since two inboxes can share one. */
const transactionLimits = new WeakMap<pg.Pool, LimitFunction>();

/** One inbox's part of a database: a schema, and within it the rows of one mode. */
export class Database {
  /** Every transaction of a handler goes through here. */
  readonly limitTransactions: LimitFunction;
  /** There is only one connection to be had, so the inbox and its handlers take turns. */
  readonly shared: boolean;
  /** The inbox's own connections, which no handler and no application can use up. */
  readonly #own: pg.Pool;
  readonly #limitAside: LimitFunction;
  readonly #statements = new Map<string, string>();
  #connectedAhead: Promise<void> | undefined;

  constructor(
    readonly pool: pg.Pool,
    readonly schema: string,
    readonly livemode: boolean,
    readonly connecting: Connecting,
  ) {
    this.shared = EmbeddedPool.is(pool) || pool.options.max === 1;
    // One connection stays free, for the application and for a callback that queries through the pool.
    this.limitTransactions = transactionLimits.get(pool) ?? pLimit(this.shared ? 1 : pool.options.max - 1);
    transactionLimits.set(pool, this.limitTransactions);
    this.#own = this.shared ? pool : ignoreIdleErrors(poolLike(pool, connecting.ownConnections));
    if (connecting.freezes && !this.shared) expireWhenIdle(this.#own);
    ignoreIdleErrors(pool);
    // There are many serverless processes, so a report must not open a connection for each of its queries.
    this.#limitAside = pLimit(connecting.freezes ? 1 : Infinity);
  }

  get embedded(): boolean {
    return EmbeddedPool.is(this.pool);
  }

  /** The statement to send. They are written for the default schema, so that they can be pasted into `psql`. */
  sql(text: string): string {
    let statement = this.#statements.get(text);
    if (statement === undefined) {
      statement = text.replace(/\bstripe_inbox\b/g, pg.escapeIdentifier(this.schema));
      // A cached answer to a claim would run a handler twice, or never.
      if (this.connecting.behindCache) statement = uncached(statement);
      this.#statements.set(text, statement);
    }
    return statement;
  }

  /** The statement with its parameters written in, for `Execute` and for several statements in one round trip. */
  inline(text: string, values: Literal[]): string {
    return this.sql(text).replace(/\$(\d+)/g, (_, position: string) => literal(values[Number(position) - 1] ?? null));
  }

  query<Row extends object>(text: string, values: unknown[] = [], timeoutMs = DATABASE_TIMEOUT_MS): Promise<Row[]> {
    return this.#send(this.#own, { text: this.sql(text), values, query_timeout: timeoutMs });
  }

  /** For what a person has asked for, which may be slow and must not hold up deliveries. */
  queryAside<Row extends object>(text: string, values: unknown[] = []): Promise<Row[]> {
    const statement = { text: this.sql(text), values, query_timeout: ASIDE_TIMEOUT_MS };
    return this.#limitAside(() => this.#send<Row>(this.pool, statement, true));
  }

  /** For the result of `inline`. */
  readonly execute: Execute = (text) => this.#send(this.pool, { text, values: [], query_timeout: ASIDE_TIMEOUT_MS });

  /** Commits the statement with each list of values in turn, in one round trip. Resolves to the rows of the last. */
  commitEach<Row extends object>(statement: string, lists: Literal[][]): Promise<Row[]> {
    const text = lists
      .map((values) => `begin isolation level read committed; ${this.inline(statement, values)}; commit`)
      .join("; ");
    return sendScript(this.#own, text, -2);
  }

  /** For a statement that always returns one row. */
  async one<Row extends object>(text: string, values?: unknown[], timeoutMs?: number): Promise<Row> {
    const [row] = await this.query<Row>(text, values, timeoutMs);
    if (!row) throw new Error(`No row came back from: ${text}`);
    return row;
  }

  /** Lends a connection of the pool. */
  async withClient<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    await this.#connectedAhead;
    return lend(this.pool, work);
  }

  /** The same with one of the inbox's own connections. */
  withOwnClient<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    return lend(this.#own, work);
  }

  /** Starts the embedded database, which takes seconds the first time. PostgreSQL needs no such step. */
  async open(): Promise<void> {
    if (EmbeddedPool.is(this.pool)) await this.pool.open();
  }

  /** Opens a connection of the pool before it is needed. Who needs one meanwhile waits, and opens no other. */
  connectAhead(): void {
    if (!this.connecting.ahead) return;
    this.#connectedAhead = this.#limitAside(async () => (await this.pool.connect()).release()).catch(() => {});
  }

  /** Closes the connections. Unlike `pool.end()`, it leaves the pools able to connect again. */
  async disconnect({ keepPool = false } = {}): Promise<void> {
    await this.#connectedAhead;
    if (!this.shared) await closeIdle(this.#own);
    if (keepPool) return;
    await closeIdle(this.pool);
    if (EmbeddedPool.is(this.pool)) await this.pool.close();
  }

  /** Behind a pooler a connection keeps no settings. So where the defaults do not suit, each statement sets its own. */
  async #send<Row extends object>(pool: pg.Pool, statement: Statement, isReport = false): Promise<Row[]> {
    const { usual, jit } = await this.#defaults();
    // Over a backlog, PostgreSQL would compile a report for a second, and then run it in 30 ms.
    if (usual && !(isReport && jit && !this.embedded)) return (await pool.query<Row>(statement)).rows;

    const idleTimeout = this.embedded ? "" : `; set local idle_in_transaction_session_timeout = ${DATABASE_TIMEOUT_MS}`;
    return lend(pool, async (client) => {
      await sendScript(client, BEGIN + idleTimeout);
      const { rows } = await client.query<Row>(statement);
      await sendScript(client, "commit");
      return rows;
    });
  }

  /** Claiming depends on `read committed`, and `pg` can read only ISO dates. */
  readonly #defaults = cacheSuccess(async () => {
    const text = `select current_setting('jit') = 'on' as jit,
      current_setting('transaction_isolation') = 'read committed'
        and current_setting('datestyle') like 'ISO%' as usual`;
    const statement = { text: this.sql(text), query_timeout: DATABASE_TIMEOUT_MS };
    try {
      return { ...(await this.#own.query<{ usual: boolean; jit: boolean }>(statement)).rows[0] };
    } catch (error) {
      throw explainTlsError(error); // This is the first statement that the inbox sends.
    }
  });
}

/** If `work` throws, the connection is closed, which rolls back whatever it began. */
async function lend<T>(pool: pg.Pool, work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
  const client = await pool.connect();
  let lost: Error | undefined;
  const onError = (error: Error): void => void (lost ??= error);
  client.on("error", onError);
  try {
    const result = await work(client);
    client.off("error", onError).release();
    return result;
  } catch (error) {
    const cause = lost ?? error; // A query on a broken connection says less than the break itself.
    client.release(true);
    throw cause;
  }
}

function literal(value: Literal): string {
  if (Array.isArray(value)) return `array[${value.map(literal).join(", ")}]`;
  return value === null ? "null" : pg.escapeLiteral(String(value));
}
