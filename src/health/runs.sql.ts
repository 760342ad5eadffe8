import type { Database } from "../db/database.js";
import type { Question } from "../queue/run.js";

const OVERDUE_MS = 5 * 60_000;
export const LATE_MS = 3600_000;
const NO_USER_MS = 15 * 60_000;

export interface HandlerLoad {
  handler: string;
  paused: boolean;
  running: number;
  waiting: number;
  /** Waiting after a failure, or after a person's retry. */
  retrying: number;
  /** Of those that wait, the ones that have waited long for their user. */
  withoutUser: number;
  dead: number;
  /** When its longest-waiting run fell due. */
  dueSince: Date | null;
}

/** Each handler that has been seen, with its unfinished and dead runs. */
export function handlerLoads(db: Database): Promise<HandlerLoad[]> {
  return db.queryAside<HandlerLoad>(
    `select coalesce(h.name, r.handler) as handler, coalesce(h.paused, false) as paused,
       count(*) filter (where state = 'running')::integer as running,
       count(*) filter (where state = 'pending' and not has_failed)::integer as waiting,
       count(*) filter (where state = 'pending' and has_failed)::integer as retrying,
       count(*) filter (where blocked_by = 'user' and waiting_since < now() - $2 * interval '1 millisecond')::integer
         as "withoutUser",
       count(*) filter (where state = 'dead')::integer as dead,
       min(case when blocked_by = 'pause' then queued_at when state = 'pending' and due_at <= now() then due_at end)
         as "dueSince"
     from (select name, paused from stripe_inbox._handlers where livemode = $1) h
     full join (select * from stripe_inbox._unfinished where livemode = $1 and type <> 'chore') r on r.handler = h.name
     group by 1, 2 order by 1`,
    [db.livemode, NO_USER_MS],
  );
}

/** Runs of one handler that have passed the same limit. The other fields are those of the oldest. */
export interface LateRuns {
  handler: string;
  /** `unknown` is overdue, and not for this code. `late` is any other run that was queued an hour ago. */
  why: "paused" | "unknown" | "overdue" | "user" | "late";
  count: number;
  queuedAt: Date;
  blockedBy: string | null;
  eventId: string | null;
}

/** The shorter limits only name a cause. Whatever they miss is `late`, unless its handler has asked for the delay. */
export function lateRuns(db: Database, routes: string[]): Promise<LateRuns[]> {
  return db.queryAside<LateRuns>(
    `select handler, why, count, queued_at as "queuedAt", blocked_by as "blockedBy",
       (select id from stripe_inbox._events where seq = event_seq) as "eventId"
     from (
       select distinct on (handler, why) *, count(*) over (partition by handler, why)::integer as count
       from (
         select r.handler, queued_at, blocked_by, event_seq, case
           when h.paused and state = 'pending' then
             case when queued_at < now() - $4 * interval '1 millisecond' then 'paused' end
           -- A run that Stripe's rate limit keeps putting off has had no attempt, and was due when it was queued.
           when case when blocked_by = 'budget' and attempts = 0 then queued_at else coalesce(lease_until, due_at) end
             < now() - $3 * interval '1 millisecond' then
             case when r.handler || ': ' || topic ^@ any ($2) then 'overdue' else 'unknown' end
           when blocked_by = 'user' and waiting_since < now() - $5 * interval '1 millisecond' then 'user'
           when queued_at >= now() - $4 * interval '1 millisecond' then null
           when type not in ('event', 'change') or kind = 'subscriber' then 'late'
           when blocked_by = 'later' then null
           -- The delay is over, and the next attempt has not ended yet.
           when blocked_by is null and due_at >= now() - $4 * interval '1 millisecond' and 'postponed' = (
             select outcome from stripe_inbox._attempts where run_id = r.id order by started_at desc limit 1) then null
           else 'late'
         end as why
         from stripe_inbox._unfinished r
         left join stripe_inbox._handlers h on h.livemode = r.livemode and h.name = r.handler
         where r.livemode = $1 and state <> 'dead' and type <> 'chore') judged
       where why is not null order by handler, why, queued_at) oldest`,
    [db.livemode, routes, OVERDUE_MS, LATE_MS, NO_USER_MS],
  );
}

/** The dead runs of one handler that ask the same question, or none. The last three fields are the newest one's. */
export interface DeadRuns {
  handler: string;
  question: Question | null;
  cause: string;
  count: number;
  /** Those that have died since the last alert. */
  untold: number;
  /** Exact, as text. */
  diedAt: string;
  eventId: string | null;
  lastError: string | null;
}

export function deadRuns(db: Database): Promise<DeadRuns[]> {
  return db.query<DeadRuns>(
    `select handler, question, cause, count, untold, finished_at::text as "diedAt", last_error as "lastError",
       (select id from stripe_inbox._events where seq = event_seq) as "eventId"
     from (
       select distinct on (cause) *, count(*) over (partition by cause)::integer as count,
         count(*) filter (where finished_at > coalesce(grew_at, '-infinity')) over (partition by cause)::integer
           as untold
       from (
         select id, livemode, handler, question, event_seq, last_error, finished_at,
           concat_ws(' ', 'dead', coalesce(question, '-'), handler) as cause
         from stripe_inbox._unfinished where livemode = $1 and state = 'dead') dead
       left join stripe_inbox._alerts using (livemode, cause)
       order by cause, finished_at desc, id desc) newest`,
    [db.livemode],
  );
}
