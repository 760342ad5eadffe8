import type { EventEmitter } from "node:events";
import type pg from "pg";
import { at } from "./json.js";

const guarded = new WeakSet<EventEmitter>();

/** Not `instanceof`: the pool may come from another copy of `pg`. */
export function isPool(value: unknown): value is pg.Pool {
  return (
    typeof at(value, "connect") === "function" &&
    typeof at(value, "on") === "function" &&
    typeof at(value, "options", "max") === "number"
  );
}

/** A connection that breaks while no query runs on it emits an error, which ends the process unless someone listens. */
export function ignoreIdleErrors(pool: pg.Pool): pg.Pool {
  const guard = (emitter: EventEmitter): void => {
    if (!guarded.has(emitter)) guarded.add(emitter.on("error", () => {}));
  };
  if (!guarded.has(pool)) guard(pool.on("acquire", guard));
  return pool;
}
