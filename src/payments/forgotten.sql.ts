import type { Database } from "../db/database.js";

/** Whether Stripe has delivered an event of these types about one of these objects, made at this time or later. */
export async function wasDelivered(db: Database, ids: string[], types: string[], since: number): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (
       select from stripe_inbox._events where object_id = any ($2)
         and (livemode = $1 and source = 'webhook' and type = any ($3) and created_at >= to_timestamp($4)) is true
     ) as found`,
    [db.livemode, ids, types, since],
  );
  return found;
}

/** The bodies of this object's events that only recovery has brought. */
export async function recoveredBodies(db: Database, id: string): Promise<string[]> {
  const rows = await db.query<{ body: string }>(
    `select body from stripe_inbox._events join stripe_inbox._bodies on event_seq = seq
     where object_id = $2 and (livemode = $1 and source = 'recovery') is true`,
    [db.livemode, id],
  );
  return rows.map(({ body }) => body);
}
