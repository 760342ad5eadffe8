import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { DATABASE_TIMEOUT_MS } from "../db/pools.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import { loadTracing, traceAttempt } from "../monitor/tracing.js";
import { Alarm, repeat, waitAtMost } from "../util/async.js";
import { InboxError, isRunLost } from "../util/errors.js";
import { RunsAhead } from "./ahead.js";
import { Attempt, type Runner, type WorkerParts } from "./attempt.js";
import { wantedBy, type Focus } from "./callers.js";
import { hasWork, settleAndClaimRuns, type Claimed } from "./claim.sql.js";
import { renewAll, rescueAll } from "./leases.js";
import { Decision, DONE, GIVEN_BACK, outcomeOf } from "./outcomes.js";
import { reportEnded } from "./reporter.js";
import type { ClaimedRun, Ended } from "./run.js";
import { scope } from "./scope.js";
import { Slots } from "./slots.js";

/** Polling starts fast after any activity, and slows down while nothing happens. */
const FASTEST_POLL_MS = 25;
const SLOWEST_POLL_MS = 1000;
/** A worker whose slots are this full waits that long for more attempts to end. */
const GATHER = { share: 0.8, ms: 4 };
/** One that has enough runs ahead waits that long. */
const GATHER_AHEAD_MS = 20;
/** How often within one lease a worker renews its own, and looks for those of others that have run out. */
const BEATS_PER_LEASE = 10;

/** Claims runs, attempts them and settles them, for as long as any caller keeps it running. */
export class Worker {
  readonly allHandlers: string[];
  readonly withoutChores: string[];
  readonly #attempts = new Set<Attempt>();
  readonly #callers = new Set<Focus>();
  readonly #alarm: Alarm;
  readonly #slots: Slots;
  readonly #ahead: RunsAhead;
  /** How many handlers' slots the claim that is under way may fill. */
  #promised = 0;
  #ended: Ended[] = [];
  #rescuedAt = 0;
  #rescuing: Promise<void> | undefined;
  #working: Promise<void> | undefined;

  constructor(
    private readonly services: WorkerParts,
    private readonly runners: ReadonlyMap<string, Runner>,
    /** Alerts on the runs that have died, here or elsewhere. It never rejects. */
    private readonly deaths: { check(): Promise<void>; idle(): Promise<void> },
  ) {
    this.allHandlers = [...runners.keys()];
    this.withoutChores = this.allHandlers.filter((name) => runners.get(name)?.pool !== "chores");
    this.#alarm = services.newRuns;
    this.#slots = new Slots(services.settings.concurrency, runners);
    this.#ahead = new RunsAhead(services.settings.leaseMs);
  }

  /** Keeps the worker claiming until the returned function is called. */
  keepRunning(focus: Focus = {}): () => void {
    this.#callers.add(focus);
    // The worker outlives the handler or the request that happens to start it.
    this.#working ??= scope.exit(() => this.#work());
    this.wake();
    return () => {
      this.#callers.delete(focus);
      this.wake();
    };
  }

  /** There may be new runs. */
  wake(): void {
    this.#alarm.ring();
  }

  /** Works until `finished` says so, and resolves to false if the time ran out first. */
  async workUntil(finished: () => Promise<boolean>, timeoutMs: number, focus?: Focus): Promise<boolean> {
    const deadline = Date.now() + timeoutMs;
    const release = this.keepRunning(focus);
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

  /** Works until nothing is running or due, here or in another process, and nothing waits for the rate limit. */
  async drain(timeoutMs: number, handlers = this.withoutChores): Promise<boolean> {
    const { db, registry, budget } = this.services;
    const drained = await this.workUntil(
      async () =>
        !this.#busyWith(handlers) && !(await hasWork(db, { handlers, routes: registry.executes }, budget.putOffMs)),
      timeoutMs,
      { handlers },
    );
    await waitAtMost(1000, this.deaths.check());
    return drained;
  }

  /** Works until nothing is left that this process could do. It does not wait for what others are doing. */
  async workUntilQuiet(timeoutMs: number, handlers?: string[]): Promise<void> {
    let release = (): void => {};
    await waitAtMost(timeoutMs, new Promise<void>((onQuiet) => (release = this.keepRunning({ onQuiet, handlers }))));
    release();
    await waitAtMost(1000, this.deaths.idle());
  }

  /** Ends the attempts of chores now. Each goes on later from its saved place. */
  interruptChores(): void {
    for (const attempt of this.#attempts)
      if (attempt.run.type === "chore") attempt.interrupt(new Decision("defer", "Its time is up."));
  }

  /** Stops claiming, gives running handlers `graceMs` to finish, and releases the rest to other workers. */
  async stop(graceMs: number): Promise<void> {
    const working = this.#working;
    for (const { onQuiet } of this.#callers) onQuiet?.();
    this.#callers.clear();
    this.interruptChores();
    this.wake();
    if (working) {
      await waitAtMost(graceMs, working);
      for (const attempt of this.#attempts)
        attempt.interrupt(new Decision("release", "The worker stopped during this attempt."));
      await waitAtMost(DATABASE_TIMEOUT_MS, working);
    }
    await waitAtMost(1000, this.deaths.idle());
  }

  async idle(): Promise<void> {
    await this.#working;
  }

  #busyWith(handlers: string[]): boolean {
    return [...this.#attempts, ...this.#ended].some(({ run }) => handlers.includes(run.handler));
  }

  #busy(): boolean {
    return this.#attempts.size > 0 || this.#ended.length > 0 || this.#ahead.size > 0;
  }

  async #work(): Promise<void> {
    const stopRenewing = repeat(
      this.services.settings.leaseMs / BEATS_PER_LEASE,
      () => (this.#rescuing = this.#renewAndRescue()),
      (error) => reportStoreFailure(this.services.monitor, error),
    );
    let pollMs = FASTEST_POLL_MS;
    while (this.#callers.size > 0 || this.#busy()) {
      await this.#waitForMoreToEnd();
      try {
        await loadTracing();
        const { runs, dueInMs } = await this.#settleAndClaim();
        pollMs =
          runs.length + this.#ahead.size > 0 ? FASTEST_POLL_MS : Math.min(pollMs, Math.max(5, dueInMs ?? pollMs));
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
    const began = performance.now();
    const full =
      this.#ended.length > 0 &&
      this.#ended.length + this.#attempts.size >= GATHER.share * this.services.settings.concurrency;
    const patienceMs = (): number => {
      if (this.#ahead.size === 0) return full && this.#attempts.size > 0 ? GATHER.ms : 0;
      return this.#ahead.isStocked && this.#ended.every(({ run }) => run.type === "event") ? GATHER_AHEAD_MS : 0;
    };
    while (performance.now() < began + patienceMs()) await this.#alarm.sleep(began + patienceMs() - performance.now());
  }

  async #settleAndClaim(): Promise<Claimed> {
    const { db, settings, registry } = this.services;
    this.#startRunsAhead();
    this.#alarm.reset(); // This claim sees all that it has rung for so far.
    const [callers, ended] = [[...this.#callers], [...this.#ended]];
    const { handlers, only } = wantedBy(callers, this.withoutChores);
    const running = [...this.#attempts].flatMap(({ run }) =>
      callers.some(({ waitingLane }) => waitingLane === run.lane) ? [] : run,
    );
    const pools = this.#slots.pools(handlers, running, this.#ahead.wanted(this.#handlersAttempts()));
    this.#promised = pools.find(({ spare }) => spare)?.free ?? 0;

    const claimedAt = Date.now();
    const claim = { pools, only, routes: registry.executes, turns: this.#slots.turns, leaseMs: settings.leaseMs };
    const waitingForQuiet = callers.filter(({ onQuiet }) => onQuiet);
    const claimed =
      pools.length > 0 || ended.length > 0
        ? await settleAndClaimRuns(db, ended, {
            ...claim,
            suspects: this.#slots.admitsSuspect(running),
            mayBeLast: waitingForQuiet.length > 0,
          }).finally(() => (this.#promised = 0))
        : { runs: [], dueInMs: null, othersWait: false };
    this.#ended.splice(0, ended.length);
    if (ended.some(({ state }) => state === "dead")) void this.deaths.check();

    const wanted = wantedBy([...this.#callers], this.withoutChores).handlers;
    for (const run of claimed.runs) {
      this.#slots.started(run);
      if (run.ahead) continue;
      if (wanted.includes(run.handler)) void this.#attempt(run, claimedAt);
      else this.#end({ run, ...GIVEN_BACK });
    }
    this.#ahead.add(
      claimed.runs.filter((run) => run.ahead),
      claimedAt,
      claimed.othersWait,
    );
    this.#startRunsAhead();
    if (waitingForQuiet.length > 0 && !this.#busy() && claimed.dueInMs === null) await this.#letGo(waitingForQuiet);
    return claimed;
  }

  /** Fills the free slots with runs that were claimed ahead, or gives those back. */
  #startRunsAhead(): void {
    if (this.#ahead.size === 0) return;
    for (const { run } of this.#ahead.takeToGiveBack(this.#claimsAhead())) this.#end({ run, ...GIVEN_BACK });
    const free = this.#slots.freeForRunsAhead(this.#handlersAttempts().length, this.#promised);
    for (const { run, claimedAt, receivedAt } of this.#ahead.takeToStart(free)) {
      run.aheadMs = Math.max(0, Date.now() - receivedAt);
      void this.#attempt(run, claimedAt);
    }
  }

  #claimsAhead(): boolean {
    return [...this.#callers].some(({ ahead }) => ahead);
  }

  #handlersAttempts(): Attempt[] {
    return [...this.#attempts].filter(({ run }) => this.runners.get(run.handler)?.pool === "handlers");
  }

  /** Ends these callers' wait, unless a rescue that is under way brings more to do. */
  async #letGo(callers: Focus[]): Promise<void> {
    await this.#rescuing?.catch(() => {});
    if (this.#busy()) return;
    for (const caller of callers) if (this.#callers.delete(caller)) caller.onQuiet?.();
  }

  async #attempt(run: ClaimedRun, claimedAt: number): Promise<void> {
    const { monitor } = this.services;
    const runner = this.runners.get(run.handler);
    if (!runner) return;
    const attempt = new Attempt(run, this.services.settings.leaseMs, claimedAt);
    const timeOut = (): void =>
      attempt.interrupt(new InboxError("handler_timeout", `The handler timed out after ${runner.timeoutMs} ms.`));
    const timer = setTimeout(timeOut, runner.timeoutMs);
    this.#attempts.add(attempt);
    try {
      await traceAttempt(run, () => scope.run(run, () => runner.perform(attempt)));
      this.#end({ run, ...DONE });
    } catch (thrown) {
      if (!isRunLost(thrown)) this.#end({ run, ...outcomeOf(thrown, run, runner.retry) }, thrown);
      else
        monitor.log.warn(
          { handler: run.handler, run: run.id },
          `${run.handler} lost its lease, and another attempt has taken over.`,
        );
    } finally {
      attempt.over = true;
      clearTimeout(timer);
      this.#attempts.delete(attempt);
      if (run.type === "event" && runner.concurrency === undefined && this.#claimsAhead())
        this.#ahead.noteEnded(run.handler, attempt.startedAt);
      this.#startRunsAhead();
      this.wake();
    }
  }

  #end(ended: Ended, thrown?: unknown): void {
    this.#ended.push(ended);
    reportEnded(this.services.monitor, ended, thrown);
    this.wake();
  }

  /** Renews this worker's leases before it rescues anyone's, so that it never rescues its own. */
  async #renewAndRescue(): Promise<void> {
    // A serverless worker starts anew for each request.
    const nearlyABeatMs = this.services.settings.leaseMs / (BEATS_PER_LEASE + 1);
    const due = this.#callers.size > 0 && Date.now() - this.#rescuedAt > nearlyABeatMs;
    await renewAll(this.services, [...this.#attempts], this.#ended);
    if (!due) return;
    this.#rescuedAt = Date.now();
    for (const ended of await rescueAll(this.services, this.runners)) this.#end(ended);
    void this.deaths.check();
  }
}
