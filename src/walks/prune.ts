import * as z from "zod";
import type { Services } from "../app/services.js";
import type { Database } from "../db/database.js";
import { findLackingSets, pruneRoutings } from "../deploys/catch-up.sql.js";
import { passes, restMs, type Walk } from "./chore.js";
import { pruneChores } from "./chores.sql.js";
import { foldCounts, pruneEvents, pruneLoneRuns } from "./prune.sql.js";

const EVERY_SECONDS = 6 * 3600;

const pruningPlace = z.object({ ...passes, after: z.string().nullish() });

export const walkPruning: Walk = async function* ({ db, settings, registry }: Services, _, stored) {
  const saved = pruningPlace.parse(stored);
  if (restMs(saved, EVERY_SECONDS) > 0) return restMs(saved, EVERY_SECONDS);
  let { found = 0 } = saved;
  for await (const { pruned, after } of batches(db, retentionCutoff(settings.retentionDays), saved.after))
    yield { ...saved, after, found: (found += pruned) };
  await pruneChores(db, registry.executes);
  yield { checkedAt: Date.now() / 1000, count: found };
  return 1000 * EVERY_SECONDS;
};

/** Forgets the events from before `before` whose runs are all done or skipped. Resolves to how many. */
export async function prune(db: Database, before: Date): Promise<number> {
  let count = 0;
  for await (const { pruned } of batches(db, before)) count += pruned;
  return count;
}

export function retentionCutoff(days: number): Date {
  return new Date(Math.max(0, Date.now() - days * 86_400_000));
}

/** It stops at the first event that a handler, also an absent one, has yet to catch up on. */
async function* batches(db: Database, before: Date, after: string | null = null) {
  const [awaited] = await findLackingSets(db, null);
  const cutoff = awaited && awaited.sinceAt < before ? awaited.sinceAt : before;
  for (let batch; (batch = await pruneEvents(db, cutoff, after));)
    yield { pruned: batch.pruned, after: (after = batch.last) };
  while ((await pruneLoneRuns(db, cutoff)) + (await pruneRoutings(db, cutoff)) > 0) yield { pruned: 0, after };
  await foldCounts(db);
}
