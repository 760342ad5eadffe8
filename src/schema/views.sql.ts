/** What users may read with SQL. Columns can be added, and none removed. */
export const VIEWS = `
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
  r.created_at, case when r.state = 'pending' then nullif(r.due_at, 'infinity') end as due_at, r.finished_at,
  (select user_id from stripe_inbox._run_users where run_id = r.id) as user_id,
  case when r.state = 'pending' then r.waits_for end as waits_for
from stripe_inbox._runs r
left join stripe_inbox._events e on e.seq = r.event_seq;

create or replace view stripe_inbox.attempts as
select run_id, number, outcome, error, started_at, finished_at from stripe_inbox._attempts
union all
select id, attempts, 'running', null, started_at, null from stripe_inbox._runs where state = 'running';

create or replace view stripe_inbox.objects as
select kind, id, livemode, nullif(account, '') as account, customer_id, data, deleted, fetched_at
from stripe_inbox._objects;

-- Since the basil release of the API, each item has a period of its own. The subscription's ends with the first.
create or replace view stripe_inbox.subscriptions as
select id, livemode, account, customer_id, data ->> 'status' as status, items.prices,
  to_timestamp(coalesce((data ->> 'current_period_end')::bigint, items.period_end)) as current_period_end,
  (data ->> 'cancel_at_period_end')::boolean as cancel_at_period_end, fetched_at,
  to_timestamp((data ->> 'cancel_at')::bigint) as cancel_at, to_timestamp((data ->> 'ended_at')::bigint) as ended_at,
  to_timestamp((data ->> 'trial_end')::bigint) as trial_end,
  data ->> 'status' = 'paused' or data ->> 'pause_collection' is not null as paused, items.quantities
from stripe_inbox.objects, lateral (
  select coalesce(array_agg(coalesce(item #>> '{price,id}', item #>> '{plan,id}')), '{}') as prices,
    coalesce(array_agg((item ->> 'quantity')::integer), '{}') as quantities,
    min((item ->> 'current_period_end')::bigint) as period_end
  from jsonb_path_query(data, '$.items.data[*]') as item) items
where kind = 'subscription' and not deleted;

create or replace view stripe_inbox.payments as
select p.kind, p.id, p.livemode, nullif(p.account, '') as account, p.customer_id, coalesce(u.user_id, p.user_id) as user_id,
  p.amount, p.currency, p.paid_at, p.handler, p.run_id,
  case coalesce(r.state, p.state) when 'done' then 'handled' when 'pending' then 'waiting' when 'running' then 'waiting'
    else coalesce(r.state, p.state) end as status,
  coalesce(r.last_error, p.reason) as reason
from stripe_inbox._payments p
left join stripe_inbox._runs r on r.id = p.run_id
left join stripe_inbox._run_users u on u.run_id = p.run_id;
`;
