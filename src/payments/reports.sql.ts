import type { Database } from "../db/database.js";
import type { PaymentOfHandler } from "./payments.sql.js";

export type RecordedStatus = "handled" | "skipped" | "waiting" | "dead" | "missing";

/** One payment and handler, as the view `payments` has it. */
export interface RecordedPayment extends PaymentOfHandler {
  kind: string;
  status: RecordedStatus;
  runId: string | null;
}

/** `until` is not included. */
export interface Period {
  since: Date;
  until: Date;
}

/** The movements of one day and currency, in one direction, whose worst status among their handlers is `status`. */
export interface DaySum {
  day: string;
  currency: string | null;
  back: boolean;
  status: RecordedStatus;
  count: number;
  amount: number;
}

/** Newest day first, in UTC. A sign-up is both a Checkout Session and its first invoice, and counts once. */
export function sumsByDay(db: Database, { since, until }: Period): Promise<DaySum[]> {
  return db.queryAside<DaySum>(
    `select to_char(paid_at at time zone 'UTC', 'YYYY-MM-DD') as day, currency, back, status,
       count(*)::integer, sum(amount)::float8 as amount
     from (
       select distinct on (movement) * from (
         select coalesce((
           select coalesce(data #>> '{invoice,id}', data ->> 'invoice') from stripe_inbox._objects o
           where p.kind = 'checkout.session' and o.id = p.id and o.kind = p.kind and o.livemode = $1), p.id)
             as movement,
           kind in ('refund', 'dispute') as back, amount, currency, paid_at, status
         from stripe_inbox.payments p where livemode = $1 and paid_at >= $2 and paid_at < $3) each_handler
       order by movement, array_position(array['missing', 'dead', 'waiting', 'handled', 'skipped'], status)) movements
     group by 1, 2, 3, 4 order by 1 desc, 2`,
    [db.livemode, since, until],
  );
}

export interface StuckSum {
  why: "missing" | "dead" | "user" | "late";
  currency: string | null;
  count: number;
  amount: number;
}

/** The payments that are an hour late, or will not be handled unless somebody acts or their user turns up. */
export function stuckSums(db: Database): Promise<StuckSum[]> {
  return db.queryAside<StuckSum>(
    `select why, currency, count(*)::integer, sum(amount)::float8 as amount from (
       select distinct on (movement, why) * from (
         select coalesce((
           select coalesce(data #>> '{invoice,id}', data ->> 'invoice') from stripe_inbox._objects o
           where p.kind = 'checkout.session' and o.id = p.id and o.kind = p.kind and o.livemode = $1), p.id)
             as movement,
           amount, currency,
           case when status <> 'waiting' then status else (
             select case when waits_for = 'user' then 'user' when queued_at < now() - interval '1 hour' then 'late' end
             from stripe_inbox._unfinished where id = run_id) end as why
         from stripe_inbox._unhandled_payments p where livemode = $1) each_handler) movements
     where why is not null group by 1, 2 order by 1, 2`,
    [db.livemode],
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

/** Oldest first, a day at a time. */
export async function* paymentsIn(db: Database, { since, until }: Period): AsyncGenerator<RecordedPayment[]> {
  for (let from = since.getTime(); from < until.getTime(); from += 86_400_000) {
    yield db.queryAside<RecordedPayment>(
      `select kind, id, account, customer_id as "customerId", user_id as "userId", amount::float8, currency,
         paid_at as "paidAt", handler, status, reason, run_id::text as "runId"
       from stripe_inbox.payments where livemode = $1 and paid_at >= $2 and paid_at < $3
       order by paid_at, id, handler`,
      [db.livemode, new Date(from), new Date(Math.min(from + 86_400_000, until.getTime()))],
    );
  }
}
