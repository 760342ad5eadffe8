import { assertOneAccount } from "../app/one-account.js";
import type { Services } from "../app/services.js";
import { catchUp } from "../deploys/catch-up.js";
import { checkHealth } from "../health/check.js";
import { noteWorkerAlive } from "../health/evidence.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import { eraseLeftovers } from "../operate/leftovers.js";
import { keepListening } from "../queue/notifications.js";
import { repeat } from "../util/async.js";
import { describeError } from "../util/text.js";
import { scheduleChores } from "../walks/schedule.js";

interface Duty {
  everyMs: number;
  /** What is at stake while it fails. */
  stake: string;
  work(services: Services, signal?: AbortSignal): Promise<unknown>;
}

/** What is done outside the queue, because it feeds the queue or watches it. Each fails on its own. */
const DUTIES = {
  "catch-up": {
    everyMs: 15_000,
    stake: "Events that other code received wait for this code's handlers.",
    work: catchUp,
  },
  schedule: { everyMs: 60_000, stake: "A new account gets no recovery or reconciliation.", work: scheduleChores },
  "account check": {
    everyMs: 60_000,
    stake: "A second Stripe account may not be noticed.",
    work: ({ db, reader, settings }) => assertOneAccount(db, reader, settings),
  },
  erasure: { everyMs: 60_000, stake: "What arrives about an erased customer stays.", work: eraseLeftovers },
  heartbeat: { everyMs: 60_000, stake: "The worker looks stopped.", work: ({ db }) => noteWorkerAlive(db) },
  "health check": {
    everyMs: 60_000,
    stake: "Problems raise no alert.",
    // One process checks for all. On serverless a delivery waits for it, so there it is rarer.
    work: (services) => checkHealth(services, services.settings.serverless ? 5 * 60_000 : 50_000),
  },
  "cron route's health check": {
    everyMs: 0,
    stake: "Problems raise no alert.",
    work: (services) => checkHealth(services, 0),
  },
} satisfies Record<string, Duty>;

export type DutyName = keyof typeof DUTIES;

/** Does every duty in its time and listens for new runs, until the returned function is called. */
export function startBackground(services: Services): () => Promise<void> {
  const stopping = new AbortController();
  const names: DutyName[] = ["catch-up", "schedule", "account check", "erasure", "heartbeat", "health check"];
  // After a long stop, the chores first get time to catch up.
  services.host.memory.dutiesStartedAt.clear();
  services.host.memory.dutiesStartedAt.set("health check", Date.now());
  // It does not wait for a duty to end, since a long catch-up must not hold up the health check.
  const underWay = new Map<DutyName, Promise<unknown>>();
  const tick = async (): Promise<void> => {
    for (const name of names.filter((one) => !underWay.has(one)))
      underWay.set(
        name,
        doIfDue(services, name, stopping.signal).finally(() => underWay.delete(name)),
      );
  };
  const stop = repeat(1000, tick, () => {});
  const stopListening = keepListening(services.db, () => services.newRuns.ring());
  return async () => {
    stopping.abort();
    await Promise.all([stop(), stopListening()]);
    await Promise.all(underWay.values());
  };
}

/** Whether this process has not begun it lately. A time in the future comes from a clock that has been set back. */
export function isDue({ host }: Services, name: DutyName): boolean {
  return Math.abs(Date.now() - (host.memory.dutiesStartedAt.get(name) ?? 0)) >= DUTIES[name].everyMs;
}

export async function doIfDue(services: Services, name: DutyName, signal?: AbortSignal): Promise<boolean> {
  return isDue(services, name) && doDuty(services, name, signal);
}

/** Resolves to whether it may have done something, as one that has failed halfway may. */
export async function doDuty(services: Services, name: DutyName, signal?: AbortSignal): Promise<boolean> {
  const { db, monitor, host } = services;
  const duty: Duty = DUTIES[name];
  host.memory.dutiesStartedAt.set(name, Date.now());
  try {
    return Boolean(await duty.work(services, signal));
  } catch (error) {
    if (signal?.aborted) return true;
    const message = `The ${name} failed (${describeError(error)}). ${duty.stake}`;
    // When the database is down everything fails, and one alert says it better.
    await db.query("select").then(
      () => monitor.alerts.raise({ kind: "chore_failed", message, error }, name),
      () => reportStoreFailure(monitor, error),
    );
    return true;
  }
}
