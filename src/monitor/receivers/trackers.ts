import type { Alert, OnAlert } from "../alerts.js";

// Error trackers get the error as it was thrown, for its stack. Each waits for its client to send it.

interface Sentry {
  captureException(
    error: unknown,
    context: { tags: Record<string, string | undefined>; extra: Record<string, unknown>; fingerprint: string[] },
  ): unknown;
  flush(timeoutMs: number): PromiseLike<boolean>;
}

interface Rollbar {
  error(message: string, error: Error, custom: object, callback: (failure: unknown) => void): unknown;
}

interface PostHog {
  captureException(error: unknown, options: { distinctId: string; properties: Record<string, unknown> }): unknown;
  flush(): Promise<unknown>;
}

/**
 * Reports alerts to Sentry.
 *
 * @example
 * import * as Sentry from "@sentry/node";
 * createInbox({ onAlert: toSentry(Sentry) });
 */
export function toSentry(sentry: Sentry): OnAlert {
  return async (alert) => {
    const { kind, mode, handler } = alert;
    // Otherwise a run's death would disappear into the issue of its first failure.
    const fingerprint = ["{{ default }}", kind, handler ?? ""];
    sentry.captureException(errorOf(alert), {
      tags: { stripe_inbox: kind, mode, handler },
      extra: detailsOf(alert),
      fingerprint,
    });
    if (!(await sentry.flush(5000))) throw new Error("Sentry did not take the alert in time.");
  };
}

/**
 * Reports alerts to Rollbar.
 *
 * @example
 * createInbox({ onAlert: toRollbar(new Rollbar({ accessToken })) });
 */
export function toRollbar(rollbar: Rollbar): OnAlert {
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
  return async (alert) => {
    posthog.captureException(errorOf(alert), { distinctId: "stripe-inbox", properties: detailsOf(alert) });
    await posthog.flush();
  };
}

function errorOf({ error, kind, message }: Alert): Error {
  return error instanceof Error ? error : Object.assign(new Error(message, { cause: error }), { name: kind });
}

function detailsOf(alert: Alert): Record<string, unknown> {
  const { error: _, ...details } = alert;
  return details;
}
