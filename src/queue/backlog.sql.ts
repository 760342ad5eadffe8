import type { Database } from "../db/database.js";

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
    `select handler, handler || ': ' || topic ^@ any ($3) as taken, count(*)::integer, extract(epoch from now() - min(since))::integer as seconds
     from stripe_inbox._unfinished, coalesce(lease_until, case when attempts = 0 and waits_for is null then created_at else due_at end) as since
     where livemode = $1 and type <> 'chore' and due_at < now() + interval '1 minute' and since < now() - $2 * interval '1 millisecond'
       and handler not in (select name from stripe_inbox._handlers where livemode = $1 and paused)
     group by 1, 2 order by 1, 2`,
    [db.livemode, ms, routes],
  );
}
