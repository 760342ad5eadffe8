/** The public view `money` and its parts. Each of them lets a filter by time, payment or user reach an index. */
export const MONEY_VIEWS = `
-- One row for each payment and movement that is stored. Where there is no record, one of its handlers' rows stands in.
-- The subject is the id that its record has or would have.
-- The conditions are outside the union, so that a join can look into its two tables by their indexes.
create or replace view stripe_inbox._money_rows as
select id, kind, payment_id, livemode, account, customer_id, amount, total, currency, moved_at, subject
from (
  select id, kind, payment_id, livemode, account, customer_id, cash as amount,
    case when position = 0 then worth else -amount end as total, currency, moved_at,
    id as subject, position > 0 and worth = 0 as repeats, null::text collate "C" as handler
  from stripe_inbox._money
  union all
  select id, kind, payment_id, livemode, account, customer_id,
    case when kind in ('refund', 'dispute') then -amount when kind = 'credit_note' then 0 else amount end,
    case when kind in ('refund', 'dispute', 'credit_note') then -amount else amount end,
    currency, paid_at,
    case when kind in ('refund', 'dispute', 'credit_note') then id else coalesce(payment_id, id) end, false, handler
  from stripe_inbox._payments) r
where case when handler is null then not repeats else
  not exists (select from stripe_inbox._money m where m.id = r.subject and m.livemode = r.livemode offset 0)
  and (id, handler) = (
    select p.id, p.handler from stripe_inbox._payments p
    where p.livemode = r.livemode and (p.id in (r.id, r.subject)
      or p.payment_id = r.subject and p.kind not in ('refund', 'dispute', 'credit_note'))
    order by p.id <> r.subject, p.id, p.handler limit 1) end;

-- The payments and movements of _shown_payments, each once. Only an invoice's read tells which PaymentIntent paid it,
-- so until then its customer's PaymentIntents are not counted beside it.
create or replace view stripe_inbox._shown_money as
select distinct on (subject) *
from (
  select *, kind in ('refund', 'dispute', 'credit_note') as back,
    case when kind in ('refund', 'dispute', 'credit_note') then id else payment_id end as subject,
    customer_id is not null and bool_or(kind = 'invoice') over (partition by customer_id) as awaits_invoice
  from stripe_inbox._shown_payments) shown
where not (awaits_invoice and subject ^@ 'pi_')
order by subject, state <> 'dead', id <> subject, run_id;

-- A payment and its movements have one user: that of the first run which has asked for it. It is stored with that run
-- until the run is pruned, so there is a branch for each of the two places. The third is for what is only shown.
-- The status is the worst among the handlers. It is skipped only if none of them has handled it.
create or replace view stripe_inbox.money as
select id, kind, payment_id, livemode, nullif(account, '') as account, customer_id, user_id, amount, total, currency,
  moved_at,
  case when state = 'done' then 'handled' when state in ('pending', 'running') then 'waiting'
    else coalesce(state, 'before') end as status,
  handler, run_id, reason
from (
  select r.*, u.user_id from stripe_inbox._money_rows r
  join stripe_inbox._payments p on p.payment_id = r.payment_id
  join stripe_inbox._run_users u on u.run_id = p.run_id
  where not exists (
    select from stripe_inbox._payments join stripe_inbox._run_users using (run_id)
    where payment_id = p.payment_id and run_id < p.run_id offset 0)
  union all
  select r.*, p.user_id from stripe_inbox._money_rows r
  left join stripe_inbox._payments p on p.payment_id = r.payment_id and p.user_id is not null and not exists (
    select from stripe_inbox._payments
    where payment_id = p.payment_id and user_id is not null
      and (paid_at, id, handler) < (p.paid_at, p.id, p.handler) offset 0)
  where not exists (
    select from stripe_inbox._payments join stripe_inbox._run_users using (run_id)
    where payment_id = r.payment_id offset 0)
  union all
  select id, kind, payment_id, livemode, account, customer_id,
    case when kind = 'credit_note' then 0 when back then -amount else amount end,
    case when back then -amount else amount end, currency, paid_at, subject, null
  from stripe_inbox._shown_money shown
  where not exists (select from stripe_inbox._money where id = shown.subject offset 0)
    and not exists (
      select from stripe_inbox._payments
      where id = shown.subject
        or payment_id = shown.subject and kind not in ('refund', 'dispute', 'credit_note') offset 0)) r
-- Not a join, which would go through all that is shown for each row when a burst has taken the planner by surprise.
-- Inside the subquery below, the planner would count its cost for each row, and compile the view for a few hundred.
left join lateral jsonb_extract_path((
  select jsonb_object_agg(subject, jsonb_build_array(state, handler, run_id, last_error))
  from stripe_inbox._shown_money), r.subject) as shown on true
left join lateral (
  select * from (
    select p.state, p.handler, p.run_id, p.reason from stripe_inbox._stored_payments p
    where p.livemode = r.livemode
      and (p.id = r.id or p.payment_id = r.subject and p.kind not in ('refund', 'dispute', 'credit_note'))
    union all
    select shown ->> 0, shown ->> 1, (shown ->> 2)::bigint, shown ->> 3 where shown is not null) handlers
  order by array_position(array['missing', 'dead', 'pending', 'running', 'done', 'skipped'], state), run_id, handler
  limit 1) worst on true;

-- The same rows with no user, for sums. Nearly all have a run that is done and none that is unfinished, so they are
-- handled. Only the others are worked out by the view, which takes three times as long for each.
create or replace function stripe_inbox.statuses_between(p_livemode boolean, p_since timestamptz, p_until timestamptz)
returns table (id text, kind text, currency text, amount bigint, total bigint, moved_at timestamptz, status text)
language sql stable set jit = off as $$
  with unhandled as (
    select unnest(array[id, payment_id]) as id from stripe_inbox._unhandled_payments where livemode = p_livemode
  ), stored as materialized (
    select id, kind, currency, amount, total, moved_at,
      not exists (select from unhandled where id = r.id) and not exists (select from unhandled where id = r.subject)
      and exists (
        select from stripe_inbox._payments p
        where id = r.id and livemode = p_livemode
          and coalesce((select state from stripe_inbox._history where id = p.run_id), state) = 'done' offset 0
      ) as is_handled
    from stripe_inbox._money_rows r where livemode = p_livemode and moved_at >= p_since and moved_at < p_until
  )
  select id, kind, currency, amount, total, moved_at, 'handled' from stored where is_handled
  union all
  select id, kind, currency, amount, total, moved_at, status from stripe_inbox.money
  where id = any (array(select id from stored where not is_handled union select id from unhandled))
    and (livemode = p_livemode and moved_at >= p_since and moved_at < p_until) is true
$$;
`;
