import type { RefreshTask, Target } from "../routing/refreshes.js";
import { currentPriority } from "../queue/scope.js";
import type { Services } from "../app/services.js";
import { insertRefresh } from "./runs.sql.js";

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
