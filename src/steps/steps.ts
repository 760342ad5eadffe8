import { setTimeout as sleep } from "node:timers/promises";
import type { Services } from "../app/services.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import type { Attempt, Decide } from "../queue/attempt.js";
import { markStarted } from "../queue/leases.sql.js";
import { Decision } from "../queue/outcomes.js";
import { openTransaction, scope } from "../queue/scope.js";
import { endAsDead } from "../queue/settle.sql.js";
import type { StepName, StepOptions } from "../routing/context.js";
import { codeOf, InboxError, isRunLost, type ErrorCode } from "../util/errors.js";
import { at, textAt, toJson } from "../util/json.js";
import { describeError, digest, storable } from "../util/text.js";
import type { Transaction, Via } from "../util/transaction.js";
import { FinishedSteps } from "./finished-steps.js";
import type { HandlerCode } from "./handler-code.js";
import { throwIfFailure } from "./returned-failure.js";
import { StartedSteps } from "./started-steps.js";
import {
  assertHeld,
  finishFailedStep,
  finishStep,
  keepUser,
  noteCaught,
  reserveOnce,
  type StepKey,
  type StepRecord,
} from "./steps.sql.js";
import { subjectOfRun } from "./subject.js";
import {
  boundsFor,
  commitOnce,
  commitOnceVia,
  isConflict,
  type Bounds,
  type TransactionWork,
} from "./transactions.sql.js";
import { WatchedQueries } from "./watched-queries.js";

const MAX_NAME_LENGTH = 500;
/** These are about the attempt and not about a step, so an optional step lets them through. */
const ENDS_ATTEMPT = new Set<unknown>([
  "attempt_ended",
  "rate_limited",
  "transaction_ended_early",
] satisfies ErrorCode[]);

type Perform = (step: StepRecord, redone: number) => Promise<string | null>;

/** `step`, `transaction` and `user`, for one start of a handler. */
export class Steps {
  readonly started = new StartedSteps();
  /** Set once a conflict has ended this start. What is left of its code can then do and decide nothing. */
  restart: Decision | undefined;
  /** No step or transaction starts before this has succeeded. */
  beforeFirst: (() => Promise<void>) | undefined;
  #first: Promise<void> | undefined;
  readonly #finished: FinishedSteps;
  readonly #used = new Set<string>();
  #userIsStored = false;
  #ownSkip: Decision | undefined;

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

  /** The handler's own `skip`. */
  readonly skip = (reason: string): never => this.decide((this.#ownSkip ??= new Decision("skip", reason)));

  user<Found extends string | null>(find: () => Promise<Found>): Promise<Found | string> {
    const { run } = this.attempt;
    const insideStep = this.started.current?.kind === "step";
    return this.started.add({ kind: "user", label: "user()" }, async () => {
      const found = run.userId ?? (await find());
      run.userId ??= found;
      if (insideStep) await this.#beforeEffect();
      return run.userId ?? found;
    });
  }

  step<T>(name: StepName, fn: (step: { idempotencyKey: string }) => unknown, options?: StepOptions): Promise<T> {
    const { db } = this.services;
    const optional = options?.optional === true;
    return this.#once("step", name, async (step, redone) => {
      await this.#beforeEffect();
      this.#assertStillWanted();
      let result: string | null;
      try {
        result = this.#resultOf(name, await fn({ idempotencyKey: this.#idempotencyKey(step, redone) }));
      } catch (error) {
        if (!optional) throw error;
        return this.#doWithout(name, step, error);
      }
      await this.#record(() => finishStep(db, this.attempt.run, step, result));
      this.#finished.add(step, result);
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
    return this.#once("transaction", name, async (step) => {
      const commit = { run, step, bounds };
      const result = await db
        .limitTransactions(() => {
          this.#assertStillWanted();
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
      this.#finished.add(step, result);
      return result;
    });
  }

  #assertNotEnded(): void {
    if (this.restart) throw this.restart;
    this.attempt.assertNotEnded();
  }

  /** What the handler has started before it called `skip` is done, since no later attempt would do it. */
  #assertStillWanted(): void {
    const { over, decision } = this.attempt;
    if (over || this.restart || decision !== this.#ownSkip) this.#assertNotEnded();
  }

  /** An effect that repeats after a crash must go to the same user. A transaction stores the user as it commits. */
  async #beforeEffect(): Promise<void> {
    const { attempt } = this;
    const hasUser = Boolean(attempt.run.userId);
    if (attempt.run.ahead) await markStarted(this.services.db, attempt.run);
    // Nothing can fence an outside effect, so a process that may have been frozen asks first.
    if ((hasUser && !this.#userIsStored) || attempt.leaseUsed() > 0.75) await keepUser(this.services.db, attempt.run);
    this.#userIsStored ||= hasUser;
  }

  /** The handler may now do the work in another way, so the failure is final: a retry must take the same path. */
  async #doWithout(name: StepName, { code }: StepRecord, error: unknown): Promise<null> {
    const { db, monitor } = this.services;
    const { run, over, decision } = this.attempt;
    if (over || decision || this.restart || isRunLost(error) || ENDS_ATTEMPT.has(codeOf(error))) throw error;

    const step = { ...failureKeyOf(name), code };
    const reason = describeError(error);
    await this.#record(() => finishFailedStep(db, run, step, reason));
    this.#finished.add(step, null);
    this.started.excuse(error);
    monitor.log.warn(
      { handler: run.handler, run: run.id },
      `${run.handler} goes on without the optional step "${textOf(name)}": ${reason}`,
    );
    return null;
  }

  /** The effect has happened, so a short outage is waited out: failing now would repeat it. */
  async #record(write: () => Promise<void>): Promise<void> {
    const { run, signal } = this.attempt;
    for (let tries = 0; ; tries++) {
      try {
        return await write();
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
      const json = await this.#storedResultOr(name, async (step, redone) => {
        // This may be in place of a call that has failed, and only this process knows.
        if (this.started.failures.length > 0) await noteCaught(this.services.db, this.attempt.run);
        if (this.beforeFirst) await (this.#first ??= this.beforeFirst());
        return perform(step, redone);
      });
      return json === null ? undefined : JSON.parse(json);
    });
  }

  async #storedResultOr(name: StepName, perform: Perform): Promise<string | null> {
    const { attempt } = this;
    this.#assertNotEnded();
    const key = this.#use(name);
    const text = textOf(name);
    const finished = this.#finished.askFor(key) ?? this.#finished.askFor(failureKeyOf(name));
    if (finished && finished.once === null) return finished.result;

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

    return perform({ ...key, code: this.runner.code.ofStep(text) }, redone);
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

/** A failure does not spend a once key. It is recorded within the run. */
function failureKeyOf(name: StepName): StepKey {
  return { name: storable(typeof name === "string" ? name : `once:${textOf(name)}`), once: null };
}

function textOf(name: StepName): string {
  return typeof name === "string" ? name : (textAt(name, "once") ?? "");
}
