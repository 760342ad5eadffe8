import type { Database } from "../db/database.js";
import type { Finding } from "../health/rules.js";
import type { PaymentStatus, Period, ReconciledPayment, StuckSum } from "../payments/reports.sql.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { JsonObject } from "../util/json.js";
import type { Subject } from "./subject.sql.js";

// Single payments and movements, for people. A query finds their ids, and `entriesOf` reads them from the view.

export interface Who {
  email: string | null;
  userId: string | null;
  customerId: string | null;
}

/** What one handler has made of a payment or movement, or of an event. */
export interface Handling {
  handler: string;
  status: PaymentStatus;
  reason: string | null;
  runId: string | null;
  waitsFor: string | null;
}

/** A row of the view `money`. */
export interface Entry extends Omit<ReconciledPayment, "amount">, Who {
  /** The id of the payment, whichever of its objects the row is about, or that of the movement. */
  subject: string;
  handlings: Handling[];
}

export function needsPerson({ status, waitsFor }: Handling): boolean {
  return status === "missing" || status === "dead" || waitsFor === "user";
}

/** Newest first. */
export async function entriesOf(db: Database, ids: string[]): Promise<Entry[]> {
  if (ids.length === 0) return [];
  const rows = await db.queryAside<Omit<Entry, "handlings">>(
    `select kind, id, payment_id as "paymentId", account, customer_id as "customerId", user_id as "userId",
       amount::float8 as cash, total::float8, currency, moved_at as "paidAt", handler, status, reason,
       case when kind in ('refund', 'dispute', 'credit_note') then id else coalesce(payment_id, id) end as subject,
       coalesce(
         (select min(data ->> 'email') from stripe_inbox._money where id = m.payment_id and livemode = $1),
         (select min(email) from (
            select email from stripe_inbox._events where object_id in (m.id, m.payment_id) offset 0) events),
         (select min(email) from stripe_inbox._objects where id = m.customer_id),
         (select email from (
            select email, created_at from stripe_inbox._events
            where customer_id = m.customer_id and email is not null offset 0) events
          order by created_at desc limit 1)) as email
     from (select * from stripe_inbox.money where livemode = $1 and id = any ($2) offset 0) m
     order by moved_at desc, id is distinct from payment_id desc,
       (select min(position) from stripe_inbox._money where id = m.id) desc, id desc`,
    [db.livemode, ids],
  );
  const subjects = rows.map(({ subject }) => subject);
  const all = await handlingsOf(db, subjects);
  return rows.map((row) => ({ ...row, handlings: all.filter(({ subject }) => subject === row.subject) }));
}

/** `id` is that of the object which the handler gets. */
export function handlingsOf(db: Database, subjects: string[]): Promise<(Handling & { id: string; subject: string })[]> {
  return db.queryAside(
    `select id, subject, handler, status, reason, run_id::text as "runId",
       (select waits_for from stripe_inbox._unfinished where id = run_id) as "waitsFor"
     from stripe_inbox.payments, lateral (
       select case when kind in ('refund', 'dispute', 'credit_note') then id else coalesce(payment_id, id) end
     ) as one (subject)
     where livemode = $1 and (id = any ($2) or payment_id = any ($2)) and subject = any ($2) order by handler`,
    [db.livemode, subjects],
  );
}

/** What is not handled, however old: the worst first, and then the newest. */
export async function openEntries(db: Database, limit: number, why?: StuckSum["why"]): Promise<Entry[]> {
  const open = await db.queryAside<{ id: string; subject: string }>(
    `select id, subject from stripe_inbox._open_money where livemode = $1 and why = coalesce($3, why)
     order by array_position(array['missing', 'dead', 'user', 'late'], why), paid_at desc, subject limit $2`,
    [db.livemode, limit, why],
  );
  const ids = open.flatMap(({ id, subject }) => [id, subject]);
  const entries = await entriesOf(db, ids);
  return open.flatMap(({ subject }) => entries.filter((entry) => entry.subject === subject));
}

/** The ids of one page of a period, newest first. `before` is the last id of the page before. */
export async function idsOfPeriod(
  db: Database,
  { since, until }: Period,
  page: { before?: Pick<Entry, "id" | "paidAt">; onlySkipped: boolean; limit: number },
): Promise<Pick<Entry, "id" | "paidAt">[]> {
  const { before = { id: "", paidAt: until }, onlySkipped, limit } = page;
  // Every row between the two times is worked out before any is sorted. So they are only as far apart as a page needs.
  return db.queryAside(
    `select id, moved_at as "paidAt" from stripe_inbox.statuses_between($1,
       greatest($2, case when not $5 then greatest(
         (select moved_at from stripe_inbox._money
          where livemode = $1 and moved_at < $3 and (position = 0 or worth <> 0) order by 1 desc offset $6 limit 1),
         (select paid_at from stripe_inbox._payments
          where livemode = $1 and paid_at < $3 order by 1 desc offset 20 * $6 limit 1)) end),
       $3::timestamptz + interval '1 millisecond')
     where (date_trunc('milliseconds', moved_at), id) < ($3, $4) and (status = 'skipped' or not $5)
     order by date_trunc('milliseconds', moved_at) desc, id desc limit $6`,
    [db.livemode, since, before.paidAt, before.id, onlySkipped, limit],
  );
}

/** The newest payments of someone, with their movements. An id finds the payment that its object belongs to. */
export async function entriesAbout(db: Database, subject: Subject, limit: number): Promise<Entry[]> {
  const rows = await db.queryAside<{ id: string }>(
    `with named (ids) as (
       select $3::text[] || $2::text || array(
         select object_id from stripe_inbox._events where email = $5 and customer_id is null
         union select id from stripe_inbox._payments where run_id = any (array(
           select run_id from stripe_inbox._run_users where user_id = $2))
         union select id from stripe_inbox._payments where user_id = $2 or payment_intent_id = any (array(
           select $2 union select payment_intent_id from stripe_inbox._events where object_id = $2))
         union select coalesce(data #>> '{invoice,id}', data ->> 'invoice') from stripe_inbox._objects
           where id = $2 and kind = 'checkout.session')
     ), newest (ids) as (
       select array(select id from (
         select payment_id as id, moved_at from stripe_inbox._money
         where livemode = $1 and (id = any ((select ids from named)::text[]) or customer_id = any ($4))
         union all
         select coalesce(payment_id, id), paid_at from stripe_inbox.payments
         where livemode = $1 and (id = any ((select ids from named)::text[]) or customer_id = any ($4)
           or payment_id = $2)) found
       group by id order by min(moved_at) desc limit $6)
     )
     select unnest(ids) as id from newest
     union select id from stripe_inbox._money where payment_id = any ((select ids from newest)::text[])
     union select id from stripe_inbox.payments where payment_id = any ((select ids from newest)::text[])`,
    [db.livemode, subject.text, subject.objectIds, subject.customerIds, subject.email, limit],
  );
  const ids = rows.map(({ id }) => id);
  return entriesOf(db, ids);
}

/** The payment that this object belongs to, with its movements. */
export function entriesOfPayment(db: Database, id: string): Promise<Entry[]> {
  return entriesAbout(db, { text: id, email: null, customerIds: [], objectIds: [] }, 1);
}

/** What the handlers have been given of a payment. Null if it has not been read, or its customer is erased. */
export async function recordOf(db: Database, id: string): Promise<JsonObject | null> {
  const [row] = await db.queryAside<{ data: JsonObject | null }>(
    "select data from stripe_inbox._money where id = $2 and livemode = $1 and position = 0",
    [db.livemode, id],
  );
  return row?.data ?? null;
}

/** An unfinished run, with the money that it is about. */
export interface StuckRun extends Who, Handling {
  runId: string;
  objectId: string | null;
  eventId: string | null;
  /** Of an event's run. */
  body: string | null;
  money: (Pick<Entry, "total" | "currency"> & { kind: PaymentKind }) | null;
}

/** One run, or the oldest of those that a finding is about. A payment's runs are left to the finding of their money. */
export function stuckRuns(db: Database, which: { id: string } | Required<Finding>["runs"]): Promise<StuckRun[]> {
  const { id, handler, dead, question } = { id: null, handler: null, dead: null, question: null, ...which };
  return db.queryAside<StuckRun>(
    `select r.id::text as "runId", r.handler, case r.state when 'dead' then 'dead' else 'waiting' end as status,
       r.last_error as reason, r.waits_for as "waitsFor", e.id as "eventId", b.body,
       case when r.kind <> 'subscriber' then coalesce(r.object_id, e.object_id) end as "objectId",
       coalesce(r.customer_id, m.customer_id) as "customerId", coalesce(m.data ->> 'email', e.email) as email,
       coalesce(case when r.kind = 'subscriber' then r.object_id end,
         (select user_id from stripe_inbox._run_users where run_id = r.id),
         (select min(user_id) from stripe_inbox.payments where id = r.object_id)) as "userId",
       (select json_build_object('kind', kind, 'currency', currency,
          'total', case when kind in ('refund', 'dispute', 'credit_note') then -amount else amount end)
        from stripe_inbox.payments where id = r.object_id and livemode = $1 limit 1) as money
     from (
       select * from stripe_inbox._unfinished
       where livemode = $1 and type <> 'chore' and case when $2::text is not null then id::text = $2 else
         handler = $3 and (state = 'dead') = $4 and (not $4 or question is not distinct from $5)
         and id not in (select run_id from stripe_inbox._unhandled_payments where run_id is not null) end
       order by queued_at, id limit 3) r
     left join stripe_inbox._events e on e.seq = r.event_seq
     left join stripe_inbox._bodies b on b.event_seq = r.event_seq and r.type = 'event'
     left join stripe_inbox._money m on m.id = r.object_id and m.livemode = $1
     order by r.queued_at, r.id`,
    [db.livemode, id, handler, dead, question],
  );
}
