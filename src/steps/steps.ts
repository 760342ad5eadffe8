import { setTimeout as sleep } from "node:timers/promises";
import type { StepName } from "../routing/context.js";
import { openTransaction, scope } from "../queue/scope.js";
import type { Services } from "../app/services.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import type { Attempt, Decide } from "../queue/attempt.js";
import { endAsDead } from "../queue/settle.sql.js";
import { assertHeld, finishStep, reserveOnce, type StepKey, type StepRecord } from "./steps.sql.js";
import {
  boundsFor,
  commitOnce,
  commitOnceVia,
  isConflict,
  type Bounds,
  type TransactionWork,
} from "./transactions.sql.js";
import { InboxError, isRunLost } from "../util/errors.js";
import { at, textAt, toJson } from "../util/json.js";
import { describeError, digest, storable } from "../util/text.js";
import type { Transaction, Via } from "../util/transaction.js";
import { FinishedSteps } from "./finished-steps.js";
import type { HandlerCode } from "./handler-code.js";
import { subjectOfRun } from "./subject.js";
import { Decision } from "../queue/outcomes.js";
import { throwIfFailure } from "./returned-failure.js";
import { StartedSteps } from "./started-steps.js";
import { WatchedQueries } from "./watched-queries.js";

const MAX_NAME_LENGTH = 500;

type Perform = (step: StepRecord, redone: number) => Promise<string | null>;

/** `step`, `transaction` and `user`, for one start of a handler. */
export class Steps {
  readonly started = new StartedSteps();
  /** Set once a conflict has ended this start. What is left of its code can then do and decide nothing. */
  restart: Decision | undefined;
  readonly #finished: FinishedSteps;
  readonly #used = new Set<string>();

  constructor(
    private readonly services: Services,
    private readonly attempt: Attempt,
    private readonly runner: { code: HandlerCode; timeoutMs: number; mayRestart: boolean },
  ) {
    this.#finished = new FinishedSteps(attempt.run, runner.code);
  }

  readonly decide: Decide = (decision) => {
    if (this.restart) throw this.restart;
    return this.attempt.decide(decision);
  };

  user(find: () => Promise<string>): Promise<string> {
    const { run } = this.attempt;
    return this.started.add({ kind: "user", label: "user()" }, async () => {
      const found = run.userId ?? (await find());
      return (run.userId ??= found);
    });
  }

  step<T>(name: StepName, fn: (step: { idempotencyKey: string }) => unknown): Promise<T> {
    const { attempt } = this;
    return this.#once("step", name, async (step, redone) => {
      // Nothing can fence an outside effect, so a process that may have been frozen asks first.
      if (attempt.leaseUsed() > 0.75) await assertHeld(this.services.db, attempt.run);
      const result = this.#resultOf(name, await fn({ idempotencyKey: this.#idempotencyKey(step, redone) }));
      await this.#record(step, result);
      return result;
    });
  }

  transaction<T, Tx>(
    name: StepName,
    ...how: [fn: (db: Transaction) => unknown] | [via: Via<Tx>, fn: (tx: Tx) => unknown]
  ): Promise<T> {
    const { db, settings } = this.services;
    const { run } = this.attempt;
    const bounds = boundsFor(db, settings.leaseMs, this.runner.timeoutMs);
    return this.#once("transaction", name, (step) => {
      const commit = { run, step, bounds };
      return db
        .limitTransactions(() => {
          this.#assertNotEnded();
          return how.length === 1
            ? commitOnce(db, commit, this.#inTransaction(name, how[0], bounds))
            : commitOnceVia(db, commit, how[0], this.#inTransaction(name, how[1], bounds));
        })
        .catch(async (error: unknown) => {
          if (!isConflict(error) || !this.runner.mayRestart) throw error;
          await assertHeld(db, run);
          this.#assertNotEnded();
          // From the top, and not just the callback, which may have used up what the handler gave it.
          throw (this.restart = new Decision("defer", "A transaction met a conflict."));
        });
    });
  }

  #assertNotEnded(): void {
    if (this.restart) throw this.restart;
    this.attempt.assertNotEnded();
  }

  /** The effect has happened, so a short outage is waited out: failing now would repeat it. */
  async #record(step: StepRecord, result: string | null): Promise<void> {
    const { run, signal } = this.attempt;
    for (let tries = 0; ; tries++) {
      try {
        return await finishStep(this.services.db, run, step, result);
      } catch (error) {
        if (tries % 40 === 0) {
          this.services.monitor.log.warn(
            { handler: run.handler, run: run.id },
            `${run.handler} has finished a step and cannot record it. ` +
              `Unless it can soon, the step will repeat: ${describeError(error)}`,
          );
        }
        if (isRunLost(error) || signal.aborted) throw error;
        await sleep(250);
      }
    }
  }

  /** Calls a transaction's callback. Whatever this throws rolls the transaction back. */
  #inTransaction<Tx>(name: StepName, fn: (tx: Tx) => unknown, { idleMs }: Bounds): TransactionWork<Tx> {
    const { attempt } = this;
    return async (tx, read) => {
      const queries = new WatchedQueries(idleMs, (error) => this.#giveUp(error));
      const transaction = { open: true, read: queries.watch(read) };
      try {
        const callback = () =>
          scope.run({ lane: attempt.run.lane, priority: attempt.run.priority, transaction }, async () =>
            fn(queries.watch(tx)),
          );
        const result = await queries.during(callback, attempt.interrupted);
        // The callback may have caught what `user()` threw, and gone on without a user.
        const [caught] = this.started.failuresInside(this.started.current);
        if (caught) throw caught.error;
        if (attempt.decision?.kind === "wait" || attempt.decision?.kind === "defer") throw attempt.decision;
        return this.#resultOf(name, result);
      } finally {
        transaction.open = false;
      }
    };
  }

  /** Ends the run as `dead`, even if the attempt is over. */
  #giveUp(error: Error): void {
    const { db, monitor } = this.services;
    const { run, over } = this.attempt;
    if (!over) return this.attempt.interrupt(new Decision("giveUp", error.message));
    endAsDead(db, run, describeError(error)).catch((failure: unknown) => reportStoreFailure(monitor, failure));
    monitor.log.error({ handler: run.handler, run: run.id }, error.message);
  }

  #once<T>(kind: "step" | "transaction", name: StepName, perform: Perform): Promise<T> {
    return this.started.add({ kind, label: `"${textOf(name)}"` }, async () => {
      const json = await this.#storedResultOr(name, perform);
      return json === null ? undefined : JSON.parse(json);
    });
  }

  async #storedResultOr(name: StepName, perform: Perform): Promise<string | null> {
    const { attempt } = this;
    this.#assertNotEnded();
    const key = this.#use(name);
    const text = textOf(name);
    const finished = this.#finished.askFor(key);
    if (finished && key.name !== null) return finished.result;

    let redone = key.once === null ? Number(at(attempt.run.redone, key.name)) || 0 : 0;
    for (let waitMs = 10; key.once !== null; waitMs = Math.min(2 * waitMs, 1000)) {
      const once = await reserveOnce(this.services.db, attempt.run, key.once, text);
      if (once.status === "finished") return once.result;
      redone = once.redone;
      if (once.status === "reserved") break;
      await sleep(waitMs, undefined, { signal: attempt.signal });
    }
    const problem = redone === 0 && (await this.#finished.whyNotToStart(text, attempt.signal));
    if (problem) return this.decide(new Decision("ask", problem, 0, { question: "steps_changed" }));

    const step = { ...key, code: this.runner.code.ofStep(text) };
    const result = await perform(step, redone);
    this.#finished.add(step, result);
    return result;
  }

  #use(name: StepName): StepKey {
    const text = textOf(name);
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
        : { name: null, once: digest("once", this.services.db.livemode, text) };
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

  #idempotencyKey({ name, once }: StepKey, redone: number): string {
    const { db } = this.services;
    const { run } = this.attempt;
    const [handler, subject] = run.keysOf ?? [run.handler, subjectOfRun(run)];
    return once
      ? digest(db.schema, once, ...(redone > 0 ? [redone] : []))
      : digest(db.schema, db.livemode, handler, subject, name, redone);
  }

  /** What to store of what a callback has returned. */
  #resultOf(name: StepName, result: unknown): string | null {
    throwIfFailure(textOf(name), result);
    try {
      return toJson(result) ?? null;
    } catch (error) {
      // A retry would repeat the effect and fail in the same way.
      const reason = `A step's result cannot be stored as JSON (${describeError(error)}).`;
      return this.attempt.decide(new Decision("giveUp", `${reason} Return plain data, or nothing.`));
    }
  }
}

function textOf(name: StepName): string {
  return typeof name === "string" ? name : (textAt(name, "once") ?? "");
}
