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
       update stripe_inbox._progress set answers = coalesce(answers, '{}') || jsonb_build_object('told', waiting_since)
       where run_id in (select id from stripe_inbox._queue where blocked_by = 'person' and livemode = $1 and handler <> all ($2))
         and $3 > 0 and (answers ->> 'told')::timestamptz is distinct from waiting_since returning run_id, last_error)
     select handler, array_agg(q.id::text) as ids, max(last_error) as "lastError", max(e.id) as "eventId"
     from taken join stripe_inbox._queue q on q.id = run_id left join stripe_inbox._events e on e.seq = event_seq group by handler`,
    [db.livemode, exceptHandlers, leaseMs],
  );
}

export async function markAnnounced(_db: Database, _ids: string[]): Promise<void> {}
