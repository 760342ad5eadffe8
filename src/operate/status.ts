import { RECONCILIATION } from "../payments/daily-round.js";
import { STATUS } from "../receive/answers.js";
import { RECOVERY } from "../recovery/sweep.js";
import { OVERDUE_MS } from "../run/backlog.js";
import { REPLACED } from "../run/renames.js";
import type { Services } from "../services.js";
import type { Database } from "../store/database.js";
import { readFact, writeFact } from "../store/facts.js";
import {
  choreReports,
  handlerLoads,
  lastReceivedAt,
  recentCounts,
  type ChoreReport,
  type HandlerLoad,
} from "../store/reports/health.js";
import { plural } from "../util/text.js";
import { relativeTime } from "./present.js";

const WORKER_SEEN = "worker seen";
const NEW_EVENTS = ["stored", "twin", "recovered"];
const FAILURES = ["failed", "crashed"];
const REFUSALS = Object.entries(STATUS).flatMap(([reason, status]) => (status >= 400 && status !== 405 ? reason : []));

interface Concern {
  level: "problem" | "warning";
  message: string;
  /** The dashboard page that has more. */
  page?: string;
}

/** How an inbox is doing. The counts are those of the last 24 hours. */
export interface Status {
  mode: "live" | "test";
  /** The worst first. */
  attention: Concern[];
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
}

export async function noteWorkerAlive(db: Database): Promise<void> {
  await writeFact(db, WORKER_SEEN, new Date().toISOString());
}

export async function workerSeenAt(db: Database): Promise<Date | null> {
  const seen = await readFact(db, WORKER_SEEN);
  return seen ? new Date(seen) : null;
}

export async function readStatus({ db, registry, monitor }: Services): Promise<Status> {
  await monitor.counters.save();
  const [counts, loads, chores, lastEventAt] = await Promise.all([
    recentCounts(db),
    handlerLoads(db),
    choreReports(db),
    lastReceivedAt(db),
  ]);
  const sum = (outcomes: string[], where: (row: (typeof counts)[number]) => boolean = () => true): number =>
    counts.reduce((total, row) => total + (outcomes.includes(row.outcome) && where(row) ? row.count : 0), 0);

  const handlers = loads
    .map((load) => ({
      ...load,
      done: sum(["done"], (row) => row.handler === load.handler),
      failed: sum(FAILURES, (row) => row.handler === load.handler),
    }))
    // A handler that was removed long ago is of no interest, unless it has left runs behind.
    .filter(
      (one) =>
        registry.patterns.has(one.handler) ||
        one.done + one.failed + one.dead + one.retrying + one.waiting + one.running > 0,
    );
  const dueTimes = handlers.flatMap(({ dueSince, paused }) => (dueSince && !paused ? dueSince.getTime() : []));

  const status: Status = {
    mode: db.livemode ? "live" : "test",
    attention: [],
    events: sum(NEW_EVENTS),
    hours: Array.from({ length: 24 }, (_, index) => {
      const inHour = ({ hoursAgo }: { hoursAgo: number }): boolean => hoursAgo === 23 - index;
      return { events: sum(NEW_EVENTS, inHour), failures: sum(FAILURES, inHour) };
    }),
    signatures: {
      valid: sum([
        "stored",
        "duplicate",
        "twin",
        "test_event_ignored",
        "not_an_event",
        "mode_mismatch",
        "store_unavailable",
        "overloaded",
      ]),
      rejected: sum(REFUSALS.filter((reason) => reason.startsWith("signature_"))),
    },
    refusals: REFUSALS.map((reason) => ({ reason, count: sum([reason]) })).filter(({ count }) => count > 0),
    handlers,
    oldestDueAt: dueTimes.length > 0 ? new Date(Math.min(...dueTimes)) : null,
    lastEventAt,
    workerSeenAt: await workerSeenAt(db),
    recovery: chores.find(({ name, endedAt }) => name === RECOVERY && endedAt) ?? null,
  };
  return { ...status, attention: concernsOf(status, chores, sum) };
}

function concernsOf(
  { handlers, refusals, signatures }: Status,
  chores: ChoreReport[],
  sum: (outcomes: string[]) => number,
): Concern[] {
  const [recovered, replaced] = [sum(["recovered"]), sum([REPLACED])];
  const problems: Omit<Concern, "level">[] = [];
  const warnings: Omit<Concern, "level">[] = [];
  for (const { handler, dead, retrying, waiting, paused, dueSince } of handlers) {
    if (dead > 0) problems.push({ message: `"${handler}" has given up on ${plural(dead, "run")}.`, page: "failures" });
    if (retrying > 0)
      warnings.push({ message: `"${handler}" is retrying ${plural(retrying, "run")}.`, page: "failures" });
    if (paused)
      warnings.push({
        message: `"${handler}" is paused, with ${plural(waiting + retrying, "run")} waiting.`,
        page: "events?state=waiting",
      });
    else if (dueSince && Date.now() - dueSince.getTime() > OVERDUE_MS) {
      problems.push({
        message: `A run of "${handler}" fell due ${relativeTime(dueSince)}. Is a worker with this handler running?`,
        page: "events?state=waiting",
      });
    }
  }
  if (signatures.rejected > signatures.valid)
    problems.push({ message: "Most signatures are being rejected. Check the signing secret." });
  for (const { reason, count } of refusals) {
    if (!reason.startsWith("signature_"))
      warnings.push({ message: `${plural(count, "delivery", "deliveries")} refused in 24 hours: ${reason}.` });
  }
  for (const { name, error } of chores)
    if (error)
      (name === RECOVERY || name === RECONCILIATION ? problems : warnings).push({
        message: `The last ${name} failed: ${error}`,
      });
  if (replaced > 0)
    warnings.push({
      message: `${plural(replaced, "run")} skipped in 24 hours, since a handler may have been renamed. If none was, use replay.`,
    });
  if (recovered > 0)
    warnings.push({
      message: `${plural(recovered, "event")} never arrived, and had to be recovered.`,
      page: "events?state=recovered",
    });
  return [
    ...problems.map((one): Concern => ({ level: "problem", ...one })),
    ...warnings.map((one): Concern => ({ level: "warning", ...one })),
  ];
}
