/*
 * Runs that nothing blocks stand in queues: one for each handler, kind of object and priority. Queues take turns, and
 * so do the lanes within each. A lane that is reached through any queue starts its oldest run, but a suspect goes on
 * where it was. The priorities are 0 for usual, 1 for urgent, 2 for awaited and 3 for a suspect.
 *
 * A run must be covered by the worker's routes. Its handler's name is not enough: in a deploy, old and new code can
 * give one name to different handlers.
 */
export const CHOOSE_FUNCTIONS = `
-- Locks up to p_limit free lanes that have a run in this queue. It hops from lane to lane, so a long backlog in one
-- lane costs no more than a short one.
create or replace function stripe_inbox.lock_lanes(
  p_livemode boolean, p_handler text, p_kind text, p_priority smallint, p_routes text[], p_suspects boolean,
  p_after bigint, p_through bigint, p_limit integer)
returns bigint[] language plpgsql set enable_sort = off as $$
begin
  return array(
    with recursive hop (lane, is_start) as (
      select p_after, true
      union all
      select (
        select q.lane from stripe_inbox._queue q
        where q.blocked_by is null and q.livemode = p_livemode and q.handler = p_handler and q.kind = p_kind
          and q.priority = p_priority and q.lane > hop.lane and q.lane <= p_through
          and q.handler || ': ' || q.topic ^@ any (p_routes)
        order by q.lane limit 1), false
      from hop where hop.lane is not null
    )
    select lane from hop
    where case when not is_start and lane is not null
      and (select true from stripe_inbox._held h where h.lane = hop.lane) is null
      and (p_suspects or 3 is distinct from (
        select priority from stripe_inbox._queue q where q.blocked_by is null and q.lane = hop.lane
        order by id limit 1))
      then pg_try_advisory_xact_lock(lane) end
    limit p_limit
  );
end $$;

-- Chooses the runs for one pool, and locks their lanes. p_turns has the queues that waited longest first, each with
-- the lane that it stopped at. With p_suspects, one of the runs may be a suspect.
-- If the pool has a 'spare', it also looks beyond its slots. Where only usual runs of events wait there, it chooses
-- some of them ahead, and leaves that many lanes free. Otherwise a row with no run says that others wait.
create or replace function stripe_inbox.choose_runs(
  p_livemode boolean, p_pool jsonb, p_handlers text[], p_routes text[], p_suspects boolean,
  p_turns text[], p_cursors bigint[], p_only bigint[])
returns table (run_id bigint, run_queue text, run_priority integer, run_place integer, run_ahead boolean)
language plpgsql as $$
declare
  v_free integer := p_pool -> 'free';
  v_reserved integer := p_pool -> 'reserved';
  v_spare integer := p_pool -> 'spare';
  v_queue record;
  v_limit integer;
  v_cursor bigint;
  v_found bigint[];
  v_lanes bigint[] := array(select lane from unnest(p_only) as lane where pg_try_advisory_xact_lock(lane));
  v_queues text[];
  v_priorities integer[] := array_fill(2, array[cardinality(v_lanes)]);
begin
  -- Chores go by how long each has been due. So a worker that starts anew every day reaches them all.
  if p_pool -> 'oldestFirst' = 'true' then
    return query
    select id, null::text, 0, 0, false from (
      select id, lane from stripe_inbox._queue q
      where id = any (array(
        select id from unnest(p_routes) as route, lateral (
          select id from stripe_inbox._queue c
          where type = 'chore' and blocked_by is null and livemode = p_livemode
            and handler = split_part(route, ': ', 1) collate "C" and topic = split_part(route, ': ', 2) collate "C"
            and (select true from stripe_inbox._held h where h.lane = c.lane) is null
          -- More than it needs, since another process may be claiming the first ones.
          order by due_at, id limit 4 * v_free) oldest
        where split_part(route, ': ', 1) = any (p_handlers) and p_only is null))
      order by due_at, id offset 0) due
    where pg_try_advisory_xact_lock(lane) limit v_free;
    return;
  end if;

  -- From the end, because the front of a queue is where finished runs lie until a vacuum.
  for v_queue in
    with recursive queue as (
      (select handler, kind, priority from stripe_inbox._queue
       where blocked_by is null and livemode = p_livemode and p_only is null
       order by 1 desc, 2 desc, 3 desc limit 1)
      union all
      select next.* from queue, lateral (
        select q.handler, q.kind, q.priority from stripe_inbox._queue q
        where q.blocked_by is null and q.livemode = p_livemode
          and (q.handler, q.kind, q.priority) < (queue.handler, queue.kind, queue.priority)
        order by 1 desc, 2 desc, 3 desc limit 1) next
    )
    select *, concat_ws(' ', handler, kind, priority) as name from queue
    where handler = any (p_handlers) and (p_suspects or priority <> 3)
  loop
    v_limit := v_free + case
      when v_spare is null then 0
      when v_queue.priority > 0 or v_queue.kind <> '' then 1
      else coalesce(nullif((p_pool #> array['handlers', v_queue.handler, 'ahead'])::integer, 0) + v_spare, 1) end;
    v_cursor := coalesce(p_cursors[array_position(p_turns, v_queue.name)], 0);
    v_found := stripe_inbox.lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority,
      p_routes, p_suspects, v_cursor, 9223372036854775807, v_limit);
    if cardinality(v_found) < v_limit then
      v_found := v_found || stripe_inbox.lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority,
        p_routes, p_suspects, -9223372036854775807, v_cursor, v_limit - cardinality(v_found));
    end if;
    v_lanes := v_lanes || v_found;
    v_queues := v_queues || array_fill(v_queue.name, array[cardinality(v_found)]);
    v_priorities := v_priorities || array_fill(v_queue.priority::integer, array[cardinality(v_found)]);
  end loop;
  if v_lanes = '{}' then return; end if;

  -- A statement of its own, because only a snapshot taken after the lock shows every claim made before it.
  return query
  with locked as (
    select distinct on (lane) lane, queue, priority, row_number() over (partition by queue order by n)::integer place,
      coalesce(array_position(p_turns, queue), 0) as turn
    from unnest(v_lanes, v_queues, v_priorities) with ordinality as one (lane, queue, priority, n)
    order by lane, priority desc
  ), heads as (
    select locked.*, oldest.*, row_number() over (partition by oldest.suspect order by oldest.id) as nth_suspect
    from locked, lateral (
      select q.id, q.handler, q.priority = 3 as suspect, q.priority = 0 and q.type = 'event' as usual
      from stripe_inbox._queue q
      where q.blocked_by is null and q.lane = locked.lane and (q.livemode = p_livemode) is true
        and q.handler || '' = any (p_handlers) and q.handler || ': ' || q.topic ^@ any (p_routes)
        and (locked.priority <> 3 or q.priority = 3)
      order by q.id limit 1) oldest
    where (select true from stripe_inbox._held h where h.lane = locked.lane) is null
  ), counted as (
    select *, (p_pool #> array['handlers', handler, 'held'])::integer as held,
      (p_pool #> array['handlers', handler, 'room'])::integer as room,
      (p_pool #> array['handlers', handler, 'ahead'])::integer as ahead,
      row_number() over (partition by handler order by priority desc, place, turn) as nth
    from heads where not suspect or (p_suspects and nth_suspect = 1)
  ), ranked as (
    select *, row_number() over (order by held + nth > 1, priority desc, held + nth, turn) as slot
    from counted where nth <= coalesce(room, nth)
  ), placed as (
    select *, slot <= v_free - case
      when held + nth = 1 then 0
      when priority >= 2 then least(v_reserved, 1)
      when priority = 1 then (v_reserved + 1) / 2
      else v_reserved end as has_slot
    from ranked
  ), beyond as (
    select count(*) as lanes, bool_and(usual and priority = 0 and ahead is not null) as may_wait
    from placed where not has_slot and v_spare is not null
  )
  select id, queue, case when suspect then 3 else least(priority, 2) end, place, false from placed where has_slot
  union all (
    select id, queue, 0, place, true from (
      select *, row_number() over (partition by handler order by slot) as nth_ahead
      from placed where not has_slot and (select may_wait from beyond)) waiting
    where nth_ahead <= ahead order by slot limit (select greatest(lanes - v_spare, 0) from beyond))
  union all
  select null, null, null, null, null from beyond where not may_wait;
end $$;
`;
