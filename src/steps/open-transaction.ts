import pg from "pg";
import { sendScript } from "../db/pools.js";
import { InboxError } from "../util/errors.js";
import { at } from "../util/json.js";
import { describeError } from "../util/text.js";
import type { Execute, Transaction } from "../util/transaction.js";

/** The usual ways to end a transaction. The guard stops any other commit, and any other rollback is noticed later. */
const ENDS_TRANSACTION = /^\s*(commit|end|abort|rollback)(\s+(work|transaction))?\s*;?\s*$|;\s*commit\s*;?\s*$/i;
const IS_SETTING = /^(\s|--[^\n]*\n|\/\*[^*]*\*\/)*set\s/i;

/** PostgreSQL reads a held cursor to its end when it commits, and this one fails. So only who closes it can commit. */
const GUARD = "declare inbox_guard cursor with hold for select current_setting('inbox_guard.against_commit')";

/** A transaction on one connection, which begins with its first query. */
export class OpenTransaction {
  /** What the callback gets. It queues its queries. */
  readonly handle: Transaction = { query: (statement, values) => this.#query(statement, values) };
  /** The connection's own role, which the callback may change. */
  role = "none";
  #stage: "new" | "begun" | "guarded" = "new";
  #refusal: Error | undefined;
  #last: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly client: pg.PoolClient,
    private readonly settings: string[],
    private readonly canPipeline: boolean,
  ) {}

  /** A read of the inbox's own, in turn with the callback's queries. */
  readonly execute: Execute = async <Row extends object>(sql: string) => (await this.#query<Row>(sql)).rows;

  /** Sends the inbox's own statements at once, and resolves to the rows of the last. */
  readonly send: Execute = (text) => sendScript(this.client, text);

  /** Drops the queries that have not been sent. Returns whether any was. */
  close(): boolean {
    this.#refusal ??= new InboxError("transaction_ended", "This transaction has ended.");
    return this.#stage !== "new";
  }

  async commit(lastStatement: string): Promise<void> {
    if (this.#refusal) throw this.#refusal;
    const before = {
      new: ["begin", ...this.settings],
      begun: [`set local role ${pg.escapeLiteral(this.role)}`],
      guarded: [`set local role ${pg.escapeLiteral(this.role)}`, "close inbox_guard"],
    }[this.#stage];
    await this.send([...before, lastStatement, "commit"].join("; "));
  }

  #query<Row extends pg.QueryResultRow>(
    statement: string | pg.QueryConfig<unknown[]>,
    values?: unknown[],
  ): Promise<pg.QueryResult<Row>> {
    const text = typeof statement === "string" ? statement : statement.text;
    const answer = this.#last.then(async () => {
      if (ENDS_TRANSACTION.test(text)) this.#refusal ??= endedEarly();
      try {
        if (this.#refusal) throw this.#refusal;
        const send = (): Promise<pg.QueryResult<Row>> => this.client.query<Row>(statement, values);
        if (this.#stage === "new" && this.canPipeline && !at(statement, "submit") && !at(statement, "rows"))
          return await inOneRoundTrip(this.client, () => this.#prepareFor(text), send);
        await this.#prepareFor(text);
        if (this.#refusal) throw this.#refusal;
        return await send();
      } catch (error) {
        // A callback that catches this and goes on would write outside of any transaction.
        throw isEarlyEnd(error) ? (this.#refusal = endedEarly()) : error;
      }
    });
    this.#last = answer.catch(() => {});
    return answer;
  }

  /** The guard is a query, so it has to wait until the callback has chosen its isolation level. */
  async #prepareFor(text: string): Promise<void> {
    const from = this.#stage;
    const to = from !== "guarded" && IS_SETTING.test(text) ? "begun" : "guarded";
    if (from === to) return;
    this.#stage = to;
    const statements = [
      ...(from === "new" ? ["begin", ...this.settings] : []),
      ...(to === "guarded" ? [GUARD] : []),
      "show role",
    ];
    const [shown] = await this.send<{ role: string }>(statements.join("; "));
    if (from === "new" && shown) this.role = shown.role;
  }
}

/** Sends both queries before it waits for an answer. If the first fails, its transaction refuses the second. */
async function inOneRoundTrip<T>(
  client: pg.PoolClient,
  first: () => Promise<void>,
  second: () => Promise<T>,
): Promise<T> {
  const before: unknown = Reflect.get(client, "pipeline");
  const { stream } = client.connection;
  Reflect.set(client, "pipeline", true);
  stream.cork();
  const both = Promise.allSettled([first(), (async () => second())()]);
  stream.uncork();
  const [begun, answer] = await both;
  Reflect.set(client, "pipeline", before);
  if (begun.status === "rejected") throw begun.reason;
  if (answer.status === "rejected") throw answer.reason;
  return answer.value;
}

export function isEarlyEnd(error: unknown): boolean {
  return /The transaction was ended early\.|inbox_guard/.test(describeError(error));
}

/** No retry follows this error, since each might commit the same writes again. */
export function endedEarly(): InboxError {
  return new InboxError(
    "transaction_ended_early",
    "The transaction was ended early. Leave COMMIT and ROLLBACK to transaction().",
  );
}
