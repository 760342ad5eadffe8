import type { Database } from "../db/database.js";
import type { FirstPayment } from "../subscribers/access.js";

export interface TrackedSubscription {
  id: string;
  account: string | null;
  customerId: string | null;
  userId: string | null;
  access: boolean;
  firstPayment: FirstPayment | null;
  createdAt: Date;
  /** Null if it gives no access and has no copy. */
  data: unknown;
}

/** Newest first: those of one user, of some customers, those that give access to no known user, or all. */
export function findSubscriptions(
  db: Database,
  { userId, customerIds, ownerless = false }: { userId?: string; customerIds?: string[]; ownerless?: boolean },
  limit: number,
): Promise<TrackedSubscription[]> {
  return db.queryAside<TrackedSubscription>(
    `select id, nullif(account, '') as account, customer_id as "customerId", user_id as "userId", access,
       first_payment as "firstPayment", created_at as "createdAt", coalesce(
         (select data from stripe_inbox._objects
          where (id, kind, livemode, account) = (s.id, 'subscription', $1, s.account)),
         (select jsonb_path_query_first(data, '$.subscriptions[*] ? (@.id == $id)', jsonb_build_object('id', s.id))
          from stripe_inbox._objects where (id, kind, livemode, account) = (s.user_id, 'subscriber', $1, s.account))
       ) as data
     from (
       select * from stripe_inbox._subscribers
       where livemode = $1 and ours and (not $4 or user_id is null and access)
         and ($2::text is null or $2 in (user_id, id) or customer_id = any ($3))
       order by created_at desc, id limit $5) s
     order by created_at desc, id`,
    [db.livemode, userId, customerIds, ownerless, limit],
  );
}

export async function countSubscribers(db: Database): Promise<number> {
  const [row] = await db.queryAside<{ count: number }>(
    "select count(distinct user_id)::integer from stripe_inbox._subscribers where livemode = $1 and access",
    [db.livemode],
  );
  return row?.count ?? 0;
}

/** The ids of the unfinished runs about these objects or users, and of each handler's latest. */
export async function latestRunsAbout(db: Database, ids: string[]): Promise<string[]> {
  const rows = await db.queryAside<{ id: string }>(
    `select id::text from stripe_inbox._queue where type <> 'event' and object_id = any ($2) and livemode = $1
     union
     select max(id)::text from stripe_inbox._runs
     where type <> 'event' and object_id = any ($2) and livemode = $1 group by handler, object_id`,
    [db.livemode, ids],
  );
  return rows.map(({ id }) => id);
}
