import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import { storableJson } from "../util/text.js";

export interface PaymentKey {
  account: string | null;
  id: string;
}

export async function markBegun(db: Database, { account, id }: PaymentKey): Promise<void> {
  await db.query("update stripe_inbox._money set fate = 'begun' where id = $3 and livemode = $1 and account = $2", [
    db.livemode,
    account ?? "",
    id,
  ]);
}

/** Resolves to false if one of these handlers has begun to act on any of the payment's objects, under any name. */
export async function markReturned(
  db: Database,
  { account, id }: PaymentKey,
  objectIds: string[],
  handlers: string[],
): Promise<boolean> {
  const marked = await db.query(
    `update stripe_inbox._money set fate = 'returned'
     where id = $3 and livemode = $1 and account = $2 and fate is distinct from 'begun' and not exists (
       select from stripe_inbox._payments p left join stripe_inbox._runs r on r.id = p.run_id, unnest($5::text[]) as one
       where p.id = any ($4) and p.livemode = $1 and p.handler = any (stripe_inbox.names_of($1, one, true))
         and (coalesce(r.state, p.state) = 'done' or coalesce(r.skipped_by, p.skipped_by) is not null
           or exists (select from stripe_inbox._attempts where run_id = r.id and outcome = 'done')
           or exists (select from stripe_inbox._steps where run_id = r.id)
           or exists (select from stripe_inbox._once where run_id = r.id)))
     returning id`,
    [db.livemode, account ?? "", id, objectIds, handlers],
  );
  return marked.length > 0;
}

/** Notes that a run ends without having done anything, so that it can be given again. */
export async function markPassedOver(db: Database, run: HeldRun, paymentId: string, is = true): Promise<void> {
  await db.query("update stripe_inbox._payments set passed_over = $3, payment_id = $2 where run_id = $1", [
    run.id,
    paymentId,
    is,
  ]);
}

/**
 * Gives back the keys of the runs that were passed over for these kinds of the payment, and of its other objects. They
 * count as missing until they are queued again. Resolves to their handlers.
 */
export async function oweAgain(
  db: Database,
  { account, id }: PaymentKey,
  kinds: PaymentKind[],
  others: { kind: PaymentKind; id: string }[] = [],
): Promise<string[]> {
  const rows = await db.query<{ handler: string }>(
    `with owed as (
       update stripe_inbox._payments p set run_id = null, state = 'missing', reason = null
       where payment_id = $3 and livemode = $1 and account = $2 and passed_over and kind = any ($4)
         and not exists (select from stripe_inbox._queue where id = p.run_id)
       returning handler, kind, id
     ), keys as (
       delete from stripe_inbox._once where key = any (array(
         select stripe_inbox.payment_key($1, handler, kind, id) from owed
         union all
         select stripe_inbox.payment_key($1, handler, other.kind, other.id)
         from owed, json_to_recordset($5) as other (kind text, id text)))
     )
     select distinct handler from owed`,
    [db.livemode, account ?? "", id, kinds, storableJson(others)],
  );
  return rows.map(({ handler }) => handler);
}

/** What one handler has made of a payment's object, or of one of its movements. */
export interface Handling {
  id: string;
  handler: string;
  runId: string | null;
  userId: string | null;
  /** It has ended `done` at some time, and was not passed over. */
  acted: boolean;
  /** Its handler, or the inbox, has skipped it. */
  skipped: boolean;
}

/** Oldest first. What is missing is left out. */
export function handlingsOf(db: Database, ids: string[]): Promise<Handling[]> {
  return db.query<Handling>(
    `select p.id, p.handler, p.run_id::text as "runId",
       coalesce((select user_id from stripe_inbox._run_users where run_id = p.run_id), p.user_id) as "userId",
       not passed_over and (p.state = 'done'
         or exists (select from stripe_inbox._attempts where run_id = p.run_id and outcome = 'done')) is true as acted,
       (coalesce(h.state, p.state) = 'skipped' and coalesce(h.skipped_by, p.skipped_by) is null) is true as skipped
     from stripe_inbox._payments p left join stripe_inbox._history h on h.id = p.run_id
     where p.id = any ($2) and p.livemode = $1 and p.state is distinct from 'missing' order by p.run_id nulls first`,
    [db.livemode, ids],
  );
}
