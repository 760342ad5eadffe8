import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { reportStoreFailure } from "../monitor/monitor.js";
import { traceAttempt } from "../monitor/tracing.js";
import type { Services } from "../services.js";
import { hasWork, settleAndClaimRuns, type Taken } from "../store/claims.js";
import { DATABASE_TIMEOUT_MS } from "../store/pools.js";
import { renewLeases, rescueRuns, type ClaimedRun, type Ended } from "../store/runs.js";
import { isRunLost } from "../store/steps.js";
import { Alarm, repeat, waitAtMost } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import { Attempt, type Runner } from "./attempt.js";
import { Decision, DONE, outcomeOf, outcomeOfCrash } from "./outcomes.js";
import type { Reporter } from "./reporter.js";
import { retryPolicy } from "./retry.js";

/** Polling starts fast after any activity, and slows down while nothing happens. */
const FASTEST_POLL_MS = 25;
const SLOWEST_POLL_MS = 1000;
const GATHER_MS = 4;
/** `drain` also waits for the runs that fall due within this time. */
const SOON_MS = 1000;

/** Narrows what a worker claims. */
export interface Focus {
  handlers?: string[];
  lanes?: ReadonlySet<string>;
}

/** Claims runs, attempts them and settles them, for as long as any caller keeps it running. */
export class Worker {
  readonly #attempts = new Set<Attempt>();
  readonly #callers = new Set<object>();
  readonly #alarm: Alarm;
  readonly #taken: Taken;
  /** The lanes of rescued runs, which have waited out a lease and go ahead of any backlog. */
  readonly #rescued: string[] = [];
  #ended: Ended[] = [];
  #cursor = "0";
  #working: Promise<void> | undefined;

  constructor(
    private readonly services: Services,
    private readonly runners: ReadonlyMap<string, Runner>,
    private readonly reporter: Reporter,
    private readonly focus?: Focus,
  ) {
    this.#taken = { handlers: focus?.handlers ?? [...runners.keys()], routes: services.registry.executes };
    this.#alarm = focus ? new Alarm() : services.newRuns;
  }

  /** Keeps the worker claiming until the returned function is called. */
  keepRunning(): () => void {
    const caller = {};
    this.#callers.add(caller);
    this.#working ??= this.#work();
    this.wake();
    return () => {
      this.#callers.delete(caller);
      this.wake();
    };
  }

  /** There may be new runs. */
  wake(): void {
    this.#alarm.ring();
  }

  /** Works until `finished` says so, and resolves to false if the time ran out first. */
  async workUntil(finished: () => Promise<boolean>, timeoutMs: number): Promise<boolean> {
    const deadline = Date.now() + timeoutMs;
    const release = this.keepRunning();
    try {
      for (let waitMs = 2; !(await finished()); waitMs = Math.min(1.5 * waitMs, 100)) {
        if (Date.now() >= deadline || this.#callers.size === 0) return false;
        await sleep(Math.min(waitMs, deadline - Date.now()));
      }
      return true;
    } finally {
      release();
    }
  }

  /** Works until nothing is running or due, here or in another process. */
  async drain(timeoutMs: number): Promise<boolean> {
    const drained = await this.workUntil(
      async () => !this.#busy() && !(await hasWork(this.services.db, this.#taken, SOON_MS)),
      timeoutMs,
    );
    await waitAtMost(1000, this.reporter.announceDead());
    return drained;
  }

  /** Stops claiming, gives running handlers `graceMs` to finish, and releases the rest to other workers. */
  async stop(graceMs: number): Promise<void> {
    const working = this.#working;
    this.#callers.clear();
    this.wake();
    if (working) {
      await waitAtMost(graceMs, working);
      for (const attempt of this.#attempts)
        attempt.interrupt(new Decision("release", "The worker stopped during this attempt."));
      await waitAtMost(DATABASE_TIMEOUT_MS, working);
    }
  }

  async idle(): Promise<void> {
    await this.#working;
  }

  #busy(): boolean {
    return this.#attempts.size > 0 || this.#ended.length > 0;
  }

  async #work(): Promise<void> {
    const stopRenewing = repeat(
      this.services.settings.leaseMs / 10,
      () => this.#renewAndRescue(),
      (error) => reportStoreFailure(this.services.monitor, error),
    );
    let pollMs = FASTEST_POLL_MS;
    while (this.#callers.size > 0 || this.#busy()) {
      await this.#waitForMoreToEnd();
      try {
        if (await this.#settleAndClaim()) pollMs = FASTEST_POLL_MS;
      } catch (error) {
        reportStoreFailure(this.services.monitor, error);
        // With nobody waiting, unsettled runs are left to be rescued like those of a crash.
        if (this.#callers.size === 0) this.#ended = [];
        else await sleep(250);
      }
      if (this.#callers.size === 0 && !this.#busy()) break;
      pollMs = (await this.#alarm.sleep(pollMs)) ? FASTEST_POLL_MS : Math.min(1.5 * pollMs, SLOWEST_POLL_MS);
    }
    await stopRenewing();
    this.#working = this.#callers.size > 0 || this.#busy() ? this.#work() : undefined;
  }

  /** Attempts that end together share a round trip. A full worker waits a moment, so that more of them do. */
  async #waitForMoreToEnd(): Promise<void> {
    await nextTurn();
    const deadline = performance.now() + GATHER_MS;
    const full =
      this.#ended.length > 0 && this.#ended.length + this.#attempts.size >= this.services.settings.concurrency;
    while (full && this.#attempts.size > this.#ended.length / 3 && performance.now() < deadline) {
      await this.#alarm.sleep(deadline - performance.now());
    }
  }

  /** Resolves to whether it claimed anything. */
  async #settleAndClaim(): Promise<boolean> {
    const { db, settings } = this.services;
    const { concurrency, leaseMs } = settings;
    const limit = this.#callers.size > 0 && this.#taken.handlers.length > 0 ? concurrency - this.#attempts.size : 0;
    const ended = [...this.#ended];
    if (limit === 0 && ended.length === 0) return false;

    const claimedAt = Date.now();
    const rescued = this.#rescued.splice(0, limit);
    const only = this.focus?.lanes ? [...this.focus.lanes] : rescued.length > 0 ? rescued : undefined;
    const runs = await settleAndClaimRuns(db, ended, {
      ...this.#taken,
      limit,
      cursor: this.#cursor,
      leaseMs,
      only,
    });
    this.#ended.splice(0, ended.length);
    if (ended.some(({ state }) => state === "dead")) this.#announceDead();

    if (!only) this.#cursor = runs.at(-1)?.lane ?? this.#cursor;
    for (const run of runs) {
      if (this.#callers.size > 0) void this.#attempt(run, claimedAt);
      else this.#end({ run, outcome: "released", state: "pending", error: "The worker stopped before this attempt." });
    }
    return runs.length > 0;
  }

  async #attempt(run: ClaimedRun, claimedAt: number): Promise<void> {
    const { monitor } = this.services;
    const runner = this.runners.get(run.handler);
    if (!runner) return;
    const attempt = new Attempt(run, this.services);
    attempt.renewed(claimedAt);
    this.#attempts.add(attempt);
    try {
      await traceAttempt(run, () => attempt.perform(runner));
      this.#end({ run, ...DONE });
    } catch (thrown) {
      if (!isRunLost(thrown)) this.#end({ run, ...outcomeOf(thrown, run, runner.retry) }, thrown);
      else
        monitor.log.warn(
          { handler: run.handler, run: run.id },
          `${run.handler} lost its lease, and another attempt has taken over.`,
        );
    } finally {
      this.#attempts.delete(attempt);
      this.wake();
    }
  }

  #end(ended: Ended, thrown?: unknown): void {
    this.#ended.push(ended);
    this.reporter.ended(ended, thrown);
    this.wake();
  }

  /** Renews this worker's leases before it rescues anyone's, so that it never rescues its own. */
  async #renewAndRescue(): Promise<void> {
    const { db, settings } = this.services;
    const { leaseMs } = settings;
    const attempts = [...this.#attempts];
    const held = [...attempts, ...this.#ended].map(({ run }) => run);
    if (held.length > 0) {
      const renewedAt = Date.now();
      const current = await renewLeases(db, held, leaseMs).catch((error: unknown) => {
        // Another worker may have taken over by now. With one connection, though, renewal is only queueing.
        const lapsed = db.shared ? [] : attempts.filter((attempt) => attempt.leaseUsed() > 1);
        for (const attempt of lapsed) attempt.interrupt(new Decision("release", "The lease could not be renewed."));
        throw error;
      });
      for (const attempt of attempts) {
        if (current.has(attempt.run.token)) attempt.renewed(renewedAt);
        else attempt.interrupt(new InboxError("run_lost", "This attempt no longer holds its run."));
      }
    }
    if (this.#callers.size === 0) return;

    for (const run of await rescueRuns(db, leaseMs)) {
      this.#rescued.push(run.lane);
      this.#end({ run, ...outcomeOfCrash(run, this.runners.get(run.handler)?.retry ?? retryPolicy(settings.retry)) });
    }
    this.#announceDead();
  }

  #announceDead(): void {
    this.reporter.announceDead().catch((error: unknown) => reportStoreFailure(this.services.monitor, error));
  }
}
