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

/** The runs of these handlers that are dead, or wait for their user. One that has asked a question is left out. */
export async function findStuck(db: Database, objectIds: string[], handlers: string[]): Promise<string[]> {
  const runs = await db.query<{ id: string }>(
    `select r.id::text from stripe_inbox._payments p join stripe_inbox._unfinished r on r.id = p.run_id,
       unnest($3::text[]) as one
     where p.id = any ($2) and p.livemode = $1 and p.handler = any (stripe_inbox.names_of($1, one, true))
       and (r.state = 'dead' or r.waits_for = 'user') and r.question is null`,
    [db.livemode, objectIds, handlers],
  );
  return runs.map(({ id }) => id);
}

export async function passOverRuns(db: Database, runIds: string[], paymentId: string, reason: string): Promise<void> {
  await db.query(
    `with marked as (update stripe_inbox._payments set passed_over = true, payment_id = $2 where run_id = any ($1))
     select stripe_inbox.skip_runs($1, null, $3)`,
    [runIds, paymentId, reason],
  );
}

/**
 * Forgets what these handlers have passed over of a payment, under any of their names, and gives back the keys of that
 * and of the payment's other objects. Resolves to the handlers that had passed something over.
 */
export async function oweAgain(
  db: Database,
  { account, id }: PaymentKey,
  handlers: string[],
  others: { kind: PaymentKind; id: string }[] = [],
): Promise<string[]> {
  const rows = await db.query<{ name: string }>(
    `with ended as (
       select name, p.id, p.handler, passed_over, coalesce(h.skipped_by, p.skipped_by) = 'other_name' as gave_way
       from stripe_inbox._payments p left join stripe_inbox._history h on h.id = p.run_id, unnest($4::text[]) as name
       where payment_id = $3 and p.livemode = $1 and p.account = $2
         and p.handler = any (stripe_inbox.names_of($1, name))
         and not exists (select from stripe_inbox._queue where id = p.run_id)
     ), owed as (
       delete from stripe_inbox._payments p using ended e
       where p.id = e.id and p.livemode = $1 and p.account = $2 and p.handler = e.handler
         and (e.passed_over or e.gave_way) and (name, e.id) in (select name, id from ended where passed_over)
       returning name, p.handler, p.kind, p.id
     ), keys as (
       delete from stripe_inbox._once where key = any (array(
         select stripe_inbox.payment_key($1, handler, kind, id) from owed
         union all
         select stripe_inbox.payment_key($1, handler, other.kind, other.id)
         from owed, json_to_recordset($5) as other (kind text, id text)))
     )
     select distinct name from owed`,
    [db.livemode, account ?? "", id, handlers, storableJson(others)],
  );
  return rows.map(({ name }) => name);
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
  /** Another run has taken its place. */
  gaveWay: boolean;
}

/** Oldest first. What is missing is left out. */
export function handlingsOf(db: Database, ids: string[]): Promise<Handling[]> {
  return db.query<Handling>(
    `select p.id, p.handler, p.run_id::text as "runId",
       coalesce((select user_id from stripe_inbox._run_users where run_id = p.run_id), p.user_id) as "userId",
       not passed_over and (p.state = 'done'
         or exists (select from stripe_inbox._attempts where run_id = p.run_id and outcome = 'done')) is true as acted,
       (coalesce(h.state, p.state) = 'skipped' and coalesce(h.skipped_by, p.skipped_by) is null) is true as skipped,
       coalesce(h.skipped_by, p.skipped_by) is not distinct from 'other_name' as "gaveWay"
     from stripe_inbox._payments p left join stripe_inbox._history h on h.id = p.run_id
     where p.id = any ($2) and p.livemode = $1 and p.state is distinct from 'missing' order by p.run_id nulls first`,
    [db.livemode, ids],
  );
}
