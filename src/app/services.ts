import { Database } from "../db/database.js";
import { expireWhenIdle } from "../db/frozen-pools.js";
import { embeddedPool, postgresPool, shareConnections } from "../db/pools.js";
import { isPostgresUrl, readDatabaseUrl } from "../db/url.js";
import { Alerts } from "../monitor/alerts.js";
import { Counters } from "../monitor/counters.js";
import { addCounts } from "../monitor/counts.sql.js";
import { defaultLogger, withFields, type Logger } from "../monitor/logger.js";
import type { Monitor } from "../monitor/monitor.js";
import { PRIORITY } from "../queue/run.js";
import { currentPriority, openTransaction } from "../queue/scope.js";
import { History } from "../routing/history.js";
import { REFRESH } from "../routing/refreshes.js";
import { Registry } from "../routing/registry.js";
import { ABSENCE_DAYS, registerRoutes } from "../routing/routes.sql.js";
import { Budget, type ReadPriority } from "../stripe/budget.js";
import { Reader } from "../stripe/reader.js";
import { Alarm, cacheSuccess } from "../util/async.js";
import { unwrap } from "../util/secrets.js";
import type { Host } from "./host.js";
import { assertOneAccount } from "./one-account.js";
import { takeReadTurn } from "./read-turns.sql.js";
import type { Settings } from "./settings.js";

/** The parts of one inbox. They are built once, and passed around together. */
export interface Services {
  settings: Settings;
  host: Host;
  db: Database;
  reader: Reader;
  budget: Budget;
  monitor: Monitor;
  registry: Registry;
  /** Rung when this process has queued runs, so that its worker does not wait for its next poll. */
  newRuns: Alarm;
  /** Brings the schema up to date. */
  migrated: () => Promise<void>;
  /** Also checks the account and registers the handlers, which starts their history. */
  ready: () => Promise<History>;
  /** Records that this code is at work, and so that the handlers which it lacks are absent. */
  noteWorking: () => Promise<History>;
}

/** It does no I/O. */
export function createServices(settings: Settings, host: Host, migrate: (db: Database) => Promise<unknown>): Services {
  const { mode } = settings;
  const db = databaseFor(settings, host);
  // A transaction that holds the only connection cannot ask the database for a turn.
  const budget = new Budget(settings.readsPerSecond, () =>
    db.embedded || (db.shared && openTransaction()) ? undefined : (...turn) => takeReadTurn(db, ...turn),
  );
  const reader = new Reader(
    settings.apiKey,
    { budget, livemode: db.livemode, priorityOfCaller },
    settings.stripeConfig,
    settings.expand,
  );
  const log = withFields(settings.logger ?? defaultLogger(), { mode });
  const monitor = {
    log,
    counters: new Counters(async (counts, refusals) => {
      await migrated();
      await addCounts(db, counts, refusals);
    }, host.memory.counts),
    alerts: new Alerts({ onAlert: settings.onAlert, log, mode }, settings.dashboardUrl, host.memory.alerts),
  };
  const registry = new Registry(settings, log);

  const migrated = cacheSuccess(async () => {
    if (settings.noDatabase) throw settings.noDatabase;
    if (!settings.database) warnOfUnusedDatabase(log);
    await db.open();
    await migrate(db);
  });
  let history: History;
  const register = async (working: boolean): Promise<History> => {
    const routes = await registerRoutes(db, registry.set, registry.routes, working);
    for (const route of routes) if (route.returnedFrom) alertOnReturn(monitor, route.handler, route.returnedFrom);
    return (history = new History(routes, registry));
  };
  const registered = cacheSuccess(async () => {
    if (settings.noKey) throw settings.noKey;
    await migrated();
    db.connectAhead();
    await assertOneAccount(db, reader, settings);
    await register(false);
  });
  return {
    settings,
    host,
    db,
    reader,
    budget,
    monitor,
    registry,
    migrated,
    newRuns: new Alarm(),
    ready: () => registered().then(() => history),
    noteWorking: () => registered().then(() => register(true)),
  };
}

function priorityOfCaller(): ReadPriority {
  const priority = currentPriority();
  return priority === PRIORITY.awaited ? "awaited" : priority === PRIORITY.urgent ? "urgent" : "usual";
}

function alertOnReturn({ alerts }: Monitor, handler: string, absentSince: Date): void {
  const remedy =
    handler === REFRESH ? "verify --repair" : `replay --handler ${handler} --since ${absentSince.toISOString()}`;
  alerts.raise({
    kind: "handler_returned",
    handler,
    message:
      `"${handler}" is back after more than ${ABSENCE_DAYS} days, and starts afresh. ` +
      `To give it what it has missed, run \`stripe-inbox ${remedy}\`.`,
  });
}

function databaseFor(settings: Settings, { perRequest }: Host): Database {
  const { database, schema, mode, concurrency, noDatabase, serverless } = settings;
  const url = typeof database === "string" ? readDatabaseUrl(database) : undefined;
  const connections = shareConnections(concurrency, serverless, url?.connectionLimit);
  const freezes = serverless && !perRequest;
  const pool = url
    ? postgresPool(url, connections.pool)
    : typeof database === "object"
      ? database
      : embeddedPool(noDatabase);
  if (url && freezes) expireWhenIdle(pool);
  return new Database(pool, schema, mode === "live", {
    ownConnections: connections.own,
    searchPath: url?.searchPath,
    freezes,
    ahead: url && freezes && settings.worker,
    behindCache: perRequest,
  });
}

/** Hosts have many names for their database's URL. */
function warnOfUnusedDatabase(log: Logger): void {
  const name = Object.keys(process.env).find((one) => isPostgresUrl(unwrap(process.env[one])));
  if (name)
    log.warn(`The inbox uses its embedded database, and not ${name}. To use that, pass it as the database option.`);
}
