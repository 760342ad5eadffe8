import type { Database } from "../db/database.js";

export interface DeadRuns {
  handler: string;
  ids: string[];
  /** The event of one of them. */
  eventId: string | null;
  lastError: string | null;
}

/** Takes the dead runs that nobody has been told of. Unless marked as announced, they come back after `leaseMs`. */
export function takeUnannounced(db: Database, exceptHandlers: string[], leaseMs: number): Promise<DeadRuns[]> {
  return db.query<DeadRuns>(
    `with taken as (
       update stripe_inbox._runs set alert_due_at = now() + $3 * interval '1 millisecond'
       where id = any (array(
         select id from stripe_inbox._runs
         where state = 'dead' and livemode = $1 and alert_due_at <= now() and handler <> all ($2)
         limit 20000 for no key update skip locked))
       returning id, handler, event_seq, last_error
     )
     select handler, ids, "lastError", (select id from stripe_inbox._events where seq = event_seq) as "eventId"
     from (select handler, array_agg(id::text) as ids,
             (array_agg(event_seq order by id desc))[1] as event_seq, (array_agg(last_error order by id desc))[1] as "lastError"
           from taken group by handler) grouped`,
    [db.livemode, exceptHandlers, leaseMs],
  );
}

export async function markAnnounced(db: Database, ids: string[]): Promise<void> {
  await db.query(
    "update stripe_inbox._runs set alert_due_at = null where id = any ($1) and alert_due_at > finished_at",
    [ids],
  );
}
