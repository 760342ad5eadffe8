import { CompiledQuery, type Kysely, type Transaction } from "kysely";
import type { Via } from "../util/transaction.js";

/**
 * Lets `transaction` hand over a Kysely transaction. It must use the inbox's database.
 *
 * @example
 * await transaction("record", viaKysely(db), async (tx) => {
 *   await tx.insertInto("orders").values({ id: session.id }).execute();
 * });
 */
export function viaKysely<Tables>(db: Kysely<Tables>): Via<Transaction<Tables>> {
  return {
    client: db,
    transact: (work) =>
      db.transaction().execute((tx) =>
        // A plugin such as CamelCasePlugin would rename the fields of Stripe's objects.
        work(
          tx,
          async <Row>(sql: string) => (await tx.withoutPlugins().executeQuery<Row>(CompiledQuery.raw(sql))).rows,
        ),
      ),
  };
}
