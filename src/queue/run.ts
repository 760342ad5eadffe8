import type { Database } from "../db/database.js";
import { PRIORITY } from "./choose.sql.js";

export type RunState = "pending" | "running" | "done" | "skipped" | "dead";

/** The condition on `_runs` for the opposite of `endedWell`, in the words of its indexes. */
export const NOT_ENDED_WELL = "(ready or (state = 'pending' and not ready) or state = 'running' or state = 'dead')";
/** For an unfinished run: it has failed, even if a person's retry has since given it a new start. */
export const HAS_FAILED =
  "(failures > 0 or (attempts_before_retry > 0 and last_error is not null and waits_for is null))";

export function endedWell(state: RunState): boolean {
  return state === "done" || state === "skipped";
}

/** A run that this process holds, for as long as `token` is current. */
export interface HeldRun {
  id: string;
  token: string;
  handler: string;
  lane: string;
  attempts: number;
  /** The attempts that count against the retry budget. */
  spent: number;
  failures: number;
  /** It was running in a process that crashed, and has not ended an attempt since. */
  suspect: boolean;
  eventId: string | null;
  /** Set once `user()` has found one. It is stored when the attempt ends. */
  userId?: string;
}

export interface ClaimedRun extends HeldRun {
  /** The queue that it was reached through. */
  queue: string | null;
  priority: number;
  account: string | null;
  objectId: string | null;
  task: { kind: string; version?: number | null } | null;
  customerId: string | null;
  inCustomerLane: boolean | null;
  /** Since it was queued. */
  ageMs: number;
  overdueMs: number;
  waitsFor: Wait["for"] | null;
  waitedMs: number | null;
  trace: string | null;
  redone: Record<string, number> | null;
  body: string | null;
  /** Of the code that queued it. Null for a run from format 1. */
  handlerSet: string | null;
  renameChecked: boolean;
  /** It was queued while a handler that this code lacks was remembered. */
  mayBeRenamed: boolean;
  steps: FinishedStep[] | null;
  /** What other handlers have finished for the same event. */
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
  delayMs?: number;
  error?: string;
  stack?: string;
  wait?: Wait;
  /** Moves the run to this lane. */
  lane?: string;
}

export interface Ended extends Outcome {
  run: HeldRun;
}

/** Extends leases, and returns the tokens that are still current. It never waits for a lock. */
export async function renewLeases(db: Database, runs: HeldRun[], leaseMs: number): Promise<Set<string>> {
  const rows = await db.query<{ token: string }>(
    `with renewed as (
       update stripe_inbox._runs set lease_until = now() + $3 * interval '1 millisecond'
       where id in (select id from stripe_inbox._runs where id = any ($1) and token = any ($2) for no key update skip locked)
     )
     select token from stripe_inbox._runs where id = any ($1) and token = any ($2)`,
    [runs.map((run) => run.id), runs.map((run) => run.token), leaseMs],
  );
  return new Set(rows.map((row) => row.token));
}

/** Takes over the runs whose lease has run out. The new token shuts their old worker out. */
export function rescueRuns(db: Database, leaseMs: number): Promise<HeldRun[]> {
  return db.query<HeldRun>(
    `update stripe_inbox._runs r set token = gen_random_uuid(), lease_until = now() + $2 * interval '1 millisecond'
     where id = any (array(
       select id from stripe_inbox._runs
       where state = 'running' and livemode = $1 and lease_until < now()
       for update skip locked))
     returning id::text, token, handler, lane::text, attempts, attempts - attempts_before_retry as spent, failures,
       priority = ${PRIORITY.suspect} as suspect,
       (select id from stripe_inbox._events where seq = r.event_seq) as "eventId"`,
    [db.livemode, leaseMs],
  );
}

/** For a fault that shows only after the attempt has ended. It leaves a later attempt that is running alone. */
export async function endAsDead(db: Database, run: HeldRun, error: string): Promise<void> {
  await db.query(
    `update stripe_inbox._runs
     set state = 'dead', ready = false, token = null, lease_until = null, last_error = $3, finished_at = now(), alert_due_at = now()
     where id = $1 and (state <> 'running' or token = $2)`,
    [run.id, run.token, error],
  );
}

/** Lets these runs, and those about these objects, go first. Any that waits for a page is fetched singly. */
export async function markAwaited(db: Database, runIds: string[], objectIds: string[] = []): Promise<void> {
  await db.query(
    `update stripe_inbox._runs set priority = ${PRIORITY.awaited},
       ready = ready or (state = 'pending' and coalesce(task ? 'parked', false))
     where id = any (array(
       select id from stripe_inbox._runs
       where id = any ($1::bigint[] || array(select id from stripe_inbox._runs where task is not null and object_id = any ($2)))
         and finished_at is null and priority < ${PRIORITY.awaited} for no key update skip locked))`,
    [runIds, objectIds],
  );
}
