import type { Database } from "../db/database.js";
import { PRIORITY } from "../queue/choose.sql.js";
import { ERROR_GROUP } from "./failures.sql.js";

/** How the error of a run starts that stopped because of that. A person's retry lets such a run go on. */
export const STEPS_CHANGED = "The steps have changed.";

/** Makes a run due now, with a whole retry budget. It is no longer a suspect, which would pass older runs. */
export const REOPEN = `state = 'pending', ready = true, due_at = now(), finished_at = null, alert_due_at = null,
  attempts_before_retry = r.attempts, failures = 0, waits_for = null, waiting_since = null,
  priority = least(r.priority, ${PRIORITY.awaited}),
  steps_accepted_at = case when r.state = 'dead' and r.last_error ^@ '${STEPS_CHANGED}' then now() else r.steps_accepted_at end`;

export interface RetryFilter {
  runId?: string;
  eventId?: string;
  handler?: string;
  /** As `failureGroups` names it. */
  group?: string;
  /** Leave the runs that are waiting to retry anyway. */
  deadOnly?: boolean;
}

/** Retries dead runs, and hurries those that wait to retry. Their finished steps stay finished. Resolves to how many. */
export async function retryRuns(
  db: Database,
  { runId, eventId, handler, group, deadOnly = false }: RetryFilter,
): Promise<number> {
  const retried = await db.queryAside(
    `update stripe_inbox._runs r set ${REOPEN}
     where livemode = $1 and (state = 'dead' or (not $6 and state = 'pending' and not ready and (attempts > 0 or waits_for is not null)))
       and ($2::bigint is null or id = $2)
       and ($3::text is null or id in (
         select about.id from stripe_inbox._events e
         join stripe_inbox._runs about on about.event_seq = e.seq or (about.task is not null and about.object_id = e.object_id)
         where e.id = $3 and e.livemode = $1))
       and ($4::text is null or handler = $4)
       and ($5::text is null or ${ERROR_GROUP} = $5)
     returning id`,
    [db.livemode, runId, eventId, handler, group, deadOnly],
  );
  return retried.length;
}

/** Makes the runs that have had no attempt due now, and also these. Resolves to how many that is. */
export async function makeRunsDue(db: Database, alsoIds: string[]): Promise<number> {
  const hurried = await db.query(
    `update stripe_inbox._runs set ready = true
     where livemode = $1 and state = 'pending' and (attempts = 0 or id = any ($2)) returning id`,
    [db.livemode, alsoIds],
  );
  return hurried.length;
}

/** A paused handler's runs are queued and not started. Resolves to false if no such handler has been seen. */
export async function setPaused(db: Database, handler: string, paused: boolean): Promise<boolean> {
  const values = [db.livemode, handler, paused];
  const flag = "update stripe_inbox._handlers set paused = $3 where livemode = $1 and name = $2";
  // Parked runs are out of the way of claiming. Workers park those that come later.
  const park =
    "update stripe_inbox._runs set ready = false, due_at = 'infinity' where livemode = $1 and handler = $2 and ready";
  const unpark = `update stripe_inbox._runs set ready = true, due_at = now()
    where livemode = $1 and handler = $2 and state = 'pending' and not ready and due_at = 'infinity'`;

  const [known] = await db.queryAside("select from stripe_inbox._handlers where livemode = $1 and name = $2", [
    db.livemode,
    handler,
  ]);
  if (known) await db.execute(db.inline(`${flag}; ${paused ? park : unpark}`, values));
  return known !== undefined;
}
