import type { Database } from "../db/database.js";
import { storableJson } from "../util/text.js";
import type { NewRun } from "./run.js";

export const QUEUE_FUNCTIONS = `
-- A lane is a number: quick to compare, ready to lock, and free of personal data. A collision only costs parallelism.
create or replace function stripe_inbox.lane_of(p_livemode boolean, p_name text) returns bigint
language sql immutable as $$ select hashtextextended(p_name collate "C", p_livemode::integer) $$;

-- The only way for a new run into the queue. p_runs has a list of runs for each of p_events, which may be null.
-- A run that merges into a waiting one hurries that one instead. Returns the ids of both sorts.
create or replace function stripe_inbox.queue_runs(p_livemode boolean, p_events bigint[], p_runs json[])
returns bigint[] language plpgsql set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
  v_ids bigint[];
  v_merged json;
begin
  with given as materialized (
    select one.event_seq, one.n, run.*
    from unnest(p_events, p_runs) with ordinality as one (event_seq, runs, n),
      json_to_recordset(one.runs) as run (
        type text, handler text, topic text, lane text, "sameLaneAs" bigint, priority smallint, account text, kind text,
        "objectId" text, "customerId" text, task jsonb, "mergeKey" uuid, "blockedBy" text, "delayMs" integer)
  ), queued as (
    insert into stripe_inbox._queue (livemode, event_seq, type, handler, topic, lane, priority, account, kind,
      object_id, customer_id, task, merge_key, blocked_by, due_at)
    select p_livemode, event_seq, type, handler, topic, coalesce("sameLaneAs", stripe_inbox.lane_of(p_livemode, lane)),
      coalesce(priority, 0), account, coalesce(kind, ''), "objectId", "customerId", task, "mergeKey", "blockedBy",
      case "blockedBy" when 'pause' then 'infinity' else now() + coalesce("delayMs", 0) * interval '1 millisecond' end
    -- Sorted by the conflict key, so that two overlapping batches cannot deadlock.
    from given order by "mergeKey", n
    on conflict (merge_key, livemode) where merge_key is not null do nothing
    returning id
  )
  select array(select id from queued), (
    select json_agg(hurry) from (
      select "mergeKey" as key, max(priority) as priority, bool_or("blockedBy" is null) as at_once from given
      where type = 'refresh' and (priority > 0 or "blockedBy" is null) group by 1) hurry)
  into v_ids, v_merged;
  if v_merged is null then return v_ids; end if;

  with merged as materialized (
    select waiting.id, hurry.priority, hurry.at_once
    from json_to_recordset(v_merged) as hurry (key uuid, priority smallint, at_once boolean), lateral (
      select id from stripe_inbox._queue where merge_key = hurry.key and livemode = p_livemode and id <> all (v_ids)
      for no key update skip locked) waiting
  ), hurried as (
    update stripe_inbox._queue q set priority = greatest(q.priority, merged.priority),
      blocked_by = case when at_once and q.blocked_by = 'budget' then null else q.blocked_by end
    from merged where q.id = merged.id
    returning q.id
  )
  select v_ids || array(select id from hurried) into v_ids;
  return v_ids;
end $$;

-- The same for events that are already stored: a handler that has had its run for an event gets no second one.
create or replace function stripe_inbox.queue_missing_runs(p_livemode boolean, p_events bigint[], p_runs json[])
returns integer language plpgsql as $$
begin
  perform pg_advisory_xact_lock(stripe_inbox.lane_of(p_livemode, 'missing runs stripe_inbox'));
  return cardinality(stripe_inbox.queue_runs(p_livemode, p_events, array(
    select (
      select json_agg(run) from json_array_elements(one.runs) as run
      where run ->> 'type' <> 'event' or not exists (
        select from stripe_inbox._runs
        where event_seq = one.event_seq and type = 'event' and handler = run ->> 'handler' collate "C"))
    from unnest(p_events, p_runs) with ordinality as one (event_seq, runs, n) order by n)));
end $$;

-- Makes runs due now, with a whole retry budget: dead and blocked ones, and finished ones, which leave the history.
-- That answers a dead run's question. Returns the ids of those that were not running.
create or replace function stripe_inbox.reopen_runs(p_runs bigint[]) returns bigint[] language plpgsql as $$
declare
  v_ids bigint[];
begin
  with finished as (
    delete from stripe_inbox._history where id = any (p_runs) returning *
  ), progress as (
    insert into stripe_inbox._progress (run_id, attempts, last_error, queued_at)
    select id, attempts, reason, now() from finished
    on conflict (run_id) do update
    set attempts = excluded.attempts, last_error = excluded.last_error, queued_at = now()
  )
  insert into stripe_inbox._queue
    (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id, customer_id, task, created_at)
  select id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id, customer_id, task, created_at
  from finished;

  -- It is no longer a suspect (3), which would pass older runs.
  with reopened as (
    update stripe_inbox._queue set blocked_by = null, due_at = now(), priority = least(priority, 2)
    where id = any (p_runs) and token is null
    returning id
  )
  select array(select id from reopened) into v_ids;
  update stripe_inbox._progress
  set attempts_before_retry = attempts, failures = 0, waits_for = null, waiting_since = now(), question = null,
    answers = case when question is null then answers
      else coalesce(answers, '{}') || jsonb_build_object(question, now()) end
  where run_id = any (v_ids);
  return v_ids;
end $$;

-- The same for a person's replay. It forgets the steps and once keys that p_redo names, and that such a key has failed.
-- The runs in p_not_renamed go on whatever other handlers have done.
create or replace function stripe_inbox.replay_runs(p_runs bigint[], p_not_renamed bigint[], p_redo text[])
returns void language plpgsql as $$
declare
  v_ids bigint[] := stripe_inbox.reopen_runs(p_runs);
begin
  update stripe_inbox._queue set task = coalesce(task, '{}') || '{"replayed": true}'
    || case when id = any (p_not_renamed) then '{"notRenamed": true}' else '{}' end::jsonb
  where id = any (v_ids);
  if p_redo = '{}' then return; end if;
  update stripe_inbox._progress set redone = coalesce(redone, '{}') || (
    select jsonb_object_agg(name, coalesce((redone ->> name)::integer, 0) + 1) from unnest(p_redo) as name)
  where run_id = any (v_ids);
  update stripe_inbox._once o set finished_at = null, result = null, token = null, redone = redone + 1
  where run_id = any (v_ids) and exists (
    select from unnest(p_redo) as asked
    where asked in ('once', o.name) or (asked like '%*' and o.name ^@ left(asked, -1)));
  delete from stripe_inbox._steps s where run_id = any (v_ids) and exists (
    select from unnest(p_redo) as asked
    where asked = s.name or (s.error is not null and s.name ^@ 'once:' and (asked in ('once', substr(s.name, 6))
      or (asked like '%*' and substr(s.name, 6) ^@ left(asked, -1)))));
  insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error)
  select run_id, attempts, now(), 'replayed', 'With --redo ' || array_to_string(p_redo, ' ')
  from stripe_inbox._progress where run_id = any (v_ids);
end $$;
`;

/** Resolves to the ids of the new runs, and of the waiting ones that some have merged into. */
export async function queueRuns(db: Database, runs: NewRun[], eventSeq: string | null = null): Promise<string[]> {
  const { ids } = await db.one<{ ids: string[] }>(
    "select stripe_inbox.queue_runs($1, array[$2::bigint], array[$3::json])::text[] as ids",
    [db.livemode, eventSeq, storableJson(runs)],
    60_000,
  );
  return ids;
}

/** Gives stored events the runs that they have not had. Resolves to how many. */
export async function queueMissingRuns(
  db: Database,
  events: { seq: string | null; runs: NewRun[] }[],
): Promise<number> {
  const { count } = await db.one<{ count: number }>(
    "select stripe_inbox.queue_missing_runs($1, $2::bigint[], $3::json[]) as count",
    [db.livemode, events.map(({ seq }) => seq), events.map(({ runs }) => storableJson(runs))],
    60_000,
  );
  return count;
}
