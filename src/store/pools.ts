import type { EventEmitter } from "node:events";
import { resolve } from "node:path";
import pg from "pg";
import { at } from "../util/json.js";
import { DATABASE_TIMEOUT_MS } from "./database.js";
import { openFolder } from "./embedded/folder.js";
import { EmbeddedPool } from "./embedded/pool.js";

const EMBEDDED_FOLDER = ".stripe-inbox";
const guarded = new WeakSet<EventEmitter>();

export function postgresPool(url: string, max: number): pg.Pool {
  return new pg.Pool({
    connectionString: url,
    max,
    connectionTimeoutMillis: DATABASE_TIMEOUT_MS,
    keepAlive: true,
    allowExitOnIdle: true,
  });
}

/** With a `refusal`, every connection fails with that. */
export function embeddedPool(max: number, refusal: Error | undefined): pg.Pool {
  const folder = resolve(EMBEDDED_FOLDER);
  return new EmbeddedPool(() => (refusal ? Promise.reject(refusal) : openFolder(folder)), max);
}

/** Not `instanceof`: the pool may come from another copy of `pg`. */
export function isPool(value: unknown): value is pg.Pool {
  return (
    typeof at(value, "connect") === "function" &&
    typeof at(value, "on") === "function" &&
    typeof at(value, "options", "max") === "number"
  );
}

/** A connection that breaks while no query runs on it emits an error, which ends the process unless someone listens. */
export function outliveBrokenConnections(pool: pg.Pool): pg.Pool {
  const guard = (emitter: EventEmitter): void => {
    if (!guarded.has(emitter)) guarded.add(emitter.on("error", () => {}));
  };
  if (!guarded.has(pool)) guard(pool.on("acquire", guard));
  return pool;
}
