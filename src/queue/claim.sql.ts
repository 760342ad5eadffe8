import type { Database } from "../db/database.js";
import { PARKED_FOR } from "../copy/pages.sql.js";
import { hotPath } from "../db/planning.js";
import { isTaken, PRIORITY, type Pool } from "./choose.sql.js";
import { ABSENCE_DAYS, ROUTE_KEY } from "../routing/routes.sql.js";
import type { ClaimedRun, Ended } from "./run.js";
import { outcomesJson } from "./settle.sql.js";

/** Runs that fall due within this time are worth waiting for. */
const SOON = "interval '1 second'";

export const CLAIM_FUNCTIONS = `
-- Adds to each handler of a pool that has a limit of its own how many more of its runs may start, in all processes.
create or replace function stripe_inbox.with_room(p_livemode boolean, p_pool jsonb) returns jsonb language plpgsql as $$
declare
  v_handler record;
begin
  for v_handler in select key as name, (value -> 'max')::integer as max from jsonb_each(p_pool -> 'handlers') where value ? 'max' order by key loop
    perform pg_advisory_xact_lock(stripe_inbox.lane_of(p_livemode, 'room stripe_inbox ' || v_handler.name));
    p_pool := jsonb_set(p_pool, array['handlers', v_handler.name, 'room'], to_jsonb(v_handler.max - (
      select count(*) from stripe_inbox._runs where state = 'running' and livemode = p_livemode and handler = v_handler.name)));
  end loop;
  return p_pool;
end $$;

-- Settles what a worker has finished, and claims runs for its pools: from every queue, or from the lanes in p_only.
-- If it claims none, it gives the time until the next one is due, where that is soon.
create or replace function stripe_inbox.settle_and_claim_runs(
  p_livemode boolean, p_outcomes json, p_pools jsonb, p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[],
  p_lease_ms integer, p_only bigint[])
returns table (run json, body text, due_in_ms float8) language plpgsql ${hotPath} as $$
declare
  v_paused text[];
  v_pool jsonb;
  v_ids bigint[];
  v_queues text[];
  v_priorities integer[];
  v_places integer[];
  v_renames_until timestamptz;
begin
  if p_outcomes::text <> '[]' then perform stripe_inbox.settle_runs(p_outcomes); end if;
  if p_pools = '[]' then return; end if;

  update stripe_inbox._runs set ready = true where id = any (array(
    select id from stripe_inbox._runs
    where livemode = p_livemode and state = 'pending' and not ready and due_at <= now()
    order by due_at limit 500 for no key update skip locked));

  -- The lock makes a resume wait, so that it sees every run that is parked here.
  v_paused := array(select name from stripe_inbox._handlers where livemode = p_livemode and paused for share);
  if v_paused <> '{}' then
    update stripe_inbox._runs set ready = false, due_at = 'infinity' where id = any (array(
      select id from stripe_inbox._runs where ready and livemode = p_livemode and handler = any (v_paused)
      limit 5000 for no key update skip locked));
  end if;

  for v_pool in select stripe_inbox.with_room(p_livemode, value) from jsonb_array_elements(p_pools) loop
    select v_ids || array_agg(run_id), v_queues || array_agg(run_queue), v_priorities || array_agg(run_priority), v_places || array_agg(run_place),
      p_suspects and coalesce(max(run_priority), 0) < ${PRIORITY.suspect}
    into v_ids, v_queues, v_priorities, v_places, p_suspects
    from stripe_inbox.choose_runs(p_livemode, v_pool,
      array(select key from jsonb_each(v_pool -> 'handlers') where key <> all (v_paused) and coalesce((value -> 'room')::integer > 0, true)),
      p_routes, p_suspects, p_turns, p_cursors, p_only);
  end loop;

  if v_ids is null then
    return query select null::json, null::text, 1000 * extract(epoch from due_at - now())::float8 from stripe_inbox._runs
    where livemode = p_livemode and state = 'pending' and not ready and due_at < now() + ${SOON} order by due_at limit 1;
    return;
  end if;

  -- While a handler that this code lacks is remembered, one of ours may be its other name.
  select max(coalesce(absent_since, 'infinity')) + interval '${ABSENCE_DAYS} days' into v_renames_until
  from stripe_inbox._routes route where livemode = p_livemode and not ${ROUTE_KEY} ^@ any (p_routes);

  -- The attempt is counted here, so a handler that kills its process still runs out of attempts.
  return query
  with claimed as (
    update stripe_inbox._runs r set
      state = 'running', ready = false, token = gen_random_uuid(), attempts = r.attempts + 1, merge_key = null,
      started_at = now(), lease_until = now() + p_lease_ms * interval '1 millisecond',
      priority = greatest(r.priority, v_priorities[array_position(v_ids, r.id)])
    where r.finished_at is null and r.id = any (v_ids)
    returning r.*, array_position(v_ids, r.id) as n
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'lane', c.lane::text, 'handler', c.handler,
      'queue', v_queues[c.n], 'priority', least(c.priority, ${PRIORITY.awaited}), 'suspect', c.priority = ${PRIORITY.suspect},
      'attempts', c.attempts, 'spent', c.attempts - c.attempts_before_retry, 'failures', c.failures,
      'eventId', e.id, 'trace', e.trace, 'redone', c.redone,
      'ageMs', 1000 * extract(epoch from now() - c.created_at), 'customerId', c.customer_id,
      'inCustomerLane', c.lane = stripe_inbox.lane_of(p_livemode, 'lane ' || c.customer_id),
      'overdueMs', greatest(0, 1000 * extract(epoch from now() - least(c.due_at, now()))),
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
    (select b.body from stripe_inbox._bodies b where b.event_seq = c.event_seq),
    null::float8
  from claimed c left join stripe_inbox._events e on e.seq = c.event_seq
  order by v_places[c.n]; -- Each queue goes on after its last lane.
end $$;
`;

/** The runs that a worker executes: those of these handlers that these routes cover. */
export interface Taken {
  handlers: string[];
  routes: string[];
}

interface Claim {
  pools: Pool[];
  routes: string[];
  /** Whether one of the runs may be a suspect. */
  suspects: boolean;
  turns: Map<string, string>;
  leaseMs: number;
  /** These lanes, and no others. */
  only: string[] | undefined;
  /** The process may freeze if this claim finds nothing. */
  mayBeLast: boolean;
}

export interface Claimed {
  runs: ClaimedRun[];
  /** If there are none, and a run is due soon. */
  dueInMs: number | null;
}

interface ClaimRow {
  run: Omit<ClaimedRun, "body"> | null;
  body: string | null;
  due_in_ms: number | null;
}

const SETTLE_AND_CLAIM =
  "select * from stripe_inbox.settle_and_claim_runs($1, $2, $3, $4::text[], $5, $6::text[], $7::bigint[], $8, $9::bigint[])";

/** Settles attempts and claims runs, usually in one round trip. */
export async function settleAndClaimRuns(db: Database, ended: Ended[], claim: Claim): Promise<Claimed> {
  const { pools, routes, suspects, turns, leaseMs, only = null, mayBeLast } = claim;
  const valuesFor = (settled: Ended[], claimFor: Pool[]) => [
    db.livemode,
    outcomesJson(settled),
    JSON.stringify(claimFor),
    routes,
    suspects,
    [...turns.keys()],
    [...turns.values()],
    leaseMs,
    only,
  ];
  // Until the outcomes are committed, another process takes these lanes for held, and may leave its run behind them.
  // So a last claim comes after that commit.
  const lists =
    mayBeLast && ended.length > 0 ? [valuesFor(ended, []), valuesFor([], pools)] : [valuesFor(ended, pools)];
  let rows: ClaimRow[] = [];
  // An error may quote personal data, so it is not written into a statement's text.
  if (lists.length > 1 && !ended.some(({ error }) => error)) rows = await db.commitEach(SETTLE_AND_CLAIM, lists);
  else for (const values of lists) rows = await db.query(SETTLE_AND_CLAIM, values);
  return { runs: rows.flatMap(({ run, body }) => (run ? { ...run, body } : [])), dueInMs: rows[0]?.due_in_ms ?? null };
}

/** Whether any such run is running, is parked for a page, or will be due soon after `afterMs` from now. */
export async function hasWork(db: Database, { handlers, routes }: Taken, afterMs: number): Promise<boolean> {
  const taken = `select from stripe_inbox._runs r where livemode = $1 and handler = any ($2) and ${isTaken("r", "$3")}`;
  const waiting = `${taken} and state = 'pending' and not ready`;
  const { found } = await db.one<{ found: boolean }>(
    `select exists (${taken} and ready) or exists (${taken} and state = 'running')
       or exists (${waiting} and due_at < now() + $4 * interval '1 millisecond' + ${SOON})
       or exists (${waiting} and due_at <= now() + ${PARKED_FOR} and task ? 'parked') as found`,
    [db.livemode, handlers, routes, afterMs],
  );
  return found;
}
