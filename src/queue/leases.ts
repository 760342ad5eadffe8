import { InboxError } from "../util/errors.js";
import type { Attempt, Runner, WorkerParts } from "./attempt.js";
import { renewLeases, rescueRuns } from "./leases.sql.js";
import { Decision, outcomeOfCrash } from "./outcomes.js";
import { retryPolicy } from "./retry.js";
import type { Ended, HeldRun } from "./run.js";

/** Extends the leases of these attempts, and of those not yet settled. Interrupts any that is lost. */
export async function renewAll({ db, settings }: WorkerParts, attempts: Attempt[], ended: Ended[]): Promise<void> {
  if (attempts.length + ended.length === 0) return;
  const runsOf = (all: { run: HeldRun }[]): HeldRun[] => all.map(({ run }) => run);
  const renewedAt = Date.now();
  const current = await renewLeases(db, runsOf(attempts), runsOf(ended), settings.leaseMs).catch((error: unknown) => {
    // Another worker may have taken over by now. With one connection, though, renewal is only queueing.
    const lapsed = db.shared ? [] : attempts.filter((attempt) => attempt.leaseUsed() > 1);
    for (const attempt of lapsed) attempt.interrupt(new Decision("release", "The lease could not be renewed."));
    throw error;
  });
  for (const attempt of attempts) {
    if (current.has(attempt.run.token)) attempt.renewedAt = renewedAt;
    else attempt.interrupt(new InboxError("run_lost", "This attempt no longer holds its run."));
  }
}

/** Takes over the runs whose lease has run out, and says how each one's attempt has ended. */
export async function rescueAll({ db, settings }: WorkerParts, runners: ReadonlyMap<string, Runner>): Promise<Ended[]> {
  return (await rescueRuns(db, settings.leaseMs)).map((run) => ({
    run,
    ...outcomeOfCrash(run, runners.get(run.handler)?.retry ?? retryPolicy(settings.retry)),
  }));
}
