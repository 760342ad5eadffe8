import type { JsonObject } from "../util/json.js";

/**
 * A refresh reads one object. A change or payment run follows a refresh. A chore is work that no event asks for, and
 * a notice is work for a person.
 */
export type RunType = "event" | "refresh" | "change" | "payment" | "chore" | "notice";

export type RunState = "pending" | "running" | "done" | "skipped" | "dead";

/** Why an unfinished run may not start now. The constraints of `_queue` allow the same. */
export type BlockedBy =
  | "retry" // Its next attempt is not due.
  | "later" // Its handler has called `retryLater`.
  | Wait["for"]
  | "pause"
  | "page" // A pager reads its object.
  | "budget" // It waits for a turn to read, or for others to share a read with.
  | "schedule" // A chore, between two passes.
  | "person"; // It is dead.

/** What a dead run asks. A person's `retry` answers "go on", and `dismiss` answers "do not". */
export type Question =
  | "renamed"
  | "steps_changed"
  | "first_sight"
  | "error_caught"
  | "shared_money"
  | "came_again"
  | "half_done"
  | "bought_nothing"
  | "reversed";

/** Who has skipped a run, if its handler has not. */
export type SkippedBy = "person" | "newer_run" | "other_name";

/** Urgent: a customer is probably waiting. Awaited: one certainly is. Suspect: it was running in a crash. */
export const PRIORITY = { usual: 0, urgent: 1, awaited: 2, suspect: 3 } as const;

export function endedWell(state: RunState): boolean {
  return state === "done" || state === "skipped";
}

export interface NewRun {
  type: RunType;
  handler: string;
  /** Only code whose handler takes this topic executes the run. */
  topic: string;
  lane: string;
  priority?: number;
  account: string | null;
  /** The kind of its object, unless it is an event's run. */
  kind?: string;
  objectId?: string | null;
  customerId?: string | null;
  /** What its type of run needs to know. */
  task?: object;
  /** While a run with this key waits, no second one is queued. */
  mergeKey?: string;
  blockedBy?: "budget" | "pause";
  delayMs?: number;
}

/** A run that this process holds, for as long as `token` is current. */
export interface HeldRun {
  id: string;
  token: string;
  type: RunType;
  handler: string;
  lane: string;
  attempts: number;
  /** The attempts that count against the retry budget. */
  spent: number;
  failures: number;
  /** It was running in a process that crashed, and has not ended an attempt since. */
  suspect: boolean;
  /** It was claimed before there was a slot for it, and the database may not know that it has started. */
  ahead: boolean;
  /** How long it then waited for its slot. */
  aheadMs?: number;
  eventId: string | null;
  /** Set once `user()` has found one. */
  userId?: string | null;
  /** All names of its handler, if that has former ones. The history keeps that the run has stood for them. */
  names?: string[];
}

export interface ClaimedRun extends HeldRun {
  /** The same object for all runs that were claimed together. */
  claim: object;
  /** The queue that it was reached through. */
  queue: string | null;
  priority: number;
  topic: string;
  account: string | null;
  kind: string;
  objectId: string | null;
  eventSeq: string | null;
  task: JsonObject | null;
  customerId: string | null;
  inCustomerLane: boolean | null;
  /** Since it was queued. */
  ageMs: number;
  waitsFor: Wait["for"] | null;
  waitedMs: number | null;
  trace: string | null;
  redone: Record<string, number> | null;
  /** Left by an earlier attempt that was cut short. */
  question: Question | null;
  /** The questions that a person has answered with `retry`, and when. */
  answers: Partial<Record<Question, string>> | null;
  /** What its idempotency keys are made from, if it has taken another run's place. */
  keysOf: [handler: string, subject: string] | null;
  body: string | null;
  /** It was queued while a route that this code lacks was remembered. */
  mayBeRenamed: boolean;
  steps: FinishedStep[] | null;
  /** What other handlers have finished for the same event or payment. */
  stepsOfOthers: { handler: string; name: string; code: string | null }[] | null;
  /** A person has let it go on after its steps had changed. */
  stepsAccepted: boolean;
}

/** A step or transaction that an earlier attempt finished. Of a once key, format 1 kept no name. */
export interface FinishedStep {
  name: string | null;
  once: string | null;
  result: string | null;
  code: string | null;
  /** A person has let the run go on without it. */
  accepted: boolean | null;
}

/** What a run waits for, and the ids of the customers and objects whose news wakes it. */
export interface Wait {
  for: "user" | "purchase" | "refresh";
  about: string[];
}

/**
 * How an attempt ended, and what that makes of its run. One that is `released`, `waiting` or `deferred` is not
 * counted. A `deferred` one is the inbox's own business, and leaves no record either.
 */
export interface Outcome {
  outcome: "done" | "skipped" | "failed" | "postponed" | "crashed" | "released" | "waiting" | "deferred";
  state: Exclude<RunState, "running">;
  /** For a pending run with a delay. Default: `"retry"`. */
  blockedBy?: BlockedBy;
  delayMs?: number;
  error?: string;
  stack?: string;
  wait?: Wait;
  question?: Question;
  /** The handler did not get to its end, so a question that it has left for this case stays. */
  cutShort?: boolean;
  skippedBy?: SkippedBy;
  /** Moves the run to this lane. */
  lane?: string;
}

export interface Ended extends Outcome {
  run: HeldRun;
}
