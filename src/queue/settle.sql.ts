import { storableJson } from "../util/text.js";
import { PRIORITY } from "./choose.sql.js";
import type { Ended } from "./run.js";

export const SETTLE_FUNCTIONS = `
-- Ends attempts. One whose token is no longer current changes nothing.
create or replace function stripe_inbox.settle_runs(p_outcomes json) returns void language plpgsql as $$
declare
  v_settled record;
begin
  for v_settled in
    with held as (
      select o.*, r.attempts, r.started_at, r.waits_for as waited_for, o.outcome in ('released', 'deferred') as interrupted
      from json_to_recordset(p_outcomes) as o (
        id bigint, token uuid, outcome text, state text, delay_ms float8, error text, stack text,
        waits_for text, about text[], user_id text, lane text)
      join stripe_inbox._runs r on r.id = o.id and r.token = o.token
      -- The strongest row lock, which waits for a commit that has already passed the fence.
      for update of r
    ), recorded as (
      insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error, stack)
      select id, attempts, started_at, outcome, error, stack from held
      -- A wait is recorded when it begins, and not each time that the run looks again.
      where outcome <> 'deferred' and (outcome <> 'waiting' or waits_for is distinct from waited_for)
      on conflict do nothing
    ), users as (
      insert into stripe_inbox._run_users (run_id, user_id) select id, user_id from held where user_id is not null
      on conflict (run_id) do update set user_id = excluded.user_id
    ), settled as (
      update stripe_inbox._runs r set
        state = h.state, token = null, lease_until = null,
        last_error = case when h.outcome = 'deferred' then r.last_error else h.error end,
        attempts = r.attempts - (h.interrupted or h.outcome = 'waiting')::integer,
        failures = r.failures + (h.outcome in ('failed', 'crashed'))::integer,
        -- A crash counts only against a run that was already a suspect.
        attempts_before_retry = r.attempts_before_retry + (h.outcome = 'crashed' and r.priority <> ${PRIORITY.suspect})::integer,
        priority = case
          when h.interrupted then r.priority
          when h.outcome <> 'crashed' then least(r.priority, ${PRIORITY.awaited})
          -- Suspects start one at a time. A refresh is seldom the cause, so at first it does not lengthen that line.
          when r.task ? 'follows' and r.failures = 0 then ${PRIORITY.urgent}
          else ${PRIORITY.suspect} end,
        ready = h.state = 'pending' and h.delay_ms = 0,
        due_at = now() + h.delay_ms * interval '1 millisecond',
        lane = coalesce(stripe_inbox.lane_of(r.livemode, h.lane), r.lane),
        waits_for = case when h.interrupted then r.waits_for else h.waits_for end,
        waiting_since = case when h.interrupted or h.waits_for = r.waits_for then r.waiting_since when h.waits_for is not null then now() end,
        alert_due_at = case when h.state = 'dead' then now() end,
        finished_at = case when h.state <> 'pending' then now() end
      from held h where r.id = h.id
      returning r.id, r.livemode, r.state, r.customer_id, r.object_id, h.about, h.waited_for is not null and not h.interrupted as waited
    )
    -- Few runs have anything to do with a wait.
    select * from settled
    where waited or about is not null
      or (state in ('done', 'skipped') and exists (select from stripe_inbox._waits w where w.about = any (array[customer_id, object_id])))
  loop
    delete from stripe_inbox._waits where run_id = v_settled.id;
    if v_settled.about is not null then
      perform stripe_inbox.begin_wait(v_settled.id, v_settled.about);
    elsif v_settled.state in ('done', 'skipped') then
      perform stripe_inbox.wake_runs(v_settled.livemode, array[v_settled.customer_id, v_settled.object_id]);
    end if;
  end loop;
end $$;
`;

/** As `settle_runs` takes them. */
export function outcomesJson(ended: Ended[]): string {
  return storableJson(
    ended.map(({ run, outcome, state, delayMs = 0, error, stack, wait, lane }) => {
      const { id, token, userId } = run;
      return {
        id,
        token,
        outcome,
        state,
        delay_ms: delayMs,
        error,
        stack,
        waits_for: wait?.for,
        about: wait?.about,
        user_id: userId,
        lane,
      };
    }),
  );
}
