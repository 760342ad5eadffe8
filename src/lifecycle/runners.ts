import { executeEvent } from "../execute/event-runs.js";
import { executeFollower } from "../execute/follower-runs.js";
import { executeRefresh } from "../copy/refresh.js";
import type { HandlerOptions } from "../routing/options.js";
import { REFRESH } from "../routing/refreshes.js";
import type { Runner } from "../queue/attempt.js";
import { HandlerCode, textOfHandler } from "../steps/handler-code.js";
import { unlessRenamed } from "../deploys/renames.js";
import { performHandler, type CallHandler } from "../steps/perform.js";
import { retryPolicy } from "../queue/retry.js";
import type { Services } from "../app/services.js";

export const HANDLER_TIMEOUT_MS = 5 * 60_000;

/** How the worker executes each handler of this code, and the built-in refresh. */
export function runnersOf(services: Services): Map<string, Runner> {
  const { settings, registry, reader } = services;
  const texts = new Map([...registry.handlers].map(([name, { handle }]) => [name, textOfHandler(handle)]));
  const runners = new Map<string, Runner>();
  const add = (name: string, call: CallHandler, { retry, timeoutMs, concurrency }: HandlerOptions = {}): void => {
    const performer = { call, code: new HandlerCode(name, texts), timeoutMs: timeoutMs ?? HANDLER_TIMEOUT_MS };
    runners.set(name, {
      perform: (attempt) => performHandler(services, performer, attempt),
      concurrency,
      timeoutMs: performer.timeoutMs,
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
