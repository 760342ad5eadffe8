import type { Database } from "../db/database.js";
import type { RunState, RunType } from "../queue/run.js";
import type { ObjectKey } from "./objects.sql.js";

export interface ObjectRun {
  id: string;
  type: RunType;
  handler: string;
  objectId: string;
  lane: string;
  state: RunState;
  /** Running, or due within a second. */
  imminent: boolean;
}

/** The object's unfinished runs and the newest of each handler, oldest first. */
export function runsAbout(
  db: Database,
  { kind, id, account }: ObjectKey,
  alsoRun: string | null = null,
): Promise<ObjectRun[]> {
  return db.query<ObjectRun>(
    `select r.id::text, type, handler, object_id as "objectId", lane::text, state,
       state = 'running' or (due_at < now() + interval '1 second') is true as imminent
     from (
       select *, id = max(id) over (partition by handler) as newest from stripe_inbox._runs
       where type <> 'event' and object_id = $3 and (livemode = $1 and kind = $2) is true
         and account is not distinct from $4) r
     where newest or finished_at is null or id = $5
     order by r.id`,
    [db.livemode, kind, id, account, alsoRun],
  );
}

/** The runs of `on` handlers for the stored events about these objects. With `types`, only for events of those. */
export function eventRunsAbout(
  db: Database,
  account: string | null,
  objectIds: string[],
  types: string[] | null = null,
): Promise<ObjectRun[]> {
  return db.query<ObjectRun>(
    `select r.id::text, type, handler, object_id as "objectId", lane::text, state,
       state = 'running' or (due_at < now() + interval '1 second') is true as imminent
     from stripe_inbox._runs r
     where type = 'event' and event_seq = any (array(
       select seq from stripe_inbox._events
       where livemode = $1 and account is not distinct from $2 and object_id = any ($3)
         and ($4::text[] is null or type = any ($4))))
     order by r.id`,
    [db.livemode, account, objectIds, types],
  );
}

/** Whether the refresh of one of this customer's invoices is under way, or soon will be. */
export async function refreshesInvoiceOf(db: Database, customerId: string): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (
       select from stripe_inbox._queue
       where event_seq = any (array(
           select seq from stripe_inbox._events where customer_id = $2 and livemode = $1 order by seq desc limit 50))
         and (type = 'refresh' and kind = 'invoice' and coalesce(blocked_by, 'page') in ('page', 'budget')) is true
     ) as found`,
    [db.livemode, customerId],
  );
  return found;
}
