import pLimit from "p-limit";
import type { Services } from "../app/services.js";
import { HOLD_MS } from "../monitor/alerts.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import { readEvidence } from "./evidence.js";
import { markSent, takeDue, takeTurnToCheck } from "./outbox.sql.js";
import { findingOfDead, findingsOf, type Finding } from "./rules.js";
import { deadRuns } from "./runs.sql.js";

/** Alerts on the rules' problems, unless some process has checked them within `everyMs`. */
export async function checkHealth(services: Services, everyMs: number): Promise<void> {
  if (await takeTurnToCheck(services.db, everyMs)) await alertOn(services, findingsOf(await readEvidence(services)));
}

/** Checks the rules about dead runs alone. That is one read, so a worker does it after each death. */
export class DeathWatch {
  readonly #oneAtATime = pLimit(1);
  #last = Promise.resolve();

  constructor(private readonly services: Services) {}

  /** Calls that come while one is waiting share it. */
  check(): Promise<void> {
    return this.#oneAtATime.pendingCount > 0 ? this.#last : this.#check(HOLD_MS);
  }

  /** Sends what is being held, because the process is about to end. */
  async checkLast(): Promise<void> {
    if (this.services.monitor.alerts.thrownAtDeath.size > 0) await this.#check(0);
  }

  idle(): Promise<void> {
    return this.#last;
  }

  #check(holdMs: number): Promise<void> {
    return (this.#last = this.#oneAtATime(async () => {
      const news = (await deadRuns(this.services.db)).filter(({ untold }) => untold > 0);
      await alertOn(this.services, news.map(findingOfDead), holdMs);
    }).catch((error: unknown) => reportStoreFailure(this.services.monitor, error)));
  }
}

/** An alert stays due until every `onAlert` has taken it, so it survives a crash or an outage. */
async function alertOn({ db, monitor, settings }: Services, findings: Finding[], holdMs = HOLD_MS): Promise<void> {
  const alerts = findings.flatMap(({ alert, message }) => (alert ? { ...alert, message } : []));
  if (alerts.length === 0) return;
  const due = await takeDue(db, alerts, settings.leaseMs, holdMs);
  await Promise.all(
    alerts.map(async ({ cause, grewAt, ...alert }) => {
      if (!due.delete(cause)) return;
      const thrown = grewAt && monitor.alerts.thrownAtDeath.get(alert.handler ?? "");
      if (await monitor.alerts.send(thrown ? { ...alert, error: thrown } : alert))
        await markSent(db, { cause, grewAt });
    }),
  );
}
