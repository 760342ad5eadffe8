import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import type { NewRun, Source } from "../receive/store.sql.js";
import { REMEMBERED, ROUTE_KEY, type HandlerSet } from "../routing/routes.sql.js";

const BATCH = 200;

/** For each handler set, the oldest event that it routed without a route that was already known. `$2` picks the routes. */
const OLDEST_MISSED = `
  select sets.id, sets.route_keys, missed.received_at
  from stripe_inbox._handler_sets sets, lateral (
    select received_at from stripe_inbox._routings
    where handler_set = sets.id and received_at >= (
      select min(first_seen_at) from stripe_inbox._routes route
      where livemode = $1 and ${REMEMBERED} and not ${ROUTE_KEY} ^@ any (sets.route_keys)
        and ($2::text[] is null or ${ROUTE_KEY} ^@ any ($2)))
    order by received_at limit 1) missed
  where sets.livemode = $1`;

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

/** The sets that have routed events without some of these routes, each with the time of the oldest such event. */
export function findLackingSets(db: Database, routeKeys: string[]): Promise<(HandlerSet & { since: string })[]> {
  return db.query(
    `select id, route_keys as "routeKeys", received_at::text as since from (${OLDEST_MISSED}) missed order by received_at`,
    [db.livemode, routeKeys],
  );
}

/** When the oldest event arrived that a handler, also an absent one, has yet to catch up on. */
export async function oldestAwaitingCatchUp(db: Database): Promise<Date | null> {
  const { oldest } = await db.one<{ oldest: Date | null }>(
    `select min(received_at) as oldest from (${OLDEST_MISSED}) missed`,
    [db.livemode, null],
  );
  return oldest;
}

/** One batch, oldest first. */
export function eventsRoutedBy(db: Database, setId: string, since: string): Promise<RoutedEvent[]> {
  return db.query<RoutedEvent>(
    `select r.event_seq::text as seq, r.received_at::text as "receivedAt", 1000 * extract(epoch from r.received_at)::float8 as "receivedMs", e.source,
       exists (select from stripe_inbox._originals o where o.twin_key = e.twin_key and o.livemode = e.livemode and o.event_seq <> e.seq) as twin,
       (select body from stripe_inbox._bodies where event_seq = e.seq)
     from (select * from stripe_inbox._routings where handler_set = $1 and received_at >= $2 order by received_at, event_seq limit ${BATCH}) r
     left join stripe_inbox._events e on e.seq = r.event_seq
     order by r.received_at, r.event_seq`,
    [setId, since],
  );
}

/**
 * Moves events from the set `from` to `to`, and queues their runs on behalf of the set `by`. Only one process can move
 * an event, so its runs are queued once. Resolves to how many runs that is.
 */
export async function reroute(
  db: Database,
  sets: { from: string; to: HandlerSet; by: string },
  events: { seq: string; receivedAt: string; runs: NewRun[] }[],
): Promise<number> {
  const queued = await db.query(
    `with added as (
       insert into stripe_inbox._handler_sets (id, livemode, route_keys) values ($3, $1, $4) on conflict do nothing
     ), moved as (
       update stripe_inbox._routings r set handler_set = $3
       from json_to_recordset($6) as given (seq bigint, "receivedAt" timestamptz, runs json)
       where r.handler_set = $2 and r.received_at = given."receivedAt" and r.event_seq = given.seq
       returning given.seq, given.runs
     )
     insert into stripe_inbox._runs (livemode, handler_set, event_seq, handler, lane, account, object_id, customer_id, task, merge_key, priority)
     select $1, $5, e.seq, r.handler, stripe_inbox.lane_of($1, r.lane), case when r.task is null then e.account else r.account end,
       coalesce(r."objectId", e.object_id), e.customer_id, r.task, r."mergeKey", coalesce(r.priority, 0)
     from moved join stripe_inbox._events e on e.seq = moved.seq,
       json_to_recordset(moved.runs) as r (handler text, lane text, "objectId" text, account text, task jsonb, "mergeKey" uuid, priority smallint)
     -- A replay may have been quicker.
     where r.task is not null or not exists (select from stripe_inbox._runs where event_seq = e.seq and handler = r.handler and task is null)
     order by r."mergeKey", e.seq
     on conflict (merge_key, livemode) where merge_key is not null do nothing
     returning id`,
    [db.livemode, sets.from, sets.to.id, sets.to.routeKeys, sets.by, storableJson(events)],
  );
  return queued.length;
}

/** Deletes one batch. Resolves to how many. */
export async function pruneRoutings(db: Database, cutoff: Date): Promise<number> {
  const pruned = await db.queryAside(
    `delete from stripe_inbox._routings where ctid = any (array(
       select old.ctid from stripe_inbox._handler_sets sets,
         lateral (select ctid from stripe_inbox._routings where handler_set = sets.id and received_at < $2 order by received_at limit 5000) old
       where sets.livemode = $1))
     returning event_seq`,
    [db.livemode, cutoff],
  );
  return pruned.length;
}
