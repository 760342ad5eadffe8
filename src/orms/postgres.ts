import type { Via } from "../util/transaction.js";

export interface PostgresTransaction {
  unsafe(sql: string): { raw(): PromiseLike<Iterable<Uint8Array[]>> };
}

export interface Postgres<Tx> {
  begin<T>(options: string, work: (tx: Tx) => Promise<T>): Promise<T>;
}

/**
 * Lets `transaction` hand over a postgres.js transaction. It must use the inbox's database.
 *
 * @example
 * await transaction("record", viaPostgres(sql), async (tx) => {
 *   await tx`insert into orders (id) values (${payment.id})`;
 * });
 */
export function viaPostgres<Tx extends PostgresTransaction>(sql: Postgres<Tx>): Via<Tx> {
  return {
    client: sql,
    transact: (work) =>
      sql.begin("", (tx) =>
        // A transform such as `postgres.camel` would rename the fields of Stripe's objects. It leaves raw rows alone.
        work(tx, async (statement) => {
          const rows = await tx.unsafe(withRowsAsJson(statement)).raw();
          return Array.from(rows, ([row]) => JSON.parse(new TextDecoder().decode(row)));
        }),
      ),
  };
}

function withRowsAsJson(statement: string): string {
  return /^\s*select\b/.test(statement) ? `select to_json(found) from (${statement}) found` : statement;
}
