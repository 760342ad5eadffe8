import * as z from "zod";
import type { Services } from "../app/services.js";
import { noteIfDisconnected } from "../copy/accounts.sql.js";
import type { Attempt } from "../queue/attempt.js";
import { savePlace } from "../queue/chores.sql.js";
import { Decision } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { codeOf } from "../util/errors.js";
import type { JsonObject } from "../util/json.js";
import { isRevoked, markRevoked } from "./accounts.sql.js";

/** A chore works this long at a time. Then the others get their turn, and a serverless process can end. */
export const SLICE_MS = 2000;

/** What the place of every scheduled chore has. Times are in Unix seconds. */
export const passes = {
  /** When the last whole pass began. A time in the future comes from a wrong clock, and is forgotten. */
  checkedAt: z.number().optional().transform(unlessFuture),
  /** How much that pass found, and how much the one that is under way has. */
  count: z.number().optional(),
  found: z.number().optional(),
};

/** Goes on from a saved place, and yields each new one. It returns how long to rest, or nothing if it has ended. */
export type Walk = (
  services: Services,
  run: ClaimedRun,
  saved: JsonObject,
  signal: AbortSignal,
) => AsyncGenerator<object, number | undefined>;

/** One slice of a chore. The queue gives it turns, retries and backoff. */
export function performChore(services: Services, walk: Walk, attempt: Attempt): Promise<void> {
  return Promise.race([attempt.interrupted, walkOneSlice(services, walk, attempt)]);
}

async function walkOneSlice(services: Services, walk: Walk, { run, signal }: Attempt): Promise<void> {
  const deadline = performance.now() + SLICE_MS;
  const places = walk(services, run, run.task ?? {}, signal);
  for (;;) {
    const next = await places.next();
    if (next.done && next.value === undefined) return;
    if (next.done)
      throw new Decision("defer", "It is not due.", Math.max(1, next.value ?? 0), { blockedBy: "schedule" });
    await savePlace(services.db, run, next.value, run);
    signal.throwIfAborted();
    if (performance.now() >= deadline) throw new Decision("defer", "It has more to do.");
  }
}

/** The same walk, which rests while its account has disconnected or refuses the key. */
export function whileConnected(walk: Walk): Walk {
  return async function* (services, run, ...rest) {
    const { db, monitor } = services;
    const { account } = run;
    if (account === null) return yield* walk(services, run, ...rest);
    try {
      await noteIfDisconnected(db, account);
      if (!(await isRevoked(db, account))) return yield* walk(services, run, ...rest);
    } catch (error) {
      if (codeOf(error) !== "account_revoked") throw error;
      const message =
        `The API key has no access to ${account}, which may have disconnected. It is not read again until it sends ` +
        "an event, or `stripe-inbox recover` gets through to it.";
      if (await markRevoked(db, account)) monitor.alerts.raise({ kind: "account_revoked", message });
    }
    throw new Decision("defer", "Its account cannot be read.", 1, { blockedBy: "pause" });
  };
}

/** How long until the next pass is due. It is due once this is 0. */
export function restMs({ checkedAt }: { checkedAt?: number }, everySeconds: number): number {
  return checkedAt === undefined ? 0 : Math.max(0, 1000 * (checkedAt + everySeconds) - Date.now());
}

export function unlessFuture(seconds: number | undefined): number | undefined {
  return seconds !== undefined && seconds <= Date.now() / 1000 + 60 ? seconds : undefined;
}
