import { setTimeout as sleep } from "node:timers/promises";
import type { StepName } from "../handlers/context.js";
import { openTransaction, scope } from "../handlers/scope.js";
import type { Database } from "../store/database.js";
import type { ClaimedRun } from "../store/runs.js";
import { assertHeld, finishStep, isRunLost, reserveOnce, type StepKey } from "../store/steps.js";
import { commitOnce, commitOnceVia, type Bounds } from "../store/transactions.js";
import { InboxError } from "../util/errors.js";
import { at, textAt } from "../util/json.js";
import { describeError, digest, storable } from "../util/text.js";
import type { Execute, Transaction, Via } from "../util/transaction.js";
import { Decision } from "./outcomes.js";
import { StartedSteps } from "./started-steps.js";

const MAX_NAME_LENGTH = 500;

type Perform = (key: StepKey) => Promise<string | null>;

/** What steps need from their attempt. */
export interface StepOwner {
  readonly run: ClaimedRun;
  readonly signal: AbortSignal;
  /** Rejects when the attempt is interrupted, and otherwise never settles. */
  readonly interrupted: Promise<never>;
  assertNotEnded(): void;
  /** How much of its lease has passed, by this process's clock: 1 is all of it. */
  leaseUsed(): number;
}

/** `step` and `transaction`, for one attempt. */
export class Steps {
  readonly started = new StartedSteps();
  readonly #finished: Map<string, string | null>;
  readonly #used = new Set<string>();

  constructor(
    private readonly db: Database,
    private readonly attempt: StepOwner,
    private readonly bounds: Bounds,
  ) {
    this.#finished = new Map(attempt.run.steps);
  }

  step<T>(name: StepName, fn: (step: { idempotencyKey: string }) => unknown): Promise<T> {
    const { db, attempt } = this;
    return this.#once(name, async (key) => {
      // Nothing can fence an outside effect, so a process that may have been frozen asks first.
      if (attempt.leaseUsed() > 0.75) await assertHeld(db, attempt.run);
      const result = serialise(await fn({ idempotencyKey: this.#idempotencyKey(key) }));
      await this.#record(key, result);
      return result;
    });
  }

  transaction<T, Tx>(
    name: StepName,
    ...how: [fn: (db: Transaction) => unknown] | [via: Via<Tx>, fn: (tx: Tx) => unknown]
  ): Promise<T> {
    const { db, attempt, bounds } = this;
    return this.#once(name, (key) =>
      db.limitTransactions(() => {
        attempt.assertNotEnded();
        return how.length === 1
          ? commitOnce(db, attempt.run, key, bounds, (tx, execute) => this.#inside(execute, () => how[0](tx)))
          : commitOnceVia(db, attempt.run, key, bounds, how[0], (tx, execute) =>
              this.#inside(execute, () => how[1](tx)),
            );
      }),
    );
  }

  /** The effect has happened, so a short outage is waited out: failing now would repeat it. */
  async #record(key: StepKey, result: string | null): Promise<void> {
    for (;;) {
      try {
        return await finishStep(this.db, this.attempt.run, key, result);
      } catch (error) {
        if (isRunLost(error) || this.attempt.signal.aborted) throw error;
        await sleep(250);
      }
    }
  }

  /** Calls a transaction's callback. If the attempt ends first, this throws, which rolls the transaction back. */
  async #inside(execute: Execute, fn: () => unknown): Promise<string | null> {
    const transaction = { open: true, execute };
    try {
      return serialise(
        await Promise.race([
          this.attempt.interrupted,
          scope.run({ lane: this.attempt.run.lane, transaction }, async () => fn()),
        ]),
      );
    } finally {
      transaction.open = false;
    }
  }

  #once<T>(name: StepName, perform: Perform): Promise<T> {
    return this.started.add(
      this.#storedResultOr(name, perform).then((json) => (json === null ? undefined : JSON.parse(json))),
    );
  }

  async #storedResultOr(name: StepName, perform: Perform): Promise<string | null> {
    this.attempt.assertNotEnded();
    const key = this.#use(name);
    if (key.name !== null) return this.#finished.has(key.name) ? (this.#finished.get(key.name) ?? null) : perform(key);

    for (let waitMs = 10; ; waitMs = Math.min(2 * waitMs, 1000)) {
      const { status, result } = await reserveOnce(this.db, this.attempt.run, key.once);
      if (status === "finished") return result;
      if (status === "reserved") return perform(key);
      await sleep(waitMs, undefined, { signal: this.attempt.signal });
    }
  }

  #use(name: StepName): StepKey {
    const text = typeof name === "string" ? name : textAt(name, "once");
    if (!text || text.length > MAX_NAME_LENGTH) {
      throw new InboxError(
        "invalid_step_name",
        `A step needs a name, or { once: key }, of 1 to ${MAX_NAME_LENGTH} characters.`,
      );
    }
    if (openTransaction()) {
      throw new InboxError(
        "nested_step",
        `"${text}" was started inside a transaction, which cannot roll it back. Move it after the transaction.`,
      );
    }
    const key: StepKey =
      typeof name === "string"
        ? { name: storable(text), once: null }
        : { name: null, once: digest("once", this.db.livemode, text) };
    const used = JSON.stringify(key);
    if (this.#used.has(used)) {
      throw new InboxError(
        "duplicate_step",
        `The name "${text}" was used twice in one attempt. Give each step and transaction its own.`,
      );
    }
    this.#used.add(used);
    return key;
  }

  #idempotencyKey({ name, once }: StepKey): string {
    const { db, attempt } = this;
    const { handler, eventId, task, account, objectId, redone } = attempt.run;
    const subject = task ? `${account} ${objectId} ${task.version}` : eventId;
    return once
      ? digest(db.schema, once)
      : digest(db.schema, db.livemode, handler, subject, name, Number(at(redone, name ?? "")) || 0);
  }
}

function serialise(result: unknown): string | null {
  try {
    return JSON.stringify(result) ?? null;
  } catch (error) {
    // A retry would repeat the effect and fail in the same way.
    throw new Decision(
      "giveUp",
      `A step's result cannot be stored as JSON (${describeError(error)}). Return plain data, or nothing.`,
    );
  }
}
