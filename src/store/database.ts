import pLimit, { type LimitFunction } from "p-limit";
import pg from "pg";
import { EmbeddedPool } from "./embedded/pool.js";

/** How long the inbox waits for a connection, and for one of its own statements. */
export const DATABASE_TIMEOUT_MS = 5000;

/** The connections that handlers' transactions leave free, for storing, claiming and heartbeats. */
export const RESERVED_CONNECTIONS = 3;

export type Literal = string | number | boolean | null;

/** Runs a statement that has no parameters. It is the least that every ORM's transaction can do. */
export type Execute = <Row extends object>(sql: string) => Promise<Row[]>;

/** One inbox's part of a database: a schema, and within it the rows of one mode. */
export class Database {
  /** Every transaction of a handler goes through here. */
  readonly limitTransactions: LimitFunction;
  readonly #statements = new Map<string, string>();

  constructor(
    readonly pool: pg.Pool,
    readonly schema: string,
    readonly livemode: boolean,
  ) {
    this.limitTransactions = pLimit(Math.max(1, pool.options.max - RESERVED_CONNECTIONS));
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

  /** Closes the connections. Unlike `pool.end()`, it leaves the pool able to connect again. */
  async disconnect(): Promise<void> {
    while (this.pool.idleCount > 0) (await this.pool.connect()).release(true);
    if (EmbeddedPool.is(this.pool)) await this.pool.close();
  }
}
