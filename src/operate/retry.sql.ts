import type { Database } from "../db/database.js";

export interface RetryFilter {
  runId?: string;
  /** Or the id of a payment or of a run, as `dismiss` takes it. */
  eventId?: string;
  handler?: string;
  /** As `failureGroups` names it. Each name of a handler has its own groups. */
  group?: string;
  /** Leave the runs that are waiting to retry anyway. */
  deadOnly?: boolean;
}

/** Retries dead runs, and hurries those that wait to. Finished steps stay finished. Resolves to how many. */
export async function retryRuns(
  db: Database,
  { runId, eventId, handler, group, deadOnly = false }: RetryFilter,
): Promise<number> {
  const [retried] = await db.queryAside<{ count: number }>(
    `select cardinality(stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._unfinished r
       where livemode = $1 and type <> 'chore'
         and (state = 'dead' or (not $6 and blocked_by is not null and (attempts > 0 or waits_for is not null)))
         and ($2::bigint is null or id = $2)
         and ($3::text is null or $3 = r.id::text or ($3 = r.object_id and $3 !~ '^[0-9]+$') or exists (
           select from stripe_inbox._events e
           where e.id = $3 and e.livemode = $1
             and (r.event_seq = e.seq or (r.type <> 'event' and r.object_id in (
               e.object_id, case when e.type ^@ 'invoice_payment.' then e.payment_intent_id end)))))
         and ($4::text is null or handler = $4
           or ($5::text is null and handler = any (stripe_inbox.names_of($1, $4, true))))
         and ($5::text is null or stripe_inbox.error_group(last_error) = $5)))) as count`,
    [db.livemode, runId, eventId, handler, group, deadOnly],
  );
  return retried?.count ?? 0;
}

/** Makes the runs that have had no attempt due now, and also these. Resolves to how many that is. */
export async function makeRunsDue(db: Database, alsoIds: string[]): Promise<number> {
  const hurried = await db.query(
    `update stripe_inbox._queue set blocked_by = null, due_at = now() where token is null and id in (
       select id from stripe_inbox._unfinished
       where livemode = $1 and type <> 'chore' and state = 'pending' and (attempts = 0 or id = any ($2)))
     returning id`,
    [db.livemode, alsoIds],
  );
  return hurried.length;
}

/**
 * A paused handler's runs are queued and not started, under any of its names. Workers block those that come later.
 */
export async function setPaused(db: Database, handler: string, paused: boolean): Promise<void> {
  // Two statements in one transaction, so that the second sees every run that a worker has blocked before the first.
  await db.execute(
    db.inline(
      `update stripe_inbox._handlers set paused = $3
       where livemode = $1 and name = any (stripe_inbox.names_of($1, $2, true));
       update stripe_inbox._queue
       set blocked_by = case when $3 then 'pause' end, due_at = case when $3 then 'infinity' else now() end
       where livemode = $1 and handler = any (stripe_inbox.names_of($1, $2, true)) and type <> 'chore'
         and case when $3 then blocked_by is null and token is null else blocked_by = 'pause' end`,
      [db.livemode, handler, paused],
    ),
  );
}
