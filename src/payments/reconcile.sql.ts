import type { Database } from "../db/database.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import { storableJson } from "../util/text.js";
import type { Timing } from "./facts.js";
import type { Movement } from "./movements.js";

/** In Unix seconds and in their order: the time that is on record for each, or else the one that it would get now. */
export async function timesOf(db: Database, all: { id: string; timing: Timing }[]): Promise<number[]> {
  if (all.length === 0) return [];
  const rows = await db.query<{ time: number }>(
    `select extract(epoch from coalesce(
       (select min(moved_at) from stripe_inbox._money where id = one ->> 'id' and livemode = $1),
       (select min(paid_at) from stripe_inbox._payments where id = one ->> 'id' and livemode = $1),
       stripe_inbox.moved_at($1, one -> 'timing', '-infinity')))::float8 as time
     from jsonb_array_elements($2) with ordinality as given (one, n) order by n`,
    [db.livemode, storableJson(all.map(({ id, timing }) => ({ id, timing })))],
  );
  return rows.map(({ time }) => time);
}

/** The stored movements of these refunds, disputes or credit notes, in their order. */
export function movementsOfCauses(db: Database, causeIds: string[]): Promise<(Movement & { paymentId: string })[]> {
  return db.query(
    `select m.id, m.kind, m.cause_id as "causeId", m.worth::float8, m.amount::float8, m.shared,
       m.payment_id as "paymentId"
     from stripe_inbox._money first
     join stripe_inbox._money m on m.payment_id = first.payment_id and m.cause_id = first.id and m.livemode = $1
     where first.id = any ($2) and first.livemode = $1 and m.worth <> 0 order by m.position`,
    [db.livemode, causeIds],
  );
}

/** A row that has no record may have taken one of a payment's two objects for a payment of its own. */
export async function correctPaymentIds(db: Database, all: { id: string; paymentId: string | null }[]): Promise<void> {
  if (all.length === 0) return;
  await db.query(
    `update stripe_inbox._payments p set payment_id = known."paymentId"
     from json_to_recordset($2) as known (id text, "paymentId" text)
     where p.id = known.id and livemode = $1 and payment_id <> known."paymentId"
       and not exists (select from stripe_inbox._money where id = p.payment_id)`,
    [db.livemode, storableJson(all.map(({ id, paymentId }) => ({ id, paymentId })))],
  );
}

/** The statuses that the view `money` has for these ids, each by the id of its payment or movement. */
export async function statusesInView(db: Database, ids: string[]): Promise<Map<string, string>> {
  if (ids.length === 0) return new Map();
  const rows = await db.queryAside<{ id: string; status: string }>(
    `select case when kind in ('refund', 'dispute', 'credit_note') then id else coalesce(payment_id, id) end as id,
       status
     from stripe_inbox.money where livemode = $1 and id = any ($2)`,
    [db.livemode, ids],
  );
  return new Map(rows.map(({ id, status }) => [id, status]));
}

/** A payment or movement that a handler is owed, and has no run for. Its amount is as the handler would get it. */
export interface MissingPayment {
  kind: PaymentKind;
  id: string;
  paymentId: string | null;
  account: string | null;
  handler: string;
  customerId: string | null;
  amount: number;
  currency: string | null;
  paidAt: Date;
}

/** Puts them on record, so that the dashboard and `status` know of them too. */
export async function noteMissing(db: Database, payments: MissingPayment[]): Promise<void> {
  if (payments.length === 0) return;
  await db.query(
    `insert into stripe_inbox._payments
       (livemode, kind, account, id, payment_id, handler, customer_id, amount, currency, paid_at, state)
     select $1, kind, coalesce(account, ''), id, "paymentId", handler, "customerId", amount, currency, "paidAt",
       'missing'
     from json_to_recordset($2) as (kind text, account text, id text, "paymentId" text, handler text,
       "customerId" text, amount bigint, currency text, "paidAt" timestamptz)
     on conflict do nothing`,
    [db.livemode, storableJson(payments)],
  );
}

/** Some hundreds of those that are on record for these handlers, however old, with the ids after `after`. */
export function readMissing(db: Database, handlers: string[], after: string): Promise<MissingPayment[]> {
  return db.queryAside(
    `select kind, id, payment_id as "paymentId", nullif(account, '') as account, handler, customer_id as "customerId",
       amount::float8, currency, paid_at as "paidAt"
     from stripe_inbox._payments where livemode = $1 and state = 'missing' and handler = any ($2) and id > $3
     order by id fetch first 500 rows with ties`,
    [db.livemode, handlers, after],
  );
}

/** For when a refresh has been queued for them, which shows them from then on. */
export async function forgetMissing(db: Database, id: string, handlers: string[]): Promise<void> {
  await db.query(
    `delete from stripe_inbox._payments
     where id = $2 and livemode = $1 and state = 'missing' and handler = any ($3)`,
    [db.livemode, id, handlers],
  );
}
