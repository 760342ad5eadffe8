import type { Database } from "../db/database.js";
import type { Count } from "../monitor/counts.sql.js";

export type RecentCount = Count & { hoursAgo: number };

/** The counts of the current hour and the 23 before it. */
export function recentCounts(db: Database): Promise<RecentCount[]> {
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

export function serverFacts(db: Database): Promise<{ version: number; fsync: string; now: number }> {
  return db.one(
    `select current_setting('server_version_num')::integer / 10000 as version, current_setting('fsync') as fsync,
       1000 * extract(epoch from clock_timestamp())::float8 as now`,
  );
}

export interface Past {
  /** When the first handler was seen. */
  startedAt: Date | null;
  /** A handler of this code that the code which does the chores has lacked for over an hour. */
  unserved: string | null;
  lastEventAt: Date | null;
  /** In the seven days up to the last event, counted up to 1,000. */
  eventsInLastWeek: number;
}

export async function readPast(db: Database, routeKeys: string[]): Promise<Past> {
  const [past] = await db.queryAside<Past>(
    `select (select min(first_seen_at) from stripe_inbox._routes where livemode = $1) as "startedAt",
       (select min(handler) from stripe_inbox._routes
        where livemode = $1 and handler || ': ' || topic ^@ any ($2) and not handler ^@ 'stripe-inbox:'
          and absent_since < now() - interval '1 hour') as unserved,
       last.at as "lastEventAt",
       (select count(*)::integer from (
          select from stripe_inbox._events where livemode = $1 and received_at > last.at - interval '7 days'
          limit 1000) week) as "eventsInLastWeek"
     from (select max(received_at) as at from stripe_inbox._events where livemode = $1) last`,
    [db.livemode, routeKeys],
  );
  return past ?? { startedAt: null, unserved: null, lastEventAt: null, eventsInLastWeek: 0 };
}
