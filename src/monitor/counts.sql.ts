import type { Database } from "../db/database.js";

export interface Count {
  /** Empty for deliveries. */
  handler: string;
  outcome: string;
  count: number;
}

/** What has become of the deliveries that seem to be Stripe's. */
export interface Refusals {
  /** Refused since the last one that was accepted. */
  inARow: number;
  /** How often refusals began again after an accepted one. */
  relapses: number;
  reason: string | null;
  refusedAt: Date | null;
  acceptedAt: Date | null;
}

/** Adds what one process has seen since it last saved. Another process may have saved something newer. */
export async function addCounts(db: Database, counts: Count[], seen: Refusals | undefined): Promise<void> {
  await db.query(
    `with refusals as (
       insert into stripe_inbox._refusals as r (livemode, in_a_row, relapses, reason, refused_at, accepted_at)
       select $1::boolean, $2::integer, $3::integer, $4::text, $5::timestamptz, $6::timestamptz where $2 is not null
       on conflict (livemode) do update set
         in_a_row = case when $6 >= r.refused_at then 0 else r.in_a_row end
           + case when r.accepted_at > $5 then 0 else $2 end,
         relapses = case when $5 > r.refused_at + interval '1 hour' then 0 else r.relapses end
           + greatest($3, coalesce($5 > r.accepted_at and r.in_a_row = 0, false)::integer),
         reason = coalesce($4, r.reason), refused_at = greatest(r.refused_at, $5),
         accepted_at = greatest(r.accepted_at, $6)
     )
     insert into stripe_inbox._counts as c (livemode, hour, handler, outcome, count)
     select $1, date_trunc('hour', now(), 'UTC'), handler, outcome, count
     from json_to_recordset($7) as (handler text, outcome text, count bigint) order by handler, outcome
     on conflict (livemode, hour, handler, outcome) do update set count = c.count + excluded.count`,
    [
      db.livemode,
      seen?.inARow,
      seen?.relapses,
      seen?.reason,
      seen?.refusedAt,
      seen?.acceptedAt,
      JSON.stringify(counts),
    ],
  );
}

export async function readRefusals(db: Database): Promise<Refusals | undefined> {
  const [refusals] = await db.queryAside<Refusals>(
    `select in_a_row as "inARow", relapses, reason, refused_at as "refusedAt", accepted_at as "acceptedAt"
     from stripe_inbox._refusals where livemode = $1`,
    [db.livemode],
  );
  return refusals;
}
