import { storableJson } from "../util/text.js";
import type { Database } from "./database.js";

export type RunState = "pending" | "running" | "done" | "skipped" | "dead";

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
  eventId: string | null;
}

export interface ClaimedRun extends HeldRun {
  account: string | null;
  objectId: string | null;
  task: { kind: string; version?: number | null } | null;
  trace: string | null;
  redone: Record<string, number> | null;
  body: string | null;
  /** The results of the steps that earlier attempts finished. */
  steps: [name: string, result: string | null][] | null;
}

/** How an attempt ended, and what that makes of its run. A `released` attempt is not counted. */
export interface Outcome {
  outcome: "done" | "skipped" | "failed" | "postponed" | "crashed" | "released";
  state: Exclude<RunState, "running">;
  delayMs?: number;
  error?: string;
  stack?: string;
}

export interface Ended extends Outcome {
  run: HeldRun;
}

interface Claim {
  handlers: string[];
  limit: number;
  /** The lane to start after. */
  cursor: string;
  leaseMs: number;
  /** These lanes, and no others. */
  only: string[] | undefined;
}

/** Settles attempts and claims runs, in one round trip. */
export async function settleAndClaimRuns(db: Database, ended: Ended[], claim: Claim): Promise<ClaimedRun[]> {
  const outcomes = ended.map(({ run, outcome, state, delayMs = 0, error, stack }) => {
    return { id: run.id, token: run.token, outcome, state, delay_ms: delayMs, error, stack };
  });
  const rows = await db.query<{ run: Omit<ClaimedRun, "body">; body: string | null }>(
    "select * from stripe_inbox.exchange_runs($1, $2, $3, $4, $5, $6, $7)",
    [db.livemode, storableJson(outcomes), claim.handlers, claim.limit, claim.cursor, claim.leaseMs, claim.only],
  );
  return rows.map(({ run, body }) => ({ ...run, body }));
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
     returning id::text, token, handler, lane::text, attempts, attempts - forgiven as spent, failures,
       (select id from stripe_inbox._events where seq = r.event_seq) as "eventId"`,
    [db.livemode, leaseMs],
  );
}

/** Whether any run of these handlers is running, or will be due within `soonMs`. */
export async function hasWork(db: Database, handlers: string[], soonMs: number): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (select from stripe_inbox._runs where ready and livemode = $1 and handler = any ($2))
       or exists (select from stripe_inbox._runs where state = 'running' and livemode = $1 and handler = any ($2))
       or exists (select from stripe_inbox._runs where state = 'pending' and not ready and livemode = $1 and handler = any ($2)
                  and due_at < now() + $3 * interval '1 millisecond') as found`,
    [db.livemode, handlers, soonMs],
  );
  return found;
}
