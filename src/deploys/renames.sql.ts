import type { Database } from "../db/database.js";
import { plannedOnce } from "../db/planning.js";
import { routeKeyOfRun } from "../routing/routes.sql.js";
import type { HeldRun } from "../queue/run.js";

/** For a run about a payment: the event types that can report it. */
export interface SamePayment {
  kind: string;
  /** Those about this run's own kind of object. */
  ownTypes: string[];
  /** Those about any kind, and the kinds. */
  types: string[];
  kinds: string[];
  /** A payment can be paid once, but refunded many times. */
  onlyOnce: boolean;
}

export const RENAME_FUNCTIONS = `
-- Whether these are a Checkout Session and an invoice that it is known not to have made.
create or replace function stripe_inbox.are_apart(p_one text, p_other text) returns boolean language sql stable as $$
  select coalesce(bool_and(strpos(known.text, pair.invoice) = 0), false)
  from (values (p_one, p_other), (p_other, p_one)) as pair (session, invoice), lateral (
    select data::text as text from stripe_inbox._objects where id = pair.session and kind = 'checkout.session' and data ->> 'status' = 'complete'
    union all
    select body from stripe_inbox._events join stripe_inbox._bodies on event_seq = seq
    where object_id = pair.session and type ^@ 'checkout.session.') known
  where pair.invoice ^@ 'in_'
$$;

-- The runs that may be about the same thing as this one. p_payment is a SamePayment, or null.
create or replace function stripe_inbox.related_runs(p_run stripe_inbox._runs, p_payment jsonb) returns bigint[] language plpgsql stable as $$
declare
  v_event stripe_inbox._events := (select e from stripe_inbox._events e where seq = p_run.event_seq);
  v_paid stripe_inbox._payments := (select p from stripe_inbox._payments p where run_id = p_run.id);
  v_intent text := coalesce(v_paid.payment_intent_id, v_event.payment_intent_id);
  v_time timestamptz := coalesce(v_paid.paid_at, v_event.created_at);
  v_once boolean := p_payment -> 'onlyOnce';
begin
  return array(
    select id from stripe_inbox._runs where event_seq = p_run.event_seq
    union all
    -- Followers of the same object: for this payment, this version, or a state that is as new as this event.
    select id from stripe_inbox._runs
    where task is not null and object_id = p_run.object_id and account is not distinct from p_run.account and case
      when task ->> 'version' is null then p_payment is not null
      when p_run.task is null then created_at >= v_event.created_at
      else task -> 'version' = p_run.task -> 'version' end
    union all
    -- Other events of the same object: of this payment, in the other format, or that this handler took in its place.
    select r.id from stripe_inbox._events e join stripe_inbox._runs r on r.event_seq = e.seq and r.task is null
    where e.object_id = p_run.object_id and (
      (p_payment -> 'types' ? e.type and (v_once or p_payment -> 'ownTypes' ? e.type))
      or (abs(extract(epoch from e.created_at - v_event.created_at)) <= 5
        and (r.handler = p_run.handler or 'v1.' || e.type = v_event.type or e.type = 'v1.' || v_event.type)))
    union all
    -- The same payment as another kind of object. An invoice does not name its PaymentIntent, so time has to tell.
    select r.id from stripe_inbox._events e join stripe_inbox._runs r on r.event_seq = e.seq
    where p_payment is not null and p_payment -> 'types' ? e.type and not p_payment -> 'ownTypes' ? e.type
      and (e.customer_id = p_run.customer_id or e.object_id = v_intent or (e.customer_id is null and e.payment_intent_id = v_intent))
      and coalesce(e.payment_intent_id = v_intent, true) and not stripe_inbox.are_apart(r.object_id, p_run.object_id)
      and (abs(extract(epoch from e.created_at - v_time)) <= 60 or (v_once and e.payment_intent_id = v_intent))
    union all
    select run_id from stripe_inbox._payments p
    where p_payment is not null and p_payment -> 'kinds' ? p.kind and p.kind <> p_payment ->> 'kind'
      and (p.customer_id = p_run.customer_id or p.payment_intent_id = v_intent)
      and coalesce(p.payment_intent_id = v_intent, true) and not stripe_inbox.are_apart(p.id, p_run.object_id)
      and (abs(extract(epoch from p.paid_at - v_time)) <= 60 or (v_once and p.payment_intent_id = v_intent)));
end $$;

-- Whether the other run saw a Checkout Session that was still unpaid, in a handler that waits for such a payment.
create or replace function stripe_inbox.left_unpaid(p_other stripe_inbox._runs, p_run stripe_inbox._runs) returns boolean language sql stable as $$
  select p_other.task is null and p_other.event_seq is distinct from p_run.event_seq
    and exists (
      select from stripe_inbox._events e join stripe_inbox._bodies on event_seq = e.seq
      where e.seq = p_other.event_seq and e.type like '%checkout.session.completed' and (body ~ '"payment_status": *"unpaid"'
        or exists (select from stripe_inbox._events where object_id = e.object_id and type like 'v1.%.async_payment_succeeded')))
    and exists (
      select from stripe_inbox._routes, unnest(array['snapshot ', 'thin v1.']) as format
      where livemode = p_other.livemode and handler = p_other.handler
        and format || 'checkout.session.async_payment_succeeded;' ^@ topic)
$$;

-- For a payment whose events have been pruned: the handler that took their types then, and that this run's replaced.
create or replace function stripe_inbox.took_before_pruning(p_run stripe_inbox._runs, p_key text, p_payment jsonb) returns text language sql stable as $$
  select route.handler from stripe_inbox._payments paid, stripe_inbox._routes ours, stripe_inbox._routes route,
    jsonb_array_elements_text(p_payment -> 'ownTypes') as type
  where paid.run_id = p_run.id and ours.livemode = p_run.livemode and route.livemode = p_run.livemode
    and ours.handler || ': ' || ours.topic = p_key
    and paid.paid_at between date_trunc('second', route.first_seen_at) and ours.first_seen_at
    and ('snapshot ' || type || ';' ^@ route.topic or 'thin ' || type || ';' ^@ route.topic)
    and (route.handler = ours.handler or route.absent_since between ours.first_seen_at and ours.first_seen_at + interval '1 hour')
    and not exists (select from stripe_inbox._events where object_id = paid.id)
  limit 1
$$;

-- Looks for a related run whose handler may be this run's under another name: the code that queued each of the two
-- lacked the other's route. The first of them goes ahead. Returns the other's handler if this run must give way.
-- A run from format 1 has no handler set, and p_set stands in for this run's.
create or replace function stripe_inbox.check_rename(p_run bigint, p_token uuid, p_set uuid, p_payment jsonb)
returns text language plpgsql ${plannedOnce} as $$
declare
  v_run stripe_inbox._runs;
  v_key text;
  v_related bigint[];
  v_other text;
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  select * into v_run from stripe_inbox._runs where id = p_run;
  select ${routeKeyOfRun("r")} into v_key from stripe_inbox._runs r where id = p_run;
  v_related := stripe_inbox.related_runs(v_run, p_payment);
  v_related := array(select id from stripe_inbox._runs
    where id = any (v_related) and handler_set is distinct from v_run.handler_set);
  -- Two such runs can be in different lanes, so their checks take turns.
  if v_related <> '{}' then perform pg_advisory_xact_lock(hashtextextended('rename stripe_inbox', v_run.livemode::integer)); end if;

  select other.handler into v_other from stripe_inbox._runs other
  where other.id = any (v_related) and other.livemode = v_run.livemode and not coalesce(other.task ? 'follows', false)
    and other.taken_by is null and (other.id < p_run or other.rename_checked)
    and not exists (select from stripe_inbox._handler_sets where id = coalesce(v_run.handler_set, p_set) and ${routeKeyOfRun("other")} ^@ any (route_keys))
    and not exists (select from stripe_inbox._handler_sets where id = other.handler_set and v_key ^@ any (route_keys))
    and not stripe_inbox.left_unpaid(other, v_run)
  order by other.id limit 1;
  v_other := coalesce(v_other, stripe_inbox.took_before_pruning(v_run, v_key, p_payment));

  update stripe_inbox._runs set taken_by = v_other, rename_checked = v_other is null where id = p_run;
  return v_other;
end $$;
`;

/** Resolves to the handler that this run must give way to, or null. */
export async function checkRename(
  db: Database,
  run: HeldRun,
  ourSet: string,
  payment: SamePayment | null,
): Promise<string | null> {
  const { other } = await db.one<{ other: string | null }>(
    "select stripe_inbox.check_rename($1, $2, $3, $4) as other",
    [run.id, run.token, ourSet, payment && JSON.stringify(payment)],
  );
  return other;
}
