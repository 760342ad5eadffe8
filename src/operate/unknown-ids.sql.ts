import type { Database } from "../db/database.js";

/** Whether an event about the object is stored, or the fact called `list` holds its mark. */
export async function isVouchedFor(db: Database, id: string, list: string, mark: string): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (select from stripe_inbox._events where object_id = $2 and (livemode = $1) is true) or exists (
       select from stripe_inbox._facts where livemode = $1 and name = $3 and strpos(value, $4) > 0) as found`,
    [db.livemode, id, list, mark],
  );
  return found;
}
