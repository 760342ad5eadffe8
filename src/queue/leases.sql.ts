import type { Database } from "../db/database.js";
import type { HeldRun } from "./run.js";

/** Extends leases, and returns the tokens that are still current. It never waits for a lock. */
export async function renewLeases(
  db: Database,
  running: HeldRun[],
  ended: HeldRun[],
  leaseMs: number,
): Promise<Set<string>> {
  const runs = [...running, ...ended];
  const rows = await db.query<{ token: string }>(
    `with ours as (
       select id, lane, token from stripe_inbox._queue where id = any ($1) and token = any ($2)
     ), renewed as (
       update stripe_inbox._held set lease_until = now() + $3 * interval '1 millisecond',
         ahead = ahead and run_id <> all ($4)
       where lane = any (array(
         select lane from stripe_inbox._held
         where lane = any (array(select lane from ours)) and run_id = any (array(select id from ours))
         for no key update skip locked))
     )
     select token from ours`,
    [runs.map((run) => run.id), runs.map((run) => run.token), leaseMs, running.map((run) => run.id)],
  );
  return new Set(rows.map((row) => row.token));
}

/**
 * Records that a run which was claimed ahead has started, so that a crash from now on is in its history. It throws if
 * the run has been lost meanwhile, as in an erasure.
 */
export async function markStarted(db: Database, run: HeldRun): Promise<void> {
  await db.query(
    `with started as (
       update stripe_inbox._held set ahead = false where lane = (
         select lane from stripe_inbox._queue where id = $1 and token = $2 for key share))
     select stripe_inbox.hold_run($1, $2)`,
    [run.id, run.token],
  );
  run.ahead = false;
}

/**
 * Takes over the runs whose lease has run out. The new token shuts their old worker out.
 * One that was claimed ahead may have started, and even have caused the crash. It becomes urgent (1), so that it goes
 * on at once and is not claimed ahead again.
 */
export function rescueRuns(db: Database, leaseMs: number): Promise<HeldRun[]> {
  return db.query<HeldRun>(
    `with lapsed as materialized (
       select q.id, h.lane, h.ahead from stripe_inbox._held h, lateral (
         select id from stripe_inbox._queue where id = h.run_id and livemode = $1 for update skip locked) q
       where h.lease_until < now() for update of h skip locked
     ), leases as (
       update stripe_inbox._held set lease_until = now() + $2 * interval '1 millisecond'
       where lane = any (array(select lane from lapsed))
     ), rescued as (
       update stripe_inbox._queue set token = gen_random_uuid(),
         priority = greatest(priority, (id in (select id from lapsed where ahead))::integer)
       where id = any (array(select id from lapsed))
       returning *
     )
     select id::text, token, type, handler, lane::text, priority = 3 as suspect, coalesce(failures, 0) as failures,
       coalesce(attempts, 0) + 1 as attempts, coalesce(attempts - attempts_before_retry, 0) + 1 as spent,
       id in (select id from lapsed where ahead) as ahead,
       (select id from stripe_inbox._events where seq = event_seq) as "eventId"
     from rescued left join stripe_inbox._progress on run_id = id`,
    [db.livemode, leaseMs],
  );
}
