import { setImmediate as nextTurn } from "node:timers/promises";
import type { Alert, OnAlert } from "../alerts.js";

// Error trackers get the error as it was thrown, for its stack. Each rejects if its service did not take the alert.

export interface Sentry {
  captureException(
    error: unknown,
    context: { tags: Record<string, string | undefined>; extra: Record<string, unknown>; fingerprint: string[] },
  ): string;
  flush(timeoutMs: number): PromiseLike<boolean>;
  getClient():
    | {
        on(
          hook: "afterSendEvent",
          listener: (event: { event_id?: string }, answer: { statusCode?: number }) => void,
        ): () => void;
      }
    | undefined;
}

export interface Rollbar {
  error(message: string, error: Error, custom: object, callback: (failure: unknown) => void): unknown;
}

export interface PostHog {
  captureExceptionImmediate(
    error: unknown,
    options: { distinctId: string; properties: Record<string, unknown> },
  ): Promise<unknown>;
  on(event: "error", listener: (failure: unknown) => void): () => void;
}

/**
 * Reports alerts to Sentry.
 *
 * @example
 * import * as Sentry from "@sentry/node";
 * createInbox({ onAlert: toSentry(Sentry) });
 */
export function toSentry(sentry: Sentry): OnAlert {
  const errorOf = errorsFor();
  let refusals = 0;
  return async (alert) => {
    const { kind, mode, handler } = alert;
    // Otherwise a run's death would disappear into the issue of its first failure,
    // and a second try would be dropped as a repeat.
    const fingerprint = ["{{ default }}", kind, handler ?? "", String(refusals)];
    const tags = { stripe_inbox: kind, mode, handler };
    const id = sentry.captureException(errorOf(alert), { tags, extra: detailsOf(alert), fingerprint });

    let refused = false;
    const stopListening = sentry.getClient()?.on("afterSendEvent", ({ event_id }, { statusCode = 500 }) => {
      if (event_id === id) refused = statusCode >= 300;
    });
    const flushed = await sentry.flush(5000);
    await nextTurn();
    stopListening?.();
    refusals = flushed && !refused ? 0 : refusals + 1;
    if (refusals > 0) throw new Error("Sentry did not take the alert.");
  };
}

/**
 * Reports alerts to Rollbar.
 *
 * @example
 * createInbox({ onAlert: toRollbar(new Rollbar({ accessToken })) });
 */
export function toRollbar(rollbar: Rollbar): OnAlert {
  const errorOf = errorsFor();
  return (alert) =>
    new Promise<void>((resolve, reject) => {
      rollbar.error(alert.message, errorOf(alert), detailsOf(alert), (failure) =>
        failure ? reject(failure) : resolve(),
      );
    });
}

/**
 * Reports alerts to PostHog's error tracking, through `posthog-node` 6 or later.
 *
 * @example
 * createInbox({ onAlert: toPostHog(new PostHog(token)) });
 */
export function toPostHog(posthog: PostHog): OnAlert {
  const errorOf = errorsFor();
  return async (alert) => {
    const failures: unknown[] = [];
    const stopListening = posthog.on("error", (failure) => failures.push(failure));
    const options = { distinctId: "stripe-inbox", properties: detailsOf(alert) };
    await posthog.captureExceptionImmediate(errorOf(alert), options).finally(stopListening);
    if (failures.length > 0) throw new Error("PostHog did not take the alert.", { cause: failures[0] });
  };
}

/** A client drops an error object that it has seen, so a second alert about one gets a copy. */
function errorsFor(): (alert: Alert) => Error {
  const seen = new WeakSet<Error>();
  return ({ error, kind, message }) => {
    if (!(error instanceof Error)) return Object.assign(new Error(message, { cause: error }), { name: kind });
    if (seen.has(error))
      return Object.assign(new Error(error.message, { cause: error.cause }), { name: error.name, stack: error.stack });
    seen.add(error);
    return error;
  };
}

function detailsOf(alert: Alert): Record<string, unknown> {
  const { error: _, ...details } = alert;
  return details;
}
