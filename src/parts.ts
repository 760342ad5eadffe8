import type { Registry } from "./handlers/registry.js";
import type { Monitor } from "./monitor/monitor.js";
import type { Workers } from "./run/workers.js";
import type { Database } from "./store/database.js";
import type { FirstSeen } from "./store/handlers.js";
import type { Reader } from "./stripe/reader.js";

/** What keeping up with Stripe needs from an inbox. */
export interface SyncParts {
  db: Database;
  reader: Reader;
  registry: Registry;
  monitor: Monitor;
  workers: Workers;
  ready(): Promise<FirstSeen>;
}
