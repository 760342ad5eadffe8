import type pg from "pg";
import { InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";
import type { Execute, Transaction, Via } from "../util/transaction.js";
import type { Database } from "./database.js";
import { DATABASE_TIMEOUT_MS } from "./pools.js";
import type { HeldRun } from "./runs.js";
import { assertHeld, type StepKey } from "./steps.js";

/** The usual ways to end a transaction. Any other is noticed afterwards. */
const ENDS_TRANSACTION = /^\s*(commit|end|abort|rollback)(\s+(work|transaction))?\s*;?\s*$|;\s*commit\s*;?\s*$/i;

/** Without these bounds, a frozen process would keep the user's rows locked. */
export interface Bounds {
  idleMs: number;
  statementMs: number;
}

/** Runs `work` in a transaction whose last statement records its result, and fails unless the run is still held. */
export function commitOnce(
  db: Database,
  run: HeldRun,
  key: StepKey,
  bounds: Bounds,
  work: (transaction: Transaction, execute: Execute) => Promise<string | null>,
): Promise<string | null> {
  return db.withClient(async (client) => {
    const send = (text: string) => {
      const statement = { text, query_timeout: DATABASE_TIMEOUT_MS };
      return client.query(statement);
    };
    await send(`begin; ${beginSql(db, run, bounds)}`);
    const lent = lend(client);
    const execute = async <Row extends object>(sql: string) => (await lent.transaction.query<Row>(sql)).rows;
    const result = await work(lent.transaction, execute).finally(lent.takeBack);
    await lent.quiet();
    await send(`${finishSql(db, run, key, result)}; commit`).catch(explainEarlyEnd);
    return result;
  });
}

/** The same within a transaction of the user's ORM. */
export async function commitOnceVia<Tx>(
  db: Database,
  run: HeldRun,
  key: StepKey,
  bounds: Bounds,
  via: Via<Tx>,
  work: (transaction: Tx, execute: Execute) => Promise<string | null>,
): Promise<string | null> {
  try {
    return await via.transact(async (transaction, execute) => {
      await assertSameDatabase(db, run, execute);
      await execute(beginSql(db, run, bounds));
      const result = await work(transaction, execute);
      await execute(finishSql(db, run, key, result)).catch(explainEarlyEnd);
      return result;
    }, bounds.statementMs);
  } catch (error) {
    // An ORM wraps the fence's refusal in an error of its own.
    await assertHeld(db, run);
    throw error;
  }
}

async function assertSameDatabase(db: Database, run: HeldRun, execute: Execute): Promise<void> {
  const sql = db.inline("select 1 as held from stripe_inbox._runs where id = $1 and token = $2", [run.id, run.token]);
  const rows = await execute(sql).catch((error: unknown) =>
    /does not exist/.test(describeError(error)) ? [] : Promise.reject(error),
  );
  if (rows.length > 0) return;
  throw new InboxError(
    "wrong_database",
    `The ORM is connected to another database than the inbox${db.embedded ? ", which is on its embedded one" : ""}. ` +
      "Your writes and the inbox's record must commit together: give both the same database, or use step().",
  );
}

function beginSql(db: Database, run: HeldRun, { idleMs, statementMs }: Bounds): string {
  // A timeout that fires in the embedded database hangs it. Its socket server ends idle transactions instead.
  if (db.embedded) return db.inline("select set_config('inbox.token', $1, true)", [run.token]);
  return db.inline(
    `select set_config('inbox.token', $1, true) || set_config('idle_in_transaction_session_timeout', $2, true)
       || set_config('statement_timeout', $3, true)`,
    [run.token, idleMs, statementMs],
  );
}

function finishSql(db: Database, run: HeldRun, key: StepKey, result: string | null): string {
  return db.inline("select 1 as finished from stripe_inbox.finish_transaction($1, $2, $3, $4, $5)", [
    run.id,
    run.token,
    key.name,
    key.once,
    result,
  ]);
}

function explainEarlyEnd(error: unknown): never {
  throw describeError(error).includes("The transaction was ended early.") ? endedEarly() : error;
}

/** No retry follows this error, since each would commit the same writes again. */
function endedEarly(): InboxError {
  return new InboxError(
    "transaction_ended_early",
    "The transaction was ended early. Leave COMMIT and ROLLBACK to transaction().",
  );
}

/** A handle on the connection that queues its queries, and stops working once the callback is over. */
function lend(client: pg.PoolClient) {
  let last: Promise<unknown> = Promise.resolve();
  let lent = true;
  const transaction: Transaction = {
    query<Row extends pg.QueryResultRow>(statement: string | pg.QueryConfig<unknown[]>, values?: unknown[]) {
      if (!lent) {
        return Promise.reject(
          new InboxError("transaction_ended", "This transaction has ended. Await every query inside its callback."),
        );
      }
      if (ENDS_TRANSACTION.test(typeof statement === "string" ? statement : statement.text))
        return Promise.reject(endedEarly());
      const answer = last.then(() => client.query<Row>(statement, values));
      last = answer.catch(() => {});
      return answer;
    },
  };
  return { transaction, takeBack: () => void (lent = false), quiet: () => last };
}
