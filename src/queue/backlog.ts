import type { WorkerParts as Services } from "./attempt.js";
import { findOverdue, type Overdue } from "./backlog.sql.js";
import { plural } from "../util/text.js";

export const OVERDUE_MS = 5 * 60_000;

/** Alerts on runs that nobody is taking. */
export async function alertOnBacklog(services: Services): Promise<void> {
  for (const overdue of await findOverdue(services.db, OVERDUE_MS, services.registry.executes))
    alertOnOverdue(services, overdue);
}

export function alertOnOverdue({ monitor }: Services, { handler, taken, count, seconds }: Overdue): void {
  const waiting = `"${handler}" has ${plural(count, "overdue run")}, the oldest by ${plural(Math.round(seconds / 60), "minute")}.`;
  monitor.alerts.remind(
    taken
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
          message: `${waiting} This code has no handler of that name that takes them. Run \`stripe-inbox work\` with the code that had one, until they are done.`,
        },
  );
}
