import type pg from "pg";
import { Background } from "./background.js";
import { executeFollower } from "./copy/follower-runs.js";
import { objectsOf, type ObjectsParts } from "./copy/objects.js";
import { executeRefresh } from "./copy/refresh.js";
import { Syncer } from "./copy/sync.js";
import type { Envelope } from "./events/envelope.js";
import type { Objects } from "./handlers/objects.js";
import type { HandlerOptions } from "./handlers/options.js";
import { REFRESH } from "./handlers/refreshes.js";
import { Registry } from "./handlers/registry.js";
import { Alerts } from "./monitor/alerts.js";
import { Counters } from "./monitor/counters.js";
import { defaultLogger, withFields } from "./monitor/logger.js";
import { reportStoreFailure, type Monitor } from "./monitor/monitor.js";
import { traceDelivery } from "./monitor/tracing.js";
import { pruneIfDue } from "./operate/prune.js";
import { noteWorkerAlive } from "./operate/status.js";
import type { InboxOptions } from "./options.js";
import type { SyncParts } from "./parts.js";
import type { Answer } from "./receive/answers.js";
import { watchApiVersion } from "./receive/api-version.js";
import { Receiver, type Delivery } from "./receive/receiver.js";
import { recoverIfDue } from "./recovery/sweep.js";
import type { Runner } from "./run/attempt.js";
import { watchBacklog } from "./run/backlog.js";
import { executeEvent } from "./run/event-runs.js";
import { retryPolicy } from "./run/retry.js";
import { Workers } from "./run/workers.js";
import { missingToReceive, readSettings, type Settings } from "./settings.js";
import { Batcher } from "./store/batcher.js";
import { addCounts } from "./store/counts.js";
import { Database } from "./store/database.js";
import type { Stored } from "./store/events.js";
import { registerHandlers, type FirstSeen } from "./store/handlers.js";
import { migrate } from "./store/migrate.js";
import { embeddedPool, postgresPool } from "./store/pools.js";
import { Reader } from "./stripe/reader.js";
import { cacheSuccess, waitAtMost } from "./util/async.js";

const HANDLER_TIMEOUT_MS = 5 * 60_000;
/** Under the ten seconds that Docker allows between SIGTERM and SIGKILL. */
const GRACE_MS = 8000;
/** Where the process freezes after its response: how long it takes new runs, and then waits for those it took. */
const BEFORE_ANSWER = { claimMs: 3000, finishMs: 5000 };
const AFTER_ANSWER = { claimMs: 25_000, finishMs: HANDLER_TIMEOUT_MS };

/** The parts of one inbox, wired together. Making one does no I/O. */
export class Core implements SyncParts {
  readonly settings: Settings;
  readonly db: Database;
  readonly reader: Reader;
  readonly monitor: Monitor;
  readonly registry: Registry;
  readonly workers: Workers;
  readonly objects: Objects;
  readonly onDemand = new Syncer(this);
  /** Enough for looking at what is stored. */
  readonly migrated: () => Promise<void>;
  /** Also registers the handlers, which starts their history. */
  readonly ready: () => Promise<FirstSeen>;
  readonly #receiver: Receiver;
  readonly #batcher: Batcher;
  readonly #noteApiVersion: (envelope: Envelope) => Promise<void>;
  readonly #checkBacklog: () => Promise<void>;
  readonly #background: Background;

  constructor(
    readonly options: InboxOptions,
    pool?: pg.Pool,
  ) {
    const settings = (this.settings = readSettings(options));
    const { mode } = settings;
    const db = (this.db = new Database(pool ?? poolFor(settings), settings.schema, mode === "live"));
    const reader = (this.reader = new Reader(settings.apiKey, settings.stripeConfig));

    const log = withFields(settings.logger ?? defaultLogger(), { mode });
    const counters = new Counters((counts) => this.migrated().then(() => addCounts(db, counts)));
    const monitor = (this.monitor = {
      log,
      counters,
      alerts: new Alerts({ onAlert: settings.onAlert, log, mode }, settings.dashboardUrl),
    });
    const registry = (this.registry = new Registry(settings.handlers, settings.mirror, log));

    this.migrated = cacheSuccess(async () => {
      if (settings.noDatabase) throw settings.noDatabase;
      await db.open();
      await migrate(db);
    });
    this.ready = cacheSuccess(async () => {
      if (settings.noKey) throw settings.noKey;
      await this.migrated();
      return registerHandlers(db, registry.patterns);
    });

    const objectsParts = { db, mirrored: registry.mirrored, ready: this.ready };
    this.objects = objectsOf(objectsParts, null);
    this.workers = new Workers({
      ...settings,
      db,
      reader,
      monitor,
      runners: this.#runners(objectsParts),
      retry: retryPolicy(settings.retry),
    });
    this.#batcher = new Batcher(db, this.ready);
    this.#background = new Background(settings, this, (signal) => this.doChores(signal));
    this.#checkBacklog = watchBacklog(db, monitor, (handler) => registry.patterns.has(handler) || handler === REFRESH);
    this.#noteApiVersion = watchApiVersion(db, monitor);
    this.#receiver = new Receiver({
      ...settings,
      monitor,
      livemode: db.livemode,
      missingSetting: missingToReceive(settings),
      store: (envelope, body) => this.#store(envelope, body),
    });
  }

  /** `later` is a platform's way to keep the process alive after the response. */
  async receive(delivery: Delivery, later?: (task: () => Promise<void>) => void): Promise<Answer> {
    const answer = await this.#receiver.receive(delivery);
    const { serverless, worker } = this.settings;
    const mayHaveRuns = answer.status === 200 && worker && !this.#background.stopped;
    if (later) later(() => this.#beforeFreezing(mayHaveRuns, AFTER_ANSWER));
    else if (serverless) await this.#beforeFreezing(mayHaveRuns, BEFORE_ANSWER);
    return answer;
  }

  start(): Promise<void> {
    return this.#background.startWhen(this.ready());
  }

  async drain(timeoutMs: number): Promise<boolean> {
    await this.ready();
    const drained = await this.workers.main.drain(timeoutMs);
    await this.#flush();
    return drained;
  }

  /** For runs that a person queues: this process gets to work on them, as it would on a delivery's. */
  async workOn<T>(queue: () => Promise<T>): Promise<T> {
    const { worker, serverless, noKey } = this.settings;
    if (!worker || noKey || this.#background.stopped) return queue();
    await this.ready();
    this.#background.startIfNew();
    const queued = await queue();
    this.workers.main.wake();
    if (serverless) await this.#beforeFreezing(true, BEFORE_ANSWER);
    return queued;
  }

  /** What the background does every minute. Each chore knows whether it is due. */
  async doChores(signal?: AbortSignal): Promise<void> {
    await noteWorkerAlive(this.db);
    await this.#checkBacklog();
    await recoverIfDue(this, this.settings.leaseMs, signal);
    await pruneIfDue(this.db, this.settings, signal);
  }

  /** All that the background would have done, for a scheduler to call where there is none. */
  async catchUp(timeoutMs = AFTER_ANSWER.claimMs): Promise<boolean> {
    await this.ready();
    const deadline = Date.now() + timeoutMs;
    const chores = this.doChores(AbortSignal.timeout(Math.ceil(timeoutMs / 2)));
    await Promise.all([chores, this.drain(timeoutMs)]);
    const drained = await this.drain(deadline - Date.now());
    await this.#beforeFreezing(false, AFTER_ANSWER);
    return drained;
  }

  /** Stops the background work. Deliveries are still stored, for another process to handle. */
  retire(graceMs = GRACE_MS): Promise<void> {
    return this.#background.stop(graceMs);
  }

  async stop(graceMs = GRACE_MS): Promise<void> {
    await Promise.all([this.retire(graceMs), waitAtMost(graceMs, this.#batcher.idle())]);
    this.monitor.alerts.releaseAll();
    await this.#flush();
    await this.db.disconnect({ keepPool: typeof this.settings.database === "object" });
  }

  /** Takes runs for a while, lets them end, and sends what a frozen process could not. */
  async #beforeFreezing(drain: boolean, { claimMs, finishMs }: typeof BEFORE_ANSWER): Promise<void> {
    if (drain)
      await this.workers.main.drain(claimMs).catch((error: unknown) => reportStoreFailure(this.monitor, error));
    if (this.settings.serverless) await waitAtMost(finishMs, this.workers.main.idle());
    await this.#flush(drain);
  }

  async #store(envelope: Envelope, body: string): Promise<Stored> {
    const runs = this.registry.runsFor(envelope, body);
    await this.db.open();
    const stored = await traceDelivery(envelope, (trace) =>
      this.#batcher.store({ envelope, body, source: "webhook", runs, trace }),
    );
    // The backlog is looked at before this process starts on it: nobody else may ever see it.
    await this.#checkBacklog().catch(() => {});
    this.#background.startIfNew();
    if (runs.length > 0) this.workers.main.wake();
    await this.#noteApiVersion(envelope);
    return stored;
  }

  #runners(objectsParts: ObjectsParts): Map<string, Runner> {
    const runner = (execute: Runner["execute"], { retry, timeoutMs = HANDLER_TIMEOUT_MS }: HandlerOptions): Runner => {
      return { execute, timeoutMs, retry: retryPolicy(this.settings.retry, retry) };
    };
    const runners = new Map<string, Runner>();
    for (const [name, handler] of this.registry.handlers) {
      runners.set(
        name,
        runner(
          handler.trigger === "event" ? executeEvent(handler, this.reader) : executeFollower(handler, objectsParts),
          handler,
        ),
      );
    }
    if (this.reader.hasKey) runners.set(REFRESH, runner(executeRefresh(this.db, this.reader), {}));
    return runners;
  }

  /** After a refused request the counts are left to their timer, so that it causes no write. */
  #flush(counts = true): Promise<void> {
    return waitAtMost(2000, Promise.all([counts && this.monitor.counters.save(), this.monitor.alerts.sent()]));
  }
}

function poolFor({ database, concurrency, noDatabase }: Settings): pg.Pool {
  if (typeof database === "object") return database;
  return database ? postgresPool(database, concurrency) : embeddedPool(noDatabase);
}
