import type { Database } from "../db/database.js";
import type { Chore } from "../queue/chores.sql.js";
import type { JsonObject } from "../util/json.js";

/** The known accounts, null for the key's own, that have no chore of this topic yet. */
export async function accountsWithoutChores(db: Database, topic: string): Promise<(string | null)[]> {
  const rows = await db.query<{ account: string | null }>(
    `select nullif(account, '') as account from (
       select account from stripe_inbox._accounts where livemode = $1
       except
       select coalesce(account, '') from stripe_inbox._queue
       where livemode = $1 and merge_key is not null and type = 'chore' and topic = $2) missing
     order by 1 nulls first`,
    [db.livemode, topic],
    60_000,
  );
  return rows.map(({ account }) => account);
}

/** Ends their rest, in every account. */
export async function wakeChores(db: Database, handler: string, topic: string): Promise<void> {
  await db.query(
    `select stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._queue
       where livemode = $1 and merge_key is not null and handler = $2 and topic = $3 and blocked_by = 'schedule'))`,
    [db.livemode, handler, topic],
  );
}

/** The places of this chore in every version of the application, each with the routes that it was done for. */
export function placesOfAllVersions(
  db: Database,
  { handler, kind, account }: Chore,
): Promise<{ routeKeys: string[]; place: JsonObject }[]> {
  return db.query(
    `select route_keys as "routeKeys", task as place from stripe_inbox._handler_sets sets
     join stripe_inbox._queue q on q.livemode = $1 and q.merge_key = left(encode(sha256(convert_to(
       array_to_json(array[$2, 'chore ' || sets.id || ';', $3, $4])::text, 'UTF8')), 'hex'), 32)::uuid
     where sets.livemode = $1`,
    [db.livemode, handler, kind, account],
  );
}

/** How a scheduled chore stands, over all its lists and readable accounts. */
export interface ChoreState {
  name: string;
  /** The start of the least recent whole pass, leaving out quiet accounts if it can. Null while a list has had none. */
  lastCheckedAt: Date | null;
  /** The same in the quiet accounts. One that has woken is among them until its next pass. */
  quietCheckedAt: Date | null;
  /** The same for all. A list with no pass counts from when it was scheduled, and a long rest does not count. */
  uncheckedSince: Date;
  count: number | null;
  error: string | null;
  /** The earliest time since which one has been due, and has not got on. */
  waitingSince: Date | null;
  /** How far recovery has come in the key's own account or, if it has none, in the one that is furthest behind. */
  through: Date | null;
}

/** Of the version that has last scheduled any, which need not be the one that asks. */
export function choreReports(db: Database, longestRestSeconds: number): Promise<ChoreState[]> {
  return db.queryAside<ChoreState>(
    `select substr(handler, length('stripe-inbox:') + 1) as name,
       case when every(checked_at is not null)
         then coalesce(min(checked_at) filter (where not is_quiet), max(checked_at)) end as "lastCheckedAt",
       min(checked_at) filter (where is_quiet) as "quietCheckedAt",
       min(case when checked_at >= quiet_since then least(now(), checked_at + $2 * interval '1 second')
         else greatest(coalesce(checked_at, created_at), woke_at) end) as "uncheckedSince",
       sum((task ->> 'count')::integer)::integer as count, min(last_error) as error,
       min(coalesce(waiting_since, created_at)) filter (where coalesce(waiting_since, created_at) <= now())
         as "waitingSince",
       to_timestamp(coalesce(min((task ->> 'through')::float8) filter (where account is null),
         min((task ->> 'through')::float8) filter (where not is_quiet))) as through
     from stripe_inbox._unfinished left join stripe_inbox._accounts using (livemode, account),
       to_timestamp((task ->> 'checkedAt')::float8) as checked_at,
       lateral (select (checked_at >= quiet_since or checked_at < woke_at) is true as is_quiet) rest
     where livemode = $1 and type = 'chore' and blocked_by is distinct from 'pause' and topic ^@ ('chore ' || coalesce(
       (select value from stripe_inbox._facts where livemode = $1 and name = 'scheduled set'), ''))
     group by handler order by handler`,
    [db.livemode, longestRestSeconds],
  );
}

/** Deletes the chores of versions that have long been gone, and the old failures of the others. */
export async function pruneChores(db: Database, routes: string[]): Promise<void> {
  await db.queryAside(
    `with chores as (
       select id,
         not handler || ': ' || topic ^@ any ($2) and token is null and due_at < now() - interval '30 days' as gone
       from stripe_inbox._queue where livemode = $1 and merge_key is not null and type = 'chore'
     ), failures as (
       delete from stripe_inbox._attempts
       where run_id = any (array(select id from chores where not gone)) and started_at < now() - interval '30 days'
     )
     select stripe_inbox.forget_runs(array(select id from chores where gone))`,
    [db.livemode, routes],
  );
}
