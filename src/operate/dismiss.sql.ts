import { storable } from "../util/text.js";
import type { Database } from "../db/database.js";

/** How the reason of a dismissed run or payment starts. */
export const DISMISSED = "Dismissed: ";

export interface Dismissal {
  /** Of an event, a payment or other object, or a run. */
  id: string;
  handler?: string;
  reason: string;
}

/** Ends runs that are dead, or wait for their user, as `skipped`. What waited for them goes on. Resolves to how many. */
export async function dismissRuns(db: Database, { id, handler, reason }: Dismissal): Promise<number> {
  const dismissed = await db.queryAside<{ about: string[] }>(
    `with dismissed as (
       update stripe_inbox._runs set state = 'skipped', ready = false, finished_at = now(), alert_due_at = null, last_error = $4
       where livemode = $1 and (state = 'dead' or (state = 'pending' and waits_for = 'user')) and ($3::text is null or handler = $3)
         and (id::text = $2 or object_id = $2 or event_seq = (select seq from stripe_inbox._events where id = $2 and livemode = $1))
       returning id, attempts, customer_id, object_id
     ), recorded as (
       insert into stripe_inbox._attempts (run_id, number, started_at, outcome, error) select id, attempts, now(), 'dismissed', $4 from dismissed
     ), waits as (
       delete from stripe_inbox._waits where run_id in (select id from dismissed)
     )
     select array[customer_id, object_id] as about from dismissed`,
    [db.livemode, storable(id), handler, DISMISSED + storable(reason)],
  );
  await db.queryAside("select stripe_inbox.wake_runs($1, $2)", [db.livemode, dismissed.flatMap(({ about }) => about)]);
  return dismissed.length;
}

export function missingPayments(
  db: Database,
  { id, handler }: Dismissal,
): Promise<{ kind: string; handler: string }[]> {
  return db.queryAside(
    "select kind, handler from stripe_inbox._payments where livemode = $1 and id = $2 and ($3::text is null or handler = $3) and state = 'missing'",
    [db.livemode, storable(id), handler],
  );
}

/** It also spends the payment's key, so that nothing handles it later. Resolves to false if it has got a run meanwhile. */
export async function dismissMissing(db: Database, { id, handler, reason }: Dismissal, key: string): Promise<boolean> {
  const dismissed = await db.queryAside(
    `with spent as (insert into stripe_inbox._once (key, finished_at) values ($5, now()) on conflict do nothing returning key)
     update stripe_inbox._payments set state = 'skipped', reason = $4
     where livemode = $1 and id = $2 and handler = $3 and state = 'missing' and exists (select from spent) returning id`,
    [db.livemode, storable(id), handler, DISMISSED + storable(reason), key],
  );
  return dismissed.length > 0;
}
