import { doChore } from "../queue/chore.js";
import type { Services } from "../app/services.js";
import type { Database } from "../db/database.js";
import { foldCounts, pruneEvents, pruneLoneRuns } from "./prune.sql.js";
import { oldestAwaitingCatchUp, pruneRoutings } from "../deploys/catch-up.sql.js";

const EVERY_MS = 6 * 3600_000;

/**
 * Forgets the events from before `before` whose runs are all done or skipped, in small batches. It stops at the first
 * event that a handler has yet to catch up on. Resolves to how many.
 */
export async function prune(db: Database, before: Date, signal?: AbortSignal): Promise<number> {
  const awaited = await oldestAwaitingCatchUp(db);
  const cutoff = awaited && awaited < before ? awaited : before;
  let pruned = 0;
  for (let batch = await pruneEvents(db, cutoff, null); batch; batch = await pruneEvents(db, cutoff, batch.last)) {
    pruned += batch.pruned;
    signal?.throwIfAborted();
  }
  while ((await pruneLoneRuns(db, cutoff)) > 0) signal?.throwIfAborted();
  while ((await pruneRoutings(db, cutoff)) > 0) signal?.throwIfAborted();
  await foldCounts(db);
  return pruned;
}

export function retentionCutoff(days: number): Date {
  return new Date(Math.max(0, Date.now() - days * 86_400_000));
}

export async function pruneIfDue(services: Services, stop?: AbortSignal): Promise<void> {
  const { db, settings } = services;
  await doChore(services, { name: "pruning", everyMs: EVERY_MS, signal: stop }, (signal) =>
    prune(db, retentionCutoff(settings.retentionDays), signal),
  );
}
