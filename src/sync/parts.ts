import type { Reader } from "../api/reader.js";
import type { Monitor } from "../monitor/monitor.js";
import type { Workers } from "../run/workers.js";
import type { Database } from "../store/database.js";
import type { FirstSeen } from "../store/handlers.js";
import type { Registry } from "./registry.js";

/** What keeping up with Stripe needs from an inbox. */
export interface SyncParts {
  db: Database;
  reader: Reader;
  registry: Registry;
  monitor: Monitor;
  workers: Workers;
  ready(): Promise<FirstSeen>;
}
