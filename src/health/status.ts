import { choreReports } from "../walks/chores.sql.js";
import { USER_ALERT_MS } from "../payments/user.js";
import { STATUS } from "../receive/answers.js";
import { alertOnBacklog } from "../queue/backlog.js";
import type { Services } from "../app/services.js";
import { readRefusals } from "../monitor/counts.sql.js";
import type { Database } from "../db/database.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import {
  handlerLoads,
  lastReceivedAt,
  readPast,
  recentCounts,
  type ChoreReport,
  type HandlerLoad,
} from "./status.sql.js";
import { stuckSums, type StuckSum } from "../payments/reports.sql.js";
import { concernsOf, HAVE_OWN_ALERT, type Concern } from "./rules.js";

export const CHECK_EVERY_MS = 5 * 60_000;
const WORKER_SEEN = "worker seen";
const NEW_EVENTS = ["stored", "twin", "recovered"];
const FAILURES = ["failed", "crashed"];
const REFUSALS = Object.entries(STATUS).flatMap(([reason, status]) => (status >= 400 && status !== 405 ? reason : []));

/** How an inbox is doing. The counts are those of the last 24 hours. */
export interface Status {
  mode: "live" | "test";
  /** Nothing in `attention` is a problem. */
  ok: boolean;
  /** The worst first. */
  attention: Concern[];
  /** The payments that are missing or dead, or wait for their user. */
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

export async function noteWorkerAlive(db: Database): Promise<void> {
  await writeFact(db, WORKER_SEEN, new Date().toISOString());
}

export async function workerSeenAt(db: Database): Promise<Date | null> {
  const seen = await readFact(db, WORKER_SEEN);
  return seen ? new Date(seen) : null;
}

export async function readStatus(services: Services): Promise<Status> {
  const { db, registry, monitor } = services;
  await monitor.counters.save();
  const [counts, loads, chores, lastEventAt, stuckPayments, refused, past] = await Promise.all([
    recentCounts(db),
    handlerLoads(db, USER_ALERT_MS),
    choreReports(db, registry.executes).then((all) => all.map((one) => ({ ...one, endedAt: one.lastCheckedAt }))),
    lastReceivedAt(db),
    stuckSums(db),
    readRefusals(db),
    readPast(db),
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

  const status: Omit<Status, "ok" | "attention"> = {
    mode: db.livemode ? "live" : "test",
    stuckPayments,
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
    recovery: chores.find(({ name, endedAt }) => name === "recovery" && endedAt) ?? null,
    reconciliation: chores.find(({ name, endedAt }) => name === "reconciliation" && endedAt) ?? null,
  };
  const attention = concernsOf({
    ...status,
    ...past,
    chores,
    recoveredThrough: chores.find(({ name }) => name === "recovery")?.through,
    refused,
    recovered: sum(["recovered"]),
    replaced: 0,
    recovers: registry.patterns.size > 0 && (services.reader.hasKey || status.recovery !== null),
    reconciles: chores.some(({ name }) => name === "reconciliation"),
  });
  return { ok: attention.every(({ level }) => level !== "problem"), attention, ...status };
}

/** Alerts on the problems that raise no alert where they happen. */
export async function checkHealth(services: Services): Promise<void> {
  await alertOnBacklog(services);
  for (const { rule, level, message } of (await readStatus(services)).attention)
    if (level === "problem" && !HAVE_OWN_ALERT.has(rule))
      services.monitor.alerts.remind({ kind: "needs_attention", message }, rule);
}
