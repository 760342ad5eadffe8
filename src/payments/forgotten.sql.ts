import type { Database } from "../db/database.js";

/** The bodies of this object's events that only recovery has brought. */
export async function recoveredBodies(db: Database, id: string): Promise<string[]> {
  const rows = await db.query<{ body: string }>(
    `select body from stripe_inbox._events join stripe_inbox._bodies on event_seq = seq
     where object_id = $2 and (livemode = $1 and source = 'recovery') is true`,
    [db.livemode, id],
  );
  return rows.map(({ body }) => body);
}
