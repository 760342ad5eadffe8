import { setImmediate as nextTurn } from "node:timers/promises";
import type { Host } from "../app/host.js";
import type { Services } from "../app/services.js";
import { readFact, writeFact } from "../db/facts.sql.js";
import { catchUp } from "../deploys/catch-up.js";
import { DeathWatch } from "../health/check.js";
import { workerSeenAt } from "../health/evidence.js";
import { hasWork } from "../queue/claim.sql.js";
import { Notifier } from "../queue/notifications.js";
import { Worker } from "../queue/worker.js";
import { isStored, type Answer } from "../receive/answers.js";
import { Receiver, type Delivery } from "../receive/receiver.js";
import { SCHEDULED } from "../routing/chores.js";
import { timeoutSignal, waitAtMost } from "../util/async.js";
import { describeError } from "../util/text.js";
import { takeFirstLook } from "../walks/daily-round.js";
import { scheduleWalk } from "../walks/schedule.js";
import { doDuty, doIfDue, isDue, startBackground } from "./background.js";
import { HANDLER_TIMEOUT_MS, runnersOf } from "./runners.js";

/** Under the ten seconds that Docker allows between SIGTERM and SIGKILL. */
const GRACE_MS = 8000;
/** Where the process freezes after its response: how long it takes new runs, and then waits for those it took. */
const BEFORE_ANSWER = { claimMs: 3000, finishMs: 5000 };
const AFTER_ANSWER = { claimMs: 25_000, finishMs: HANDLER_TIMEOUT_MS };
/** Cloudflare ends a Worker 30 s after its response. */
const AFTER_ANSWER_ON_WORKERS = { claimMs: 10_000, finishMs: 18_000 };
/** Without a worker or a call of the cron route for this long, deliveries take on the chores. */
const SCHEDULE_LATE_MS = 15 * 60_000;
/** The fact that tells which code has last left no chore undone during a delivery, and in which minute. */
const STOOD_IN = "stood in";
/** How long the first `drain` may list what is under way at Stripe. */
const FIRST_LOOK_MS = 10_000;
const RUNNING = Symbol.for("stripe-inbox.running");

/** What an adapter knows of the platform that a request came through. */
export interface Platform {
  /** The process freezes after the response. Default: the `serverless` setting. */
  serverless?: boolean;
  /** Default: the host's. */
  later?: Host["later"];
}

/** Decides when an inbox works: in the background, or around each request where the process freezes. */
export class Lifecycle {
  readonly worker: Worker;
  readonly #deaths: DeathWatch;
  readonly #receiver: Receiver;
  readonly #notifier: Notifier;
  #state: "new" | "started" | "stopped" = "new";
  #stops = 0;
  #checking: Promise<unknown> = Promise.resolve();
  #looking: Promise<void> | undefined;
  #stopDuties = async (): Promise<unknown> => undefined;

  constructor(readonly services: Services) {
    this.#deaths = new DeathWatch(services);
    this.worker = new Worker(services, runnersOf(services), this.#deaths);
    this.#receiver = new Receiver(services);
    this.#notifier = new Notifier(services.db);
  }

  async receive(
    delivery: Delivery,
    { serverless = this.services.settings.serverless, later = this.services.host.later }: Platform = {},
  ): Promise<Answer> {
    const answer = await this.#receiver.receive(delivery);
    const stored = isStored(answer.reason);
    // Forgetting `start()` must not become a silent 200.
    if (stored && this.#state === "new" && !serverless) this.#startBackground();
    const drain = stored && this.#mayWork();
    if (stored && !drain && !serverless) this.#notifier.send();
    const afterAnswer = this.services.host.perRequest ? AFTER_ANSWER_ON_WORKERS : AFTER_ANSWER;
    if (later) later(() => this.#beforeFreezing({ ...afterAnswer, drain, serverless, stored, answered: true }));
    else if (serverless) await this.#beforeFreezing({ ...BEFORE_ANSWER, drain, serverless, stored });
    // There may be no worker anywhere to notice that.
    if (stored && !serverless && isDue(this.services, "health check"))
      this.#checking = doDuty(this.services, "health check");
    return answer;
  }

  /** A `stop` that is called before this has resolved wins. */
  async start(): Promise<void> {
    const stops = this.#stops;
    await this.services.ready();
    if (stops === this.#stops && this.#state !== "started") this.#startBackground();
  }

  async drain(timeoutMs: number): Promise<boolean> {
    const deadline = Date.now() + timeoutMs;
    await catchUp(this.services, timeoutSignal(timeoutMs));
    const walks = await scheduleWalk(this.services);
    const drained = await this.worker.drain(deadline - Date.now(), [...this.worker.withoutChores, ...walks]);
    await doDuty(this.services, "erasure");
    await this.#lookOnce(Math.min(FIRST_LOOK_MS, deadline - Date.now()));
    await this.#flush();
    return drained;
  }

  /** What is under way must be known from the first sight on, also where no chore runs yet. A chore does the rest. */
  async #lookOnce(ms: number): Promise<void> {
    if (ms <= 0) return;
    const signal = timeoutSignal(ms);
    this.#looking ??= takeFirstLook(this.services, signal).catch((error: unknown) =>
      this.services.monitor.log.info({}, `The first look at what is under way has stopped: ${describeError(error)}`),
    );
    await waitAtMost(ms, this.#looking);
  }

  /** For runs that a person queues: this process gets to work on them, as it would on a delivery's. */
  async workOn<T>(queue: () => Promise<T>): Promise<T> {
    const { serverless, noKey } = this.services.settings;
    if (noKey || !this.#mayWork()) return queue();
    await this.start();
    const queued = await queue();
    this.services.newRuns.ring();
    if (serverless) await this.#beforeFreezing({ ...BEFORE_ANSWER, drain: true, serverless });
    return queued;
  }

  /** All that the background would have done, for a scheduler to call. Resolves to whether all is done. */
  async workOnSchedule(
    timeoutMs = AFTER_ANSWER.claimMs,
    { serverless = this.services.settings.serverless }: Platform = {},
  ): Promise<boolean> {
    await this.services.ready();
    const deadline = Date.now() + timeoutMs;
    const signal = timeoutSignal(timeoutMs / 2);
    const duties = ["catch-up", "schedule", "account check"] as const;
    let caughtUp = false;
    const feeding = Promise.all(duties.map((name) => doDuty(this.services, name, signal))).then(
      () => (caughtUp = !signal.aborted),
    );
    await Promise.all([waitAtMost(timeoutMs / 2, feeding), this.worker.drain(timeoutMs / 4)]);
    // The last of the time is for the runs that the chores have found.
    const choresDone = await this.worker.drain(0.8 * (deadline - Date.now()), this.worker.allHandlers);
    this.worker.interruptChores();
    const drained = await this.worker.drain(deadline - Date.now());
    await this.#beforeFreezing({ ...AFTER_ANSWER, drain: false, serverless });
    await doDuty(this.services, "erasure");
    await doDuty(this.services, "heartbeat");
    await doDuty(this.services, "cron route's health check");
    await this.#flush();
    return drained && choresDone && caughtUp;
  }

  /** Deliveries are still stored afterwards, for another process to handle. */
  async stopBackground(graceMs = GRACE_MS): Promise<void> {
    this.#state = "stopped";
    this.#stops++;
    await Promise.all([this.worker.stop(graceMs), waitAtMost(graceMs, this.#stopDuties())]);
  }

  async stop(graceMs = GRACE_MS): Promise<void> {
    await Promise.all([this.stopBackground(graceMs), waitAtMost(graceMs, this.#receiver.idle())]);
    await waitAtMost(2000, Promise.all([this.#checking, this.#notifier.idle()]));
    await waitAtMost(1000, this.#deaths.checkLast());
    this.services.monitor.alerts.release(Infinity);
    await this.#flush();
    await this.#disconnect();
  }

  /** For an inbox that lives for one request. Unlike `stop`, it leaves held alerts and unsaved counts to the next. */
  async endRequest(): Promise<void> {
    await this.stopBackground(AFTER_ANSWER_ON_WORKERS.finishMs);
    await this.#flush(false);
    await this.#disconnect();
  }

  /** A pool that the application gave stays as it is. */
  #disconnect(): Promise<void> {
    const { db, settings } = this.services;
    return db.disconnect({ keepPool: typeof settings.database === "object" });
  }

  #mayWork(): boolean {
    return this.services.settings.worker && this.#state !== "stopped";
  }

  #startBackground(): void {
    const { settings } = this.services;
    this.#state = "started";
    if (!settings.worker || settings.serverless) return;

    if (process.env.NODE_ENV === "development") this.#stopReloadedInbox();
    this.worker.keepRunning({ handlers: this.worker.allHandlers, ahead: !this.services.db.shared });
    this.#stopDuties = startBackground(this.services);
  }

  /** Hot reloading makes a new inbox and never stops the old one, whose worker would go on running the old handlers. */
  #stopReloadedInbox(): void {
    const { database, schema, mode } = this.services.settings;
    const running: Map<string, Lifecycle> = Reflect.get(globalThis, RUNNING) ?? new Map();
    Reflect.set(globalThis, RUNNING, running);
    const url = typeof database === "object" ? database.options.connectionString : database;
    const key = JSON.stringify([url, schema, mode]);
    const old = running.get(key);
    running.set(key, this);
    if (old && old !== this) void old.stopBackground(5000);
  }

  /** Takes runs for a while, lets them end, and sends what a frozen process could not. */
  async #beforeFreezing(how: {
    drain: boolean;
    serverless: boolean;
    claimMs: number;
    finishMs: number;
    stored?: boolean;
    answered?: boolean;
  }): Promise<void> {
    if (how.drain) await this.#workFor(how.claimMs, how.serverless);
    if (how.serverless) await waitAtMost(how.finishMs, this.worker.idle());
    if (how.serverless && how.stored) await waitAtMost(2000, doIfDue(this.services, "health check"));
    await this.#flush((how.drain || how.answered === true) && this.services.monitor.counters.isSaveDue());
  }

  /** The delivery's own runs go first. Overdue chores get some of the time that is left. */
  async #workFor(ms: number, serverless: boolean): Promise<void> {
    const deadline = Date.now() + ms;
    const work = async () => this.#mayWork() && this.worker.workUntilQuiet(deadline - Date.now());
    // Catch-up asks after the first claim, so that it uses the time in which the handlers work.
    const [, caughtUp] = await Promise.all([
      work(),
      nextTurn().then(() => doIfDue(this.services, "catch-up", timeoutSignal(ms / 3))),
    ]);
    if (caughtUp) await work();
    const leftMs = deadline - Date.now();
    if (!serverless || leftMs < ms / 3 || !this.#mayWork() || !isDue(this.services, "schedule")) return;
    await waitAtMost(leftMs, this.#standInForSchedule(leftMs / 2).then(work));
  }

  /** Where the schedule is rare or forgotten, each process does a slice of the chores a minute, until none is due. */
  async #standInForSchedule(ms: number): Promise<void> {
    const deadline = Date.now() + ms;
    const { db, host, registry, reader } = this.services;
    const thisMinute = `${registry.set.id} ${reader.hasKey} ${Math.floor(Date.now() / 60_000)}`;
    host.memory.dutiesStartedAt.set("schedule", Date.now());
    const isScheduled = Date.now() - Number(await workerSeenAt(db)) < SCHEDULE_LATE_MS;
    if (isScheduled || (await readFact(db, STOOD_IN)) === thisMinute)
      return void host.memory.dutiesStartedAt.set("health check", Date.now()); // Who did the chores did that too.
    const hasFailed = await doDuty(this.services, "schedule");
    if (this.#mayWork()) await this.worker.workUntilQuiet(deadline - Date.now(), this.worker.allHandlers);
    this.worker.interruptChores();
    if (!hasFailed && !(await hasWork(db, { handlers: SCHEDULED, routes: registry.executes }, 0)))
      await writeFact(db, STOOD_IN, thisMinute);
  }

  /** Before a refusal is answered, or soon after a save, the counts are left to their timer. */
  #flush(saveCounts = true): Promise<void> {
    const { counters, alerts } = this.services.monitor;
    alerts.release(Date.now());
    return waitAtMost(2000, Promise.all([saveCounts && counters.save(), alerts.sent()]));
  }
}
