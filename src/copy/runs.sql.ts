import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import type { NewRun } from "../receive/store.sql.js";
import type { ObjectKey } from "./objects.sql.js";
import { PRIORITY } from "../queue/choose.sql.js";
import type { RunState } from "../queue/run.js";

/** A run that is about an object, and not just about an event. */
export interface ObjectRun {
  id: string;
  handler: string;
  objectId: string;
  lane: string;
  state: RunState;
  /** Running, or due within a second. */
  imminent: boolean;
  error: string | null;
}

/** Queues a refresh, or hurries an equal one that has not started. `cause` is the run whose event it is for. Returns its id. */
export async function insertRefresh(
  db: Database,
  handlerSet: string | null,
  { id, account }: ObjectKey,
  run: NewRun,
  cause?: string,
): Promise<string> {
  const queued = await db.one<{ id: string }>(
    `insert into stripe_inbox._runs as r (livemode, handler, lane, account, object_id, task, merge_key, handler_set, event_seq, priority)
     values ($1, $2, stripe_inbox.lane_of($1, $3), $4, $5, $6, $7, $8, (select event_seq from stripe_inbox._runs where id = $9), $10)
     on conflict (merge_key, livemode) where merge_key is not null do update set ready = true, priority = greatest(r.priority, excluded.priority)
     returning id::text`,
    [
      db.livemode,
      run.handler,
      run.lane,
      account,
      id,
      storableJson(run.task),
      run.mergeKey,
      handlerSet,
      cause,
      run.priority ?? PRIORITY.usual,
    ],
  );
  return queued.id;
}

const OBJECT_RUN = `r.id::text, handler, r.object_id as "objectId", lane::text, state, last_error as error,
  state = 'running' or (state = 'pending' and due_at < now() + interval '1 second') as imminent`;

/** The object's unfinished runs and the newest of each handler, oldest first. */
export function runsAbout(
  db: Database,
  { kind, id, account }: ObjectKey,
  alsoRun: string | null = null,
): Promise<ObjectRun[]> {
  return db.query<ObjectRun>(
    `select ${OBJECT_RUN}
     from (select *, id = max(id) over (partition by handler) as newest from stripe_inbox._runs
           where task is not null and livemode = $1 and task ->> 'kind' = $2 and object_id = $3 and account is not distinct from $4) r
     where newest or finished_at is null or id = $5
     order by r.id`,
    [db.livemode, kind, id, account, alsoRun],
  );
}

/** The runs of `on` handlers for the stored events about these objects. With `types`, only for events of those. */
export function eventRunsAbout(
  db: Database,
  account: string | null,
  objectIds: string[],
  types: string[] | null = null,
): Promise<ObjectRun[]> {
  return db.query<ObjectRun>(
    `select ${OBJECT_RUN} from stripe_inbox._events e join stripe_inbox._runs r on r.event_seq = e.seq and r.task is null
     where e.livemode = $1 and e.account is not distinct from $2 and e.object_id = any ($3) and ($4::text[] is null or e.type = any ($4))
     order by r.id`,
    [db.livemode, account, objectIds, types],
  );
}
