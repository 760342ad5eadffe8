import type { ClaimedRun } from "../queue/run.js";

/** What a run is about, as its idempotency keys have it. No stored run's may ever change. */
export function subjectOfRun(run: Pick<ClaimedRun, "type" | "eventId" | "account" | "objectId" | "task">): string {
  if (run.type === "event") return String(run.eventId);
  const { version = null, fingerprint } = run.task ?? {};
  // A restore can rewind the version, so a run that has the fingerprint of its state adds that.
  const state = typeof fingerprint === "string" ? ` ${fingerprint}` : "";
  return `${run.account} ${run.objectId} ${JSON.stringify(version)}${state}`;
}
