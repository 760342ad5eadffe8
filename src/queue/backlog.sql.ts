import type { Database } from "../db/database.js";
import { routeKeyOfRun } from "../routing/routes.sql.js";

export interface Overdue {
  handler: string;
  /** Whether the given routes cover these runs. */
  taken: boolean;
  count: number;
  /** How long the oldest has waited. */
  seconds: number;
}

/** By handler, the runs that should have started, or been rescued, more than `ms` ago. */
export function findOverdue(db: Database, ms: number, routes: string[]): Promise<Overdue[]> {
  return db.queryAside<Overdue>(
    `select handler, ${routeKeyOfRun("waiting")} ^@ any ($3) as taken, count(*)::integer, extract(epoch from now() - min(since))::integer as seconds
     from (
       -- A run that Stripe's rate limit keeps putting off has had no attempt, and has waited since it was made.
       select handler, account, task, event_seq, case when attempts = 0 and waits_for is null then created_at else due_at end as since from stripe_inbox._runs
       where livemode = $1 and (ready or (state = 'pending' and not ready and due_at < now() + interval '1 minute'))
       union all
       select handler, account, task, event_seq, lease_until from stripe_inbox._runs where livemode = $1 and state = 'running'
     ) waiting
     where since < now() - $2 * interval '1 millisecond'
       and handler not in (select name from stripe_inbox._handlers where livemode = $1 and paused)
     group by 1, 2 order by 1, 2`,
    [db.livemode, ms, routes],
  );
}
