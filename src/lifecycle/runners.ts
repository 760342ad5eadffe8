import type { Services } from "../app/services.js";
import { handOver } from "../deploys/hand-over.js";
import { checkOtherNames } from "../deploys/renames.js";
import { callChangeHandler } from "../execute/change-runs.js";
import { callEventHandler } from "../execute/event-runs.js";
import { callPaymentHandler } from "../execute/payment-runs.js";
import { performRefresh } from "../execute/refresh-runs.js";
import { callSubscriberHandler } from "../execute/subscriber-runs.js";
import { performNotice } from "../payments/notices.js";
import type { Runner } from "../queue/attempt.js";
import { retryPolicy } from "../queue/retry.js";
import { NOTICE, PAGER, PRUNING, RECONCILIATION, RECOVERY, SUBSCRIBERS } from "../routing/chores.js";
import type { Handler } from "../routing/handler.js";
import { REFRESH } from "../routing/refreshes.js";
import { isCovered } from "../routing/routes.js";
import { INVOICE_TRACKER, TRACKER } from "../routing/subscribers.js";
import { HandlerCode, textOfHandler } from "../steps/handler-code.js";
import { performHandler, type CallHandler } from "../steps/perform.js";
import { trackInvoice, trackSubscription } from "../subscribers/track.js";
import { performChore, whileConnected, type Walk } from "../walks/chore.js";
import { walkRound } from "../walks/daily-round.js";
import { walkPages } from "../walks/pager.js";
import { walkPruning } from "../walks/prune.js";
import { walkEvents } from "../walks/recovery.js";
import { walkSubscribers } from "../walks/subscribers.js";

export const HANDLER_TIMEOUT_MS = 5 * 60_000;

/** A chore is never given up. After a failure it goes on within 15 s, doubling up to 15 minutes. */
const CHORE_RETRY = { maxAttempts: Infinity, delayMs: (attempt: number) => Math.min(7500 * 2 ** attempt, 900_000) };

/** How the worker executes each handler of this code, under any of its names, and the inbox's own runs. */
export function runnersOf(services: Services): Map<string, Runner> {
  const { settings, registry, reader } = services;
  const texts = new Map([...registry.handlers].map(([name, { handle }]) => [name, textOfHandler(handle)]));
  const runners = new Map<string, Runner>();
  for (const [name, handler] of registry.handlers) {
    const { retry, concurrency, timeoutMs = HANDLER_TIMEOUT_MS, formerly = [] } = handler;
    const performer = { call: callOf(services, name, handler), code: new HandlerCode(name, texts), timeoutMs };
    const perform: Runner["perform"] = (attempt) => performHandler(services, performer, attempt);
    for (const one of [name, ...formerly])
      runners.set(one, {
        pool: "handlers",
        perform,
        concurrency,
        timeoutMs,
        retry: retryPolicy(settings.retry, retry),
      });
  }

  const timeoutMs = HANDLER_TIMEOUT_MS;
  const addChore = (name: string, pool: Runner["pool"], walk: Walk): void =>
    void runners.set(name, {
      pool,
      timeoutMs,
      retry: CHORE_RETRY,
      perform: (attempt) => performChore(services, walk, attempt),
    });
  addChore(PRUNING, "chores", walkPruning);
  runners.set(NOTICE, { pool: "reads", timeoutMs, retry: retryPolicy(settings.retry), perform: performNotice });
  if (!reader.hasKey) return runners;
  addChore(RECOVERY, "chores", whileConnected(walkEvents));
  addChore(RECONCILIATION, "chores", whileConnected(walkRound));
  addChore(PAGER, "reads", walkPages);
  addChore(SUBSCRIBERS, "chores", whileConnected(walkSubscribers));
  const retry = retryPolicy(settings.retry);
  for (const [name, track] of [
    [TRACKER, trackSubscription],
    [INVOICE_TRACKER, trackInvoice],
  ] as const) {
    const perform: Runner["perform"] = (attempt) => Promise.race([attempt.interrupted, track(services, attempt)]);
    if (registry.patterns.has(name)) runners.set(name, { pool: "handlers", timeoutMs, retry, perform });
  }
  const refresh = performRefresh(services);
  const perform: Runner["perform"] = (attempt) => Promise.race([attempt.interrupted, refresh(attempt)]);
  return runners.set(REFRESH, { pool: "reads", timeoutMs, retry, perform });
}

function callOf(services: Services, name: string, handler: Handler): CallHandler {
  const call =
    handler.trigger === "event"
      ? callEventHandler(services, handler)
      : handler.trigger === "change"
        ? callChangeHandler(services, name, handler)
        : handler.trigger === "subscriber"
          ? callSubscriberHandler(services, name, handler)
          : callPaymentHandler(services, name, handler);
  return async (run, context, control) => {
    if (handler.formerly) run.names = [name, ...handler.formerly];
    const isOfThisKind = isCovered({ handler: name, topic: run.topic }, services.registry.set.routeKeys);
    const decision = await (isOfThisKind ? checkOtherNames : handOver)(services, [name, handler], run, context.signal);
    return decision ? control.decide(decision) : call(run, context, control);
  };
}
