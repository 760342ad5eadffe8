import type { Database } from "../db/database.js";
import type { RunState } from "../queue/run.js";
import { storableJson } from "../util/text.js";

/** What every report says of one payment, for one handler. */
export interface PaymentOfHandler {
  id: string;
  account: string | null;
  customerId: string | null;
  userId: string | null;
  /** In the currency's smallest unit. */
  amount: number;
  currency: string | null;
  paidAt: Date;
  handler: string;
  reason: string | null;
}

/** One payment, for one handler. */
export interface PaymentRow {
  id: string;
  handler: string;
  customerId: string | null;
  paymentIntentId: string | null;
  amount: number;
  currency: string | null;
  /** In Unix seconds. */
  paidAt: number;
}

/** What is stored about it. */
export interface PaymentTrace {
  /** It has been given a run, at some time. */
  queued: boolean;
  /** Of that run, also after pruning. Before there is one, of a refresh that has not ended well. */
  state: RunState | null;
  reason: string | null;
  userId: string | null;
  /** It was paid before its customer was erased. */
  erased: boolean;
  /** It was paid before the handler was first seen, and is known to have been. */
  history: boolean;
}

export const PAYMENT_FUNCTIONS = `
-- Kept for good, so that a handler runs once for a payment. It can never change: it is a digest of this JSON.
create or replace function stripe_inbox.payment_key(p_livemode boolean, p_handler text, p_kind text, p_id text)
returns uuid language sql stable as $$
  select left(encode(sha256(convert_to(format('[%s,%s,%s,%s]',
    to_json(case p_kind when 'checkout.session' then 'checkout' else p_kind end),
    to_json(p_livemode), to_json(p_handler), to_json(p_id)), 'UTF8')), 'hex'), 32)::uuid
$$;

-- Whether a handler has been given a payment, under any of its names, or a person has dismissed it. An order that was
-- dismissed before its Checkout Session had been found is known by its PaymentIntent.
-- A run that waits under another name does not count, since code that has that name may never come back.
create or replace function stripe_inbox.has_had_payment(
  p_livemode boolean, p_handler text, p_kind text, p_id text, p_intent text)
returns boolean language plpgsql stable as $$
begin
  return exists (
    select from unnest(stripe_inbox.names_of(p_livemode, p_handler)) as names (one),
      unnest(array[p_id, case p_kind when 'checkout.session' then p_intent end]) as known (id)
    where known.id is not null
      and (select true from stripe_inbox._once
        where key = stripe_inbox.payment_key(p_livemode, one, p_kind, known.id))
      and (one = p_handler or not exists (
        select from stripe_inbox._queue
        where type <> 'event' and object_id = p_id and (type = 'payment' and handler = one) is true))
  ) or exists (
    -- What a former name did before it stood for other work.
    select from stripe_inbox._renames
    where livemode = p_livemode and handler = p_handler and together_at > (
      select finished_at from stripe_inbox._once
      where key = stripe_inbox.payment_key(p_livemode, former, p_kind, p_id)));
end $$;

-- For a payment that no event reports as news: 'owed' to the handler, 'history', or 'unsure'. It is unsure if it came
-- between the inbox's last sign of life and the handler's first sight, and no code without the handler saw it come.
create or replace function stripe_inbox.standing_of_payment(
  p_livemode boolean, p_handler text, p_account text, p_kind text, p_id text, p_paid_at float8)
returns text language plpgsql stable as $$
declare
  v_route stripe_inbox._routes;
begin
  select * into v_route from stripe_inbox._routes
  where livemode = p_livemode and handler = p_handler and topic = case
    when coalesce(p_account, '') = '' then '' when p_account like '%/%' then 'nested ' else 'account ' end
    || 'payment ' || p_kind || ';';
  if not found or p_paid_at >= floor(extract(epoch from v_route.first_seen_at)) then return 'owed'; end if;
  if v_route.unsure_since is null or p_paid_at < floor(extract(epoch from v_route.unsure_since)) then
    return 'history';
  end if;
  return case when exists (
    select from stripe_inbox._events e, stripe_inbox._handler_sets sets, stripe_inbox._routings r
    where e.object_id = p_id and e.created_at >= to_timestamp(p_paid_at) and e.received_at < v_route.added_at
      and sets.livemode = p_livemode and (r.handler_set, r.received_at, r.event_seq) = (sets.id, e.received_at, e.seq)
  ) then 'history' else 'unsure' end;
end $$;

-- Spends the payment's key for a handler and queues its run, unless it has had it, or it is history.
--
-- A sign-up is also a Checkout Session, and an order can be an invoice. A handler of whole payments may have had that
-- other object, when it was of an older sort, so it looks at both keys and spends both.
create or replace function stripe_inbox.queue_payment(
  p_copy stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb)
returns void language plpgsql as $$
declare
  v_handler text := p_follower ->> 'handler';
  v_intent text := p_follower ->> 'paymentIntentId';
  v_time float8 := p_follower -> 'time';
  v_other_kind text := p_follower #>> '{other,kind}';
  v_other_id text := p_follower #>> '{other,id}';
  v_standing text := 'owed';
begin
  p_copy.kind := coalesce(p_follower ->> 'kind', p_copy.kind);
  p_copy.id := coalesce(p_follower ->> 'objectId', p_copy.id);
  if p_follower @> '{"unlessHistory": true}' then
    select standing into v_standing
    from unnest(array[p_copy.kind, v_other_kind], array[p_copy.id, v_other_id]) as one (kind, id),
      stripe_inbox.standing_of_payment(p_copy.livemode, v_handler, p_copy.account, kind, id, v_time) as standing
    where id is not null order by array_position(array['owed', 'unsure'], standing) limit 1;
  end if;
  if v_standing = 'history'
    or stripe_inbox.has_had_payment(p_copy.livemode, v_handler, p_copy.kind, p_copy.id, v_intent)
  then return; end if;
  insert into stripe_inbox._once (key, finished_at)
  values (stripe_inbox.payment_key(p_copy.livemode, v_handler, p_copy.kind, p_copy.id), now()) on conflict do nothing;
  if not found then return; end if;
  -- It may have been found missing under another name, or as its other object.
  delete from stripe_inbox._payments where id in (p_copy.id, v_other_id) and (livemode = p_copy.livemode
    and state = 'missing' and handler = any (stripe_inbox.names_of(p_copy.livemode, v_handler))) is true;

  if v_other_id is not null then
    -- If another of its names took this kind, each had its own part. The run then finds out whether both were done.
    if stripe_inbox.has_had_payment(p_copy.livemode, v_handler, v_other_kind, v_other_id, null) and not exists (
      select from stripe_inbox._routes
      where livemode = p_copy.livemode and handler <> v_handler and topic = p_follower ->> 'topic'
        and handler = any (stripe_inbox.names_of(p_copy.livemode, v_handler, true)))
    then return; end if;
    insert into stripe_inbox._once (key, finished_at)
    values (stripe_inbox.payment_key(p_copy.livemode, v_handler, v_other_kind, v_other_id), now())
    on conflict do nothing;
  end if;

  insert into stripe_inbox._payments (id, kind, livemode, account, handler, customer_id, payment_intent_id, payment_id,
    amount, currency, paid_at, run_id)
  values (p_copy.id, p_copy.kind, p_copy.livemode, p_copy.account, v_handler, p_copy.customer_id, v_intent,
    coalesce(p_follower ->> 'paymentId', case when p_copy.data ->> 'mode' = 'subscription'
      then coalesce(p_copy.data #>> '{invoice,id}', p_copy.data ->> 'invoice') end,
      case when p_copy.kind not in ('refund', 'dispute', 'credit_note') then p_copy.id end),
    (p_follower ->> 'amount')::numeric, p_follower ->> 'currency', to_timestamp(v_time),
    stripe_inbox.queue_follower(p_copy, p_refresh, p_follower, jsonb_build_object(
      'paidAt', v_time, 'paymentId', p_follower -> 'paymentId', 'causeId', p_follower -> 'causeId',
      'unsure', nullif(v_standing = 'unsure', false))))
  on conflict (id, kind, livemode, account, handler) do update
  set run_id = excluded.run_id, state = null, passed_over = false, payment_id = excluded.payment_id,
    amount = excluded.amount, paid_at = excluded.paid_at;
end $$;
`;

/** In the order of the payments. What happened under another name of the handler counts as its own. */
export function tracePayments(
  db: Database,
  kind: string,
  account: string | null,
  payments: PaymentRow[],
): Promise<PaymentTrace[]> {
  return db.query<PaymentTrace>(
    `select spent.queued, coalesce(run.state, nullif(kept.state, 'missing')) as state,
       coalesce(run.last_error, kept.reason) as reason,
       coalesce((select user_id from stripe_inbox._run_users where run_id = run.id), kept.user_id) as "userId",
       stripe_inbox.is_erased($1, jsonb_build_object('id', given.id, 'customer', given.customer_id,
         'payment_intent', given.intent, 'created', given.paid_at)) as erased,
       stripe_inbox.standing_of_payment($1, given.handler, $3, $2, given.id, given.paid_at) = 'history' as history
     from rows from (json_to_recordset($4) as (
       id text, handler text, "customerId" text, "paymentIntentId" text, "paidAt" float8
     )) with ordinality as given (id, handler, customer_id, intent, paid_at, n)
     cross join lateral (
       select stripe_inbox.has_had_payment($1, given.handler, $2, given.id, given.intent) as queued,
         stripe_inbox.names_of($1, given.handler) as names offset 0) spent
     left join lateral (
       select id, state, last_error from stripe_inbox._runs
       where type <> 'event' and object_id = given.id and (livemode = $1 and kind = $2) is true
         and coalesce(account, '') = $3 and case type
           when 'payment' then handler = any (names)
           when 'refresh' then not queued and state not in ('done', 'skipped')
             and task -> 'followers' @> jsonb_build_array(jsonb_build_object('handler', given.handler)) end
       order by skipped_by is not distinct from 'other_name', id desc limit 1) run on true
     left join lateral (
       select state, reason, user_id from stripe_inbox._payments
       where id = given.id and kind = $2 and livemode = $1 and account = $3 and handler = any (names)
       order by state = 'done' desc nulls last limit 1) kept on true
     order by given.n`,
    [db.livemode, kind, account ?? "", storableJson(payments)],
  );
}
