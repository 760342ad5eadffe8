import type pg from "pg";
import { InboxError } from "../util/errors.js";
import { DATABASE_TIMEOUT_MS, type Database, type Execute } from "./database.js";
import type { HeldRun } from "./runs.js";
import type { StepKey } from "./steps.js";

/** What a `transaction` callback gets. */
export interface Transaction {
  /** As `query` in `pg`. */
  query<Row extends pg.QueryResultRow = pg.QueryResultRow>(
    statement: string | pg.QueryConfig<unknown[]>,
    values?: unknown[],
  ): Promise<pg.QueryResult<Row>>;
}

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
    await send(`${finishSql(db, run, key, result)}; commit`);
    return result;
  });
}

function beginSql(db: Database, run: HeldRun, { idleMs, statementMs }: Bounds): string {
  const mark = db.inline("set local inbox.token = $1", [run.token]);
  // A timeout that fires in the embedded database hangs it. Its socket server ends idle transactions instead.
  if (db.embedded) return mark;
  return `${mark}; set local idle_in_transaction_session_timeout = ${idleMs}; set local statement_timeout = ${statementMs}`;
}

function finishSql(db: Database, run: HeldRun, key: StepKey, result: string | null): string {
  return db.inline("select stripe_inbox.finish_transaction($1, $2, $3, $4, $5)", [
    run.id,
    run.token,
    key.name,
    key.once,
    result,
  ]);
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
      const answer = last.then(() => client.query<Row>(statement, values));
      last = answer.catch(() => {});
      return answer;
    },
  };
  return { transaction, takeBack: () => void (lent = false), quiet: () => last };
}
