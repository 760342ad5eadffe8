import type { Database } from "../db/database.js";

/** An erased customer of whom something has arrived since. */
export interface Leftover {
  customerId: string;
  isDeleted: boolean;
  /** One of their events, to find them by later. */
  seq: string;
}

/**
 * Looks at the events received from `since` on, or from the first erasure, and at those of `seqs`. Also resolves to
 * the time to go on from, which leaves room for commits that are under way.
 */
export function findLeftovers(
  db: Database,
  since: string | null,
  seqs: string[],
): Promise<{ found: Leftover[]; through: string | null }> {
  return db.one(
    `with start as (select coalesce($2::timestamptz, (select min(erased_at) from stripe_inbox._erased)) as time),
     arrived as materialized (
       select seq, type, coalesce(customer_id, object_id) as id from stripe_inbox._events
       where livemode = $1 and received_at >= (select time from start)
       union
       select seq, type, coalesce(customer_id, object_id) from stripe_inbox._events where seq = any ($3)
     ), found as (
       select id as "customerId", max(seq)::text as seq,
         bool_or(erased.is_deleted or type like '%customer.deleted') as "isDeleted"
       from arrived join stripe_inbox._erased erased on erased.key = stripe_inbox.erasure_key($1, id)
       group by id
     ), noted as (
       update stripe_inbox._erased set is_deleted = true
       where not is_deleted and key = any (array(
         select stripe_inbox.erasure_key($1, "customerId") from found where "isDeleted"))
     )
     select (select coalesce(json_agg(found), '[]') from found) as found,
       case when time is not null then to_json(now() - interval '1 minute') end as through
     from start`,
    [db.livemode, since, seqs],
    60_000,
  );
}
