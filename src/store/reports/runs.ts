import type { Database } from "../database.js";
import type { RunState } from "../runs.js";

export interface RunSummary {
  id: string;
  handler: string;
  state: RunState;
  attempts: number;
  /** Why the last attempt failed, or was skipped. */
  error: string | null;
  eventId: string | null;
  eventType: string | null;
  objectId: string | null;
}

/** Oldest first. For a small schema, as in a test. */
export function allRuns(db: Database): Promise<RunSummary[]> {
  return db.query<RunSummary>(
    `select r.id::text, handler, state, attempts, last_error as error, e.id as "eventId", e.type as "eventType", r.object_id as "objectId"
     from stripe_inbox._runs r left join stripe_inbox._events e on e.seq = r.event_seq
     where r.livemode = $1 order by r.id`,
    [db.livemode],
  );
}
