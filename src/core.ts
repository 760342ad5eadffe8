import { resolve } from "node:path";
import type pg from "pg";
import { Reader } from "./api/reader.js";
import type { Envelope } from "./events/envelope.js";
import { Alerts } from "./monitor/alerts.js";
import { defaultLogger, withFields } from "./monitor/logger.js";
import { reportStoreFailure, type Monitor } from "./monitor/monitor.js";
import { Tally } from "./monitor/tally.js";
import type { InboxOptions } from "./options.js";
import type { Answer } from "./receive/answers.js";
import { watchApiVersion } from "./receive/api-version.js";
import { Receiver, type Delivery } from "./receive/receiver.js";
import type { Runner } from "./run/attempt.js";
import { executeEvent } from "./run/event-runs.js";
import type { HandlerOptions } from "./run/handlers.js";
import { retryPolicy } from "./run/retry.js";
import { Workers } from "./run/workers.js";
import { missingToReceive, readSettings, type Settings } from "./settings.js";
import { Batcher } from "./store/batcher.js";
import { addCounts } from "./store/counts.js";
import { connect, Database, RESERVED_CONNECTIONS } from "./store/database.js";
import { openFolder } from "./store/embedded/folder.js";
import { EmbeddedPool } from "./store/embedded/pool.js";
import type { Stored } from "./store/events.js";
import { registerHandlers, type FirstSeen } from "./store/handlers.js";
import { migrate } from "./store/migrate.js";
import { executeFollower } from "./sync/followers.js";
import { objectsOf, type Objects, type ObjectsParts } from "./sync/objects.js";
import { OnDemand } from "./sync/on-demand.js";
import type { SyncParts } from "./sync/parts.js";
import { recoverIfDue } from "./sync/recovery.js";
import { executeRefresh, REFRESH } from "./sync/refresh.js";
import { Registry } from "./sync/registry.js";
import { repeat, untilItWorks, waitAtMost } from "./util/async.js";

const HANDLER_TIMEOUT_MS = 5 * 60_000;
/** Under the ten seconds that Docker allows between SIGTERM and SIGKILL. */
const GRACE_MS = 8000;
const CHORES_EVERY_MS = 60_000;
const EMBEDDED_FOLDER = ".stripe-inbox";

/** The parts of one inbox, wired together. Making one does no I/O. */
export class Core implements SyncParts {
  readonly settings: Settings;
  readonly db: Database;
  readonly reader: Reader;
  readonly monitor: Monitor;
  readonly registry: Registry;
  readonly workers: Workers;
  readonly objects: Objects;
  readonly onDemand = new OnDemand(this);
  /** Migrates and registers the handlers, once. */
  readonly ready: () => Promise<FirstSeen>;
  readonly #receiver: Receiver;
  readonly #batcher: Batcher;
  readonly #noteApiVersion: (envelope: Envelope) => Promise<void>;
  #state: "new" | "started" | "stopped" = "new";
  #stopChores = async (): Promise<void> => {};

  constructor(
    readonly options: InboxOptions,
    pool?: pg.Pool,
  ) {
    const settings = (this.settings = readSettings(options));
    const { mode } = settings;
    const db = (this.db = new Database(pool ?? poolFor(settings), settings.schema, mode === "live"));
    const reader = (this.reader = new Reader(settings.apiKey, settings.stripeConfig));

    const log = withFields(settings.logger ?? defaultLogger(), { mode });
    const tally = new Tally((counts) => this.ready().then(() => addCounts(db, counts)));
    const monitor = (this.monitor = { log, tally, alerts: new Alerts({ onAlert: settings.onAlert, log, mode }) });
    const registry = (this.registry = new Registry(settings.handlers, settings.mirror, log));

    this.ready = untilItWorks(async () => {
      if (settings.unusable) throw settings.unusable;
      await db.open();
      await migrate(db);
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
    this.#noteApiVersion = watchApiVersion(db, monitor);
    this.#receiver = new Receiver({
      ...settings,
      monitor,
      livemode: db.livemode,
      missingSetting: missingToReceive(settings),
      store: (envelope, body) => this.#store(envelope, body),
    });
  }

  receive(delivery: Delivery): Promise<Answer> {
    return this.#receiver.receive(delivery);
  }

  async start(): Promise<void> {
    await this.ready();
    this.#begin();
  }

  async drain(timeoutMs: number): Promise<boolean> {
    await this.ready();
    const drained = await this.workers.main.drain(timeoutMs);
    await this.#flush();
    return drained;
  }

  /** What the background does every minute. Each chore knows whether it is due. */
  async doChores(signal?: AbortSignal): Promise<void> {
    await recoverIfDue(this, this.settings.leaseMs, signal);
  }

  /** Stops the background work. Deliveries are still stored, for another process to handle. */
  async retire(graceMs = GRACE_MS): Promise<void> {
    this.#state = "stopped";
    await Promise.all([this.workers.stop(graceMs), waitAtMost(graceMs, this.#stopChores())]);
  }

  async stop(graceMs = GRACE_MS): Promise<void> {
    await Promise.all([this.retire(graceMs), waitAtMost(graceMs, this.#batcher.idle())]);
    this.monitor.alerts.releaseAll();
    await this.#flush();
    if (typeof this.settings.database !== "object") await this.db.disconnect();
  }

  #begin(): void {
    const idle = this.#state !== "started";
    this.#state = "started";
    if (!idle || !this.settings.worker) return;

    this.workers.main.hire();
    const stopping = new AbortController();
    const stop = repeat(
      CHORES_EVERY_MS,
      () => this.doChores(stopping.signal),
      (error) => reportStoreFailure(this.monitor, error),
    );
    this.#stopChores = () => {
      stopping.abort();
      return stop();
    };
  }

  async #store(envelope: Envelope, body: string): Promise<Stored> {
    const runs = this.registry.runsFor(envelope, body);
    await this.db.open();
    const stored = await this.#batcher.store({ envelope, body, source: "webhook", runs });
    // Forgetting start() must not become a silent 200.
    if (this.#state === "new") this.#begin();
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

  #flush(): Promise<void> {
    return waitAtMost(1000, Promise.all([this.monitor.tally.save(), this.monitor.alerts.sent()]));
  }
}

function poolFor({ database, concurrency, noEmbedded }: Settings): pg.Pool {
  if (typeof database === "object") return database;
  const max = concurrency + RESERVED_CONNECTIONS;
  if (database) return connect(database, max);
  const folder = resolve(EMBEDDED_FOLDER);
  return new EmbeddedPool(() => (noEmbedded ? Promise.reject(noEmbedded) : openFolder(folder)), max);
}
