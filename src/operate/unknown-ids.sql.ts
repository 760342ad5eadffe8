import type { Database } from "../db/database.js";

export async function hasEventAbout(db: Database, id: string): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    "select exists (select from stripe_inbox._events where object_id = $2 and (livemode = $1) is true) as found",
    [db.livemode, id],
  );
  return found;
}
