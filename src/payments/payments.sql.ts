import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import type { RunState } from "../queue/run.js";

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
  key: string;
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
}

const GIVEN = `rows from (json_to_recordset($4) as (
  id text, handler text, key uuid, "customerId" text, "paymentIntentId" text, amount bigint, currency text, "paidAt" float8
)) with ordinality as given (id, handler, key, customer_id, payment_intent_id, amount, currency, paid_at, n)`;

/** In the order of the payments. */
export function tracePayments(
  db: Database,
  kind: string,
  account: string | null,
  payments: PaymentRow[],
): Promise<PaymentTrace[]> {
  return db.query<PaymentTrace>(
    `select spent.queued, coalesce(run.state, nullif(kept.state, 'missing')) as state, coalesce(run.last_error, kept.reason) as reason,
       coalesce((select user_id from stripe_inbox._run_users where run_id = run.id), kept.user_id) as "userId",
       stripe_inbox.is_erased($1, jsonb_build_object(
         'id', given.id, 'customer', given.customer_id, 'payment_intent', given.payment_intent_id, 'created', given.paid_at)) as erased
     from ${GIVEN}
     cross join lateral (select exists (select from stripe_inbox._once where key = given.key) as queued) spent
     left join lateral (
       select id, state, last_error from stripe_inbox._runs
       where task is not null and object_id = given.id and livemode = $1 and coalesce(account, '') = $3 and task ->> 'kind' = $2
         and case when spent.queued then handler = given.handler and task ->> 'version' is null
           else task -> 'follows' @> jsonb_build_array(jsonb_build_object('handler', given.handler)) and state not in ('done', 'skipped') end
       order by id desc limit 1) run on true
     left join lateral (
       select state, reason, user_id from stripe_inbox._payments
       where id = given.id and kind = $2 and livemode = $1 and account = $3 and handler = given.handler limit 1) kept on true
     order by given.n`,
    [db.livemode, kind, account ?? "", storableJson(payments)],
  );
}

/** Puts payments that have no run on record. Resolves to how many were not known to be missing. */
export async function noteMissing(
  db: Database,
  kind: string,
  account: string | null,
  payments: Omit<PaymentRow, "key" | "paymentIntentId">[],
): Promise<number> {
  if (payments.length === 0) return 0;
  const noted = await db.query(
    `insert into stripe_inbox._payments (livemode, kind, account, id, handler, customer_id, payment_intent_id, amount, currency, paid_at, state)
     select $1, $2, $3, id, handler, customer_id, payment_intent_id, amount, currency, to_timestamp(paid_at), 'missing' from ${GIVEN}
     on conflict do nothing returning id`,
    [db.livemode, kind, account ?? "", storableJson(payments)],
  );
  return noted.length;
}

/** The refunds and lost disputes of this purchase whose runs are done. */
export function finishedMoneyBack(
  db: Database,
  purchaseId: string,
  customerId: string | null,
): Promise<{ id: string; handler: string }[]> {
  return db.query(
    `select back.id, back.handler from stripe_inbox._payments back
     left join stripe_inbox._runs r on r.id = back.run_id
     left join stripe_inbox._links made on made.id = back.payment_intent_id and made.name = 'makers' and made.livemode = $1
     where back.livemode = $1 and back.kind in ('refund', 'dispute') and coalesce(r.state, back.state) = 'done'
       and (back.customer_id = $3 or back.payment_intent_id = any (array(select payment_intent_id from stripe_inbox._payments where id = $2)))
       and ($2 in (back.payment_intent_id, made.value ->> 'sessionId') or made.value -> 'invoiceIds' ? $2)`,
    [db.livemode, purchaseId, customerId],
  );
}
