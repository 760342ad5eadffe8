import type { Database } from "./database.js";
import type { Subject } from "./reports/subject.js";

/** Well beyond the 30 days in which Stripe can list or resend an event. */
const KEEP_IDS_DAYS = 45;
const BATCH = 500;

/**
 * Looks at one batch of the events received before `cutoff`, after the event `after`. It forgets those whose runs all
 * ended well before then, and deletes the ids that are old enough. Null when there are no more.
 */
export async function pruneEvents(
  db: Database,
  cutoff: Date,
  after: string | null,
): Promise<{ last: string; pruned: number } | null> {
  const [batch] = await db.queryAside<{ last: string | null; pruned: number }>(
    `with batch as materialized (
       select seq, received_at, twin_key, exists (select from stripe_inbox._bodies where event_seq = seq) as whole
       from stripe_inbox._events
       where livemode = $1 and received_at < $2
         and ($3::text is null or (received_at >= split_part($3, '/', 1)::timestamptz
           and (received_at, seq) > (split_part($3, '/', 1)::timestamptz, split_part($3, '/', 2)::bigint)))
       order by received_at, seq limit ${BATCH}
     ), over as materialized (
       select *, received_at < now() - interval '${KEEP_IDS_DAYS} days' as expired from batch
       where not exists (select from stripe_inbox._runs where event_seq = batch.seq and (state not in ('done', 'skipped') or finished_at >= $2))
     ), ids as (
       delete from stripe_inbox._events where seq = any (array(select seq from over where expired and not whole))
     ), twin_keys as (
       delete from stripe_inbox._originals o using over
       where o.twin_key = over.twin_key and o.livemode = $1 and o.event_seq = over.seq and expired and not whole
     )
     select (select received_at || '/' || seq from batch order by received_at desc, seq desc limit 1) as last,
       (select count(*)::integer from over where whole) as pruned,
       stripe_inbox.forget_events(array(select seq from over where whole))`,
    [db.livemode, cutoff, after],
  );
  return batch?.last ? { last: batch.last, pruned: batch.pruned } : null;
}

/** Deletes one batch of the finished runs that no event caused. Resolves to how many. */
export async function pruneLoneRuns(db: Database, cutoff: Date): Promise<number> {
  const [batch] = await db.queryAside<{ pruned: number }>(
    `select cardinality(ids) as pruned, stripe_inbox.forget_runs(ids)
     from (select array(select id from stripe_inbox._runs
       where event_seq is null and livemode = $1 and state in ('done', 'skipped') and finished_at < $2 limit ${BATCH}) as ids offset 0) batch`,
    [db.livemode, cutoff],
  );
  return batch?.pruned ?? 0;
}

/** Folds old hours into one row, so that the totals behind the metrics never fall. */
export async function foldCounts(db: Database): Promise<void> {
  await db.queryAside(
    `with old as (
       delete from stripe_inbox._counts where livemode = $1 and hour > 'epoch' and hour < now() - interval '8 days' returning *
     )
     insert into stripe_inbox._counts as c (livemode, hour, handler, outcome, count)
     select $1, 'epoch', handler, outcome, sum(count) from old group by handler, outcome
     on conflict (livemode, hour, handler, outcome) do update set count = c.count + excluded.count`,
    [db.livemode],
  );
}

/** All that is stored about someone. */
interface Traces {
  /** Of the customers and their objects. */
  ids: string[];
  events: string[];
  runs: string[];
  unfinished: number;
  copies: number;
  /** Those that have not ended. */
  subscriptions: number;
  email: string | null;
}

export async function findTraces(db: Database, { customerIds, email }: Subject): Promise<Traces | undefined> {
  const [traces] = await db.queryAside<Traces>(
    `with own (id) as (
       select unnest($2::text[]) collate "C"
       union select unnest(array[object_id, payment_intent_id]) from stripe_inbox._events where livemode = $1 and (customer_id = any ($2) or email = $3)
       union select unnest(array[id, data ->> 'payment_intent']) from stripe_inbox._objects where livemode = $1 and (customer_id = any ($2) or email = $3)
     ), ids (id) as (
       -- Refunds and disputes name no customer, but a payment.
       select id from own where id is not null
       union select object_id from stripe_inbox._events
         where livemode = $1 and customer_id is null and object_id is not null and payment_intent_id = any (array(select id from own))
       union select id from stripe_inbox._objects where livemode = $1 and kind in ('refund', 'dispute') and data ->> 'payment_intent' in (select id from own)
     ), events as (
       select seq from stripe_inbox._events
       where livemode = $1 and (customer_id = any ($2) or email = $3 or object_id = any (array(select id from ids)))
     ), runs as (
       select id, state from stripe_inbox._runs
       where event_seq = any (array(select seq from events)) or (task is not null and livemode = $1 and object_id = any (array(select id from ids)))
     )
     select array(select id from ids) as ids, array(select seq::text from events) as events, array(select id::text from runs) as runs,
       (select count(*)::integer from runs where state not in ('done', 'skipped')) as unfinished,
       (select count(*)::integer from stripe_inbox._objects where livemode = $1 and id in (select id from ids)) as copies,
       (select count(*)::integer from stripe_inbox.subscriptions
        where livemode = $1 and customer_id = any ($2) and status not in ('canceled', 'incomplete_expired')) as subscriptions,
       $3 as email`,
    [db.livemode, customerIds, email],
  );
  return traces;
}

/** In this order: first no refresh may write, then those under way have ended, and only then do the copies go. */
export async function eraseTraces(db: Database, { ids, events, runs, email }: Traces): Promise<void> {
  await db.queryAside(
    `insert into stripe_inbox._erased (key) select stripe_inbox.erasure_key($1, id) from unnest($2::text[]) as id
     on conflict (key) do update set erased_at = now()`,
    [db.livemode, ids],
  );
  await db.queryAside("select stripe_inbox.forget_runs($1)", [runs]);
  await db.queryAside(
    `with results as (
       update stripe_inbox._once set result = null, owner = null
       where run_id = any ($3) or owner = any (array(select stripe_inbox.erasure_key($1, name) from unnest($2::text[] || $5::text) as name))
     ), copies as (
       delete from stripe_inbox._objects where livemode = $1 and id = any ($2)
     )
     select stripe_inbox.forget_events($4)`,
    [db.livemode, ids, runs, events, email],
  );
}
