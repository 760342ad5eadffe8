import type { Monitor } from "../monitor/monitor.js";
import { Decision } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import { codeOf, InboxError, isRunLost } from "../util/errors.js";
import { describeError } from "../util/text.js";
import type { Failure } from "./started-steps.js";

/** The failure that a handler has caught and not passed on, if any. `thrown` is missing if the handler has returned. */
export function caughtFailure(failures: readonly Failure[], thrown?: { error: unknown }): Failure | undefined {
  // No retry enters a finished step, so none would make this call again.
  const hidden = failures.find(({ inside, finishedAfter }) => inside && inside === finishedAfter);
  if (hidden) return hidden;
  if (!thrown) return failures.find(({ finishedAfter }) => finishedAfter) ?? failures[0];

  // The attempt fails anyway. What is left to ask is whether its retry is safe.
  const [first] = failures;
  if (!first?.finishedAfter || first.error === thrown.error) return undefined;
  const isLaterFailure = failures.some(({ error }) => error === thrown.error);
  const wrapsIt = !isLaterFailure && describeError(thrown.error).includes(describeError(first.error));
  return wrapsIt ? undefined : first;
}

/** Alerts, and returns what ends the attempt. */
export function reportCaught(monitor: Monitor, run: ClaimedRun, { call, error, finishedAfter }: Failure): unknown {
  // These two forbid a retry by themselves.
  if (isRunLost(error) || codeOf(error) === "transaction_ended_early") return error;

  const { handler, eventId, objectId } = run;
  const advice = "Let the error through, call skip(), or give the step { optional: true }.";
  const subject = objectId ?? eventId;
  const message = `"${handler}" caught the error of a step, a transaction or user() on ${subject}. ${advice}`;
  monitor.alerts.raise({ kind: "error_caught", message, handler, eventId: eventId ?? undefined, error });

  const caught = `The handler caught the error of ${call.label} (error_caught)`;
  if (!finishedAfter) return new InboxError("error_caught", `${caught}. ${advice} The error was`, { cause: error });
  return new Decision(
    "giveUp",
    `${caught}, and then finished ${finishedAfter.label}. If that has done the work, dismiss this run. ` +
      `If not, retry: finished steps are not repeated. The error was: ${describeError(error)}`,
  );
}
