import type { Database } from "./database.js";
import { plannedOnce } from "./planning.js";
import { ABSENCE_DAYS, ROUTE_KEY, routeKeyOfRun } from "./routes.js";
import type { ClaimedRun, Ended } from "./runs.js";
import { outcomesJson } from "./settle.js";

/** The name alone is not enough: in a deploy, old and new code can give one name to different handlers. */
function takes(run: string, handlers = "p_handlers", routes = "p_routes"): string {
  return `${run}.handler = any (${handlers}) and ${routeKeyOfRun(run)} ^@ any (${routes})`;
}

export const CLAIM_FUNCTIONS = `
-- Locks up to p_limit lanes that have a ready run and no running one. It hops from lane to lane, so a long
-- backlog in one lane costs no more than a short one.
create or replace function stripe_inbox.lock_lanes(p_livemode boolean, p_handlers text[], p_routes text[], p_after bigint, p_through bigint, p_limit integer)
returns bigint[] language plpgsql as $$
begin
  return array(
    with recursive hop (lane) as (
      (select r.lane from stripe_inbox._runs r
       where r.ready and r.livemode = p_livemode and r.lane > p_after and r.lane <= p_through and ${takes("r")}
       order by r.lane limit 1)
      union all
      select (select r.lane from stripe_inbox._runs r
              where r.ready and r.livemode = p_livemode and r.lane > hop.lane and r.lane <= p_through and ${takes("r")}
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
create or replace function stripe_inbox.settle_and_claim_runs(
  p_livemode boolean, p_outcomes json, p_handlers text[], p_routes text[], p_limit integer, p_cursor bigint,
  p_lease_ms integer, p_only bigint[])
returns table (run json, body text) language plpgsql ${plannedOnce} as $$
declare
  v_lanes bigint[];
  v_paused text[];
  v_renames_until timestamptz;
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
      v_lanes := stripe_inbox.lock_lanes(p_livemode, p_handlers, p_routes, p_cursor, 9223372036854775807, p_limit);
      if cardinality(v_lanes) < p_limit then
        v_lanes := v_lanes
          || stripe_inbox.lock_lanes(p_livemode, p_handlers, p_routes, -9223372036854775807, p_cursor, p_limit - cardinality(v_lanes));
      end if;
    end if;
    exit when v_paused = '{}';

    -- The runs of paused handlers are parked as they are met, so that no later claim has to step over them.
    update stripe_inbox._runs set ready = false, due_at = 'infinity'
    where ready and livemode = p_livemode and lane = any (v_lanes) and handler = any (v_paused);
    exit when not found;
  end loop;

  if v_lanes = '{}' then return; end if;

  -- While a handler that this code lacks is remembered, one of ours may be its other name.
  select max(coalesce(absent_since, 'infinity')) + interval '${ABSENCE_DAYS} days' into v_renames_until
  from stripe_inbox._routes route where livemode = p_livemode and not ${ROUTE_KEY} ^@ any (p_routes);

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
                and ${takes("oldest")} and oldest.handler <> all (v_paused)
              order by oldest.id limit 1)
      from unnest(v_lanes) as locked (lane)
      where not exists (select from stripe_inbox._runs other where other.lane = locked.lane and other.state = 'running')))
    returning r.*
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'lane', c.lane::text, 'handler', c.handler,
      'attempts', c.attempts, 'spent', c.attempts - c.attempts_before_retry, 'failures', c.failures,
      'eventId', e.id, 'trace', e.trace, 'redone', c.redone,
      'ageMs', 1000 * extract(epoch from now() - c.created_at), 'customerId', c.customer_id,
      'inCustomerLane', c.lane = stripe_inbox.lane_of(p_livemode, 'lane ' || c.customer_id),
      'waitsFor', c.waits_for, 'waitedMs', 1000 * extract(epoch from now() - c.waiting_since),
      'stepsAccepted', c.steps_accepted_at is not null,
      'stepsOfOthers', (select json_agg(json_build_object('handler', other.handler, 'name', s.name, 'code', s.code))
        from stripe_inbox._runs other join stripe_inbox._steps s on s.run_id = other.id
        where other.event_seq = c.event_seq and other.handler <> c.handler),
      'account', c.account, 'objectId', c.object_id, 'task', c.task,
      'handlerSet', c.handler_set, 'renameChecked', c.rename_checked, 'mayBeRenamed', coalesce(c.created_at < v_renames_until, false),
      'steps', (select json_agg(s) from (
        select name, null::uuid as once, result, code, finished_at <= c.steps_accepted_at as accepted
        from stripe_inbox._steps where run_id = c.id
        union all
        select name, key, null, code, finished_at <= c.steps_accepted_at
        from stripe_inbox._once where run_id = c.id and finished_at is not null) s)),
    (select b.body from stripe_inbox._bodies b where b.event_seq = c.event_seq)
  from claimed c left join stripe_inbox._events e on e.seq = c.event_seq
  order by c.lane <= p_cursor, c.lane; -- The last lane is the next cursor.
end $$;
`;

/** The runs that a worker executes: those of these handlers that these routes cover. */
export interface Taken {
  handlers: string[];
  routes: string[];
}

interface Claim extends Taken {
  limit: number;
  /** The lane to start after. */
  cursor: string;
  leaseMs: number;
  /** These lanes, and no others. */
  only: string[] | undefined;
}

/** Settles attempts and claims runs, in one round trip. */
export async function settleAndClaimRuns(db: Database, ended: Ended[], claim: Claim): Promise<ClaimedRun[]> {
  const rows = await db.query<{ run: Omit<ClaimedRun, "body">; body: string | null }>(
    "select * from stripe_inbox.settle_and_claim_runs($1, $2, $3, $4, $5, $6, $7, $8)",
    [
      db.livemode,
      outcomesJson(ended),
      claim.handlers,
      claim.routes,
      claim.limit,
      claim.cursor,
      claim.leaseMs,
      claim.only,
    ],
  );
  return rows.map(({ run, body }) => ({ ...run, body }));
}

/** Whether any such run is running, or will be due within `soonMs`. */
export async function hasWork(db: Database, { handlers, routes }: Taken, soonMs: number): Promise<boolean> {
  const taken = `select from stripe_inbox._runs r where livemode = $1 and ${takes("r", "$2", "$3")}`;
  const { found } = await db.one<{ found: boolean }>(
    `select exists (${taken} and ready) or exists (${taken} and state = 'running')
       or exists (${taken} and state = 'pending' and not ready and due_at < now() + $4 * interval '1 millisecond') as found`,
    [db.livemode, handlers, routes, soonMs],
  );
  return found;
}
