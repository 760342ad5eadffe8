/**
 * Takes the locks of the whole upgrade before its slow part, in the order in which others take them. Whoever waits for
 * the runs then holds nothing that the upgrade needs later.
 */
export const beforeConversion = `
-- These change nothing. Unlike "lock", they leave the tables under each view free.
alter view if exists stripe_inbox.subscriptions alter livemode drop default;
alter view if exists stripe_inbox.objects alter livemode drop default;
alter view if exists stripe_inbox.events alter livemode drop default;
alter view if exists stripe_inbox.payments alter livemode drop default;
alter view if exists stripe_inbox.attempts alter run_id drop default;
alter view if exists stripe_inbox.runs alter livemode drop default;
lock table stripe_inbox._events in share mode;
lock table stripe_inbox._runs, stripe_inbox._handler_sets, stripe_inbox._accounts, stripe_inbox._routes,
  stripe_inbox._chores;
alter table stripe_inbox._runs rename to _old_runs;

-- Format 2 built these in the background, and may not have finished.
if not exists (select from pg_index where indrelid = 'stripe_inbox._attempts'::regclass and indisprimary) then
  drop index if exists stripe_inbox.objects_by_customer_account, stripe_inbox.events_by_reference,
    stripe_inbox.objects_by_reference, stripe_inbox._attempts_pkey, stripe_inbox.attempts_by_run;
  create index objects_by_customer_account on stripe_inbox._objects ((data ->> 'customer_account'))
    where data ->> 'customer_account' is not null;
  create index events_by_reference on stripe_inbox._events (reference) where reference is not null;
  create index objects_by_reference on stripe_inbox._objects ((data ->> 'client_reference_id'))
    where data ->> 'client_reference_id' is not null;
  alter table stripe_inbox._attempts add primary key (run_id, started_at, number);
end if;
alter table stripe_inbox._migrations drop slow_part_left;
`;

/** Turns what formats 1 and 2 have stored into format 3. Nothing else in the source knows their encodings. */
export const conversion = `
-- Runs. Their type was in their JSON, and a dismissal or a question in the text of their error.
create view stripe_inbox._typed_runs as
select *,
  case type when 'event' then scope || event_topic when 'refresh' then 'refresh ' || kind
    else scope || type || ' ' || kind end || ';' as topic,
  -- Its "kind" stays: by that, a refund in a 0.2.0 process that is still up finds the runs of its purchase.
  case when type in ('change', 'payment')
    then jsonb_strip_nulls(task || jsonb_build_object('paidAt', extract(epoch from paid_at))) end as follower_task
from (
  select r.*, coalesce(task ->> 'kind', '') as kind, paid.paid_at,
    case when task is null then 'event' when task ? 'follows' then 'refresh'
      when task ->> 'version' is null then 'payment' else 'change' end as type,
    case when r.account is null then '' when r.account like '%/%' then 'nested ' else 'account ' end as scope,
    coalesce(case when e.type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || e.type, 'snapshot') as event_topic
  from stripe_inbox._old_runs r left join stripe_inbox._events e on e.seq = r.event_seq
  left join stripe_inbox._payments paid on paid.run_id = r.id
  where not coalesce(task ? 'pages', false)) runs;

insert into stripe_inbox._history (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
  customer_id, task, created_at, started_at, finished_at, attempts, state, reason, skipped_by)
select id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
  customer_id, follower_task, created_at, started_at, finished_at, attempts, state,
  last_error, case when state = 'done' then null when taken_by is not null then 'other_name'
    when last_error ^@ 'Dismissed: ' then 'person' when last_error ^@ 'A newer run' then 'newer_run' end
from stripe_inbox._typed_runs where state in ('done', 'skipped');
create index history_by_event on stripe_inbox._history (event_seq);
create index history_by_object on stripe_inbox._history (object_id) where type <> 'event';

-- A pager is left behind, and the refreshes that waited for it go on. The next of them starts a new one.
insert into stripe_inbox._queue (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
  customer_id, created_at, token, priority, blocked_by, due_at, task)
select id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
  customer_id, created_at, token, priority, blocked_by,
  case when blocked_by in ('person', 'pause') then 'infinity' when blocked_by is null then least(due_at, now())
    else due_at end,
  case when type <> 'refresh' then follower_task
    else task - '{follows, parked, pagedBy}'::text[] || jsonb_build_object('followers', (
      select coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
        'handler', one -> 'handler', 'type', case one ->> 'trigger' when 'change' then 'change' else 'payment' end,
        'unlessHistory', one ? 'since' or one -> 'limited' = 'true', 'paidAt', one -> 'paidAt',
        'replayed', one -> 'replayed'))), '[]')
      from jsonb_array_elements(task -> 'follows') as one))
    end
from stripe_inbox._typed_runs r, lateral (
  select case
    when state = 'dead' then 'person'
    when state = 'running' or ready or coalesce(task ? 'parked', false) then null
    when due_at = 'infinity' then 'pause'
    when waits_for is not null then waits_for
    when attempts = 0 then 'budget'
    when 'postponed' = (select outcome from stripe_inbox._attempts where run_id = r.id order by started_at desc limit 1)
      then 'later'
    else 'retry' end as blocked_by) block
where state not in ('done', 'skipped');
delete from stripe_inbox._listed;
delete from stripe_inbox._attempts
where run_id = any (array(select id from stripe_inbox._old_runs where task ? 'pages'));
perform setval(pg_get_serial_sequence('stripe_inbox._queue', 'id'),
  nextval(pg_get_serial_sequence('stripe_inbox._old_runs', 'id')), false);

insert into stripe_inbox._held (lane, run_id, started_at, lease_until)
select lane, id, started_at, lease_until from stripe_inbox._typed_runs where state = 'running';

-- A run that had passed the check for renames, or that a person had asked for, is not asked about again.
insert into stripe_inbox._progress
  (run_id, attempts, attempts_before_retry, failures, last_error, waits_for, waiting_since, redone, question, answers)
select id, attempts - (state = 'running')::integer, attempts_before_retry, failures, last_error, waits_for,
  case when state = 'dead' then finished_at else waiting_since end, redone,
  case when state = 'dead' and last_error ^@ 'The steps have changed.' then 'steps_changed' end,
  jsonb_strip_nulls(jsonb_build_object('steps_changed', steps_accepted_at,
    'renamed', case when rename_checked then now() end))
from stripe_inbox._typed_runs where state not in ('done', 'skipped') or redone <> '{}';
drop view stripe_inbox._typed_runs;

-- A payment counts from the event that showed it. Later events have merged into the same refresh.
update stripe_inbox._queue q set task = task || coalesce((
  select jsonb_build_object('shows', jsonb_build_object(
    'paidAt', extract(epoch from e.created_at), 'currency', object ->> 'currency', 'amount', coalesce(substring(
      coalesce(object ->> 'amount_total', object ->> 'amount_paid', object ->> 'amount_received', object ->> 'amount')
      from '^[0-9]{1,18}$')::bigint, 0)))
  from stripe_inbox._events e join stripe_inbox._bodies on event_seq = e.seq,
    -- PostgreSQL refuses some Unicode escapes. None of these fields has one, so they all become another escape.
    json_extract_path(replace(body, chr(92) || 'u', chr(92) || 'n')::json, 'data', 'object') as object
  where e.object_id = q.object_id and e.livemode = q.livemode and e.seq >= q.event_seq
    and (object is null or object ->> 'status' in ('paid', 'succeeded', 'lost')
      or (object ->> 'payment_status' in ('paid', 'no_payment_required') and object ->> 'mode' <> 'setup'))
  order by e.seq limit 1), '{}')
where jsonb_path_exists(task, '$.followers[*] ? (@.type == "payment" && !exists(@.unlessHistory ? (@ == true)))');

-- Routes. What 0.1.0 missed may since have been put right by hand, so it is a question.
update stripe_inbox._routes set added_at = first_seen_at;
alter table stripe_inbox._routes alter added_at set not null;
update stripe_inbox._routes route set unsure_since = first_seen_at, first_seen_at = to_timestamp(value::float8)
from stripe_inbox._facts fact
where fact.name = 'format 1 until' and fact.livemode = route.livemode and topic ~ '^(account |nested )?payment '
  and first_seen_at < to_timestamp(value::float8);
update stripe_inbox._handler_sets set deployed = true where id in (select handler_set from stripe_inbox._old_runs);

-- The last sign of life, and the time before which events may have been pruned. Their ids stay for 45 days.
insert into stripe_inbox._facts (livemode, name, value)
select livemode, name, extract(epoch from at)::text
from (select livemode, max(added_at) as added_at from stripe_inbox._routes group by 1) modes, lateral (values
  ('alive', greatest(added_at,
    (select max(received_at) from stripe_inbox._events e where e.livemode = modes.livemode),
    (select value::timestamptz from stripe_inbox._facts f where f.livemode = modes.livemode and name = 'worker seen'))),
  ('pruned through', greatest(now() - interval '45 days', (
    select max(received_at) from stripe_inbox._events e
    where e.livemode = modes.livemode and object_id is null and received_at > now() - interval '45 days'
      and not exists (select from stripe_inbox._bodies where event_seq = e.seq))))
) as facts (name, at);

update stripe_inbox._links set name = 'source' where name = 'makers';

-- The payment of each row: an order's Checkout Session, else the invoice, else the PaymentIntent, else the charge.
update stripe_inbox._payments p set payment_id = case
  when p.kind = 'checkout.session' then coalesce(
    (select coalesce(data #>> '{invoice,id}', data ->> 'invoice') from stripe_inbox._objects
     where id = p.id and livemode = p.livemode and data ->> 'mode' = 'subscription' limit 1), p.id)
  when p.kind = 'payment_intent' then p.id
  when p.kind = 'invoice' then coalesce(
    (select value ->> 'sessionId' from stripe_inbox._links
     where id = p.id and name = 'session' and livemode = p.livemode and not exists (
       select from stripe_inbox._objects
       where id in (p.id, value ->> 'sessionId')
         and (data ->> 'mode' = 'subscription' or data ->> 'billing_reason' ^@ 'subscription')) limit 1), p.id)
  when p.payment_intent_id is null then
    (select coalesce(data #>> '{charge,id}', data ->> 'charge') from stripe_inbox._objects
     where id = p.id and livemode = p.livemode limit 1)
  else (
    select case when exists (
        select from stripe_inbox._objects where id = value ->> 'sessionId' and data ->> 'mode' = 'subscription')
      then coalesce(value #>> '{invoiceIds,0}', value ->> 'sessionId')
      else coalesce(value ->> 'sessionId', value #>> '{invoiceIds,0}', id) end
    from stripe_inbox._links where id = p.payment_intent_id and name = 'source' and livemode = p.livemode limit 1) end;

-- Format 1 did not keep what an onChange handler had finished with, nor a customer's second id.
insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
select id, kind, livemode, account, name, data
from stripe_inbox._objects o, jsonb_object_keys(queued_versions) as name
where not exists (select from stripe_inbox._queue where type = 'change' and object_id = o.id and handler = name)
on conflict do nothing;
insert into stripe_inbox._links (id, name, livemode, account, customer_id, value)
select other_id, 'customer', e.livemode, coalesce(account, ''), customer_id, 'true'
from stripe_inbox._facts fact
join stripe_inbox._events e on e.livemode = fact.livemode and received_at <= to_timestamp(value::float8 + 1)
join stripe_inbox._bodies on event_seq = seq,
  lateral (select case when strpos(body, '"acct_') > 0
    then substring(body from '"customer_account": ?"([^"]+)"') end as other_id) found
where fact.name = 'format 1 until' and customer_id is not null and other_id <> customer_id
on conflict do nothing;

-- Saved places. Recovery's go under a set of all routes so far, and the code that comes next goes on from there.
insert into stripe_inbox._handler_sets (id, livemode, route_keys)
select md5('all routes ' || livemode)::uuid, livemode, array_agg(handler || ': ' || topic)
from stripe_inbox._routes group by livemode;

insert into stripe_inbox._queue
  (livemode, type, handler, topic, kind, account, task, blocked_by, due_at, lane, merge_key)
select livemode, 'chore', handler, topic, kind, account, task,
  case when scheduled then null else 'pause' end, case when scheduled then now() else 'infinity' end,
  hashtextextended(concat_ws(' ', 'chore', handler, kind, coalesce(account, 'null')) collate "C", livemode::integer),
  left(encode(sha256(convert_to(array_to_json(array[handler, topic, kind, account])::text, 'UTF8')), 'hex'), 32)::uuid
from (
  select livemode, 'stripe-inbox:recovery' as handler, 'chore ' || md5('all routes ' || livemode)::uuid || ';' as topic,
    'event' as kind, nullif(account, '') as account, true as scheduled,
    jsonb_build_object('through', least(extract(epoch from recovered_through),
      (select min(value::numeric) from jsonb_each_text(routes_behind)))) as task
  from stripe_inbox._accounts where recovered_through is not null
  union all
  -- A round's place was kept under a digest of its kind, its account and the handlers that it is checked for.
  select sets.livemode, 'stripe-inbox:reconciliation', 'chore ' || sets.id || ';', kind, nullif(a.account, ''), true,
    fact.value::jsonb
  from stripe_inbox._handler_sets sets join stripe_inbox._accounts a using (livemode),
    unnest(array['checkout.session', 'invoice', 'payment_intent', 'refund', 'dispute', 'subscription']) as kind,
    concat(': ', case when a.account = '' then '' when a.account like '%/%' then 'nested ' else 'account ' end,
      case kind when 'subscription' then 'change ' else 'payment ' end, kind, ';') as ending,
    stripe_inbox._facts fact
  where fact.livemode = sets.livemode and fact.name = 'round ' || left(encode(sha256(convert_to(array_to_json(
    array[kind, nullif(a.account, '')]::text[] collate "C" || array(
      select left(key, -length(ending)) collate "C" from unnest(route_keys) as key
      where right(key, length(ending)) = ending order by 1))::text, 'UTF8')), 'hex'), 32)
  union all
  select livemode, 'stripe-inbox:backfill', 'chore ' || (job -> 2)::text || ';', job ->> 0, job ->> 1, false,
    jsonb_build_object('place', value::jsonb)
  from stripe_inbox._facts, lateral (select case when name ^@ 'backfill place ' then substr(name, 16)::json end job) one
  where job is not null
  union all
  select livemode, 'stripe-inbox:survey', 'chore;', split_part(name, ' ', 2), nullif(split_part(name, ' ', 3), 'null'),
    false, value::jsonb
  from stripe_inbox._facts where name ^@ 'survey '
) places;

delete from stripe_inbox._facts
where name ^@ any (array['sweep ', 'round ', 'backfill ', 'survey ', 'format 1 until']);
drop table stripe_inbox._chores;
alter table stripe_inbox._accounts drop recovered_through, drop tried_at, drop routes_behind;

-- An older process that is still up can store, claim and copy nothing more.
drop function if exists stripe_inbox.exchange_runs, stripe_inbox.store_events, stripe_inbox.write_copy,
  stripe_inbox.queue_follower, stripe_inbox.first_second, stripe_inbox.register_routes, stripe_inbox.begin_wait,
  stripe_inbox.check_rename, stripe_inbox.related_runs, stripe_inbox.left_unpaid, stripe_inbox.took_before_pruning,
  stripe_inbox.are_apart, stripe_inbox.choose_runs;
`;

/** The public views read the old table until they are replaced, and users' own views may depend on those. */
export const afterConversion = `
do $after$ begin
if to_regclass('stripe_inbox._old_runs') is null then return; end if;
drop table stripe_inbox._old_runs;

-- Nobody could renew a lease in the meantime.
update stripe_inbox._held set lease_until = lease_until + (clock_timestamp() - now());

-- A 0.2.0 process that is still up ends the attempts that it has begun: it renews their leases, and settles them.
if to_regproc('stripe_inbox.settle_and_claim_runs') is null then return; end if;
create rule renew_old_leases as on update to stripe_inbox._runs do instead
  update stripe_inbox._held set lease_until = new.lease_until + (clock_timestamp() - now()) where run_id = old.id;
create or replace function stripe_inbox.settle_and_claim_runs(
  p_livemode boolean, p_outcomes json, p_pools jsonb, p_routes text[], p_suspects boolean,
  p_turns text[], p_cursors bigint[], p_lease_ms integer, p_only bigint[])
returns table (run json, body text, due_in_ms float8) language plpgsql as $$ begin
  perform stripe_inbox.settle_runs(json_agg(one || jsonb_build_object(
    'question', case when one ->> 'error' ^@ 'The steps have changed.' then 'steps_changed' end,
    'blocked_by', case when one ->> 'state' = 'dead' then 'person' when (one -> 'delay_ms')::float8 > 0
      then coalesce(one ->> 'waits_for', case one ->> 'outcome' when 'postponed' then 'later' else 'retry' end) end)))
  from jsonb_array_elements(p_outcomes::jsonb) as one;
end $$;
end $after$;`;
