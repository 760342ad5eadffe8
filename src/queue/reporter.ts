import type { Monitor } from "../monitor/monitor.js";
import type { Ended } from "./run.js";

/** Logs and counts an attempt that has ended, and alerts if it is its run's first failure. */
export function reportEnded({ log, alerts, counters }: Monitor, ended: Ended, thrown?: unknown): void {
  const { run, outcome, state, error, question, delayMs = 0 } = ended;
  const { handler } = run;
  if (outcome === "deferred" || (run.type === "chore" && outcome === "done")) return;
  if (run.type === "chore") return log.warn({ handler }, `${handler} ${outcome}${error ? `: ${error}` : ""}`);
  const failed = outcome === "failed" || outcome === "crashed";
  counters.attempt(handler, outcome);

  const onEvent = run.eventId ? ` on ${run.eventId}` : "";
  const next =
    state === "pending" ? `, next in ${Math.round(delayMs / 1000)} s` : state === "dead" ? ", and is dead" : "";
  log[failed || state === "dead" ? "warn" : "info"](
    { handler, event: run.eventId, run: run.id, attempt: run.attempts, outcome },
    `${handler} ${outcome}${onEvent}${next}${error ? `: ${error}` : ""}`,
  );

  if (state === "dead") alerts.thrownAtDeath.set(handler, thrown);
  if (failed && !question && run.failures === 0) {
    alerts.raise({
      kind: "handler_failed",
      message: `The handler "${handler}" ${outcome}${onEvent}.${state === "pending" ? " It will be tried again." : ""}`,
      handler,
      eventId: run.eventId ?? undefined,
      error: thrown ?? new Error(error),
    });
  }
}
