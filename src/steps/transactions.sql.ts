import pg from "pg";
import { ChannelBindingClient } from "../db/channel-binding.js";
import type { Database } from "../db/database.js";
import { IDLE_TRANSACTION_MS } from "../db/embedded/wire.js";
import { DATABASE_TIMEOUT_MS } from "../db/pools.js";
import type { HeldRun } from "../queue/run.js";
import { within } from "../util/async.js";
import { codeOf, InboxError } from "../util/errors.js";
import { at } from "../util/json.js";
import { describeError } from "../util/text.js";
import type { Execute, Transaction, Via } from "../util/transaction.js";
import { endedEarly, isEarlyEnd, OpenTransaction } from "./open-transaction.js";
import { assertHeld, type StepRecord } from "./steps.sql.js";

/** Without these bounds, a frozen process would keep the user's rows locked. */
export interface Bounds {
  idleMs: number;
  statementMs: number;
}

/** The step that a transaction finishes. */
interface Commit {
  run: HeldRun;
  step: StepRecord;
  bounds: Bounds;
}

/** Resolves to the result to record. `read` is for the inbox's own reads while the transaction is open. */
export type TransactionWork<Tx> = (transaction: Tx, read: Execute) => Promise<string | null>;

/** The role that each ORM client connects as, once it is known to use this inbox's database. */
const checkedClients = new WeakMap<object, { db: Database; role: string }>();

export function boundsFor(db: Database, leaseMs: number, statementMs: number): Bounds {
  return { idleMs: db.embedded ? IDLE_TRANSACTION_MS - 1000 : Math.max(leaseMs, DATABASE_TIMEOUT_MS), statementMs };
}

/** Runs `work` in a transaction whose last statement records its result, and fails unless the run is still held. */
export async function commitOnce(
  db: Database,
  commit: Commit,
  work: TransactionWork<Transaction>,
): Promise<string | null> {
  const outcome = await db.withClient(async (client) => {
    const { searchPath } = db.connecting;
    const settings = [...settingsSql(db, commit), ...(searchPath ? [`set local search_path = ${searchPath}`] : [])];
    const open = new OpenTransaction(client, settings, !db.embedded && canPipeline(client));
    try {
      const result = await work(
        open.handle,
        readerFor(db, open.execute, () => open.role),
      ).catch(async (error: unknown) => {
        throw open.close() && (await hasEnded(open.send, commit.run)) ? endedEarly() : error;
      });
      await open.commit(`select ${finishSql(db, commit, result)}`).catch(explainEarlyEnd);
      return { result };
    } catch (error) {
      // The connection is kept, unless even this fails.
      await open.send("rollback").catch(() => Promise.reject(error));
      return { error };
    }
  });
  if ("error" in outcome) throw outcome.error;
  return outcome.result;
}

/** The same within a transaction of the user's ORM. */
export async function commitOnceVia<Tx>(
  db: Database,
  commit: Commit,
  via: Via<Tx>,
  work: TransactionWork<Tx>,
): Promise<string | null> {
  try {
    const role = await checkClient(db, commit, via);
    return await via.transact(async (transaction, execute) => {
      for (const setting of settingsSql(db, commit)) await execute(setting);
      const result = await work(
        transaction,
        readerFor(db, execute, () => role),
      ).catch(async (error: unknown) => {
        throw (await hasEnded(execute, commit.run)) ? endedEarly() : error;
      });
      const finish = `begin set local role ${pg.escapeLiteral(role)}; perform ${finishSql(db, commit, result)}; end`;
      await execute(`do ${pg.escapeLiteral(finish)}`).catch(explainEarlyEnd);
      return result;
    }, commit.bounds.statementMs);
  } catch (error) {
    // An ORM wraps the fence's refusal in an error of its own.
    await assertHeld(db, commit.run);
    throw error;
  }
}

/** Above `read committed`, PostgreSQL rolls one of two conflicting transactions back and expects another try. */
export function isConflict(error: unknown): boolean {
  const codes = [error, at(error, "cause")].map(codeOf);
  return (
    codes.includes("40001") || codes.includes("P2034") || describeError(error).includes("could not serialize access")
  );
}

/** Other drivers, and `pg` on a Cloudflare socket, cannot send two queries at once. */
function canPipeline(client: pg.PoolClient): boolean {
  const isPg = client.constructor === pg.Client || client.constructor === ChannelBindingClient;
  return isPg && typeof at(client, "connection", "stream", "cork") === "function";
}

/** Only `SET`, since after any query the callback could no longer choose its isolation level. */
function settingsSql(db: Database, { run, bounds }: Commit): string[] {
  const token = `set local inbox.token = ${pg.escapeLiteral(run.token)}`;
  // A timeout that fires in the embedded database hangs it. Its socket server ends idle transactions instead.
  if (db.embedded) return [token];
  // The server waits a little longer than this process, which can say more about the cause.
  const idleMs = Math.min(bounds.idleMs + 1000, 2 ** 31 - 1);
  return [
    token,
    `set local idle_in_transaction_session_timeout = ${idleMs}`,
    `set local statement_timeout = ${bounds.statementMs}`,
  ];
}

function finishSql(db: Database, { run, step }: Commit, result: string | null): string {
  return db.inline("stripe_inbox.finish_transaction($1, $2, $3, $4, $5, $6), stripe_inbox.keep_user($1, $7)", [
    run.id,
    run.token,
    step.name,
    step.once,
    result,
    step.code,
    run.userId ?? null,
  ]);
}

/** A second connection could be waited for in vain, so it is used only if the callback's role may not read the copy. */
function readerFor(db: Database, execute: Execute, ownRole: () => string): Execute {
  return async (sql) => {
    const [current] = await execute<{ role: string }>("select current_setting('role') as role");
    return current?.role === ownRole() || db.shared ? execute(sql) : db.execute(sql);
  };
}

/** In a transaction of its own, and once for each client. Resolves to the client's role. */
async function checkClient<Tx>(db: Database, { run, bounds }: Commit, via: Via<Tx>): Promise<string> {
  const checked = checkedClients.get(via.client ?? via);
  if (checked?.db === db) return checked.role;

  const sql = db.inline(
    "select current_setting('role') as role from stripe_inbox._queue where id = $1 and token = $2",
    [run.id, run.token],
  );
  const [found] = await via
    .transact((_, execute) => execute<{ role: string }>(sql), bounds.statementMs)
    .catch((error: unknown) => (lacksTable(error) ? [] : Promise.reject(error)));
  if (!found) {
    throw new InboxError(
      "wrong_database",
      "The ORM is connected to another database than the inbox" +
        `${db.embedded ? ", which is on its embedded one" : ""}. ` +
        "Your writes and the inbox's record must commit together: give both the same database, or use step().",
    );
  }
  checkedClients.set(via.client ?? via, { db, role: found.role });
  return found.role;
}

/** Prisma 6 puts so much of its own source before the reason that `describeError` cuts the reason off. */
function lacksTable(error: unknown): boolean {
  return /does not exist/.test(`${describeError(error)} ${String(error).slice(-200)}`);
}

/** Whether a callback that has thrown had ended its transaction. After a failed query, it has not. */
async function hasEnded(execute: Execute, run: HeldRun): Promise<boolean> {
  const asked = execute<{ token: string | null }>("select current_setting('inbox.token', true) as token");
  const [current] = await within(DATABASE_TIMEOUT_MS, "Asking", asked).catch(() => []);
  return current !== undefined && current.token !== run.token;
}

function explainEarlyEnd(error: unknown): never {
  throw isEarlyEnd(error) ? endedEarly() : error;
}
