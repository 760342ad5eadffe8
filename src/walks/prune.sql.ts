import type { Database } from "../db/database.js";

export const RETENTION_FUNCTIONS = `
-- Deletes runs with their attempts and steps. One that is running can commit nothing more.
-- A payment keeps how its run ended.
create or replace function stripe_inbox.forget_runs(p_runs bigint[]) returns void language plpgsql as $$
begin
  update stripe_inbox._payments p set run_id = null, state = r.state, reason = r.last_error,
    skipped_by = r.skipped_by,
    user_id = (select user_id from stripe_inbox._run_users where run_id = r.id)
  from stripe_inbox._runs r where p.run_id = any (p_runs) and r.id = any (p_runs) and r.id = p.run_id;
  update stripe_inbox._once set name = null where run_id = any (p_runs);
  delete from stripe_inbox._queue where id = any (p_runs);
  delete from stripe_inbox._held where run_id = any (p_runs);
  delete from stripe_inbox._history where id = any (p_runs);
  delete from stripe_inbox._progress where run_id = any (p_runs);
  delete from stripe_inbox._listed where run_id = any (p_runs);
  delete from stripe_inbox._waits where run_id = any (p_runs);
  delete from stripe_inbox._run_users where run_id = any (p_runs);
  delete from stripe_inbox._attempts where run_id = any (p_runs);
  delete from stripe_inbox._steps where run_id = any (p_runs);
end $$;

-- Deletes all of these events but their ids and twin keys, which keep a late delivery from being handled again.
create or replace function stripe_inbox.forget_events(p_events bigint[]) returns void language plpgsql as $$
begin
  delete from stripe_inbox._bodies where event_seq = any (p_events);
  perform stripe_inbox.forget_runs(array(select id from stripe_inbox._runs where event_seq = any (p_events)));
  update stripe_inbox._events
  set object_id = null, customer_id = null, payment_intent_id = null, email = null, reference = null
  where seq = any (p_events);
end $$;

create or replace function stripe_inbox.erasure_key(p_livemode boolean, p_id text) returns bytea
language sql immutable as $$ select sha256(convert_to(p_livemode::text || p_id, 'UTF8')) $$;

-- Whether an object belongs to someone who was erased after it was created. What they create later is new data.
create or replace function stripe_inbox.is_erased(p_livemode boolean, p_object jsonb) returns boolean
language sql stable as $$
  select exists (
    select from stripe_inbox._erased
    where key = any (array(
        select stripe_inbox.erasure_key(p_livemode, p_object ->> field)
        from unnest(array['id', 'customer', 'customer_account', 'payment_intent']) as field))
      and extract(epoch from erased_at) >= coalesce((p_object ->> 'created')::numeric, 0))
$$;
`;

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
       order by received_at, seq limit 500
     ), over as materialized (
       -- Well beyond the 30 days in which Stripe can list or resend an event.
       select *, received_at < now() - interval '45 days' as expired from batch
       -- Without the offset, each batch would read all finished runs.
       where not exists (
         select from stripe_inbox._runs where event_seq = batch.seq
           and (state not in ('done', 'skipped') or finished_at >= $2) offset 0)
     ), horizon as (
       insert into stripe_inbox._facts as f (livemode, name, value)
       select $1, 'pruned through', extract(epoch from max(received_at))::text from over where whole having count(*) > 0
       on conflict (livemode, name) do update set value = greatest(f.value::float8, excluded.value::float8)::text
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
     from (select array(select id from stripe_inbox._history
       where event_seq is null and livemode = $1 and finished_at < $2 limit 500) as ids offset 0) batch`,
    [db.livemode, cutoff],
  );
  return batch?.pruned ?? 0;
}

/** Folds old hours into one row, so that the totals behind the metrics never fall. */
export async function foldCounts(db: Database): Promise<void> {
  await db.queryAside(
    `with old as (
       delete from stripe_inbox._counts
       where livemode = $1 and hour > 'epoch' and hour < now() - interval '8 days' returning *
     )
     insert into stripe_inbox._counts as c (livemode, hour, handler, outcome, count)
     select $1, 'epoch', handler, outcome, sum(count) from old group by handler, outcome
     on conflict (livemode, hour, handler, outcome) do update set count = c.count + excluded.count`,
    [db.livemode],
  );
}
