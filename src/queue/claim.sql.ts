import type { Database } from "../db/database.js";
import type { ClaimedRun, Ended } from "./run.js";
import { outcomesJson } from "./settle.sql.js";

export const CLAIM_FUNCTIONS = `
-- Adds to each handler of a pool that has a limit of its own how many more of its runs may start, in all processes.
create or replace function stripe_inbox.with_room(p_livemode boolean, p_pool jsonb) returns jsonb language plpgsql as $$
declare
  v_handler record;
begin
  for v_handler in
    select key as name, (value -> 'max')::integer as max from jsonb_each(p_pool -> 'handlers')
    where value ? 'max' order by key
  loop
    perform pg_advisory_xact_lock(stripe_inbox.lane_of(p_livemode, 'room stripe_inbox ' || v_handler.name));
    p_pool := jsonb_set(p_pool, array['handlers', v_handler.name, 'room'], to_jsonb(v_handler.max - (
      select count(*) from stripe_inbox._held
      where (select livemode = p_livemode and handler = v_handler.name from stripe_inbox._queue where id = run_id))));
  end loop;
  return p_pool;
end $$;

-- Settles what a worker has finished, and claims runs for its pools: from every queue, or from the lanes in p_only.
-- If it claims none, it gives the time until the next one is due, where that is within a second.
-- Its plans are made once for each connection, perhaps while the tables are empty, and must stay right when they grow.
-- So it looks rows up in subqueries with "offset 0": a plain join would read all of a table that was once empty.
create or replace function stripe_inbox.settle_and_claim(
  p_livemode boolean, p_outcomes json, p_pools jsonb, p_routes text[], p_suspects boolean,
  p_turns text[], p_cursors bigint[], p_lease_ms integer, p_only bigint[])
returns table (run json, body text, due_in_ms float8, others_wait boolean) language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set lock_timeout = '5s'
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare
  v_paused text[];
  v_pool jsonb;
  v_ids bigint[];
  v_queues text[];
  v_priorities integer[];
  v_places integer[];
  v_ahead boolean[];
  v_renames_until timestamptz;
begin
  if p_outcomes::text <> '[]' then perform stripe_inbox.settle_runs(p_outcomes); end if;
  if p_pools = '[]' then return; end if;

  update stripe_inbox._queue set blocked_by = null where id = any (array(
    select id from stripe_inbox._queue where livemode = p_livemode and blocked_by is not null and due_at <= now()
    order by due_at limit 500 for no key update skip locked));

  -- The lock makes a resume wait, so that it sees every run that is blocked here.
  v_paused := array(select name from stripe_inbox._handlers where livemode = p_livemode and paused for share);
  if v_paused <> '{}' then
    update stripe_inbox._queue set blocked_by = 'pause', due_at = 'infinity' where id = any (array(
      select id from stripe_inbox._queue
      where blocked_by is null and token is null and livemode = p_livemode and handler = any (v_paused)
      limit 5000 for no key update skip locked));
  end if;

  for v_pool in select stripe_inbox.with_room(p_livemode, value) from jsonb_array_elements(p_pools) loop
    select v_ids || array_agg(run_id), v_queues || array_agg(run_queue), v_priorities || array_agg(run_priority),
      v_places || array_agg(run_place), v_ahead || array_agg(run_ahead),
      p_suspects and coalesce(max(run_priority), 0) < 3
    into v_ids, v_queues, v_priorities, v_places, v_ahead, p_suspects
    from stripe_inbox.choose_runs(p_livemode, v_pool,
      array(select key from jsonb_each(v_pool -> 'handlers')
        where key <> all (v_paused) and coalesce((value -> 'room')::integer > 0, true)),
      p_routes, p_suspects, p_turns, p_cursors, p_only);
  end loop;

  if array_position(v_ids, null) is not null then
    return query select null::json, null::text, null::float8, true;
  end if;
  if coalesce(array_remove(v_ids, null), '{}') = '{}' then
    return query
    select null::json, null::text, 1000 * extract(epoch from due_at - now())::float8, false from stripe_inbox._queue
    where livemode = p_livemode and blocked_by is not null and due_at < now() + interval '1 second'
    order by due_at limit 1;
    return;
  end if;

  -- While a route that this code lacks is remembered, one of ours may be its other name.
  select max(coalesce(absent_since, 'infinity')) + interval '7 days' into v_renames_until
  from stripe_inbox._routes where livemode = p_livemode and not handler || ': ' || topic ^@ any (p_routes);

  -- A refresh that has started may have missed a change, so nothing more merges into it.
  return query
  with claimed as (
    update stripe_inbox._queue q set token = gen_random_uuid(),
      merge_key = case when q.type = 'chore' then q.merge_key end,
      priority = greatest(q.priority, v_priorities[array_position(v_ids, q.id)])
    where q.id = any (v_ids) and num_nonnulls(q.blocked_by, q.token) = 0
    returning q.*, array_position(v_ids, q.id) as n
  ), held as (
    insert into stripe_inbox._held (lane, run_id, started_at, lease_until, ahead)
    select lane, id, clock_timestamp(), now() + p_lease_ms * interval '1 millisecond', v_ahead[n] from claimed
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'type', c.type, 'handler', c.handler, 'topic', c.topic, 'lane', c.lane::text,
      'queue', v_queues[c.n], 'priority', least(c.priority, 2), 'suspect', c.priority = 3, 'ahead', v_ahead[c.n],
      'account', c.account, 'kind', c.kind, 'objectId', c.object_id, 'customerId', c.customer_id, 'task', c.task,
      'eventSeq', c.event_seq::text, 'eventId', e.id, 'trace', e.trace,
      'inCustomerLane', c.lane = stripe_inbox.lane_of(p_livemode, 'lane ' || c.customer_id),
      'ageMs', 1000 * extract(epoch from now() - c.created_at),
      'mayBeRenamed', coalesce(c.created_at < v_renames_until, false),
      'attempts', coalesce(p.attempts, 0) + 1, 'spent', coalesce(p.attempts - p.attempts_before_retry, 0) + 1,
      'failures', coalesce(p.failures, 0), 'redone', p.redone, 'answers', p.answers, 'keysOf', p.keys_of,
      'waitsFor', p.waits_for, 'waitedMs', 1000 * extract(epoch from now() - p.waiting_since),
      'question', p.question, 'stepsAccepted', coalesce(p.answers ? 'steps_changed', false),
      'userId', case when p.run_id is not null then (
        select user_id from stripe_inbox._run_users where run_id = c.id) end,
      -- A run with no progress has had no attempt.
      'steps', case when p.run_id is not null then (
        select json_agg(json_build_object('name', name, 'once', once, 'result', result, 'code', code,
          'accepted', finished_at <= (p.answers ->> 'steps_changed')::timestamptz))
        from (
          select name, null::uuid as once, result, code, finished_at from stripe_inbox._steps where run_id = c.id
          union all
          select name, key, null, code, finished_at from stripe_inbox._once
          where run_id = c.id and finished_at is not null) s) end,
      'stepsOfOthers', (
        select json_agg(json_build_object('handler', other.handler, 'name', s.name, 'code', s.code))
        from (
          select id, handler from stripe_inbox._queue where event_seq = c.event_seq
          union
          select id, handler from stripe_inbox._history where event_seq = c.event_seq
          union
          select run_id, handler from stripe_inbox._payments
          where c.type = 'payment' and id = c.object_id and (livemode = p_livemode) is true) other,
          lateral (select name, code from stripe_inbox._steps where run_id = other.id offset 0) s
        where other.handler <> c.handler)),
    (select b.body from stripe_inbox._bodies b where b.event_seq = c.event_seq),
    null::float8, false
  from claimed c
  left join lateral (select id, trace from stripe_inbox._events where seq = c.event_seq offset 0) e on true
  left join lateral (select * from stripe_inbox._progress where run_id = c.id offset 0) p on true
  order by v_places[c.n]; -- Each queue goes on after its last lane.
end $$;
`;

/** Slots of one worker that some handlers share. */
export interface Pool {
  free: number;
  /** The last slots are for a handler that holds none, and some of them for runs that have priority. */
  reserved: number;
  /** `max` counts the runs of all processes. `ahead` is how many more to claim that have no slot yet. */
  handlers: Record<string, { held: number; max?: number; ahead?: number }>;
  /** Set if any handler has `ahead`: how many lanes must then stay free for other workers. */
  spare?: number;
  /** In place of turns between queues and lanes. */
  oldestFirst?: boolean;
}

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
  /** A run lacks a slot, and cannot be claimed ahead. Only a pool that has `spare` looks for that. */
  othersWait: boolean;
}

interface ClaimRow {
  run: Omit<ClaimedRun, "body" | "claim"> | null;
  body: string | null;
  due_in_ms: number | null;
  others_wait: boolean;
}

const SETTLE_AND_CLAIM = `select * from stripe_inbox.settle_and_claim(
  $1, $2, $3, $4::text[], $5, $6::text[], $7::bigint[], $8, $9::bigint[])`;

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
  return {
    runs: rows.flatMap(({ run, body }) => (run ? { ...run, body, claim } : [])),
    dueInMs: rows.at(-1)?.due_in_ms ?? null,
    othersWait: rows[0]?.others_wait ?? false,
  };
}

/** Whether any such run is running, waits for a page, or is due within a second after `afterMs` from now. */
export async function hasWork(db: Database, { handlers, routes }: Taken, afterMs: number): Promise<boolean> {
  const found = await db.query(
    `select from (
       select handler, topic from stripe_inbox._queue where livemode = $1 and blocked_by is null
       union all
       select handler, topic from stripe_inbox._queue
       where livemode = $1 and blocked_by is not null and due_at < now() + interval '3 minutes'
         and (blocked_by = 'page' or due_at < now() + ($4 + 1000) * interval '1 millisecond')) runs
     where handler = any ($2) and handler || ': ' || topic ^@ any ($3) limit 1`,
    [db.livemode, handlers, routes, Math.ceil(afterMs)],
  );
  return found.length > 0;
}
