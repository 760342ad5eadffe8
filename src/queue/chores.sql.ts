import type { Database } from "../db/database.js";
import type { JsonObject } from "../util/json.js";
import { digest, storableJson } from "../util/text.js";
import { queueRuns } from "./queue.sql.js";
import type { HeldRun, NewRun } from "./run.js";

/** Work that no event asks for, on one list of one account. It is one run, whose task is its saved place. */
export interface Chore {
  handler: string;
  topic: string;
  kind: string;
  account: string | null;
}

function keyOf({ handler, topic, kind, account }: Chore): string {
  return digest(handler, topic, kind, account);
}

/** Queueing it does nothing while the chore has a run. */
export function runOfChore(chore: Chore): NewRun {
  const { handler, topic, kind, account } = chore;
  const lane = `chore ${keyOf(chore)}`;
  return { type: "chore", handler, topic, kind, account, lane, task: {}, mergeKey: keyOf(chore) };
}

export async function readPlace(db: Database, chore: Chore): Promise<JsonObject> {
  const [run] = await db.query<{ task: JsonObject }>(
    "select task from stripe_inbox._queue where merge_key = $2 and livemode = $1",
    [db.livemode, keyOf(chore)],
  );
  return run?.task ?? {};
}

/** The chore has got on, so its failures are over. Without `run`, no worker drives it: its caller does. */
export async function savePlace(db: Database, chore: Chore, place: object, run?: HeldRun): Promise<void> {
  if (!run) await queueRuns(db, [{ ...runOfChore(chore), blockedBy: "pause" }]);
  await db.query(
    `with saved as (
       update stripe_inbox._queue set task = $3, priority = least(priority, 2)
       where merge_key = $2 and livemode = $1 and ($4::uuid is null or token = $4)
       returning id
     )
     insert into stripe_inbox._progress as p (run_id, waiting_since) select id, now() from saved
     on conflict (run_id) do update set waiting_since = greatest(p.waiting_since, now()),
       attempts_before_retry = p.attempts, failures = 0, last_error = null`,
    [db.livemode, keyOf(chore), storableJson(place), run?.token],
  );
}

/** Ends a chore that its caller drives. */
export async function endChore(db: Database, chore: Chore): Promise<void> {
  await db.query(
    `select stripe_inbox.settle_runs(json_build_array(json_build_object('id', id, 'outcome', 'done', 'state', 'done')))
     from stripe_inbox._queue where merge_key = $2 and livemode = $1`,
    [db.livemode, keyOf(chore)],
  );
}
