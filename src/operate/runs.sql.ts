import type { Database } from "../db/database.js";
import type { RunState, SkippedBy } from "../queue/run.js";
import type { Subject } from "./subject.sql.js";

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
  /** What `user()` gave. */
  userId: string | null;
  /** What a pending run waits for without spending attempts, such as `"user"`. */
  waitsFor: string | null;
}

/** Oldest first. For a small schema, as in a test. */
export function allRuns(db: Database): Promise<RunSummary[]> {
  return db.query<RunSummary>(
    `select r.id::text, handler, state, attempts, last_error as error, e.id as "eventId", e.type as "eventType",
       r.object_id as "objectId",
       (select user_id from stripe_inbox._run_users where run_id = r.id) as "userId", waits_for as "waitsFor"
     from stripe_inbox._runs r left join stripe_inbox._events e on e.seq = r.event_seq
     where r.livemode = $1 and r.type <> 'chore' order by r.id`,
    [db.livemode],
  );
}

/** The money of a payment handler's run, and its object's latest event. A reversal's amount is negative. */
export async function movedByRun(db: Database, { id, objectId }: RunSummary) {
  const [moved] = await db.query<{ kind: string; amount: number; currency: string | null; eventType: string | null }>(
    `select kind, amount::float8, currency,
       (select type from stripe_inbox._events where object_id = $2 order by seq desc limit 1) as "eventType"
     from stripe_inbox._payments where run_id = $1`,
    [id, objectId],
  );
  return moved;
}

export interface RunDetail extends Omit<RunSummary, "eventType"> {
  failures: number;
  hasFailed: boolean;
  skippedBy: SkippedBy | null;
  customerId: string | null;
  /** Null while its handler is paused, and once it has started. */
  dueAt: Date | null;
  history: {
    number: number;
    outcome: string;
    error: string | null;
    stack: string | null;
    startedAt: string;
    ms: number;
  }[];
  /** A once key from format 1 has no name, since it was kept only as a hash. */
  steps: { name: string | null; result: string | null; error: string | null }[];
}

/** Oldest first. */
export function findRuns(db: Database, ids: string[]): Promise<RunDetail[]> {
  return db.queryAside<RunDetail>(
    `select r.id::text, handler, state, attempts, failures, has_failed as "hasFailed", customer_id as "customerId",
       last_error as error, object_id as "objectId", skipped_by as "skippedBy",
       (select user_id from stripe_inbox._run_users where run_id = r.id) as "userId", waits_for as "waitsFor",
       (select id from stripe_inbox._events where seq = r.event_seq) as "eventId",
       due_at as "dueAt",
       (select coalesce(json_agg(a order by a."startedAt"), '[]') from (
          select number, outcome, error, stack, started_at as "startedAt",
            round(1000 * extract(epoch from finished_at - started_at)) as ms
          from stripe_inbox._attempts where run_id = r.id order by started_at desc limit 50) a) as history,
       (select coalesce(json_agg(
          json_build_object('name', name, 'result', left(result, 2000), 'error', error) order by finished_at), '[]')
        from (
          select name, result, error, finished_at from stripe_inbox._steps where run_id = r.id
          union all
          select name, result, null, finished_at from stripe_inbox._once
          where run_id = r.id and finished_at is not null) s) as steps
     from stripe_inbox._runs r
     where livemode = $1 and id = any ($2) order by r.id`,
    [db.livemode, ids],
  );
}

/** The ids of the subject's unfinished runs, however old, and of each handler's latest about these objects. */
export async function runsOfSubject(
  db: Database,
  { text, email, customerIds, objectIds }: Subject,
  copyIds: string[],
): Promise<string[]> {
  const rows = await db.queryAside<{ id: string }>(
    `(select id::text from stripe_inbox._unfinished
      where livemode = $1 and (customer_id = any ($2) or object_id = any ($3) or object_id = any ($5)
        or event_seq in (select seq from stripe_inbox._events where livemode = $1 and email = $4))
      order by state <> 'dead' limit 100)
     union
     select max(id)::text from stripe_inbox._runs
     where type <> 'event' and livemode = $1 and object_id = any ($5) group by handler, object_id`,
    [db.livemode, customerIds, [text, ...objectIds], email, copyIds],
  );
  return rows.map((row) => row.id);
}
