import { plannedOnce } from "./planning.js";

export const running = `
-- Ends attempts. One whose token is no longer current changes nothing.
create function stripe_inbox.settle_runs(p_outcomes json) returns void language plpgsql as $$
begin
  with held as (
    select o.*, r.attempts, r.started_at
    from json_to_recordset(p_outcomes) as o (
      id bigint, token uuid, outcome text, state text, delay_ms float8, error text, stack text)
    join stripe_inbox._runs r on r.id = o.id and r.token = o.token
    -- The strongest row lock, which waits for a commit that has already passed the fence.
    for update of r
  ), recorded as (
    insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error, stack)
    select id, attempts, started_at, outcome, error, stack from held
  )
  update stripe_inbox._runs r set
    state = h.state, token = null, lease_until = null, last_error = h.error,
    attempts = r.attempts - (h.outcome = 'released')::integer,
    failures = r.failures + (h.outcome in ('failed', 'crashed'))::integer,
    ready = h.state = 'pending' and h.delay_ms = 0,
    due_at = now() + h.delay_ms * interval '1 millisecond',
    alert_due_at = case when h.state = 'dead' then now() end,
    finished_at = case when h.state <> 'pending' then now() end
  from held h where r.id = h.id;
end $$;

-- Locks up to p_limit lanes that have a ready run and no running one. It hops from lane to lane, so a long
-- backlog in one lane costs no more than a short one.
create function stripe_inbox.lock_lanes(p_livemode boolean, p_handlers text[], p_after bigint, p_through bigint, p_limit integer)
returns bigint[] language plpgsql as $$
begin
  return array(
    with recursive hop (lane) as (
      (select r.lane from stripe_inbox._runs r
       where r.ready and r.livemode = p_livemode and r.lane > p_after and r.lane <= p_through and r.handler = any (p_handlers)
       order by r.lane limit 1)
      union all
      select (select r.lane from stripe_inbox._runs r
              where r.ready and r.livemode = p_livemode and r.lane > hop.lane and r.lane <= p_through and r.handler = any (p_handlers)
              order by r.lane limit 1)
      from hop where hop.lane is not null
    )
    select lane from hop
    where case when not exists (select from stripe_inbox._runs r where r.lane = hop.lane and r.state = 'running')
      then pg_try_advisory_xact_lock(lane) end
    limit p_limit
  );
end $$;

-- Settles what a worker has finished and claims its next runs, from the lanes after p_cursor and round again,
-- or from the lanes in p_only.
create function stripe_inbox.exchange_runs(
  p_livemode boolean, p_outcomes json, p_handlers text[], p_limit integer, p_cursor bigint, p_lease_ms integer,
  p_only bigint[])
returns table (run json, body text) language plpgsql ${plannedOnce} as $$
declare
  v_lanes bigint[];
  v_paused text[];
begin
  perform stripe_inbox.settle_runs(p_outcomes);
  if p_limit = 0 then return; end if;

  update stripe_inbox._runs set ready = true where id = any (array(
    select id from stripe_inbox._runs
    where livemode = p_livemode and state = 'pending' and not ready and due_at <= now()
    order by due_at limit 500 for no key update skip locked));

  -- The lock makes a resume wait, so that it sees every run that is parked here.
  v_paused := array(select name from stripe_inbox._handlers where livemode = p_livemode and paused for share);
  for round in 1..20 loop
    if p_only is not null then
      v_lanes := array(select lane from unnest(p_only) as lane where pg_try_advisory_xact_lock(lane) limit p_limit);
    else
      v_lanes := stripe_inbox.lock_lanes(p_livemode, p_handlers, p_cursor, 9223372036854775807, p_limit);
      if cardinality(v_lanes) < p_limit then
        v_lanes := v_lanes
          || stripe_inbox.lock_lanes(p_livemode, p_handlers, -9223372036854775807, p_cursor, p_limit - cardinality(v_lanes));
      end if;
    end if;
    exit when v_paused = '{}';

    -- The runs of paused handlers are parked as they are met, so that no later claim has to step over them.
    update stripe_inbox._runs set ready = false, due_at = 'infinity'
    where ready and livemode = p_livemode and lane = any (v_lanes) and handler = any (v_paused);
    exit when not found;
  end loop;

  -- A statement of its own, because only a snapshot taken after the lock shows every claim made before it.
  -- The attempt is counted here, so a handler that kills its process still runs out of attempts.
  return query
  with claimed as (
    update stripe_inbox._runs r set
      state = 'running', ready = false, token = gen_random_uuid(), attempts = r.attempts + 1, merge_key = null,
      started_at = now(), lease_until = now() + p_lease_ms * interval '1 millisecond'
    where r.finished_at is null and r.id = any (array(
      select (select oldest.id from stripe_inbox._runs oldest
              where oldest.ready and oldest.livemode = p_livemode and oldest.lane = locked.lane 
                and oldest.handler = any (p_handlers) and oldest.handler <> all (v_paused)
              order by oldest.id limit 1)
      from unnest(v_lanes) as locked (lane)
      where not exists (select from stripe_inbox._runs other where other.lane = locked.lane and other.state = 'running')))
    returning r.*
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'lane', c.lane::text, 'handler', c.handler,
      'attempts', c.attempts, 'spent', c.attempts - c.forgiven, 'failures', c.failures,
      'eventId', e.id, 'trace', e.trace, 'redone', c.redone,
      'account', c.account, 'objectId', c.object_id, 'task', c.task,
      'steps', (select json_agg(array[s.name, s.result]) from stripe_inbox._steps s where s.run_id = c.id)),
    (select b.body from stripe_inbox._bodies b where b.event_seq = c.event_seq)
  from claimed c left join stripe_inbox._events e on e.seq = c.event_seq
  order by c.lane <= p_cursor, c.lane; -- The last lane is the next cursor.
end $$;
`;
