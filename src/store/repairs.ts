import { storableJson } from "../util/text.js";
import type { Database } from "./database.js";
import { ERROR_GROUP } from "./reports/failures.js";
import type { RunState } from "./runs.js";

/** Makes a run due now, with a whole retry budget. */
const REOPEN = `state = 'pending', ready = true, due_at = now(), finished_at = null, alert_due_at = null,
  forgiven = r.attempts, failures = 0`;

export interface RetryFilter {
  runId?: string;
  eventId?: string;
  handler?: string;
  /** As `failureGroups` names it. */
  group?: string;
  /** Leave the runs that are waiting to retry anyway. */
  deadOnly?: boolean;
}

/** Retries dead runs, and hurries those that wait to retry. Their finished steps stay finished. Resolves to how many. */
export async function retryRuns(
  db: Database,
  { runId, eventId, handler, group, deadOnly = false }: RetryFilter,
): Promise<number> {
  const retried = await db.queryAside(
    `update stripe_inbox._runs r set ${REOPEN}
     where livemode = $1 and (state = 'dead' or (not $6 and state = 'pending' and not ready and attempts > 0))
       and ($2::bigint is null or id = $2)
       and ($3::text is null or id in (
         select about.id from stripe_inbox._events e
         join stripe_inbox._runs about on about.event_seq = e.seq or (about.task is not null and about.object_id = e.object_id)
         where e.id = $3 and e.livemode = $1))
       and ($4::text is null or handler = $4)
       and ($5::text is null or ${ERROR_GROUP} = $5)
     returning id`,
    [db.livemode, runId, eventId, handler, group, deadOnly],
  );
  return retried.length;
}

/** Makes the runs that have had no attempt due now, and also these. Resolves to how many that is. */
export async function makeRunsDue(db: Database, alsoIds: string[]): Promise<number> {
  const hurried = await db.query(
    `update stripe_inbox._runs set ready = true
     where livemode = $1 and state = 'pending' and (attempts = 0 or id = any ($2)) returning id`,
    [db.livemode, alsoIds],
  );
  return hurried.length;
}

/** A paused handler's runs are queued and not started. Resolves to false if no such handler has been seen. */
export async function setPaused(db: Database, handler: string, paused: boolean): Promise<boolean> {
  const values = [db.livemode, handler, paused];
  const flag = "update stripe_inbox._handlers set paused = $3 where livemode = $1 and name = $2";
  // Parked runs are out of the way of claiming. Workers park those that come later.
  const park =
    "update stripe_inbox._runs set ready = false, due_at = 'infinity' where livemode = $1 and handler = $2 and ready";
  const unpark = `update stripe_inbox._runs set ready = true, due_at = now()
    where livemode = $1 and handler = $2 and state = 'pending' and not ready and due_at = 'infinity'`;

  const [known] = await db.queryAside("select from stripe_inbox._handlers where livemode = $1 and name = $2", [
    db.livemode,
    handler,
  ]);
  if (known) await db.withClient((client) => client.query(db.inline(`${flag}; ${paused ? park : unpark}`, values)));
  return known !== undefined;
}

export interface Period {
  since: Date;
  until: Date;
}

interface Replayable {
  /** The next page starts after this. */
  position: string;
  eventSeq: string | null;
  body: string | null;
  runId: string | null;
  state: RunState | null;
  steps: string[];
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
       array(select name from stripe_inbox._steps where run_id = r.id) as steps
     from stripe_inbox._events e
     join stripe_inbox._bodies b on b.event_seq = e.seq
     left join stripe_inbox._runs r on r.event_seq = e.seq and r.handler = $2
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
       array(select name from stripe_inbox._steps where run_id = r.id) as steps
     from stripe_inbox._runs r
     where livemode = $1 and handler = $2 and created_at >= $3 and created_at < $4 and id > $5
       and not exists (select from stripe_inbox._runs newer where newer.task is not null and newer.object_id = r.object_id
         and newer.handler = r.handler and newer.livemode = $1 and newer.account is not distinct from r.account and newer.id > r.id)
     order by r.id limit 500`,
    [db.livemode, handler, since, until, after],
  );
}

/** Runs these again. The steps named in `redo` are forgotten, and get a new idempotency key. */
export async function reopenRuns(db: Database, runIds: string[], redo: string[]): Promise<void> {
  await db.queryAside(
    `with reopened as (
       update stripe_inbox._runs r set ${REOPEN},
         redone = coalesce(redone, '{}') || (select coalesce(jsonb_object_agg(name, coalesce((redone ->> name)::integer, 0) + 1), '{}') from unnest($2::text[]) as name)
       where id = any ($1) and state <> 'running'
       returning id
     )
     delete from stripe_inbox._steps where run_id in (select id from reopened) and name = any ($2)`,
    [runIds, redo],
  );
}

export async function addRuns(
  db: Database,
  handler: string,
  runs: { eventSeq: string | null; lane: string }[],
): Promise<void> {
  await db.queryAside(
    `insert into stripe_inbox._runs (livemode, event_seq, handler, lane, account, object_id, customer_id)
     select $1, e.seq, $2, stripe_inbox.lane_of($1, run.lane), e.account, e.object_id, e.customer_id
     from json_to_recordset($3) as run ("eventSeq" bigint, lane text) join stripe_inbox._events e on e.seq = run."eventSeq"
     where not exists (select from stripe_inbox._runs where event_seq = e.seq and handler = $2)
     order by e.seq`,
    [db.livemode, handler, storableJson(runs)],
  );
}
