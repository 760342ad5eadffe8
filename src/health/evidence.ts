import type { Services } from "../app/services.js";
import type { Database } from "../db/database.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { findLackingSets } from "../deploys/catch-up.sql.js";
import { readRefusals } from "../monitor/counts.sql.js";
import { stuckSums } from "../payments/reports.sql.js";
import { STATUS } from "../receive/answers.js";
import { TRACKER } from "../routing/subscribers.js";
import { countOwnerless } from "../subscribers/subscribers.sql.js";
import { choreReports } from "../walks/chores.sql.js";
import { DAILY } from "../walks/quiet.js";
import { deadRuns, handlerLoads, lateRuns } from "./runs.sql.js";
import { readPast, recentCounts, type RecentCount } from "./status.sql.js";

const WORKER_SEEN = "worker seen";
export const REFUSALS = Object.entries(STATUS).flatMap(([reason, status]) =>
  status >= 400 && status !== 405 ? reason : [],
);

/** What the rules judge. The counts are those of the last 24 hours. */
export type Evidence = Awaited<ReturnType<typeof readEvidence>>;

export async function readEvidence({ db, registry, monitor, reader }: Services) {
  await monitor.counters.save();
  const [counts, handlers, late, chores, stuckPayments, refused, past] = await Promise.all([
    recentCounts(db),
    handlerLoads(db),
    lateRuns(db, registry.executes),
    choreReports(db, DAILY.longest),
    stuckSums(db),
    readRefusals(db),
    readPast(db, registry.set.routeKeys),
  ]);
  const recovery = chores.find(({ name }) => name === "recovery");
  return {
    ...past,
    livemode: db.livemode,
    counts,
    handlers,
    late,
    dead: handlers.some(({ dead }) => dead > 0) ? await deadRuns(db) : [],
    chores,
    recovery,
    reconciliation: chores.find(({ name }) => name === "reconciliation"),
    recovers: recovery !== undefined || (reader.hasKey && registry.patterns.size > 0),
    catchUpFrom: (await findLackingSets(db, registry.set.routeKeys))[0]?.sinceAt,
    stuckPayments,
    ownerless: registry.patterns.has(TRACKER) ? await countOwnerless(db) : 0,
    refused,
    refusals: REFUSALS.map((reason) => ({ reason, count: sumOf(counts, [reason]) })).filter(({ count }) => count > 0),
    recovered: sumOf(counts, ["recovered"]),
    workerSeenAt: await workerSeenAt(db),
  };
}

export function sumOf(counts: RecentCount[], outcomes: string[]): number {
  return counts.reduce((total, { outcome, count }) => total + (outcomes.includes(outcome) ? count : 0), 0);
}

export async function noteWorkerAlive(db: Database): Promise<void> {
  await writeFact(db, WORKER_SEEN, new Date().toISOString());
}

export async function workerSeenAt(db: Database): Promise<Date | null> {
  const seen = await readFact(db, WORKER_SEEN);
  return seen ? new Date(seen) : null;
}
