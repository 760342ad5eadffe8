import type { RefreshTask, Target } from "../handlers/refreshes.js";
import { currentPriority } from "../handlers/scope.js";
import type { Services } from "../services.js";
import { insertRefresh } from "../store/refreshes.js";

/** Queues a refresh that no event asked for. It has its caller's priority. Resolves to its run's id. */
export async function queueRefresh(
  { db, registry, newRuns }: Services,
  target: Target,
  task: Omit<RefreshTask, "kind">,
): Promise<string> {
  const id = await insertRefresh(db, registry.set.id, target, {
    ...registry.refreshRun(target, task),
    priority: currentPriority(),
  });
  newRuns.ring();
  return id;
}
