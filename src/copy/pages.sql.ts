import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import type { JsonObject } from "../util/json.js";
import { storableJson } from "../util/text.js";
import type { ObjectKey } from "./objects.sql.js";

/** The refreshes of one kind in one account. */
export interface Burst {
  kind: string;
  account: string | null;
}

/** With fewer refreshes of one kind waiting, they are fetched singly within seconds. */
export const BURST = 50;

/**
 * Up to which priority the waiting refreshes are a burst, or null if they are none. Urgent ones (1) wait for pages only
 * when they are a burst themselves. Those that a pager has been offered do not count.
 */
export async function priorityOfBurst(db: Database, { kind, account }: Burst): Promise<number | null> {
  const { priority } = await db.one<{ priority: number | null }>(
    `select case when sum(count) filter (where level = 1) >= $4 then 1 when sum(count) >= $4 then 0 end as priority
     from unnest(array[0, 1]) as level, lateral (
       select count(*) from (
         select from stripe_inbox._queue
         where blocked_by is null and livemode = $1 and handler = 'stripe-inbox:refresh' and kind = $2
           and priority = level and token is null and account is not distinct from $3
           and not task ? 'pager' and task -> 'search' is distinct from 'true'
         limit $4) waiting) counted
     where level = 0 or count >= $4`,
    [db.livemode, kind, account, BURST],
  );
  return priority;
}

export interface Blocked {
  /** How many have no copy, and how many no known Checkout Session. */
  uncopied: number;
  unlinked: number;
  /** When the oldest one's event happened, in Unix seconds. */
  since: number | null;
}

/**
 * Blocks the waiting refreshes for a page: for two minutes, in case the pager dies. No later event can merge into
 * them, so each was queued before any page that is asked for from now on. Those that lay too deep in the list for an
 * earlier pager are offered again once twice as many wait, since more pages are then worth reading.
 */
export async function blockForPages(db: Database, pager: HeldRun & Burst): Promise<Blocked> {
  return db.one<Blocked>(
    `with waiting as materialized (
       select id, coalesce((task ->> 'pagedWith')::integer, 0) as paged_with from stripe_inbox._queue q
       where blocked_by is null and livemode = $1 and handler = 'stripe-inbox:refresh' and kind = $2
         and priority <= $4 and token is null and account is not distinct from $3
         and task -> 'search' is distinct from 'true'
         and not exists (select from stripe_inbox._listed where run_id = q.id offset 0)
       limit 50000 for no key update skip locked
     ), blocked as (
       update stripe_inbox._queue
       set blocked_by = 'page', due_at = now() + interval '2 minutes', merge_key = null,
         task = task || jsonb_build_object('pager', $5::bigint, 'pagedWith', (select count(*) from waiting))
       where id = any (array(select id from waiting where 2 * paged_with <= (select count(*) from waiting)))
       returning object_id, event_seq, created_at
     )
     select
       extract(epoch from min(coalesce(
         (select created_at from stripe_inbox._events where seq = event_seq), created_at)))::float8 as since,
       count(*) filter (where not exists (
         select from stripe_inbox._objects
         where id = blocked.object_id and livemode = $1 and account = coalesce($3, '')))::integer as uncopied,
       count(*) filter (where not exists (
         select from stripe_inbox._links
         where id = blocked.object_id and livemode = $1 and account = coalesce($3, '') and name = 'session'
       ))::integer as unlinked
     from blocked`,
    [db.livemode, pager.kind, pager.account, (await priorityOfBurst(db, pager)) ?? 0, pager.id],
    60_000,
  );
}

/** Renews the block of the refreshes that still wait for a page, also where it has run out. Resolves to how many. */
export async function keepBlocked(db: Database, pager: HeldRun & Burst): Promise<number> {
  const { count } = await db.one<{ count: number }>(
    `with waiting as materialized (
       select id, due_at from (
         select * from stripe_inbox._queue where livemode = $3 and blocked_by = 'page' and kind = $4
         union all
         select * from stripe_inbox._queue q
         where blocked_by is null and livemode = $3 and handler = 'stripe-inbox:refresh' and kind = $4 and priority < 2
           and task -> 'pager' = to_jsonb($1::bigint) and token is null
           and not exists (select from stripe_inbox._listed where run_id = q.id)
           and not exists (select from stripe_inbox._progress where run_id = q.id)) runs
       where account is not distinct from $5
     ), kept as (
       update stripe_inbox._queue set blocked_by = 'page', due_at = now() + interval '2 minutes' where id = any (array(
         select id from stripe_inbox._queue
         where id = any (array(select id from waiting where due_at < now() + interval '1 minute'))
           and (token is null and priority < 2 and coalesce(blocked_by, 'page') = 'page') is true
         for no key update skip locked))
     )
     select count(*)::integer from stripe_inbox.hold_run($1, $2), waiting`,
    [pager.id, pager.token, db.livemode, pager.kind, pager.account],
    60_000,
  );
  return count;
}

/** The database's time, exactly. */
export async function timeNow(db: Database): Promise<string> {
  return (await db.one<{ now: string }>("select to_json(now()) as now")).now;
}

/** Gives the objects of a page to the refreshes that wait for them, and lets those go. Resolves to how many. */
export async function handOutPage(
  db: Database,
  pager: HeldRun & Burst,
  { objects, askedAt, expanded }: { objects: JsonObject[]; askedAt: string; expanded: string[] },
): Promise<number> {
  const served = await db.query(
    `with listed as materialized (
       select distinct on (about.id) about.id, page.data
       from stripe_inbox.hold_run($1, $2), json_array_elements($3) as page (data), lateral (
         select id from stripe_inbox._queue where type <> 'event' and object_id = page.data ->> 'id' offset 0) about
     ), served as (
       -- "is true" keeps it off the index of blocked runs, which a burst fills before the statistics know.
       update stripe_inbox._queue set blocked_by = null, due_at = now()
       where id = any (array(select id from listed))
         and (blocked_by = 'page' and livemode = $6 and kind = $7 and account is not distinct from $8) is true
       returning id
     )
     insert into stripe_inbox._listed (run_id, asked_at, expanded, data)
     select id, $4, $5, data from listed where id = any (array(select id from served))
     on conflict (run_id) do update set asked_at = excluded.asked_at, expanded = excluded.expanded, data = excluded.data
     returning run_id`,
    [pager.id, pager.token, storableJson(objects), askedAt, expanded, db.livemode, pager.kind, pager.account],
  );
  return served.length;
}

/** What no page has brought is fetched singly. */
export async function stopWaitingForPages(db: Database, { kind, account }: Burst): Promise<void> {
  await db.query(
    `update stripe_inbox._queue set blocked_by = null, due_at = now()
     where livemode = $1 and blocked_by = 'page' and kind = $2 and account is not distinct from $3`,
    [db.livemode, kind, account],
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
       select from stripe_inbox._objects
       where livemode = $1 and kind = $2 and id = $3 and account = $4 and fetched_at > asked_at)`,
    [db.livemode, kind, id, account ?? "", run.id, expanded],
  );
  return listed;
}
