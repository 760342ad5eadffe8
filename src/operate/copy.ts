import type { Services } from "../app/services.js";
import { lookAgain, repair, type Drift } from "../copy/verify.js";
import type { Worker } from "../queue/worker.js";
import { PAGER } from "../routing/chores.js";
import { REFRESH } from "../routing/refreshes.js";
import { TRACKER } from "../routing/subscribers.js";

/** Works on refreshes and on the runs of these handlers. Resolves to false if the time ran out. */
export function finishRefreshes(worker: Worker, handlers: string[], timeoutMs: number): Promise<boolean> {
  return worker.drain(timeoutMs, [REFRESH, PAGER, TRACKER, ...handlers]);
}

/** Refreshes what differs from Stripe, and resolves to how many objects then agree with it. */
export async function repairAll(services: Services, worker: Worker, drift: Drift[]): Promise<number> {
  for (const item of drift) await repair(services, item);
  await finishRefreshes(worker, [], 60_000 + 200 * drift.length);
  let repaired = 0;
  for (const item of drift) if (!(await lookAgain(services, item, false))) repaired++;
  return repaired;
}
