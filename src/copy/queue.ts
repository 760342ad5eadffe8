import type { Follow, Target } from "../handlers/refreshes.js";
import type { Services } from "../services.js";
import { insertRefresh } from "../store/refreshes.js";

/** Queues a refresh that no event asked for. Resolves to its run's id. */
export function queueRefresh(
  { db, registry }: Services,
  target: Target,
  follows: Follow[],
  gone = false,
): Promise<string> {
  return insertRefresh(db, registry.set.id, target, registry.refreshRun(target, follows, gone));
}
