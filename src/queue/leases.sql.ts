import type { Database } from "../db/database.js";
import type { HeldRun } from "./run.js";

/** Extends leases, and returns the tokens that are still current. It never waits for a lock. */
export async function renewLeases(db: Database, runs: HeldRun[], leaseMs: number): Promise<Set<string>> {
  const rows = await db.query<{ token: string }>(
    `with ours as (
       select id, lane, token from stripe_inbox._queue where id = any ($1) and token = any ($2)
     ), renewed as (
       update stripe_inbox._held set lease_until = now() + $3 * interval '1 millisecond'
       where lane = any (array(
         select lane from stripe_inbox._held
         where lane = any (array(select lane from ours)) and run_id = any (array(select id from ours))
         for no key update skip locked))
     )
     select token from ours`,
    [runs.map((run) => run.id), runs.map((run) => run.token), leaseMs],
  );
  return new Set(rows.map((row) => row.token));
}

/** Takes over the runs whose lease has run out. The new token shuts their old worker out. */
export function rescueRuns(db: Database, leaseMs: number): Promise<HeldRun[]> {
  return db.query<HeldRun>(
    `with lapsed as materialized (
       select q.id, h.lane from stripe_inbox._held h, lateral (
         select id from stripe_inbox._queue where id = h.run_id and livemode = $1 for update skip locked) q
       where h.lease_until < now() for update of h skip locked
     ), leases as (
       update stripe_inbox._held set lease_until = now() + $2 * interval '1 millisecond'
       where lane = any (array(select lane from lapsed))
     ), rescued as (
       update stripe_inbox._queue set token = gen_random_uuid() where id = any (array(select id from lapsed))
       returning *
     )
     select id::text, token, type, handler, lane::text, priority = 3 as suspect, coalesce(failures, 0) as failures,
       coalesce(attempts, 0) + 1 as attempts, coalesce(attempts - attempts_before_retry, 0) + 1 as spent,
       (select id from stripe_inbox._events where seq = event_seq) as "eventId"
     from rescued left join stripe_inbox._progress on run_id = id`,
    [db.livemode, leaseMs],
  );
}
