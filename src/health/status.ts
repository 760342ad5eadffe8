import type { Services } from "../app/services.js";
import type { StuckSum } from "../payments/reports.sql.js";
import type { ChoreState } from "../walks/chores.sql.js";
import { readEvidence, REFUSALS, sumOf, type Evidence } from "./evidence.js";
import { findingsOf, type Concern } from "./rules.js";
import type { HandlerLoad } from "./runs.sql.js";

const NEW_EVENTS = ["stored", "twin", "recovered"];
const FAILURES = ["failed", "crashed"];
const SIGNED = [
  "stored",
  "duplicate",
  "twin",
  "test_event_ignored",
  "not_an_event",
  "mode_mismatch",
  "store_unavailable",
  "overloaded",
];
const BADLY_SIGNED = REFUSALS.filter((reason) => reason.startsWith("signature_"));

interface ChoreReport {
  name: string;
  /** When the least recently checked of its lists was last read to its end, leaving out quiet accounts. */
  endedAt: Date | null;
  /** The same in the quiet connected accounts, which are read less often. Null if there are none. */
  quietEndedAt: Date | null;
  count: number | null;
  error: string | null;
}

/** How an inbox is doing. The counts are those of the last 24 hours. */
export interface Status {
  mode: "live" | "test";
  /** Nothing in `attention` is a problem. */
  ok: boolean;
  /** The worst first. */
  attention: Concern[];
  /** The payments that are missing, dead or late, or wait for their user. */
  stuckPayments: StuckSum[];
  events: number;
  /** Oldest first. */
  hours: { events: number; failures: number }[];
  signatures: { valid: number; rejected: number };
  refusals: { reason: string; count: number }[];
  handlers: (HandlerLoad & { done: number; failed: number })[];
  oldestDueAt: Date | null;
  lastEventAt: Date | null;
  workerSeenAt: Date | null;
  recovery: ChoreReport | null;
  reconciliation: ChoreReport | null;
}

export async function readStatus(services: Services): Promise<Status> {
  return statusOf(services, await readEvidence(services));
}

export function statusOf(services: Services, evidence: Evidence): Status {
  const { counts, stuckPayments, refusals, lastEventAt, workerSeenAt } = evidence;
  const attention = findingsOf(evidence).map(({ rule, level, message, page }) => ({ rule, level, message, page }));
  const handlers = evidence.handlers
    .map((load) => {
      const own = counts.filter(({ handler }) => handler === load.handler);
      return { ...load, done: sumOf(own, ["done"]), failed: sumOf(own, FAILURES) };
    })
    // A handler that was removed long ago is of no interest, unless it has left runs behind.
    .filter(
      (one) =>
        services.registry.patterns.has(one.handler) ||
        one.done + one.failed + one.dead + one.retrying + one.waiting + one.running > 0,
    );
  const dueTimes = handlers.flatMap(({ dueSince, paused }) => (dueSince && !paused ? dueSince.getTime() : []));

  return {
    ok: attention.every(({ level }) => level !== "problem"),
    attention,
    mode: evidence.livemode ? "live" : "test",
    stuckPayments,
    events: sumOf(counts, NEW_EVENTS),
    hours: Array.from({ length: 24 }, (_, index) => {
      const inHour = counts.filter(({ hoursAgo }) => hoursAgo === 23 - index);
      return { events: sumOf(inHour, NEW_EVENTS), failures: sumOf(inHour, FAILURES) };
    }),
    signatures: { valid: sumOf(counts, SIGNED), rejected: sumOf(counts, BADLY_SIGNED) },
    refusals,
    handlers,
    oldestDueAt: dueTimes.length > 0 ? new Date(Math.min(...dueTimes)) : null,
    lastEventAt,
    workerSeenAt,
    recovery: reportOf(evidence.recovery),
    reconciliation: reportOf(evidence.reconciliation),
  };
}

function reportOf(chore: ChoreState | undefined): ChoreReport | null {
  if (!chore?.lastCheckedAt && !chore?.error) return null;
  const { name, lastCheckedAt: endedAt, quietCheckedAt: quietEndedAt, count, error } = chore;
  return { name, endedAt, quietEndedAt, count, error };
}
