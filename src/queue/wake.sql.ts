export const WAIT_FUNCTIONS = `
-- Makes the runs due that wait for news of these customers or objects. It never waits for a lock: a run that is
-- missed looks again by itself.
create or replace function stripe_inbox.wake_runs(p_livemode boolean, p_about text[]) returns void language plpgsql as $$
begin
  update stripe_inbox._runs set ready = true, due_at = now() where id = any (array(
    select id from stripe_inbox._runs
    where id = any (array(select run_id from stripe_inbox._waits where about = any (p_about)))
      and livemode = p_livemode and finished_at is null and token is null and not ready and waits_for is not null and due_at <> 'infinity'
    for no key update skip locked));
end $$;

-- Records what a run waits for. If such news came while its attempt was looking, it looks again at once.
create or replace function stripe_inbox.begin_wait(p_run bigint, p_about text[]) returns void language plpgsql as $$
declare
  v_run stripe_inbox._runs;
begin
  select * into v_run from stripe_inbox._runs where id = p_run;
  insert into stripe_inbox._waits (about, run_id) select unnest(p_about), p_run on conflict do nothing;
  if exists (select from stripe_inbox._events where customer_id = any (p_about) and received_at > v_run.started_at)
    or exists (select from stripe_inbox._runs where task is not null and object_id = any (p_about) and finished_at > v_run.started_at)
  then
    update stripe_inbox._runs set ready = true, due_at = now() where id = p_run;
  end if;
end $$;
`;
