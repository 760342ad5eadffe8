import { Counter, Gauge, Registry } from "prom-client";
import { RECOVERY } from "../recovery/sweep.js";
import type { Services } from "../services.js";
import { choreReports, handlerLoads, lastReceivedAt, totalCounts } from "../store/reports/health.js";

/** Prometheus metrics. They come from the database, so any one process reports for all. Labels are bounded by the handlers. */
export async function metricsResponse(inboxes: Services[]): Promise<Response> {
  const registry = new Registry();
  const define = (name: string, help: string, ...labels: string[]) => ({
    name: `stripe_inbox_${name}`,
    help,
    labelNames: ["mode", ...labels],
    registers: [registry],
  });
  const deliveries = new Counter(define("deliveries_total", "Deliveries, by the reason in their answer.", "reason"));
  const recovered = new Counter(define("recovered_events_total", "Events that never arrived, and were recovered."));
  const attempts = new Counter(define("attempts_total", "Attempts that have ended.", "handler", "outcome"));
  const runs = new Gauge(define("runs", "Runs that are unfinished or dead.", "handler", "state"));
  const overdue = new Gauge(
    define("oldest_due_run_seconds", "How long the oldest run that is due has waited.", "handler"),
  );
  const paused = new Gauge(define("handler_paused", "Whether the handler is paused.", "handler"));
  const lastEvent = new Gauge(define("last_event_timestamp_seconds", "When the last event was stored."));
  const lastRecovery = new Gauge(
    define("last_recovery_timestamp_seconds", "When the last recovery ended. Zero if it failed."),
  );

  for (const { db, monitor } of inboxes) {
    const mode = db.livemode ? "live" : "test";
    await monitor.counters.save();
    for (const { handler, outcome, count } of await totalCounts(db)) {
      if (handler) attempts.inc({ mode, handler, outcome }, count);
      else if (outcome === "recovered") recovered.inc({ mode }, count);
      else deliveries.inc({ mode, reason: outcome }, count);
    }
    for (const { handler, dueSince, ...load } of await handlerLoads(db)) {
      for (const state of ["waiting", "retrying", "running", "dead"] as const)
        runs.set({ mode, handler, state }, load[state]);
      overdue.set({ mode, handler }, dueSince ? (Date.now() - dueSince.getTime()) / 1000 : 0);
      paused.set({ mode, handler }, Number(load.paused));
    }
    const recovery = (await choreReports(db)).find(({ name, error }) => name === RECOVERY && !error);
    lastRecovery.set({ mode }, Number(recovery?.endedAt ?? 0) / 1000);
    lastEvent.set({ mode }, Number(await lastReceivedAt(db)) / 1000);
  }
  return new Response(await registry.metrics(), { headers: { "content-type": registry.contentType } });
}
