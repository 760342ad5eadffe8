import { z } from "zod";
import { aFunction, optionsObject } from "../util/validate.js";

export interface RetryOptions {
  /** After this many attempts a run is `dead`. Default: 25, which takes about three days. */
  maxAttempts?: number;
  /** The wait after the given attempt, counted from 1. Default: 5 s, doubling up to 6 h, with 20% jitter. */
  delayMs?: (attempt: number) => number;
}

export type RetryPolicy = Required<RetryOptions>;

const MAX_DELAY_MS = 365 * 24 * 3600_000;

export const retryOptions = optionsObject({
  maxAttempts: z.int().positive().optional(),
  delayMs: aFunction<RetryPolicy["delayMs"]>().optional(),
});

export function retryPolicy(inbox: RetryOptions = {}, handler: RetryOptions = {}): RetryPolicy {
  const chosen = handler.delayMs ?? inbox.delayMs ?? defaultDelayMs;
  return {
    maxAttempts: handler.maxAttempts ?? inbox.maxAttempts ?? 25,
    // A faulty delayMs must not keep the failure from being recorded.
    delayMs(attempt) {
      try {
        const ms = chosen(attempt);
        return isDelay(ms) ? ms : defaultDelayMs(attempt);
      } catch {
        return defaultDelayMs(attempt);
      }
    },
  };
}

export function isDelay(ms: unknown): ms is number {
  return typeof ms === "number" && ms >= 0 && ms <= MAX_DELAY_MS;
}

function defaultDelayMs(attempt: number): number {
  return Math.min(5000 * 2 ** (attempt - 1), 6 * 3600_000) * (0.8 + 0.4 * Math.random());
}
