import type { Database } from "../db/database.js";
import type { RunState } from "../queue/run.js";
import { eventsAboutPayment, PAYMENT_KINDS } from "../stripe/payment-rules.js";

const REPORT_A_PAYMENT = PAYMENT_KINDS.flatMap(eventsAboutPayment);

/** Two arrays of one length, as PostgreSQL writes them: an event's `seq`, and the id of a run that has served it. */
interface Pairs {
  events: string;
  runs: string;
}

/**
 * Which runs have served which events, for some events or for the unfinished runs in some states. A badge and a filter
 * both ask here, so they agree. Beside its own runs, an event has these runs about its object:
 *
 * - those of an earlier event's refresh, which its own has merged into;
 * - one that `sync`, a repair or a backfill has queued, if no other event of the object is nearer to it;
 * - a payment's, if the event reports that payment.
 *
 * The object of an `invoice_payment` event is also its invoice.
 */
export async function pairEventsWithRuns(
  db: Database,
  of: { seqs: string[] } | { states: RunState[] },
): Promise<Pairs> {
  const [pairs] = await db.queryAside<Pairs>(
    `with unfinished as materialized (
       select id, type, event_seq, account, object_id, created_at, started_at from stripe_inbox._unfinished
       where livemode = $1 and state = any ($3) and $3 is not null
     ), near as (
       select e.seq, e.type as event_type, e.account as event_account, e.received_at, r.*
       from stripe_inbox._events e,
         unnest(array[e.object_id, case when e.type ^@ 'invoice_payment.' then e.payment_intent_id end]) as about (id),
         lateral (
           select id, type, event_seq, account, object_id, created_at, started_at from stripe_inbox._runs
           where type <> 'event' and object_id = about.id and (livemode = $1) is true offset 0) r
       where e.seq = any ($2)
       union all
       select e.*, r.* from unfinished r, lateral (
         select seq, type, account, received_at from stripe_inbox._events
         where (livemode = $1) is true and (object_id = r.object_id
           or (payment_intent_id = r.object_id and customer_id is null and (type ^@ 'invoice_payment.') is true))
         offset 0) e
       where r.type <> 'event'
     ), pairs as (
       select event_seq as seq, id from stripe_inbox._runs where event_seq = any ($2)
       union all select event_seq, id from unfinished where event_seq is not null
       union all select seq, id from near where account is not distinct from event_account and case
         when type = 'payment' and event_type = any ($4) then true
         when event_seq is not null then event_seq < seq
           and received_at <= case type when 'refresh' then coalesce(started_at, 'infinity') else created_at end
         else not exists (
           select from stripe_inbox._events other
           where other.object_id = near.object_id and (other.received_at <> near.received_at
             and other.received_at between symmetric near.created_at and near.received_at) is true) end
     )
     select coalesce(array_agg(seq), '{}')::text as events, coalesce(array_agg(id), '{}')::text as runs from pairs`,
    [db.livemode, "seqs" in of ? of.seqs : null, "states" in of ? of.states : null, REPORT_A_PAYMENT],
  );
  return pairs ?? { events: "{}", runs: "{}" };
}

/** How many runs in these states no list of events can show, because their object has none. */
export async function countRunsOfNoEvent(db: Database, states: RunState[]): Promise<number> {
  const [found] = await db.queryAside<{ count: number }>(
    `select count(*)::integer from stripe_inbox._unfinished r
     where livemode = $1 and state = any ($2) and type <> 'chore' and event_seq is null and not exists (
       select from stripe_inbox._events
       where object_id = r.object_id or (payment_intent_id = r.object_id and customer_id is null
         and (type ^@ 'invoice_payment.') is true) offset 0)`,
    [db.livemode, states],
  );
  return found?.count ?? 0;
}
