import pLimit, { type LimitFunction } from "p-limit";
import pg from "pg";
import { ignoreIdleErrors } from "../util/pg-pools.js";
import type { Execute } from "../util/transaction.js";
import { EmbeddedPool } from "./embedded/pool.js";
import { closeIdle, DATABASE_TIMEOUT_MS, poolLike } from "./pools.js";

/** For storing, claiming and heartbeats. */
const OWN_CONNECTIONS = 4;

type Literal = string | number | boolean | null;

/** One inbox's part of a database: a schema, and within it the rows of one mode. */
export class Database {
  /** Every transaction of a handler goes through here. */
  readonly limitTransactions: LimitFunction;
  /** There is only one connection to be had, so the inbox and its handlers take turns. */
  readonly shared: boolean;
  /** The inbox's own connections, which no handler and no application can use up. */
  readonly #own: pg.Pool;
  readonly #statements = new Map<string, string>();

  constructor(
    readonly pool: pg.Pool,
    readonly schema: string,
    readonly livemode: boolean,
  ) {
    this.shared = EmbeddedPool.is(pool) || pool.options.max === 1;
    this.limitTransactions = pLimit(this.shared ? 1 : pool.options.max);
    this.#own = this.shared ? pool : ignoreIdleErrors(poolLike(pool, OWN_CONNECTIONS));
    ignoreIdleErrors(pool);
  }

  get embedded(): boolean {
    return EmbeddedPool.is(this.pool);
  }

  /** Statements are written for the default schema, so that they can be pasted into `psql`. */
  sql(text: string): string {
    let statement = this.#statements.get(text);
    if (statement === undefined) {
      statement = text.replace(/\bstripe_inbox\b/g, pg.escapeIdentifier(this.schema));
      this.#statements.set(text, statement);
    }
    return statement;
  }

  /** The statement with its parameters written in, for `Execute` and for several statements in one round trip. */
  inline(text: string, values: Literal[]): string {
    return this.sql(text).replace(/\$(\d+)/g, (_, position: string) => {
      const value = values[Number(position) - 1] ?? null;
      return value === null ? "null" : pg.escapeLiteral(String(value));
    });
  }

  async query<Row extends object>(
    text: string,
    values: unknown[] = [],
    timeoutMs = DATABASE_TIMEOUT_MS,
  ): Promise<Row[]> {
    // Timed by the client: it works behind a pooler, and on a connection that has gone silent.
    const statement = { text: this.sql(text), values, query_timeout: timeoutMs };
    return (await this.#own.query<Row>(statement)).rows;
  }

  /** For what a person has asked for, which may be slow and must not hold up deliveries. */
  async queryAside<Row extends object>(text: string, values: unknown[] = []): Promise<Row[]> {
    const statement = { text: this.sql(text), values, query_timeout: 120_000 };
    return (await this.pool.query<Row>(statement)).rows;
  }

  readonly execute: Execute = async <Row extends object>(text: string) => {
    const statement = { text, query_timeout: DATABASE_TIMEOUT_MS };
    return (await this.pool.query<Row>(statement)).rows;
  };

  /** For a statement that always returns one row. */
  async one<Row extends object>(text: string, values?: unknown[], timeoutMs?: number): Promise<Row> {
    const [row] = await this.query<Row>(text, values, timeoutMs);
    if (!row) throw new Error(`No row came back from: ${text}`);
    return row;
  }

  /** Lends a connection. If `work` throws, the connection is closed, which rolls back whatever it began. */
  async withClient<T>(work: (client: pg.PoolClient) => Promise<T>): Promise<T> {
    const client = await this.pool.connect();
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

  /** Starts the embedded database, which takes seconds the first time. PostgreSQL needs no such step. */
  async open(): Promise<void> {
    if (EmbeddedPool.is(this.pool)) await this.pool.open();
  }

  /** Closes the connections. Unlike `pool.end()`, it leaves the pools able to connect again. */
  async disconnect({ keepPool = false } = {}): Promise<void> {
    if (!this.shared) await closeIdle(this.#own);
    if (keepPool) return;
    await closeIdle(this.pool);
    if (EmbeddedPool.is(this.pool)) await this.pool.close();
  }
}
