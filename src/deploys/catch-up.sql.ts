import type { Database } from "../db/database.js";
import type { NewRun } from "../queue/run.js";
import type { Source } from "../receive/store.sql.js";
import type { HandlerSet } from "../routing/routes.js";
import { storableJson } from "../util/text.js";

export interface RoutedEvent {
  seq: string;
  /** Exact, as text. */
  receivedAt: string;
  receivedMs: number;
  source: Source;
  twin: boolean;
  /** Null once the event has been erased. */
  body: string | null;
}

/**
 * The sets that have routed events without a route that was already known, oldest first, each with the time of the
 * first such event. It looks at these routes or, with none, at all that are remembered.
 */
export function findLackingSets(
  db: Database,
  routeKeys: string[] | null,
): Promise<(HandlerSet & { since: string; sinceAt: Date })[]> {
  return db.query(
    `select sets.id, route_keys as "routeKeys", received_at::text as since, received_at as "sinceAt"
     from stripe_inbox._handler_sets sets, lateral (
       select received_at from stripe_inbox._routings
       where handler_set = sets.id and received_at >= (
         select min(added_at) from stripe_inbox._routes
         where livemode = $1 and stripe_inbox.is_remembered(absent_since)
           and not handler || ': ' || topic ^@ any (sets.route_keys)
           and ($2::text[] is null or handler || ': ' || topic ^@ any ($2)))
       order by received_at limit 1) missed
     where sets.livemode = $1 order by received_at`,
    [db.livemode, routeKeys],
  );
}

/** One batch, oldest first. */
export function eventsRoutedBy(db: Database, setId: string, since: string): Promise<RoutedEvent[]> {
  return db.query<RoutedEvent>(
    `select r.event_seq::text as seq, r.received_at::text as "receivedAt", e.source,
       1000 * extract(epoch from r.received_at)::float8 as "receivedMs",
       exists (
         select from stripe_inbox._originals o
         where o.twin_key = e.twin_key and o.livemode = e.livemode and o.event_seq <> e.seq) as twin,
       (select body from stripe_inbox._bodies where event_seq = e.seq)
     from (
       select * from stripe_inbox._routings where handler_set = $1 and received_at >= $2
       order by received_at, event_seq limit 200) r
     left join stripe_inbox._events e on e.seq = r.event_seq
     order by r.received_at, r.event_seq`,
    [setId, since],
  );
}

/** Moves events to the set `to`, which only one process can, and queues their runs. Resolves to how many. */
export async function reroute(
  db: Database,
  { from, to }: { from: string; to: HandlerSet },
  events: { seq: string; receivedAt: string; runs: NewRun[] }[],
): Promise<number> {
  const { count } = await db.one<{ count: number }>(
    `with added as (
       insert into stripe_inbox._handler_sets (id, livemode, route_keys) values ($3, $1, $4) on conflict do nothing
     ), moved as (
       update stripe_inbox._routings r set handler_set = $3
       from json_to_recordset($5) as given (seq bigint, "receivedAt" timestamptz, runs json)
       where r.handler_set = $2 and r.received_at = given."receivedAt" and r.event_seq = given.seq
       returning given.seq, given.runs
     )
     select stripe_inbox.queue_missing_runs($1, array_agg(seq order by seq), array_agg(runs order by seq)) as count
     from moved`,
    [db.livemode, from, to.id, to.routeKeys, storableJson(events)],
  );
  return count;
}

/** Deletes one batch. Resolves to how many. */
export async function pruneRoutings(db: Database, cutoff: Date): Promise<number> {
  const pruned = await db.queryAside(
    `delete from stripe_inbox._routings where ctid = any (array(
       select old.ctid from stripe_inbox._handler_sets sets,
         lateral (
           select ctid from stripe_inbox._routings where handler_set = sets.id and received_at < $2
           order by received_at limit 5000) old
       where sets.livemode = $1))
     returning event_seq`,
    [db.livemode, cutoff],
  );
  return pruned.length;
}
