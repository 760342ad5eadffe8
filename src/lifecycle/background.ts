import type { AlertKind } from "../monitor/alerts.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import { assertOneAccount } from "../app/one-account.js";
import { pruneIfDue } from "../walks/prune.js";
import { finishUpgrade } from "../operate/schema.js";
import { alertOnConcerns, CHECK_EVERY_MS, noteWorkerAlive, workerSeenAt } from "../health/status.js";
import { reconcileIfDue, RECONCILIATION } from "../walks/daily-round.js";
import { catchUp } from "../deploys/catch-up.js";
import { recoverIfDue } from "../walks/recovery.js";
import { alertOnBacklog } from "../queue/backlog.js";
import { doChore } from "../queue/chore.js";
import type { Services } from "../app/services.js";
import { repeat } from "../util/async.js";
import { describeError } from "../util/text.js";

/** Work that no event asks for. Each knows whether it is due, and runs and fails on its own. */
interface Chore {
  name: string;
  /** How often a long-lived process calls it. Default: every minute. */
  everyMs?: number;
  /** Default: `chore_failed`. */
  alert?: AlertKind;
  /** What is at stake while it fails. */
  stake: string;
  work(signal?: AbortSignal): Promise<unknown>;
}

const CATCH_UP_EVERY_MS = 15_000;
const SCHEDULE_LATE_MS = 15 * 60_000;

export class Chores {
  readonly #backlog: Chore;
  readonly #catchUp: Chore;
  readonly #all: Chore[];
  readonly #heartbeat: Chore;
  readonly #statusCheck: Chore;

  constructor(private readonly services: Services) {
    const { db, reader, settings } = services;
    this.#backlog = {
      name: "backlog check",
      stake: "Overdue runs raise no alert.",
      work: () => alertOnBacklog(services),
    };
    this.#catchUp = {
      name: "catch-up",
      everyMs: CATCH_UP_EVERY_MS,
      stake: "Events that other code received wait for this code's handlers.",
      work: (signal) => catchUp(services, signal),
    };
    this.#heartbeat = { name: "heartbeat", stake: "The worker looks stopped.", work: () => noteWorkerAlive(db) };
    this.#statusCheck = {
      name: "status check",
      stake: "Some problems raise no alert.",
      work: (signal) => alertOnConcerns(services, signal),
    };
    this.#all = [
      this.#backlog,
      this.#catchUp,
      this.#heartbeat,
      {
        name: "recovery",
        alert: "recovery_failed",
        stake: "Missed events are not looked for.",
        work: (signal) => recoverIfDue(services, signal),
      },
      {
        name: RECONCILIATION,
        stake: "A payment that raised no event is not found.",
        work: (signal) => reconcileIfDue(services, signal),
      },
      { name: "pruning", stake: "Old events are kept.", work: (signal) => pruneIfDue(services, signal) },
      {
        name: "index build",
        stake: "The last upgrade is unfinished: run `stripe-inbox migrate`.",
        work: () => finishUpgrade(services),
      },
      {
        name: "account check",
        stake: "A second Stripe account may not be noticed.",
        work: () => assertOneAccount(db, reader, settings),
      },
    ];
  }

  /** Repeats each until the returned function is called. */
  start(): () => Promise<unknown> {
    const stopping = new AbortController();
    // After a long stop, the others first get time to catch up.
    const checkFrom = Date.now() + CHECK_EVERY_MS;
    const statusCheck = {
      ...this.#statusCheck,
      work: async (signal?: AbortSignal) => Date.now() > checkFrom && this.#statusCheck.work(signal),
    };
    const stops = [...this.#all, statusCheck].map((chore) =>
      repeat(
        chore.everyMs ?? 60_000,
        () => this.#do(chore, stopping.signal),
        () => {},
      ),
    );
    return () => {
      stopping.abort();
      return Promise.all(stops.map((stop) => stop()));
    };
  }

  async doAll(signal?: AbortSignal, chores = this.#all): Promise<void> {
    await Promise.all(chores.map((chore) => this.#do(chore, signal)));
    await this.#do(this.#statusCheck);
  }

  /** Deliveries call these three, since there may be no background. Nobody waits for this one, and a freeze can make it fail. */
  checkBacklogIfDue(): void {
    void this.#doIfDue({ ...this.#backlog, work: () => this.#backlog.work().catch(() => {}) });
  }

  /** This and the next resolve to whether they may have queued runs. */
  catchUpIfDue(signal: AbortSignal): Promise<boolean> {
    return this.#doIfDue(this.#catchUp, signal);
  }

  standInForSchedule(signal: AbortSignal): Promise<boolean> {
    const work = () => this.#doOverdue(signal);
    return this.#doIfDue({ name: "check of the schedule", stake: "Chores wait for the cron route.", work }, signal);
  }

  /** Where the schedule is rare or forgotten, one delivery a minute does a slice of the chores. */
  async #doOverdue(signal: AbortSignal): Promise<boolean> {
    if (Date.now() - Number(await workerSeenAt(this.services.db)) < SCHEDULE_LATE_MS) return false;
    const others = this.#all.filter((chore) => ![this.#heartbeat, this.#catchUp, this.#backlog].includes(chore));
    const done = await doChore(this.services, { name: "overdue chores", everyMs: 60_000 }, async () => {
      await this.doAll(signal, others);
      return others.length;
    });
    return done !== null;
  }

  async #doIfDue(chore: Chore, signal?: AbortSignal): Promise<boolean> {
    const startedAt = this.services.host.memory.choresStartedAt.get(chore.name) ?? 0;
    return Date.now() - startedAt >= (chore.everyMs ?? 60_000) && this.#do(chore, signal);
  }

  /** Resolves to whether it may have done something, as one that has failed halfway may. */
  async #do(chore: Chore, signal?: AbortSignal): Promise<boolean> {
    const { db, monitor } = this.services;
    this.services.host.memory.choresStartedAt.set(chore.name, Date.now());
    try {
      return Boolean(await chore.work(signal));
    } catch (error) {
      if (signal?.aborted) return true;
      const message = `The ${chore.name} failed (${describeError(error)}). ${chore.stake}`;
      // When the database is down every chore fails, and one alert says it better.
      await db.query("select").then(
        () => monitor.alerts.remind({ kind: chore.alert ?? "chore_failed", message, error }, chore.name),
        () => reportStoreFailure(monitor, error),
      );
      return true;
    }
  }
}
