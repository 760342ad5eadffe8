import type pg from "pg";

/** Runs a statement that has no parameters. It is the least that every ORM's transaction can do. */
export type Execute = <Row extends object>(sql: string) => Promise<Row[]>;

/** What a `transaction` callback gets. */
export interface Transaction {
  /** As `query` in `pg`. */
  query<Row extends pg.QueryResultRow = pg.QueryResultRow>(
    statement: string | pg.QueryConfig<unknown[]>,
    values?: unknown[],
  ): Promise<pg.QueryResult<Row>>;
}

/** An ORM's way to run a transaction, as `viaPrisma`, `viaDrizzle`, `viaKysely` and `viaPostgres` give it. */
export interface Via<Tx> {
  /** The ORM's client, so that its database is checked only once. */
  client?: object;
  transact<T>(work: (transaction: Tx, execute: Execute) => Promise<T>, timeoutMs: number): Promise<T>;
}
