import { resolve } from "node:path";
import type pg from "pg";
import type { Envelope } from "./events/envelope.js";
import { Alerts } from "./monitor/alerts.js";
import { defaultLogger, withFields } from "./monitor/logger.js";
import type { Monitor } from "./monitor/monitor.js";
import { Tally } from "./monitor/tally.js";
import type { InboxOptions } from "./options.js";
import type { Answer } from "./receive/answers.js";
import { Receiver, type Delivery } from "./receive/receiver.js";
import { executeEvent, runFor } from "./run/event-runs.js";
import { retryPolicy } from "./run/retry.js";
import { Worker } from "./run/worker.js";
import { missingToReceive, readSettings, type Settings } from "./settings.js";
import { Batcher } from "./store/batcher.js";
import { addCounts } from "./store/counts.js";
import { connect, Database, RESERVED_CONNECTIONS } from "./store/database.js";
import { openFolder } from "./store/embedded/folder.js";
import { EmbeddedPool } from "./store/embedded/pool.js";
import type { Stored } from "./store/events.js";
import { registerHandlers } from "./store/handlers.js";
import { migrate } from "./store/migrate.js";
import { untilItWorks, waitAtMost } from "./util/async.js";

const DEFAULT_TIMEOUT_MS = 5 * 60_000;
/** Under the ten seconds that Docker allows between SIGTERM and SIGKILL. */
const GRACE_MS = 8000;
const EMBEDDED_FOLDER = ".stripe-inbox";

/** The parts of one inbox, wired together. Making one does no I/O. */
export class Core {
  readonly settings: Settings;
  readonly db: Database;
  readonly monitor: Monitor;
  readonly worker: Worker;
  /** Migrates and registers the handlers, once. Resolves to when each was first seen. */
  readonly ready: () => Promise<Map<string, Date>>;
  readonly #receiver: Receiver;
  readonly #batcher: Batcher;
  #state: "new" | "started" | "stopped" = "new";

  constructor(readonly options: InboxOptions) {
    const settings = (this.settings = readSettings(options));
    const { mode, handlers, retry } = settings;
    const db = (this.db = new Database(poolFor(settings), settings.schema, mode === "live"));

    this.ready = untilItWorks(async () => {
      if (settings.unusable) throw settings.unusable;
      await migrate(db);
      return registerHandlers(db, Object.keys(handlers));
    });

    const log = withFields(settings.logger ?? defaultLogger(), { mode });
    const tally = new Tally((counts) => this.ready().then(() => addCounts(db, counts)));
    const monitor = (this.monitor = { log, tally, alerts: new Alerts({ onAlert: settings.onAlert, log, mode }) });

    const runners = new Map(
      Object.entries(handlers).map(([name, handler]) => [
        name,
        {
          retry: retryPolicy(retry, handler.retry),
          timeoutMs: handler.timeoutMs ?? DEFAULT_TIMEOUT_MS,
          execute: executeEvent(handler),
        },
      ]),
    );
    this.worker = new Worker({ ...settings, db, monitor, runners, retry: retryPolicy(retry) });
    this.#batcher = new Batcher(db, this.ready);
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
    const drained = await this.worker.drain(timeoutMs);
    await this.#flush();
    return drained;
  }

  /** Stops the background work. Deliveries are still stored, for another process to handle. */
  async retire(graceMs = GRACE_MS): Promise<void> {
    this.#state = "stopped";
    await this.worker.stop(graceMs);
  }

  async stop(graceMs = GRACE_MS): Promise<void> {
    await Promise.all([this.retire(graceMs), waitAtMost(graceMs, this.#batcher.idle())]);
    this.monitor.alerts.releaseAll();
    await this.#flush();
    if (typeof this.settings.database !== "object") await this.db.disconnect();
  }

  #begin(): void {
    if (this.#state !== "started" && this.settings.worker) this.worker.hire();
    this.#state = "started";
  }

  async #store(envelope: Envelope, body: string): Promise<Stored> {
    const { handlers } = this.settings;
    const runs = Object.entries(handlers).flatMap(
      ([name, handler]) => runFor(name, handler, envelope, body, this.monitor.log) ?? [],
    );
    await this.db.open();
    const stored = await this.#batcher.store({ envelope, body, source: "webhook", runs });
    // Forgetting start() must not become a silent 200.
    if (this.#state === "new") this.#begin();
    if (runs.length > 0) this.worker.wake();
    return stored;
  }

  #flush(): Promise<void> {
    return waitAtMost(1000, Promise.all([this.monitor.tally.save(), this.monitor.alerts.sent()]));
  }
}

function poolFor({ database, concurrency, unusable }: Settings): pg.Pool {
  if (typeof database === "object") return database;
  const max = concurrency + RESERVED_CONNECTIONS;
  if (database) return connect(database, max);
  const folder = resolve(EMBEDDED_FOLDER);
  return new EmbeddedPool(() => (unusable ? Promise.reject(unusable) : openFolder(folder)), max);
}
