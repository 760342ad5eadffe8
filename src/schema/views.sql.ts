/** The views that start with `_` are private. Users may read the others: columns can be added, and none removed. */
export const VIEWS = `
create or replace view stripe_inbox._unfinished as
select q.id, q.livemode, q.event_seq, q.type, q.handler, q.topic, q.lane, q.kind, q.account, q.object_id, q.customer_id,
  q.task, q.created_at, coalesce(p.queued_at, q.created_at) as queued_at,
  case when q.token is not null then 'running' when q.blocked_by = 'person' then 'dead' else 'pending' end as state,
  q.blocked_by, q.due_at, h.started_at, h.lease_until,
  case when q.blocked_by = 'person' then p.waiting_since end as finished_at,
  coalesce(p.attempts, 0) + (q.token is not null)::integer as attempts, coalesce(p.failures, 0) as failures,
  -- Also if a person's retry has since given it a new start.
  coalesce(p.failures > 0 or (p.attempts_before_retry > 0 and p.last_error is not null and p.waits_for is null), false)
    as has_failed,
  p.last_error, case when q.token is null then p.waits_for end as waits_for, p.waiting_since, p.question, q.token
from stripe_inbox._queue q
left join stripe_inbox._progress p on p.run_id = q.id
left join stripe_inbox._held h on h.lane = q.lane and h.run_id = q.id;

-- A 0.2.0 process that is still up renews its leases through the last two columns.
create or replace view stripe_inbox._runs as
select id, livemode, event_seq, type, handler, topic, lane, kind, account, object_id, customer_id, task,
  created_at, started_at, finished_at, state, null::text as skipped_by, attempts, last_error,
  blocked_by, case when state = 'pending' then nullif(due_at, 'infinity') end as due_at, waits_for, failures,
  has_failed, token, lease_until
from stripe_inbox._unfinished
union all
select id, livemode, event_seq, type, handler, topic, lane, kind, account, object_id, customer_id, task,
  created_at, started_at, finished_at, state, skipped_by, attempts, reason,
  null, null, null, 0, false, null, null
from stripe_inbox._history;

-- The payments that an event or a list has shown, and whose refresh has not yet given them their run.
-- It calls no function that reads a table, since a role may have been granted only the public views.
create or replace view stripe_inbox._shown_payments as
select distinct on (r.object_id, r.kind, r.livemode, r.account, follower.handler)
  r.kind, r.object_id as id, r.livemode, r.account, r.customer_id, follower.handler collate "C", r.id as run_id,
  r.state, r.last_error, shows.amount, shows.currency, to_timestamp(shows."paidAt") as paid_at,
  payment.id collate "C" as payment_id
from stripe_inbox._unfinished r,
  jsonb_to_record(r.task -> 'shows') as shows (amount bigint, currency text, "paidAt" float8, "paymentId" text),
  lateral (select r.kind in ('refund', 'dispute', 'credit_note') as back, coalesce(
    (select min(payment_id) from stripe_inbox._payments where r.object_id in (id, payment_intent_id)),
    shows."paymentId",
    (select min(object_id) from stripe_inbox._events
     where payment_intent_id = r.object_id and (type ~ '^(checkout.session|invoice)[.]') is true),
    case when r.kind not in ('refund', 'dispute', 'credit_note') then r.object_id end) as id offset 0) payment,
  jsonb_to_recordset(r.task -> 'followers') as follower (handler text, type text, "unlessHistory" boolean)
where r.type = 'refresh' and r.task ? 'shows' and follower.type = 'payment'
  and (payment.back or not exists (
    select from stripe_inbox._payments
    where payment_id = payment.id and handler = follower.handler and state is distinct from 'missing' offset 0))
  and not exists (
    select from stripe_inbox._once where key = any (array(
      select stripe_inbox.payment_key(r.livemode, name, r.kind, r.object_id)
      from stripe_inbox._renames renames, unnest(array[renames.handler, former]) as name
      where renames.livemode = r.livemode and follower.handler in (renames.handler, former) and together_at is null
    ) || stripe_inbox.payment_key(r.livemode, follower.handler, r.kind, r.object_id)))
  and (follower."unlessHistory" is not true or not exists (
    select from stripe_inbox._routes route
    where route.livemode = r.livemode and route.handler = follower.handler and route.topic = case
        when r.account is null then '' when r.account like '%/%' then 'nested ' else 'account ' end
        || 'payment ' || r.kind || ';'
      and shows."paidAt" < floor(extract(epoch from coalesce(unsure_since, first_seen_at)))))
order by r.object_id, r.kind, r.livemode, r.account, follower.handler, r.state <> 'dead';

create or replace view stripe_inbox.events as
select e.id, e.type, e.livemode, e.account, e.object_id, e.customer_id, e.created_at, e.received_at, e.source,
  e.deliveries, b.body,
  (select original.id
   from stripe_inbox._originals o join stripe_inbox._events original on original.seq = o.event_seq
   where o.twin_key = e.twin_key and o.livemode = e.livemode and o.event_seq <> e.seq) as twin_of
from stripe_inbox._events e
join stripe_inbox._bodies b on b.event_seq = e.seq;

create or replace view stripe_inbox.runs as
select r.id, e.id as event_id, r.livemode, r.handler, r.object_id, r.customer_id, r.state, r.attempts, r.last_error,
  r.created_at, r.due_at, r.finished_at, (select user_id from stripe_inbox._run_users where run_id = r.id) as user_id,
  r.waits_for, r.type, r.blocked_by
from stripe_inbox._runs r
left join stripe_inbox._events e on e.seq = r.event_seq
where r.type <> 'chore';

create or replace view stripe_inbox.attempts as
select run_id, number, outcome, error, started_at, finished_at from stripe_inbox._attempts a
where not exists (select from stripe_inbox._runs where id = a.run_id and type = 'chore')
union all
select id, attempts, 'running', null, started_at, null from stripe_inbox._unfinished
where state = 'running' and type <> 'chore';

create or replace view stripe_inbox.objects as
select kind, id, livemode, nullif(account, '') as account, customer_id, data, deleted, fetched_at
from stripe_inbox._objects where kind <> 'subscriber';

-- Since the basil release of the API, each item has a period of its own. The subscription's ends with the first.
create or replace view stripe_inbox.subscriptions as
select id, livemode, account, customer_id, data ->> 'status' as status, items.prices,
  to_timestamp(coalesce((data ->> 'current_period_end')::bigint, items.period_end)) as current_period_end,
  (data ->> 'cancel_at_period_end')::boolean as cancel_at_period_end, fetched_at,
  to_timestamp((data ->> 'cancel_at')::bigint) as cancel_at, to_timestamp((data ->> 'ended_at')::bigint) as ended_at,
  to_timestamp((data ->> 'trial_end')::bigint) as trial_end,
  data ->> 'status' = 'paused' or data ->> 'pause_collection' is not null as paused, items.quantities,
  tracked.user_id, tracked.access
from stripe_inbox.objects
left join lateral (
  select user_id, access from stripe_inbox._subscribers s
  where s.id = objects.id and s.livemode = objects.livemode and s.account = coalesce(objects.account, '')
) tracked on true, lateral (
  select coalesce(array_agg(coalesce(item #>> '{price,id}', item #>> '{plan,id}')), '{}') as prices,
    coalesce(array_agg((item ->> 'quantity')::integer), '{}') as quantities,
    min((item ->> 'current_period_end')::bigint) as period_end
  from jsonb_path_query(data, '$.items.data[*]') as item) items
where kind = 'subscription' and not deleted;

create or replace view stripe_inbox._stored_payments as
select p.kind, p.id, p.livemode, p.account, p.customer_id, coalesce(u.user_id, p.user_id) as user_id, p.amount,
  p.currency, p.paid_at, p.handler, p.run_id, coalesce(waiting.state, finished.state, p.state) as state,
  coalesce(waiting.last_error, finished.reason, p.reason) as reason, p.payment_id
from stripe_inbox._payments p
left join stripe_inbox._unfinished waiting on waiting.id = p.run_id
left join stripe_inbox._history finished on finished.id = p.run_id
left join stripe_inbox._run_users u on u.run_id = p.run_id;

create or replace view stripe_inbox.payments as
select kind, id, livemode, account, customer_id, user_id, amount, currency, paid_at, handler, run_id,
  case state when 'done' then 'handled' when 'pending' then 'waiting' when 'running' then 'waiting' else state end
    as status,
  reason, payment_id
from (
  select kind, id, livemode, nullif(account, '') as account, customer_id, user_id, amount, currency, paid_at, handler,
    run_id, state, reason, payment_id
  from stripe_inbox._stored_payments
  union all
  select kind, id, livemode, account, customer_id, null, amount, currency, paid_at, handler, run_id, state, last_error,
    payment_id
  from stripe_inbox._shown_payments shown
  where not exists (
    select from stripe_inbox._payments p
    where p.id = shown.id and p.kind = shown.kind and p.livemode = shown.livemode and p.handler = shown.handler)) rows;

-- The payments that no run has ended well, however old.
create or replace view stripe_inbox._unhandled_payments as
select * from stripe_inbox.payments where run_id = any (array(
  select id from stripe_inbox._queue where type = 'payment' or (type = 'refresh' and task ? 'shows')))
union all
select * from stripe_inbox.payments
where status = 'missing' and id = any (array(select id from stripe_inbox._payments where state = 'missing'));

-- The same by payment or movement, each once, with the worst reason among its handlers.
create or replace view stripe_inbox._open_money as
select subject, p.livemode, min(p.id) as id, min(p.paid_at) as paid_at,
  (array_agg(why order by array_position(array['missing', 'dead', 'user', 'late'], why)))[1] as why
from stripe_inbox._unhandled_payments p left join stripe_inbox._unfinished r on r.id = p.run_id, lateral (
  select case when p.kind in ('refund', 'dispute', 'credit_note') then p.id else coalesce(payment_id, p.id) end,
    case when status <> 'waiting' then status when waits_for = 'user' then 'user'
      when queued_at < now() - interval '1 hour' then 'late' else 'waiting' end) as one (subject, why)
group by 1, 2;
`;
