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
     from stripe_inbox.statuses_between($1, $2, $3),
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
  const [open] = await db.queryAside<{ ids: string[] | null; whys: object }>(
    `select array_agg(id) || array_agg(subject) as ids, jsonb_object_agg(subject, why) as whys
     from stripe_inbox._open_money where livemode = $1 and why <> 'waiting'`,
    [db.livemode],
  );
  if (!open?.ids) return [];
  return db.queryAside<StuckSum>(
    `select why, back, currency, count(*)::integer, sum(abs(amount))::float8 as amount
     from (select * from stripe_inbox.money where livemode = $1 and id = any ($2) offset 0) rows,
       lateral (select kind in ('refund', 'dispute', 'credit_note') as back) direction,
       jsonb_extract_path_text($3, case when back then id else coalesce(payment_id, id) end) as why
     where why is not null group by 1, 2, 3 order by 1, 2, 3`,
    [db.livemode, open.ids, open.whys],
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
       from stripe_inbox.money where livemode = $1 and moved_at >= $2 and moved_at < $3
       order by moved_at, id is distinct from payment_id, id`,
      [db.livemode, from, to],
    );
    from = to;
  }
}
