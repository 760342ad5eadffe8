export interface RetryPolicy {
  maxAttempts: number;
  delayMs: (attempt: number) => number;
}

const MAX_DELAY_MS = 365 * 24 * 3600_000;

export function retryPolicy(inbox: Partial<RetryPolicy> = {}, handler: Partial<RetryPolicy> = {}): RetryPolicy {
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
