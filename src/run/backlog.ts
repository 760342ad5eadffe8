import { REFRESH } from "../handlers/refreshes.js";
import type { Services } from "../services.js";
import { findOverdue } from "../store/backlog.js";
import { plural } from "../util/text.js";

export const OVERDUE_MS = 5 * 60_000;
const LOOK_EVERY_MS = 60_000;

/** Returns a check that alerts on runs that nobody is taking. It can be called often, and looks once a minute. */
export function watchBacklog({ db, monitor, registry }: Services): () => Promise<void> {
  let lookedAt = 0;
  return async () => {
    if (Date.now() - lookedAt < LOOK_EVERY_MS) return;
    lookedAt = Date.now();
    for (const { handler, count, seconds } of await findOverdue(db, OVERDUE_MS)) {
      const waiting = `"${handler}" has ${plural(count, "overdue run")}, the oldest by ${plural(Math.round(seconds / 60), "minute")}.`;
      monitor.alerts.remind(
        registry.patterns.has(handler) || handler === REFRESH
          ? {
              kind: "backlog_stale",
              handler,
              count,
              message: `${waiting} Is a worker, or the cron route, running and keeping up?`,
            }
          : {
              kind: "unknown_handler",
              handler,
              count,
              message: `${waiting} This code has no such handler. If it was renamed or removed, bring it back until they are done.`,
            },
      );
    }
  };
}
