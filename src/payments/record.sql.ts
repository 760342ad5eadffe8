import type { Database } from "../db/database.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import type { JsonObject } from "../util/json.js";
import { storableJson } from "../util/text.js";
import type { Timing } from "./facts.js";
import type { Movement, NewMovement } from "./movements.js";

/** Times are in Unix seconds. */
export interface StoredMovement extends Movement {
  movedAt: number;
  cause: JsonObject | null;
}

export interface StoredPayment {
  id: string;
  kind: PaymentKind;
  amount: number;
  total: number;
  currency: string;
  paidAt: number;
  revision: number;
  fate: "begun" | "returned" | null;
  /** Null once its customer is erased. */
  data: JsonObject | null;
  /** In their order. */
  movements: StoredMovement[];
}

export interface NewPayment extends Pick<StoredPayment, "id" | "kind" | "amount" | "total" | "currency" | "data"> {
  customerId: string | null;
  /** Without what another payment has already counted. */
  cash: number;
  timing: Timing;
}

export const RECORD_FUNCTIONS = `
-- When money moved. If Stripe's objects do not tell, it is when that was reported, or else first seen. What began
-- before any handler and was never seen unfinished keeps the time of its beginning, so that it stays history.
create or replace function stripe_inbox.moved_at(p_livemode boolean, p_timing jsonb, p_after timestamptz)
returns timestamptz language plpgsql stable as $$
declare
  v_earliest timestamptz := to_timestamp(floor((p_timing -> 'earliest')::float8));
  v_ids text[] := array(select jsonb_array_elements_text(p_timing -> 'ids'));
begin
  if p_timing ->> 'pace' = 'exact' then return v_earliest; end if;
  return coalesce(
    (select max(created_at) from stripe_inbox._events
     where object_id = any (v_ids) and (livemode = p_livemode and created_at > p_after) is true
       and p_timing -> 'types' ? regexp_replace(type, '^v1[.]', '')),
    greatest(v_earliest, case
      when exists (select from stripe_inbox._under_way where id = any (v_ids) and livemode = p_livemode)
        or (p_timing ->> 'pace' = 'slow' and exists (
          select from stripe_inbox._routes
          where livemode = p_livemode and topic like '%payment %' and not handler ^@ 'stripe-inbox:'
            and date_trunc('second', first_seen_at) <= v_earliest))
      then date_trunc('second', now()) end));
end $$;

create or replace function stripe_inbox.read_payment(p_livemode boolean, p_account text, p_id text)
returns json language plpgsql as $$
begin
  return (
    select json_build_object('id', id, 'kind', kind, 'amount', amount, 'total', worth, 'currency', currency,
      'paidAt', extract(epoch from moved_at), 'revision', revision, 'fate', fate, 'data', data, 'movements', (
        select coalesce(json_agg(json_build_object('id', id, 'kind', kind, 'causeId', cause_id, 'worth', worth,
          'amount', amount, 'shared', shared, 'movedAt', extract(epoch from moved_at), 'cause', data)
          order by position), '[]')
        from stripe_inbox._money
        where payment_id = p_id and position > 0 and livemode = p_livemode and account = p_account))
    from stripe_inbox._money where id = p_id and livemode = p_livemode and account = p_account and position = 0);
end $$;

-- Its amounts and its time are written once. The rest can change until a handler has begun to act on it.
create or replace function stripe_inbox.store_payment(p_livemode boolean, p_account text, p_new jsonb)
returns json language plpgsql as $$
declare
  v_time timestamptz := stripe_inbox.moved_at(p_livemode, p_new -> 'timing', '-infinity');
begin
  if stripe_inbox.is_erased(p_livemode, jsonb_build_object('id', p_new -> 'id', 'customer', p_new -> 'customerId',
    'created', extract(epoch from v_time))) then p_new := p_new - 'data' - 'customerId'; end if;
  insert into stripe_inbox._money as m
    (id, livemode, account, kind, payment_id, position, cash, worth, amount, currency, moved_at, customer_id, data)
  values (p_new ->> 'id', p_livemode, p_account, p_new ->> 'kind', p_new ->> 'id', 0, (p_new -> 'cash')::numeric,
    (p_new -> 'total')::numeric, (p_new -> 'amount')::numeric, p_new ->> 'currency', v_time, p_new ->> 'customerId',
    p_new -> 'data')
  on conflict (id, livemode, account) do update set data = excluded.data
  where m.fate is distinct from 'begun' and m.data <> excluded.data;
  -- A row from before the record may have taken an order's invoice for a payment of its own.
  if p_new ->> 'kind' = 'checkout.session' then
    update stripe_inbox._payments set payment_id = p_new ->> 'id'
    where id = p_new #>> '{data,invoice,id}' and livemode = p_livemode and payment_id <> p_new ->> 'id';
  end if;
  return stripe_inbox.read_payment(p_livemode, p_account, p_new ->> 'id');
end $$;

-- Adds movements, unless another comparison has ended since p_revision was read: nobody could tell which of the two
-- has seen the newer state. Returns the payment, or null in that case.
create or replace function stripe_inbox.store_movements(
  p_livemode boolean, p_account text, p_payment text, p_revision integer, p_movements jsonb)
returns json language plpgsql as $$
declare
  v_payment stripe_inbox._money;
  v record;
begin
  update stripe_inbox._money set revision = revision + 1
  where id = p_payment and livemode = p_livemode and account = p_account and revision = p_revision
  returning * into v_payment;
  if not found then return null; end if;

  for v in select * from jsonb_to_recordset(p_movements)
    as (id text, kind text, "causeId" text, worth bigint, amount bigint, shared boolean, cause jsonb, timing jsonb)
  loop
    insert into stripe_inbox._money (id, livemode, account, kind, payment_id, position, cause_id, cash, worth, amount,
      currency, moved_at, customer_id, shared, data)
    select v.id, p_livemode, p_account, v.kind, p_payment, max(position) + 1, v."causeId",
      case v.kind when 'credit_note' then 0 else -v.worth end, v.worth, v.amount, v_payment.currency,
      stripe_inbox.moved_at(p_livemode, v.timing,
        coalesce(max(moved_at) filter (where cause_id = v."causeId"), '-infinity')),
      v_payment.customer_id, v.shared, case when v_payment.data is not null then v.cause end
    from stripe_inbox._money where payment_id = p_payment and livemode = p_livemode and account = p_account;
  end loop;
  return stripe_inbox.read_payment(p_livemode, p_account, p_payment);
end $$;
`;

export async function readPayment(db: Database, account: string | null, id: string): Promise<StoredPayment | null> {
  const { payment } = await db.one<{ payment: StoredPayment | null }>(
    "select stripe_inbox.read_payment($1, $2, $3) as payment",
    [db.livemode, account ?? "", id],
  );
  return payment;
}

/** Null until this refund, dispute or credit note has moved money. Its first movement has its id. */
export async function readPaymentOfCause(
  db: Database,
  account: string | null,
  id: string,
): Promise<StoredPayment | null> {
  const [row] = await db.query<{ payment: StoredPayment | null }>(
    `select stripe_inbox.read_payment(livemode, account, payment_id) as payment from stripe_inbox._money
     where id = $3 and livemode = $1 and account = $2`,
    [db.livemode, account ?? "", id],
  );
  return row?.payment ?? null;
}

export async function storePayment(db: Database, account: string | null, one: NewPayment): Promise<StoredPayment> {
  const { payment } = await db.one<{ payment: StoredPayment }>(
    "select stripe_inbox.store_payment($1, $2, $3) as payment",
    [db.livemode, account ?? "", storableJson(one)],
  );
  return payment;
}

/** Resolves to null, and stores nothing, if the payment has been compared again since it was read. */
export async function storeMovements(
  db: Database,
  account: string | null,
  { id, revision }: StoredPayment,
  movements: NewMovement[],
): Promise<StoredPayment | null> {
  const { payment } = await db.one<{ payment: StoredPayment | null }>(
    "select stripe_inbox.store_movements($1, $2, $3, $4, $5) as payment",
    [db.livemode, account ?? "", id, revision, storableJson(movements)],
  );
  return payment;
}

/**
 * Those of these PaymentIntents that are on record as payments of their own. One that was dismissed before it had been
 * read is counted as one, but nothing has said that it is one.
 */
export function paymentsOfTheirOwn(db: Database, intentIds: string[]): Promise<{ id: string; unread: boolean }[]> {
  return db.query(
    `select id, false as unread from stripe_inbox._money where id = any ($2) and livemode = $1
     union
     select id, skipped_by is not distinct from 'person' from stripe_inbox._payments
     where id = any ($2) and livemode = $1 and kind = 'payment_intent' and state is distinct from 'missing'`,
    [db.livemode, intentIds],
  );
}

/** By id, the amounts for which handlers have been given these refunds and disputes, and have not skipped them. */
export async function amountsGiven(db: Database, causeIds: string[]): Promise<Map<string, number>> {
  const rows = await db.query<{ id: string; amount: number }>(
    `select p.id, p.amount::float8 from stripe_inbox._payments p left join stripe_inbox._runs r on r.id = p.run_id
     where p.id = any ($2) and p.livemode = $1
       and (coalesce(r.state, p.state) not in ('missing', 'skipped')
         or coalesce(r.skipped_by, p.skipped_by) is not null)`,
    [db.livemode, causeIds],
  );
  return new Map(rows.map(({ id, amount }) => [id, amount]));
}

/** The daily round then looks at it until it has ended. */
export async function noteUnderWay(db: Database, account: string | null, kind: string, id: string): Promise<void> {
  await db.query(
    "insert into stripe_inbox._under_way (livemode, account, kind, id) values ($1, $2, $3, $4) on conflict do nothing",
    [db.livemode, account ?? "", kind, id],
  );
}
