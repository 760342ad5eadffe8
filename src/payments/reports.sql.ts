import type { Database } from "../db/database.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { PaymentOfHandler } from "./payments.sql.js";

/** `"before"` is owed to no handler: it is from before they were first seen, or none takes its kind. */
export type PaymentStatus = "handled" | "skipped" | "waiting" | "dead" | "missing" | "before";

/** One payment or movement, as the view `money` has it. */
export interface ReconciledPayment extends Omit<PaymentOfHandler, "handler"> {
  kind: PaymentKind;
  /** Its own id, or that of the payment which it takes money back from. Null while that is not known. */
  paymentId: string | null;
  /** The same as `amount`, but negative where money went back. These add up. */
  cash: number;
  /** With the sign of `cash`: what it was worth, also where a balance or a payment outside Stripe covered a part. */
  total: number;
  /** The worst among its handlers. `handler` is the one that has it. */
  status: PaymentStatus;
  handler: string | null;
}

/** One payment and handler, as the view `payments` has it. */
export interface RecordedPayment extends PaymentOfHandler {
  kind: string;
  status: PaymentStatus;
  runId: string | null;
}

/** `until` is not included. */
export interface Period {
  since: Date;
  until: Date;
}

/** The money of one day, currency, direction and status. Amounts are negative only where money back was reversed. */
export interface DaySum {
  day: string;
  currency: string | null;
  back: boolean;
  status: PaymentStatus;
  count: number;
  amount: number;
  withoutCash: number;
}

/** Newest day first, in UTC. */
export function sumsByDay(db: Database, { since, until }: Period): Promise<DaySum[]> {
  return db.queryAside<DaySum>(
    `select to_char(moved_at at time zone 'UTC', 'YYYY-MM-DD') as day, currency, sign < 0 as back, status,
       count(*)::integer, sum(sign * amount)::float8 as amount,
       sum(case when sign > 0 or amount = 0 then sign * (total - amount) else 0 end)::float8 as "withoutCash"
     from stripe_inbox.money_between($1, $2, $3),
       lateral (select case when kind in ('refund', 'dispute', 'credit_note') then -1 else 1 end as sign) direction
     group by 1, 2, 3, 4 order by 1 desc, 2`,
    [db.livemode, since, until],
  );
}

export interface StuckSum {
  why: "missing" | "dead" | "user" | "late";
  /** Refunds, disputes and credit notes are added up apart from payments. */
  back: boolean;
  currency: string | null;
  count: number;
  amount: number;
}

/** The money that is an hour late, or will not be handled unless somebody acts or its user turns up. */
export async function stuckSums(db: Database): Promise<StuckSum[]> {
  // The view takes long to plan, and in a healthy inbox nothing is stuck.
  const [unhandled] = await db.queryAside<{ ids: string[] | null }>(
    `select array_agg(id) || array_agg(payment_id) as ids from stripe_inbox._unhandled_payments
     where livemode = $1 and (status <> 'waiting' or exists (
       select from stripe_inbox._unfinished
       where id = run_id and (waits_for = 'user' or queued_at < now() - interval '1 hour')))`,
    [db.livemode],
  );
  if (!unhandled?.ids) return [];
  return db.queryAside<StuckSum>(
    `select why, back, currency, count(*)::integer, sum(abs(amount))::float8 as amount from (
       select currency, amount, kind in ('refund', 'dispute', 'credit_note') as back,
         case when status in ('missing', 'dead') then status else (
           select case when waits_for = 'user' then 'user' when queued_at < now() - interval '1 hour' then 'late' end
           from stripe_inbox._unfinished where id = run_id) end as why
       from stripe_inbox.money where livemode = $1 and id = any ($2) offset 0) rows
     where why is not null group by 1, 2, 3 order by 1, 2, 3`,
    [db.livemode, unhandled.ids],
  );
}

/** Those that are unfinished, dead or missing, however old, and then those of the period that were skipped. */
export function notHandled(db: Database, { since, until }: Period, limit: number): Promise<RecordedPayment[]> {
  return db.queryAside<RecordedPayment>(
    `select kind, id, account, customer_id as "customerId", user_id as "userId", amount::float8, currency,
       paid_at as "paidAt", handler, status, reason, run_id::text as "runId"
     from (
       select * from stripe_inbox._unhandled_payments where livemode = $1
       union all
       select * from stripe_inbox.payments
       where livemode = $1 and paid_at >= $2 and paid_at < $3 and status = 'skipped') p
     order by array_position(array['missing', 'dead', 'waiting', 'skipped'], status), paid_at desc limit $4`,
    [db.livemode, since, until, limit],
  );
}

/** The rows of the view `money`, oldest first, some thousands at a time. */
export async function* moneyRows(db: Database, { since, until }: Period): AsyncGenerator<ReconciledPayment[]> {
  for (let from = since; from < until;) {
    const { to } = await db.one<{ to: Date }>(
      `select date_trunc('milliseconds', least($3,
         (select moved_at from stripe_inbox._money
          where livemode = $1 and moved_at >= $2 order by 1 offset 2000 limit 1) + interval '1 millisecond',
         (select paid_at from stripe_inbox._payments
          where livemode = $1 and paid_at >= $2 order by 1 offset 2000 limit 1) + interval '1 millisecond')) as to`,
      [db.livemode, from, until],
    );
    yield db.queryAside<ReconciledPayment>(
      `select kind, id, payment_id as "paymentId", account, customer_id as "customerId", user_id as "userId",
         (case when kind in ('refund', 'dispute') then -amount else amount end)::float8 as amount,
         amount::float8 as cash, total::float8, currency, moved_at as "paidAt", handler, status, reason
       from stripe_inbox.money_between($1, $2, $3) order by moved_at, id is distinct from payment_id, id`,
      [db.livemode, from, to],
    );
    from = to;
  }
}
