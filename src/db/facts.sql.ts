import type { Execute } from "../util/transaction.js";
import type { Database } from "./database.js";

/** Facts are small named values that outlive a process: when a worker was last seen, which alert has been sent. */
export async function readFact(db: Database, name: string, inTransaction?: Execute): Promise<string | null> {
  const text = "select value from stripe_inbox._facts where livemode = $1 and name = $2";
  const [fact] = await (inTransaction
    ? inTransaction<{ value: string }>(db.inline(text, [db.livemode, name]))
    : db.query<{ value: string }>(text, [db.livemode, name]));
  return fact?.value ?? null;
}

/** Resolves to whether the fact changed. */
export async function writeFact(db: Database, name: string, value: string): Promise<boolean> {
  const changed = await db.query(
    `insert into stripe_inbox._facts as m (livemode, name, value) values ($1, $2, $3)
     on conflict (livemode, name) do update set value = excluded.value where m.value <> excluded.value
     returning name`,
    [db.livemode, name, value],
  );
  return changed.length > 0;
}
