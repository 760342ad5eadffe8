import type { JsonObject } from "../util/json.js";
import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import type { NewRun } from "../receive/store.sql.js";
import type { ObjectKey } from "./objects.sql.js";
import { PRIORITY } from "../queue/choose.sql.js";
import type { HeldRun } from "../queue/run.js";

/** The refreshes of one kind in one account. */
export interface Burst {
  kind: string;
  account: string | null;
}

/** With fewer refreshes of one kind waiting, they are fetched singly within seconds. */
export const BURST = 50;
/** A parked refresh comes back by itself after this long, in case its pager has died. */
export const PARKED_FOR = "interval '2 minutes'";

const OF_BURST = `livemode = $1 and task ? 'follows' and coalesce(task ->> 'kind', '') collate "C" = $2 and account is not distinct from $3`;
/** A refresh is offered to one pager only. */
const WAITING = `ready and handler = $4 and ${OF_BURST} and not task ? 'pagedBy' and task -> 'search' <> 'true'`;
const isBurst = (condition: string): string =>
  `exists (select from stripe_inbox._runs where ${condition} offset ${BURST - 1})`;
/** Urgent refreshes wait for pages only when they are a burst themselves. */
const MAY_BE_PARKED = `${WAITING} and priority <= case when ${isBurst(`${WAITING} and priority = ${PRIORITY.urgent}`)}
  then ${PRIORITY.urgent} else ${PRIORITY.usual} end`;
const PARKED_BY = "state = 'pending' and task ? 'parked' and task -> 'pagedBy' = to_jsonb($1::bigint)";
const UNPARK = "ready = true, due_at = now(), task = task - 'parked'";

/** Queues the pager's run, if a burst is waiting and it has no unfinished one. Resolves to whether it did. */
export async function queuePager(db: Database, { kind, account }: Burst, run: NewRun): Promise<boolean> {
  const queued = await db.query(
    `insert into stripe_inbox._runs (livemode, handler, lane, account, object_id, task, priority)
     select $1, $4, stripe_inbox.lane_of($1, $5), $3, $6, $7, ${PRIORITY.awaited}
     where not exists (select from stripe_inbox._runs where task is not null and object_id = $6 and ${OF_BURST} and finished_at is null)
       and ${isBurst(MAY_BE_PARKED)}
     returning id`,
    [db.livemode, kind, account, run.handler, run.lane, run.objectId, storableJson(run.task)],
  );
  return queued.length > 0;
}

export interface Parked {
  /** How many have no copy, and how many no known Checkout Session. */
  uncopied: number;
  unlinked: number;
  /** When the oldest one's event happened, in Unix seconds. */
  since: number | null;
}

/**
 * Sets the waiting refreshes aside for this pager. No later event can merge into them, so each was queued before any
 * page that is asked for from now on.
 */
export function parkRefreshes(db: Database, pager: HeldRun, { kind, account }: Burst): Promise<Parked> {
  const ofObject = "id = parked.object_id and livemode = $1 and account = coalesce($3, '')";
  return db.one<Parked>(
    `with parked as (
       update stripe_inbox._runs set ready = false, due_at = now() + ${PARKED_FOR}, merge_key = null,
         task = task || jsonb_build_object('parked', true, 'pagedBy', $5::bigint)
       where id = any (array(select id from stripe_inbox._runs where ${MAY_BE_PARKED} limit 50000 for no key update skip locked))
       returning object_id, event_seq, created_at
     )
     select extract(epoch from min(coalesce((select created_at from stripe_inbox._events where seq = event_seq), created_at)))::float8 as since,
       count(*) filter (where not exists (select from stripe_inbox._objects where ${ofObject}))::integer as uncopied,
       count(*) filter (where not exists (select from stripe_inbox._links where ${ofObject} and name = 'session'))::integer as unlinked
     from parked`,
    [db.livemode, kind, account, pager.handler, pager.id],
    60_000,
  );
}

/** Renews the parking of the refreshes that still wait for this pager, also where it has run out. Resolves to how many. */
export async function keepParked(db: Database, pager: HeldRun): Promise<number> {
  const waiting = `from stripe_inbox._runs where livemode = $3 and ${PARKED_BY} and priority < ${PRIORITY.awaited}`;
  const { count } = await db.one<{ count: number }>(
    `with parked as materialized (
       select id, true as expiring ${waiting} and ready
       union all
       select id, due_at < now() + ${PARKED_FOR} / 2 ${waiting} and not ready
     ), kept as (
       update stripe_inbox._runs set ready = false, due_at = now() + ${PARKED_FOR} where id = any (array(
         select id from stripe_inbox._runs where id = any (array(select id from parked where expiring)) and (${PARKED_BY}) is true
         for no key update skip locked))
     )
     select count(*)::integer from stripe_inbox.hold_run($1, $2), parked`,
    [pager.id, pager.token, db.livemode],
    60_000,
  );
  return count;
}

/** Saves how far a pager has come. */
export async function savePager(db: Database, pager: HeldRun, progress: object): Promise<void> {
  await db.query(
    "update stripe_inbox._runs set task = task || jsonb_build_object('pages', $3::jsonb) where id = $1 and token = $2",
    [pager.id, pager.token, storableJson(progress)],
  );
}

/** The database's time, exactly. */
export async function timeNow(db: Database): Promise<string> {
  return (await db.one<{ now: string }>("select to_json(now()) as now")).now;
}

/** Gives the objects of a page to the parked refreshes that wait for them, and lets those go. Resolves to how many. */
export async function handOutPage(
  db: Database,
  pager: HeldRun,
  { objects, askedAt, expanded }: { objects: JsonObject[]; askedAt: string; expanded: string[] },
): Promise<number> {
  const served = await db.query(
    `with listed as materialized (
       select distinct on (about.id) about.id, page.data
       from stripe_inbox.hold_run($1, $2), json_array_elements($3) as page (data), lateral (
         select id from stripe_inbox._runs where task is not null and object_id = page.data ->> 'id' offset 0) about
     ), served as (
       -- "is true" keeps it off the index of waiting runs, which a burst fills before the statistics know.
       update stripe_inbox._runs set ${UNPARK}
       where id = any (array(select id from listed)) and (${PARKED_BY}) is true
       returning id
     )
     insert into stripe_inbox._listed (run_id, asked_at, expanded, data)
     select id, $4, $5, data from listed where id = any (array(select id from served))
     on conflict (run_id) do update set asked_at = excluded.asked_at, expanded = excluded.expanded, data = excluded.data returning run_id`,
    [pager.id, pager.token, storableJson(objects), askedAt, expanded],
  );
  return served.length;
}

/** What no page has brought is fetched singly. */
export async function unparkRefreshes(db: Database, pager: HeldRun): Promise<void> {
  await db.query(
    `update stripe_inbox._runs set ${UNPARK} where livemode = $2 and not ready and ${PARKED_BY}`,
    [pager.id, db.livemode],
    60_000,
  );
}

/**
 * What a page has brought for this refresh, unless the copy has been written since the page was asked for: of two
 * reads that overlap, nobody can tell which is newer. The caller holds the object's lane, so none is under way.
 */
export async function takeListed(
  db: Database,
  run: HeldRun,
  { kind, id, account }: ObjectKey,
  expanded: string[],
): Promise<{ data: JsonObject; askedAt: string } | undefined> {
  const [listed] = await db.query<{ data: JsonObject; askedAt: string }>(
    `with taken as (delete from stripe_inbox._listed where run_id = $5 returning *)
     select data, to_json(asked_at) as "askedAt" from taken where expanded @> $6 and not exists (
       select from stripe_inbox._objects where livemode = $1 and kind = $2 and id = $3 and account = $4 and fetched_at > asked_at)`,
    [db.livemode, kind, id, account ?? "", run.id, expanded],
  );
  return listed;
}
