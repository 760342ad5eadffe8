import type { Database } from "../db/database.js";
import { storable } from "../util/text.js";

/** How the reason of a dismissed run or payment starts. */
const DISMISSED = "Dismissed: ";

export interface Dismissal {
  /** Of an event, a payment or other object, or a run. A number is a run's, though a user may have the same. */
  id: string;
  handler?: string;
  reason: string;
}

/** The runs of that id that are dead, or wait for their user. A dead refresh stands for the payments that it shows. */
export async function findDismissable(db: Database, { id, handler }: Dismissal): Promise<string[]> {
  const runs = await db.queryAside<{ id: string }>(
    `select id::text from stripe_inbox._unfinished r
     where livemode = $1 and (state = 'dead' or waits_for = 'user') and (id::text = $2
         or (object_id = $2 and $2 !~ '^[0-9]+$')
         or event_seq = (select seq from stripe_inbox._events where id = $2 and livemode = $1))
       and ($3::text is null or handler = $3
         or exists (select from stripe_inbox._shown_payments where run_id = r.id and handler = $3))`,
    [db.livemode, storable(id), handler],
  );
  return runs.map((run) => run.id);
}

/**
 * Spends the keys of the payments of that id that have no run, so that nothing handles them later: the missing ones,
 * and those that these refreshes show. Resolves to the ids of those refreshes, and null for each missing payment.
 */
export async function dismissPayments(
  db: Database,
  { id, handler, reason }: Dismissal,
  runIds: string[],
): Promise<(string | null)[]> {
  const dismissed = await db.queryAside<{ runId: string | null }>(
    `with found as (
       select distinct on (kind, id, handler) *, stripe_inbox.payment_key($1, handler, kind, id) as key from (
         select kind, id, coalesce(account, '') as account, handler, customer_id, amount, currency, paid_at, run_id,
           payment_id
         from stripe_inbox._shown_payments where livemode = $1 and run_id = any ($5)
         union all
         select kind, id, account, handler, customer_id, amount, currency, paid_at, null, payment_id
         from stripe_inbox._payments where livemode = $1 and id = $2 and state = 'missing') payments
       where $3::text is null or $3 in (handler, 'stripe-inbox:refresh') order by kind, id, handler, run_id
     ), spent as (
       insert into stripe_inbox._once (key, finished_at) select key, now() from found on conflict do nothing
       returning key
     ), recorded as (
       insert into stripe_inbox._payments
         (livemode, kind, id, account, handler, customer_id, amount, currency, paid_at, payment_id,
          state, skipped_by, reason)
       select $1, kind, id, account, handler, customer_id, amount, currency, paid_at, payment_id,
         'skipped', 'person', $4
       from found join spent using (key)
       on conflict (id, kind, livemode, account, handler)
       do update set state = 'skipped', skipped_by = 'person', reason = excluded.reason
     )
     select run_id::text as "runId" from found join spent using (key)`,
    [db.livemode, storable(id), handler, DISMISSED + storable(reason), runIds],
  );
  return dismissed.map(({ runId }) => runId);
}

/** Ends these runs as `skipped`, but for a refresh that another handler still needs. What waited for them goes on. */
export async function dismissRuns(db: Database, runIds: string[], reason: string): Promise<void> {
  await db.queryAside(
    `select stripe_inbox.skip_runs(array(
       select id from unnest($1::bigint[]) as runs (id)
       where not exists (select from stripe_inbox._shown_payments where run_id = runs.id)), 'person', $2)`,
    [runIds, DISMISSED + storable(reason)],
  );
}
