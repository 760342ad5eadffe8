import type { Database } from "../db/database.js";
import { storableJson } from "../util/text.js";
import type { Ended, HeldRun } from "./run.js";

export const SETTLE_FUNCTIONS = `
-- The only way for a run to end, or to wait after an attempt. An outcome whose token is not current changes nothing.
-- With no token it applies to a run that is not running: a person has dismissed it, or another has replaced it.
create or replace function stripe_inbox.settle_runs(p_outcomes json) returns void language plpgsql
set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
  v record;
begin
  for v in
    with ended as materialized (
      select o.*, q.livemode, q.type, q.priority, q.customer_id, q.object_id, q.lane as held_lane,
        q.event_seq, q.handler, q.topic, q.account, q.kind, q.task, q.created_at,
        p.waits_for as waited_for, p.waiting_since, p.last_error, coalesce(p.failures, 0) as failures,
        coalesce(p.attempts, 0) + (o.token is not null)::integer as number,
        (select started_at from stripe_inbox._held where lane = q.lane and run_id = q.id)
          + coalesce(o.ahead_ms, 0) * interval '1 millisecond' as started_at,
        o.outcome in ('released', 'deferred') as interrupted
      from json_to_recordset(p_outcomes) as o (
        id bigint, token uuid, outcome text, state text, blocked_by text, delay_ms float8, error text, stack text,
        waits_for text, about text[], question text, skipped_by text, user_id text, lane text, names jsonb,
        cut_short boolean, ahead_ms float8)
      -- The strongest row lock, which waits for a commit that has already passed the fence.
      cross join lateral (
        select * from stripe_inbox._queue where id = o.id and token is not distinct from o.token for update) q
      left join lateral (select * from stripe_inbox._progress where run_id = q.id offset 0) p on true
    ), lanes as (
      delete from stripe_inbox._held where lane = any (array(select held_lane from ended where token is not null))
    ), recorded as (
      insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error, stack)
      select id, number, coalesce(started_at, now()), outcome, error, stack from ended
      -- A wait is recorded when it begins, and not each time that the run looks again.
      where outcome not in ('deferred', 'replaced') and (outcome <> 'waiting' or waits_for is distinct from waited_for)
      on conflict do nothing
    ), users as (
      insert into stripe_inbox._run_users (run_id, user_id) select id, user_id from ended where user_id is not null
      on conflict do nothing
    ), finished as (
      delete from stripe_inbox._queue where id = any (array(select id from ended where state in ('done', 'skipped')))
    ), history as (
      insert into stripe_inbox._history (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
        customer_id, task, created_at, started_at, attempts, state, skipped_by, reason)
      select distinct on (id) id, livemode, event_seq, type, handler, topic, held_lane, account, kind, object_id,
        customer_id, case
          when names is not null then coalesce(task, '{}') || jsonb_build_object('names', names)
          when type not in ('refresh', 'chore') or state = 'skipped' then task end,
        created_at, started_at, number, state, skipped_by, error
      from ended where state in ('done', 'skipped')
    )
    -- Most runs have finished, and have nothing to do with a wait.
    select * from ended where state in ('pending', 'dead') or waited_for is not null
      or exists (select from stripe_inbox._waits w where w.about = any (array[customer_id, object_id]))
  loop
    if not v.interrupted then delete from stripe_inbox._waits where run_id = v.id; end if;
    if v.state in ('done', 'skipped') then
      perform stripe_inbox.wake_runs(v.livemode, array[v.customer_id, v.object_id]);
      continue;
    end if;

    update stripe_inbox._queue set token = null, lane = coalesce(stripe_inbox.lane_of(livemode, v.lane), lane),
      blocked_by = v.blocked_by,
      due_at = case when v.blocked_by in ('person', 'pause') then 'infinity'
        else now() + v.delay_ms * interval '1 millisecond' end,
      priority = case
        when v.interrupted then priority
        when v.outcome <> 'crashed' then least(priority, 2)
        -- Suspects (3) start one at a time. A refresh is seldom the cause, so at first it is only urgent (1).
        when type = 'refresh' and v.failures = 0 then 1
        else 3 end
    where id = v.id;

    insert into stripe_inbox._progress (run_id) values (v.id) on conflict do nothing;
    update stripe_inbox._progress set
      attempts = v.number - (v.interrupted or v.outcome = 'waiting')::integer,
      failures = failures + (v.outcome in ('failed', 'crashed'))::integer,
      -- A crash counts only against a run that was already a suspect.
      attempts_before_retry = attempts_before_retry + (v.outcome = 'crashed' and v.priority <> 3)::integer,
      last_error = case when v.outcome = 'deferred' then last_error else v.error end,
      question = case when v.cut_short then question else v.question end,
      waits_for = case when v.interrupted then waits_for else v.waits_for end,
      waiting_since = case
        when v.blocked_by = 'schedule' then now() + v.delay_ms * interval '1 millisecond'
        when v.interrupted or v.type = 'chore' or v.waits_for = waits_for then waiting_since
        else now() end
    where run_id = v.id;
    if v.about is not null then perform stripe_inbox.begin_wait(v.livemode, v.id, v.about, v.started_at); end if;
  end loop;
end $$;

-- Skips those of these runs that are not running.
create or replace function stripe_inbox.skip_runs(p_runs bigint[], p_by text, p_reason text) returns void
language plpgsql as $$
begin
  perform stripe_inbox.settle_runs(json_agg(json_build_object(
    'id', id, 'state', 'skipped', 'skipped_by', p_by, 'error', p_reason,
    'outcome', case p_by when 'person' then 'dismissed' else 'replaced' end) order by id))
  from unnest(p_runs) as id having count(*) > 0;
end $$;
`;

/** As `settle_runs` takes them. */
export function outcomesJson(ended: Ended[]): string {
  return storableJson(
    ended.map(
      ({ run, outcome, state, blockedBy, delayMs = 0, error, stack, wait, question, skippedBy, lane, cutShort }) => ({
        id: run.id,
        token: run.token,
        outcome,
        state,
        blocked_by: state === "dead" ? "person" : delayMs > 0 ? (wait?.for ?? blockedBy ?? "retry") : undefined,
        delay_ms: delayMs,
        error,
        stack,
        waits_for: wait?.for,
        about: wait?.about,
        question,
        cut_short: cutShort,
        skipped_by: skippedBy,
        user_id: run.userId,
        names: run.names,
        ahead_ms: run.aheadMs,
        lane,
      }),
    ),
  );
}

/** For a fault that shows only after the attempt has ended. It leaves a later attempt that is running alone. */
export async function endAsDead(db: Database, run: HeldRun, error: string): Promise<void> {
  const dead = { id: run.id, outcome: "failed", state: "dead", blocked_by: "person", error };
  // First in case it has not been settled yet, and then in case it has.
  await db.query("select stripe_inbox.settle_runs($1)", [storableJson([{ ...dead, token: run.token }])]);
  await db.query(
    `select stripe_inbox.settle_runs($2) from stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._runs where id = $1 and state <> 'dead'))
     as ids where ids <> '{}'`,
    [run.id, storableJson([dead])],
  );
}
