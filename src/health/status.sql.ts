import type { Count } from "../monitor/counts.sql.js";
import type { Database } from "../db/database.js";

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
export function handlerLoads(db: Database, longWaitMs = 0): Promise<HandlerLoad[]> {
  return db.queryAside<HandlerLoad>(
    `select coalesce(h.name, r.handler) as handler, coalesce(h.paused, false) as paused,
       count(*) filter (where state = 'running')::integer as running,
       count(*) filter (where state = 'pending' and not failing)::integer as waiting,
       count(*) filter (where state = 'pending' and failing)::integer as retrying,
       count(*) filter (where state = 'pending' and waits_for = 'user' and waiting_since < now() - $2 * interval '1 millisecond')::integer as "withoutUser",
       count(*) filter (where state = 'dead')::integer as dead,
       min(due_at) filter (where state = 'pending' and due_at <= now()) as "dueSince"
     from (select name, paused from stripe_inbox._handlers where livemode = $1) h
     full join (
       select handler, state, due_at, waits_for, waiting_since, has_failed as failing from stripe_inbox._unfinished
       where livemode = $1 and type <> 'chore'
     ) r on r.handler = h.name
     group by 1, 2 order by 1`,
    [db.livemode, longWaitMs],
  );
}

/** The counts of the current hour and the 23 before it. */
export function recentCounts(db: Database): Promise<(Count & { hoursAgo: number })[]> {
  return db.queryAside(
    `select floor(extract(epoch from now() - hour) / 3600)::integer as "hoursAgo", handler, outcome, count::float8
     from stripe_inbox._counts where livemode = $1 and hour > now() - interval '24 hours'`,
    [db.livemode],
  );
}

export function totalCounts(db: Database): Promise<Count[]> {
  return db.queryAside(
    "select handler, outcome, sum(count)::float8 as count from stripe_inbox._counts where livemode = $1 group by 1, 2",
    [db.livemode],
  );
}

export interface ChoreReport {
  name: string;
  endedAt: Date | null;
  count: number | null;
  error: string | null;
}

export async function lastReceivedAt(db: Database): Promise<Date | null> {
  const [last] = await db.queryAside<{ at: Date | null }>(
    "select max(received_at) as at from stripe_inbox._events where livemode = $1",
    [db.livemode],
  );
  return last?.at ?? null;
}

export function serverFacts(db: Database): Promise<{ version: number; fsync: string; now: number }> {
  return db.one(
    `select current_setting('server_version_num')::integer / 10000 as version, current_setting('fsync') as fsync,
       1000 * extract(epoch from clock_timestamp())::float8 as now`,
  );
}

export interface Past {
  /** When the first handler was seen. */
  startedAt: Date | null;
  /** How far recovery has come. */
  recoveredThrough: Date | null;
  /** In the seven days up to the last event, counted up to 1,000. */
  eventsInLastWeek: number;
}

export async function readPast(db: Database): Promise<Past | undefined> {
  const [past] = await db.queryAside<Past>(
    `select (select min(first_seen_at) from stripe_inbox._routes where livemode = $1) as "startedAt",
       (select count(*)::integer from (
          select from stripe_inbox._events where livemode = $1
            and received_at > (select max(received_at) from stripe_inbox._events where livemode = $1) - interval '7 days'
          limit 1000) week) as "eventsInLastWeek"`,
    [db.livemode],
  );
  return past;
}
