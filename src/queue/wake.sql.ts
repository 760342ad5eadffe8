import type { Database } from "../db/database.js";

export const WAKE_FUNCTIONS = `
-- Makes the runs due that wait for news of these customers or objects. It never waits for a lock: a run that is
-- missed looks again by itself.
create or replace function stripe_inbox.wake_runs(p_livemode boolean, p_about text[]) returns void
language plpgsql as $$
begin
  update stripe_inbox._queue set blocked_by = null, due_at = now() where id = any (array(
    select id from stripe_inbox._queue
    where id = any (array(select run_id from stripe_inbox._waits where about = any (p_about)))
      and livemode = p_livemode and (blocked_by in ('user', 'purchase', 'refresh')) is true
    for no key update skip locked));
end $$;

-- For news that is neither an event nor a finished run. With the lock, a run that is just beginning to wait either
-- is woken here, or sees the news in begin_wait.
create or replace function stripe_inbox.announce(p_livemode boolean, p_about text) returns void
language plpgsql as $$
begin
  -- It does not queue for the lock, or every worker would wait behind it for one that is frozen.
  for v_try in 1..50 loop
    exit when pg_try_advisory_xact_lock(hashtextextended('news stripe_inbox', 0));
    perform pg_sleep(0.01);
  end loop;
  insert into stripe_inbox._facts (livemode, name, value)
  values (p_livemode, 'news of ' || p_about, extract(epoch from clock_timestamp()))
  on conflict (livemode, name) do update set value = excluded.value;
  perform stripe_inbox.wake_runs(p_livemode, array[p_about]);
end $$;

-- Records what a run waits for. If such news came since its attempt began to look, it looks again at once.
create or replace function stripe_inbox.begin_wait(
  p_livemode boolean, p_run bigint, p_about text[], p_since timestamptz)
returns void language plpgsql as $$
begin
  perform pg_advisory_xact_lock_shared(hashtextextended('news stripe_inbox', 0));
  insert into stripe_inbox._waits (about, run_id) select unnest(p_about), p_run on conflict do nothing;
  if exists (select from stripe_inbox._events where customer_id = any (p_about) and received_at > p_since)
    or exists (
      select from stripe_inbox._history where type <> 'event' and object_id = any (p_about) and finished_at > p_since)
    or (select max(to_timestamp(value::float8)) from stripe_inbox._facts
        where livemode = p_livemode and name = any (array(select 'news of ' || unnest(p_about)))) > p_since
  then
    update stripe_inbox._queue set blocked_by = null, due_at = now() where id = p_run;
  end if;
end $$;
`;

export async function announce(db: Database, about: string): Promise<void> {
  await db.query("select stripe_inbox.announce($1, $2)", [db.livemode, about]);
}

/** Lets these runs, and those about these objects, go first. They wait no longer for a page, or for more events. */
export async function markAwaited(db: Database, runIds: string[], objectIds: string[] = []): Promise<void> {
  await db.query(
    `update stripe_inbox._queue set priority = 2, blocked_by = nullif(nullif(blocked_by, 'page'), 'budget')
     where id = any (array(
       select id from stripe_inbox._queue
       where priority < 2 and id = any ($1::bigint[] || array(
         select id from stripe_inbox._queue where type <> 'event' and object_id = any ($2)))
       for no key update skip locked))`,
    [runIds, objectIds],
  );
}
