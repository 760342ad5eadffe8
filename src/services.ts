import type pg from "pg";
import { Registry } from "./handlers/registry.js";
import { Alerts } from "./monitor/alerts.js";
import { Counters } from "./monitor/counters.js";
import { defaultLogger, withFields } from "./monitor/logger.js";
import type { Monitor } from "./monitor/monitor.js";
import type { Settings } from "./settings.js";
import { addCounts } from "./store/counts.js";
import { Database } from "./store/database.js";
import { registerHandlers, type FirstSeen } from "./store/handlers.js";
import { migrate } from "./store/migrate.js";
import { embeddedPool, postgresPool } from "./store/pools.js";
import { Reader } from "./stripe/reader.js";
import { Alarm, cacheSuccess } from "./util/async.js";

/** The parts of one inbox. They are built once, and passed around together. */
export interface Services {
  settings: Settings;
  db: Database;
  reader: Reader;
  monitor: Monitor;
  registry: Registry;
  /** Rung when this process has queued runs, so that its worker does not wait for its next poll. */
  newRuns: Alarm;
  /** Brings the schema up to date. */
  migrated: () => Promise<void>;
  /** Also registers the handlers, which starts their history. */
  ready: () => Promise<FirstSeen>;
}

/** It does no I/O. */
export function createServices(settings: Settings): Services {
  const { mode } = settings;
  const db = new Database(poolFor(settings), settings.schema, mode === "live");
  const reader = new Reader(settings.apiKey, settings.stripeConfig);
  const log = withFields(settings.logger ?? defaultLogger(), { mode });
  const monitor = {
    log,
    counters: new Counters((counts) => migrated().then(() => addCounts(db, counts))),
    alerts: new Alerts({ onAlert: settings.onAlert, log, mode }, settings.dashboardUrl),
  };
  const registry = new Registry(settings.handlers, settings.mirror, log);

  const migrated = cacheSuccess(async () => {
    if (settings.noDatabase) throw settings.noDatabase;
    await db.open();
    await migrate(db);
  });
  const ready = cacheSuccess(async () => {
    if (settings.noKey) throw settings.noKey;
    await migrated();
    return registerHandlers(db, registry.patterns);
  });
  return { settings, db, reader, monitor, registry, newRuns: new Alarm(), migrated, ready };
}

function poolFor({ database, concurrency, noDatabase }: Settings): pg.Pool {
  if (typeof database === "object") return database;
  return database ? postgresPool(database, concurrency) : embeddedPool(noDatabase);
}
