import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import { DISMISSED } from "./dismiss.sql.js";
import { REOPEN } from "./retry.sql.js";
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
  steps: string[];
  /** The once keys that its run has spent or reserved. Format 1 kept no name. */
  onceKeys: { name: string | null; finished: boolean }[];
  /** The handlers that have taken the same event or object. */
  otherHandlers: string[];
}

const PAST_OF_RUN = `coalesce(r.state = 'skipped' and r.last_error ^@ '${DISMISSED}', false) as dismissed,
  array(select name from stripe_inbox._steps where run_id = r.id) as steps,
  (select coalesce(json_agg(json_build_object('name', name, 'finished', finished_at is not null)), '[]')
   from stripe_inbox._once where run_id = r.id) as "onceKeys"`;

/** A page of the period's events, twins aside, each with the handler's run if it has one. */
export function replayableEvents(
  db: Database,
  handler: string,
  { since, until }: Period,
  after: string,
): Promise<Replayable[]> {
  return db.queryAside<Replayable>(
    `select e.seq::text as position, e.seq::text as "eventSeq", b.body, r.id::text as "runId", r.state,
       ${PAST_OF_RUN},
       array(select handler from stripe_inbox._runs where event_seq = e.seq and taken_by is null and not coalesce(task ? 'follows', false)) as "otherHandlers"
     from stripe_inbox._events e
     join stripe_inbox._bodies b on b.event_seq = e.seq
     left join stripe_inbox._runs r on r.event_seq = e.seq and r.handler = $2 and r.task is null
     where e.livemode = $1 and e.received_at >= $3 and e.received_at < $4 and e.seq > $5
       and (e.twin_key is null or exists (select from stripe_inbox._originals o where o.twin_key = e.twin_key and o.livemode = $1 and o.event_seq = e.seq))
     order by e.seq limit 500`,
    [db.livemode, handler, since, until, after],
  );
}

/** A page of the runs that a handler which follows the copy got in the period. Of an object's, only the newest counts. */
export function replayableRuns(
  db: Database,
  handler: string,
  { since, until }: Period,
  after: string,
): Promise<Replayable[]> {
  return db.queryAside<Replayable>(
    `select id::text as position, null as "eventSeq", null as body, id::text as "runId", state,
       ${PAST_OF_RUN}, array_remove(array[taken_by], null) as "otherHandlers"
     from stripe_inbox._runs r
     where livemode = $1 and task is not null and handler = $2 and created_at >= $3 and created_at < $4 and id > $5
       and not exists (select from stripe_inbox._runs newer where newer.task is not null and newer.object_id = r.object_id
         and newer.handler = r.handler and newer.livemode = $1 and newer.account is not distinct from r.account and newer.id > r.id)
     order by r.id limit 500`,
    [db.livemode, handler, since, until, after],
  );
}

/**
 * Runs these again. The steps and once keys that `redo` names are forgotten and get a new idempotency key, and each
 * run's attempts say so. `once` names every once key, and a name that ends in `*` those that start with it.
 */
export async function reopenRuns(db: Database, runIds: string[], redo: string[]): Promise<void> {
  await db.queryAside(
    `with reopened as (
       update stripe_inbox._runs r set ${REOPEN}, rename_checked = true, taken_by = null,
         redone = coalesce(redone, '{}') || (select coalesce(jsonb_object_agg(name, coalesce((redone ->> name)::integer, 0) + 1), '{}') from unnest($2::text[]) as name)
       where id = any ($1) and state <> 'running'
       returning id, attempts
     ), freed as (
       update stripe_inbox._once o set finished_at = null, result = null, token = null, redone = redone + 1
       where run_id = any (array(select id from reopened)) and exists (
         select from unnest($2::text[]) as asked
         where asked in ('once', o.name) or (asked like '%*' and o.name ^@ left(asked, -1)))
     ), recorded as (
       insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error)
       select id, attempts, now(), 'replayed', 'With --redo ' || array_to_string($2, ' ') from reopened where $2 <> '{}'
     )
     delete from stripe_inbox._steps where run_id in (select id from reopened) and name = any ($2)`,
    [runIds, redo],
  );
}

export async function addRuns(
  db: Database,
  handlerSet: string,
  handler: string,
  runs: { eventSeq: string | null; lane: string }[],
): Promise<void> {
  await db.queryAside(
    `insert into stripe_inbox._runs (livemode, event_seq, handler, lane, account, object_id, customer_id, handler_set, rename_checked)
     select $1, e.seq, $2, stripe_inbox.lane_of($1, run.lane), e.account, e.object_id, e.customer_id, $4, true
     from json_to_recordset($3) as run ("eventSeq" bigint, lane text) join stripe_inbox._events e on e.seq = run."eventSeq"
     where not exists (select from stripe_inbox._runs where event_seq = e.seq and handler = $2 and task is null)
     order by e.seq`,
    [db.livemode, handler, storableJson(runs), handlerSet],
  );
}
