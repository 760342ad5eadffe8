import pLimit from "p-limit";
import { QUIET_MS } from "../monitor/alerts.js";
import type { WorkerParts as Services } from "./attempt.js";
import { markAnnounced, takeUnannounced, type DeadRuns } from "./dead-runs.sql.js";
import type { Ended } from "./run.js";
import { plural } from "../util/text.js";

/** Logs, counts and alerts on the attempts that end. */
export class Reporter {
  readonly #oneAtATime = pLimit(1);
  readonly #lastThrown = new Map<string, unknown>();
  readonly #quiet = new Map<string, { until: number; refusals: number }>();
  #waiting = Promise.resolve();

  constructor(private readonly services: Services) {}

  ended({ run, outcome, state, error, delayMs = 0 }: Ended, thrown?: unknown): void {
    if (outcome === "deferred") return;
    const { log, alerts, counters } = this.services.monitor;
    const { handler } = run;
    if (run.type === "chore") return log.warn({ handler }, `${handler} ${outcome}${error ? `: ${error}` : ""}`);
    const failed = outcome === "failed" || outcome === "crashed";
    counters.attempt(handler, outcome);

    const next =
      state === "pending" ? `, next in ${Math.round(delayMs / 1000)} s` : state === "dead" ? ", and is dead" : "";
    log[failed || state === "dead" ? "warn" : "info"](
      { handler, event: run.eventId, run: run.id, attempt: run.attempts, outcome },
      `${handler} ${outcome}${onEvent(run.eventId)}${next}${error ? `: ${error}` : ""}`,
    );

    if (state === "dead") this.#lastThrown.set(handler, thrown);
    if (failed && run.failures === 0) {
      const retried = state === "pending" ? " It will be tried again." : "";
      alerts.raise({
        kind: "handler_failed",
        message: `The handler "${handler}" ${outcome}${onEvent(run.eventId)}.${retried}`,
        handler,
        eventId: run.eventId ?? undefined,
        error: thrown ?? new Error(error),
      });
    }
  }

  /** Dead runs are announced from the database, and stay due until the alert is taken: it survives a crash or an outage. */
  announceDead(): Promise<void> {
    if (this.#oneAtATime.pendingCount > 0) return this.#waiting;
    return (this.#waiting = this.#oneAtATime(async () => {
      const quiet = [...this.#quiet].filter(([, { until }]) => until > Date.now()).map(([handler]) => handler);
      await Promise.all(
        (await takeUnannounced(this.services.db, quiet, this.services.settings.leaseMs)).map((dead) =>
          this.#announce(dead),
        ),
      );
    }));
  }

  async idle(): Promise<void> {
    await this.#waiting;
  }

  /** Announces what is being held back, because the process is about to end. */
  async announceLast(): Promise<void> {
    await this.#oneAtATime(() => {});
    if (this.#quiet.size === 0) return;
    this.#quiet.clear();
    await this.announceDead();
  }

  async #announce({ handler, ids, eventId, lastError }: DeadRuns): Promise<void> {
    const refusals = this.#quiet.get(handler)?.refusals ?? 0;
    this.#quiet.set(handler, { until: Date.now() + QUIET_MS, refusals: 0 });
    const taken = await this.services.monitor.alerts.send({
      kind: "run_dead",
      message: `The handler "${handler}" has given up on ${plural(ids.length, "run")}${eventId ? `, the latest for ${eventId}` : ""}. Fix the cause, then retry.`,
      count: ids.length,
      handler,
      eventId: eventId ?? undefined,
      error: this.#lastThrown.get(handler) ?? new Error(lastError ?? "The run is dead."),
    });
    if (taken) await markAnnounced(this.services.db, ids);
    else
      this.#quiet.set(handler, {
        until: Date.now() + Math.min(QUIET_MS, this.services.settings.leaseMs * 2 ** refusals),
        refusals: refusals + 1,
      });
  }
}

function onEvent(eventId: string | null): string {
  return eventId ? ` on ${eventId}` : "";
}
