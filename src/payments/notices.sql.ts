import type { Database } from "../db/database.js";
import type { NewRun } from "../queue/run.js";
import { storableJson } from "../util/text.js";

/** Queues the run, once ever for its object. */
export async function queueNotice(db: Database, run: NewRun): Promise<void> {
  await db.query(
    `with spent as (
       insert into stripe_inbox._once (key, finished_at) values (stripe_inbox.payment_key($1, $2, $3, $4), now())
       on conflict do nothing returning key
     )
     select stripe_inbox.queue_runs($1, array[null::bigint], array[$5::json]) from spent`,
    [db.livemode, run.handler, run.kind, run.objectId, storableJson([run])],
  );
}

/** A handler that has acted on this refund or dispute, or is doing so. */
export async function findActor(
  db: Database,
  id: string,
): Promise<{ handler: string; customerId: string | null } | undefined> {
  const [actor] = await db.query<{ handler: string; customerId: string | null }>(
    `select p.handler, p.customer_id as "customerId"
     from stripe_inbox._payments p left join stripe_inbox._runs r on r.id = p.run_id
     where p.id = $2 and p.livemode = $1 and (coalesce(r.state, p.state) in ('done', 'running')
       or coalesce(r.skipped_by, p.skipped_by) is not null
       or exists (select from stripe_inbox._steps where run_id = r.id)
       or exists (select from stripe_inbox._once where run_id = r.id))`,
    [db.livemode, id],
  );
  return actor;
}
