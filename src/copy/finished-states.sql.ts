import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import { storableJson } from "../util/text.js";
import type { ObjectKey } from "./objects.sql.js";

/** The object as the run's handler last finished with it. A run that is tried or replayed again gets the same. */
export async function readPrevious<Data>(
  db: Database,
  run: HeldRun,
  { kind, id, account }: ObjectKey,
): Promise<Data | null> {
  const [state] = await db.query<{ data: Data | null }>(
    `select case when run_id = $6 then data_before else data end as data from stripe_inbox._finished_states
     where livemode = $1 and kind = $2 and id = $3 and account = $4
       and handler = any (stripe_inbox.names_of($1, $5))
     order by run_id desc nulls last limit 1`,
    [db.livemode, kind, id, account ?? "", run.handler, run.id],
  );
  return state?.data ?? null;
}

export async function noteFinishedWith(
  db: Database,
  run: HeldRun,
  { kind, id, account }: ObjectKey,
  data: unknown,
): Promise<void> {
  await db.query(
    `insert into stripe_inbox._finished_states as s (livemode, kind, id, account, handler, run_id, data)
     select $1, $2, $3, $4, $5, $6, $8 from stripe_inbox.hold_run($6, $7)
     on conflict (id, kind, livemode, account, handler) do update
     set run_id = excluded.run_id, data = excluded.data,
       data_before = case when s.run_id = excluded.run_id then s.data_before else s.data end`,
    [db.livemode, kind, id, account ?? "", run.handler, run.id, run.token, storableJson(data)],
  );
}
