import { executeEvent } from "./copy/event-runs.js";
import { executeFollower } from "./copy/follower-runs.js";
import { executeRefresh } from "./copy/refresh.js";
import type { HandlerOptions } from "./handlers/options.js";
import { REFRESH } from "./handlers/refreshes.js";
import type { Runner } from "./run/attempt.js";
import { digestOfCode, HandlerCode } from "./run/handler-code.js";
import { unlessRenamed } from "./run/renames.js";
import { retryPolicy } from "./run/retry.js";
import type { Services } from "./services.js";

export const HANDLER_TIMEOUT_MS = 5 * 60_000;

/** How the worker executes each handler of this code, and the built-in refresh. */
export function runnersOf(services: Services): Map<string, Runner> {
  const { settings, registry, reader } = services;
  const digests = new Map([...registry.handlers].map(([name, { handle }]) => [name, digestOfCode(handle)]));
  const runners = new Map<string, Runner>();
  const add = (
    name: string,
    execute: Runner["execute"],
    { retry, timeoutMs, concurrency }: HandlerOptions = {},
  ): void => {
    runners.set(name, {
      execute,
      concurrency,
      code: new HandlerCode(name, digests),
      timeoutMs: timeoutMs ?? HANDLER_TIMEOUT_MS,
      retry: retryPolicy(settings.retry, retry),
    });
  };
  for (const [name, handler] of registry.handlers) {
    const execute = handler.trigger === "event" ? executeEvent(services, handler) : executeFollower(services, handler);
    add(name, unlessRenamed(services, execute), handler);
  }
  if (reader.hasKey) add(REFRESH, executeRefresh(services));
  return runners;
}
