import type { Database } from "../db/database.js";
import type { Period } from "../payments/reports.sql.js";
import type { RunState } from "../queue/run.js";

export interface Replayable {
  /** The next page starts after this. */
  position: string;
  eventSeq: string | null;
  body: string | null;
  runId: string | null;
  state: RunState | null;
  dismissed: boolean;
  /** Its run was skipped or stopped, because another name of the handler had the same work. */
  gaveWay: boolean;
  steps: string[];
  /** The once keys that its run has spent or reserved. Format 1 kept no name. */
  onceKeys: { name: string | null; finished: boolean }[];
  /** The handlers that have taken the same event or object. */
  otherHandlers: string[];
}

/** A page of the period's events, twins aside, each with the handler's run if it has one. */
export function replayableEvents(
  db: Database,
  handler: string,
  { since, until }: Period,
  after: string,
): Promise<Replayable[]> {
  return db.queryAside<Replayable>(
    `select e.seq::text as position, e.seq::text as "eventSeq", b.body, r.id::text as "runId", r.state,
       r.skipped_by is not distinct from 'person' as dismissed,
       r.skipped_by is not distinct from 'other_name'
         or exists (select from stripe_inbox._progress where run_id = r.id and question = 'renamed') as "gaveWay",
       array(select name from stripe_inbox._steps where run_id = r.id) as steps,
       (select coalesce(json_agg(json_build_object('name', name, 'finished', finished_at is not null)), '[]')
        from stripe_inbox._once where run_id = r.id) as "onceKeys",
       array(
         select handler from stripe_inbox._runs
         where event_seq = e.seq and type <> 'refresh' and skipped_by is distinct from 'other_name'
           and id is distinct from r.id) as "otherHandlers"
     from stripe_inbox._events e
     join stripe_inbox._bodies b on b.event_seq = e.seq
     left join lateral (
       select * from stripe_inbox._runs
       where event_seq = e.seq and type = 'event' and handler = any (stripe_inbox.names_of($1, $2))
       order by skipped_by is not distinct from 'other_name', id desc limit 1) r on true
     where e.livemode = $1 and e.received_at >= $3 and e.received_at < $4 and e.seq > $5
       and (e.twin_key is null or exists (
         select from stripe_inbox._originals o
           where o.twin_key = e.twin_key and o.livemode = $1 and o.event_seq = e.seq))
     order by e.seq limit 500`,
    [db.livemode, handler, since, until, after],
  );
}

/** A page of the runs that a handler of the copy got in the period. Of an object's, only the newest counts. */
export function replayableRuns(
  db: Database,
  handler: string,
  { since, until }: Period,
  after: string,
): Promise<Replayable[]> {
  return db.queryAside<Replayable>(
    `select id::text as position, null as "eventSeq", null as body, id::text as "runId", state,
       r.skipped_by is not distinct from 'person' as dismissed,
       r.skipped_by is not distinct from 'other_name'
         or exists (select from stripe_inbox._progress where run_id = r.id and question = 'renamed') as "gaveWay",
       array(select name from stripe_inbox._steps where run_id = r.id) as steps,
       (select coalesce(json_agg(json_build_object('name', name, 'finished', finished_at is not null)), '[]')
        from stripe_inbox._once where run_id = r.id) as "onceKeys",
       array(
         select handler from stripe_inbox._runs
         where type in ('change', 'payment') and object_id = r.object_id and handler <> r.handler) as "otherHandlers"
     from stripe_inbox._runs r
     where livemode = $1 and type <> 'event' and handler = any (stripe_inbox.names_of($1, $2))
       and created_at >= $3 and created_at < $4 and id > $5
       and id = (
         select id from stripe_inbox._runs
         where type <> 'event' and object_id = r.object_id and (livemode = $1) is true
           and handler = any (stripe_inbox.names_of($1, $2)) and account is not distinct from r.account
         order by skipped_by is not distinct from 'other_name', id desc limit 1)
     order by r.id limit 500`,
    [db.livemode, handler, since, until, after],
  );
}

/**
 * Runs these again. The steps and once keys that `redo` names are forgotten and get a new idempotency key, and each
 * run's attempts say so. `once` names every once key, and a name that ends in `*` those that start with it.
 */
export async function replayRuns(db: Database, runIds: string[], notRenamed: string[], redo: string[]): Promise<void> {
  await db.queryAside("select stripe_inbox.replay_runs($1, $2, $3)", [runIds, notRenamed, redo]);
}
