import type { Database } from "../db/database.js";
import type { Monitor } from "../monitor/monitor.js";
import type { Alarm } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import { Decision } from "./outcomes.js";
import type { RetryPolicy } from "./retry.js";
import type { ClaimedRun } from "./run.js";

/** Ends the attempt, even if the handler catches what it throws. */
export type Decide = (decision: Decision) => never;

/** What the worker needs of an inbox. */
export interface WorkerParts {
  db: Database;
  monitor: Monitor;
  settings: { concurrency: number; leaseMs: number; retry?: Partial<RetryPolicy> };
  /** The keys of the routes whose runs it may execute. */
  registry: { executes: string[] };
  /** How long until the runs that this process has put off for a rate limit are due. */
  budget: { putOffMs: number };
  newRuns: Alarm;
}

/** A handler as the worker sees it. */
export interface Runner {
  /** Which slots it uses. */
  pool: "handlers" | "reads" | "chores";
  retry: RetryPolicy;
  timeoutMs: number;
  concurrency?: number;
  /** Resolves when the run is done, and rejects with what else ended the attempt. */
  perform(attempt: Attempt): Promise<void>;
}

/** One try at a run, from its claim until it ends or is interrupted. */
export class Attempt {
  /** Rejects when the attempt is interrupted, and otherwise never settles. */
  readonly interrupted: Promise<never>;
  readonly startedAt = Date.now();
  over = false;
  decision: Decision | undefined;
  readonly #controller = new AbortController();
  #reject: (reason: Error) => void = () => {};

  constructor(
    readonly run: ClaimedRun,
    private readonly leaseMs: number,
    public renewedAt: number,
  ) {
    this.interrupted = new Promise((_, reject) => (this.#reject = reject));
    this.interrupted.catch(() => {});
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** Ends the attempt now. The handler's code may go on, but can start no further step. */
  interrupt(reason: Error): void {
    if (this.over) return;
    this.over = true;
    this.#reject(reason);
    this.#controller.abort(reason);
  }

  /** The decision is remembered as well as thrown, so that a handler's own `catch` cannot undo it. */
  readonly decide: Decide = (decision) => {
    throw (this.decision ??= decision);
  };

  assertNotEnded(): void {
    if (this.over) throw new InboxError("attempt_ended", "This attempt has ended, and can start no further step.");
    if (this.decision) throw this.decision;
  }

  /** How much of its lease has passed, by this process's clock: 1 is all of it. */
  leaseUsed(): number {
    return (Date.now() - this.renewedAt) / this.leaseMs;
  }
}
