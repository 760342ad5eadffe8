import { routeKeyOfRun } from "../routing/routes.sql.js";

/*
 * Ready runs stand in queues: one for each handler, kind of object and priority. Queues take turns, and so do the
 * lanes within each. A lane that is reached through any queue starts its oldest run, but a suspect goes on where it was.
 */

/** Urgent: a customer is probably waiting for it. Awaited: one certainly is. Suspect: it was running in a process that crashed. */
export const PRIORITY = { usual: 0, urgent: 1, awaited: 2, suspect: 3 } as const;

/** Slots of one worker that some handlers share. */
export interface Pool {
  free: number;
  /** The last slots are for a handler that holds none, and some of them for runs that have priority. */
  reserved: number;
  /** `max` counts the runs of all processes. */
  handlers: Record<string, { held: number; max?: number }>;
}

/** As the index `runs_by_queue` has it. */
const KIND = `coalesce(r.task ->> 'kind', '') collate "C"`;

/** The name alone is not enough: in a deploy, old and new code can give one name to different handlers. */
export function isTaken(run: string, routes = "p_routes"): string {
  return `${routeKeyOfRun(run)} ^@ any (${routes})`;
}

const NEXT_LANE = (after: string): string => `(
        select r.lane from stripe_inbox._runs r
        where r.ready and r.livemode = p_livemode and r.handler = p_handler and ${KIND} = p_kind and r.priority = p_priority
          and r.lane > ${after} and r.lane <= p_through and ${isTaken("r")}
        order by r.lane limit 1)`;

const LAST_QUEUE = (condition: string): string => `(
        select r.handler, ${KIND} as kind, r.priority from stripe_inbox._runs r
        where r.ready and r.livemode = p_livemode and ${condition}
        order by 1 desc, 2 desc, 3 desc limit 1)`;

export const QUEUE_FUNCTIONS = `
-- Locks up to p_limit free lanes that have a run in this queue. It hops from lane to lane, so a long backlog in one
-- lane costs no more than a short one.
create or replace function stripe_inbox.lock_lanes(
  p_livemode boolean, p_handler text, p_kind text, p_priority smallint, p_routes text[], p_suspects boolean,
  p_after bigint, p_through bigint, p_limit integer)
returns bigint[] language plpgsql set enable_sort = off as $$
begin
  return array(
    with recursive hop (lane) as (
      ${NEXT_LANE("p_after")}
      union all
      select ${NEXT_LANE("hop.lane")} from hop where hop.lane is not null
    )
    select lane from hop
    where case when lane is not null
      and (select true from stripe_inbox._runs r where r.lane = hop.lane and r.state = 'running') is null
      and (p_suspects or ${PRIORITY.suspect} is distinct from (
        select priority from stripe_inbox._runs r where r.ready and r.livemode = p_livemode and r.lane = hop.lane order by id limit 1))
      then pg_try_advisory_xact_lock(lane) end
    limit p_limit
  );
end $$;

-- Chooses the runs for one pool, and locks their lanes. p_turns has the queues that waited longest first, each with
-- the lane that it stopped at. With p_suspects, one of the runs may be a suspect.
create or replace function stripe_inbox.choose_runs(
  p_livemode boolean, p_pool jsonb, p_handlers text[], p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[], p_only bigint[])
returns table (run_id bigint, run_queue text, run_priority integer, run_place integer) language plpgsql as $$
declare
  v_free integer := p_pool -> 'free';
  v_reserved integer := p_pool -> 'reserved';
  v_queue record;
  v_cursor bigint;
  v_found bigint[];
  v_lanes bigint[] := array(select lane from unnest(p_only) as lane where pg_try_advisory_xact_lock(lane));
  v_queues text[];
  v_priorities integer[] := array_fill(${PRIORITY.awaited}, array[cardinality(v_lanes)]);
begin
  -- From the end, because the front of a queue is where finished runs lie until a vacuum.
  for v_queue in
    with recursive queue as (
      ${LAST_QUEUE("p_only is null")}
      union all
      select next.* from queue, lateral ${LAST_QUEUE(`(r.handler, ${KIND}, r.priority) < (queue.handler, queue.kind, queue.priority)`)} next
    )
    select *, concat_ws(' ', handler, kind, priority) as name from queue
    where handler = any (p_handlers) and (p_suspects or priority <> ${PRIORITY.suspect})
  loop
    v_cursor := coalesce(p_cursors[array_position(p_turns, v_queue.name)], 0);
    v_found := stripe_inbox.lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority, p_routes, p_suspects,
      v_cursor, 9223372036854775807, v_free);
    if cardinality(v_found) < v_free then
      v_found := v_found || stripe_inbox.lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority, p_routes, p_suspects,
        -9223372036854775807, v_cursor, v_free - cardinality(v_found));
    end if;
    v_lanes := v_lanes || v_found;
    v_queues := v_queues || array_fill(v_queue.name, array[cardinality(v_found)]);
    v_priorities := v_priorities || array_fill(v_queue.priority::integer, array[cardinality(v_found)]);
  end loop;
  if v_lanes = '{}' then return; end if;

  -- A statement of its own, because only a snapshot taken after the lock shows every claim made before it.
  return query
  with locked as (
    select distinct on (lane) lane, queue, priority, row_number() over (partition by queue order by n)::integer as place,
      coalesce(array_position(p_turns, queue), 0) as turn
    from unnest(v_lanes, v_queues, v_priorities) with ordinality as one (lane, queue, priority, n)
    order by lane, priority desc
  ), heads as (
    select locked.*, oldest.*, row_number() over (partition by oldest.suspect order by oldest.id) as nth_suspect
    from locked, lateral (
      select r.id, r.handler, r.priority = ${PRIORITY.suspect} as suspect from stripe_inbox._runs r
      where r.ready and r.livemode = p_livemode and r.lane = locked.lane and r.handler || '' = any (p_handlers) and ${isTaken("r")}
        and (locked.priority <> ${PRIORITY.suspect} or r.priority = ${PRIORITY.suspect})
      order by r.id limit 1) oldest
    where (select true from stripe_inbox._runs other where other.lane = locked.lane and other.state = 'running') is null
  ), counted as (
    select *, (p_pool #> array['handlers', handler, 'held'])::integer as held, (p_pool #> array['handlers', handler, 'room'])::integer as room,
      row_number() over (partition by handler order by priority desc, place, turn) as nth
    from heads where not suspect or (p_suspects and nth_suspect = 1)
  ), ranked as (
    select *, row_number() over (order by held + nth > 1, priority desc, held + nth, turn) as slot from counted where nth <= coalesce(room, nth)
  )
  select id, queue, case when suspect then ${PRIORITY.suspect} else least(priority, ${PRIORITY.awaited}) end, place from ranked
  where slot <= v_free - case when held + nth = 1 then 0 when priority >= ${PRIORITY.awaited} then least(v_reserved, 1)
    when priority = ${PRIORITY.urgent} then (v_reserved + 1) / 2 else v_reserved end;
end $$;
`;
