import type { Database } from "../db/database.js";
import type { NewRun } from "../queue/run.js";
import { NOTICE } from "../routing/chores.js";
import { storableJson } from "../util/text.js";
import { idOfMovement } from "./movements.js";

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

/** Ends the notice about this refund or dispute, if it has one. Resolves to whether a person had dismissed it. */
export async function endNotice(db: Database, kind: string, id: string, reason: string): Promise<boolean> {
  const { dismissed } = await db.one<{ dismissed: boolean }>(
    `select stripe_inbox.skip_runs(array_agg(id), 'other_name', $5),
       exists (select from stripe_inbox._once where key = stripe_inbox.payment_key($1, $2, $3, $4))
         and count(*) = 0 as dismissed
     from stripe_inbox._runs
     where type <> 'event' and object_id = $4 and (livemode = $1 and handler = $2) is true
       and skipped_by is distinct from 'person'`,
    [db.livemode, NOTICE, kind, id, reason],
  );
  return dismissed;
}

/** A handler that has acted on this refund or dispute, or is doing so, unless its reversal has got a run. */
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
       or exists (select from stripe_inbox._once where run_id = r.id))
       and not exists (
         select from stripe_inbox._payments where id = $3 and livemode = $1 and state is distinct from 'missing')`,
    [db.livemode, id, idOfMovement(id, 2)],
  );
  return actor;
}
