import { ignoreIdleErrors, isPool } from "../util/pg-pools.js";
import type { Via } from "../util/transaction.js";

export interface DrizzleTransaction {
  execute(sql: string): PromiseLike<unknown>;
}

export interface Drizzle<Tx> {
  transaction<T>(work: (tx: Tx) => Promise<T>): Promise<T>;
  $client?: unknown;
}

/**
 * Lets `transaction` hand over a Drizzle transaction. It must use the inbox's database.
 *
 * @example
 * await transaction("record", viaDrizzle(db), (tx) => tx.insert(orders).values({ id: session.id }));
 */
export function viaDrizzle<Tx extends DrizzleTransaction>(db: Drizzle<Tx>): Via<Tx> {
  if (isPool(db.$client)) ignoreIdleErrors(db.$client);
  return {
    client: db,
    transact: (work) => db.transaction((tx) => work(tx, async (sql) => rowsOf(await tx.execute(sql)))),
  };
}

/** postgres.js gives the rows, and the other drivers a result that has them. */
function rowsOf<Row>(result: unknown): Row[] {
  return Array.isArray(result) ? result : Reflect.get(Object(result), "rows");
}
