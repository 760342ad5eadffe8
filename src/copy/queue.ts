import type { Services } from "../app/services.js";
import { queueRuns } from "../queue/queue.sql.js";
import { currentPriority } from "../queue/scope.js";
import type { RefreshTask, Target } from "../routing/refreshes.js";

/** Queues a refresh, or hurries an equal one that has not started. It has its caller's priority. Resolves to its id. */
export async function queueRefresh(
  { db, registry, newRuns }: Services,
  target: Target,
  task: RefreshTask,
  eventSeq: string | null = null,
): Promise<string> {
  const run = { ...registry.refreshRun(target, task), priority: currentPriority() };
  let id: string | undefined;
  // There is no id if the equal one was being claimed just then.
  while (!id) [id] = await queueRuns(db, [run], eventSeq);
  newRuns.ring();
  return id;
}
