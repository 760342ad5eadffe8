import type { Database } from "./database.js";

export interface Count {
  /** Empty for deliveries. */
  handler: string;
  outcome: string;
  count: number;
}

export async function addCounts(db: Database, counts: Count[]): Promise<void> {
  await db.query(
    `insert into stripe_inbox._counts as c (livemode, hour, handler, outcome, count)
     select $1, date_trunc('hour', now(), 'UTC'), handler, outcome, count
     from json_to_recordset($2) as (handler text, outcome text, count bigint) order by handler, outcome
     on conflict (livemode, hour, handler, outcome) do update set count = c.count + excluded.count`,
    [db.livemode, JSON.stringify(counts)],
  );
}
