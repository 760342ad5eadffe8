import { codeOf, InboxError, RateLimited, type ErrorCode } from "../util/errors.js";
import { describeError, stackOf } from "../util/text.js";
import type { RetryPolicy } from "./retry.js";
import type { ClaimedRun, HeldRun, Outcome, Wait } from "./run.js";

/** Thrown to end an attempt on purpose. */
export class Decision extends Error {
  override readonly name = "Decision";

  constructor(
    readonly kind: "skip" | "retryLater" | "giveUp" | "ask" | "release" | "defer" | "wait",
    reason: string,
    readonly delayMs = 0,
    readonly details: Pick<Outcome, "wait" | "lane" | "blockedBy" | "question" | "skippedBy"> = {},
  ) {
    super(reason);
  }
}

/** How long a run has been waiting for this. */
export function waitedFor(run: ClaimedRun, what: Wait["for"]): number {
  return run.waitsFor === what ? (run.waitedMs ?? 0) : 0;
}

/** News wakes a waiting run. Without any, it looks again after as long as it has waited: from 5 s up to an hour. */
export function waiting(run: ClaimedRun, wait: Wait, reason: string): Decision {
  return new Decision("wait", reason, Math.min(Math.max(waitedFor(run, wait.for), 5000), 3600_000), { wait });
}

/** What no retry can mend. */
const NOT_RETRIED = new Set<ErrorCode>(["not_fetchable", "not_found", "account_revoked", "transaction_ended_early"]);

export const DONE: Outcome = { outcome: "done", state: "done" };

/** A run that was claimed and has not started goes back as it was. */
export const GIVEN_BACK: Outcome = { outcome: "deferred", state: "pending", cutShort: true };

/** What becomes of a run whose attempt threw. */
export function outcomeOf(thrown: unknown, run: HeldRun, retry: RetryPolicy): Outcome {
  const error = describeError(thrown);
  const state = run.spent < retry.maxAttempts ? "pending" : "dead";
  if (thrown instanceof RateLimited)
    return { outcome: "deferred", state: "pending", blockedBy: "budget", delayMs: thrown.waitMs };
  if (thrown instanceof InboxError && NOT_RETRIED.has(thrown.code) && run.type !== "chore")
    return { outcome: "failed", state: "dead", error };
  if (!(thrown instanceof Decision)) {
    const cutShort = codeOf(thrown) === "handler_timeout";
    return { outcome: "failed", state, error, stack: stackOf(thrown), delayMs: retry.delayMs(run.spent), cutShort };
  }
  switch (thrown.kind) {
    case "skip":
      return { outcome: "skipped", state: "skipped", error, ...thrown.details };
    case "giveUp":
    case "ask":
      return { outcome: "failed", state: "dead", error, ...thrown.details };
    case "retryLater":
      return { outcome: "postponed", state, error, blockedBy: "later", delayMs: thrown.delayMs };
    case "defer":
      return { outcome: "deferred", state: "pending", delayMs: thrown.delayMs, ...thrown.details };
    case "wait":
      return { outcome: "waiting", state: "pending", error, delayMs: thrown.delayMs, ...thrown.details };
    case "release":
      return { outcome: "released", state: "pending", error, delayMs: thrown.delayMs, cutShort: true };
  }
}

/** What becomes of a run whose process stopped renewing its lease. Only a suspect is held to blame. */
export function outcomeOfCrash(run: HeldRun, retry: RetryPolicy): Outcome {
  if (run.ahead) return GIVEN_BACK;
  return {
    outcome: "crashed",
    cutShort: true,
    state: !run.suspect || run.type === "chore" || run.spent < retry.maxAttempts ? "pending" : "dead",
    error: "The process crashed, froze or lost its database during this attempt.",
    delayMs: run.suspect ? retry.delayMs(run.spent) : 0,
  };
}
