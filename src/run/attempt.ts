import type Stripe from "stripe";
import type { RunContext } from "../handlers/context.js";
import { scope } from "../handlers/scope.js";
import { withFields } from "../monitor/logger.js";
import { reportStoreFailure } from "../monitor/monitor.js";
import type { Services } from "../services.js";
import { endAsDead, type ClaimedRun } from "../store/runs.js";
import { waitAtMost } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import { describeError } from "../util/text.js";
import type { HandlerCode } from "./handler-code.js";
import { Decision } from "./outcomes.js";
import { isDelay, type RetryPolicy } from "./retry.js";
import { Steps, type StepOwner } from "./steps.js";

/** How long an interrupted attempt keeps its run, for a step that is about to finish. */
const WIND_DOWN_MS = 1000;

/** What the attempt gives every handler. Its runner adds the rest. */
export type BaseContext = Omit<RunContext, "user">;

/** Ends the attempt, even if the handler catches what it throws. */
export type Decide = (decision: Decision) => never;

export interface AttemptControl {
  decide: Decide;
  /** Calls `work` once the handler and all its steps have succeeded, or it has called `skip`. */
  whenFinished: (work: () => Promise<void>) => void;
}

/** A handler as the worker sees it. */
export interface Runner {
  retry: RetryPolicy;
  timeoutMs: number;
  concurrency?: number;
  code: HandlerCode;
  execute(run: ClaimedRun, context: BaseContext, control: AttemptControl): unknown;
}

/** One try at a run, from its claim until the handler ends or is interrupted. */
export class Attempt implements StepOwner {
  readonly interrupted: Promise<never>;
  readonly #controller = new AbortController();
  #reject: (reason: Error) => void = () => {};
  #over = false;
  #decision: Decision | undefined;
  #renewedAt = Date.now();

  constructor(
    readonly run: ClaimedRun,
    private readonly services: Services,
  ) {
    this.interrupted = new Promise((_, reject) => (this.#reject = reject));
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  /** Resolves when the handler has succeeded, and rejects with what else ended the attempt. */
  async perform(runner: Runner): Promise<void> {
    const { timeoutMs } = runner;
    const steps = new Steps(this.services, this, runner);
    const timer = setTimeout(
      () => this.interrupt(new InboxError("handler_timeout", `The handler timed out after ${timeoutMs} ms.`)),
      timeoutMs,
    );
    try {
      await Promise.race([this.interrupted, scope.run(this.run, () => this.#execute(runner, steps))]);
    } catch (error) {
      await waitAtMost(WIND_DOWN_MS, steps.started.allEnded());
      throw error;
    } finally {
      this.#over = true;
      clearTimeout(timer);
    }
  }

  /** Ends the attempt now. The handler's code may go on, but can start no further step. */
  interrupt(reason: Error): void {
    if (this.#over) return;
    this.#over = true;
    this.#reject(reason);
    this.#controller.abort(reason);
  }

  /** The decision is remembered as well as thrown, so that a handler's own `catch` cannot undo it. */
  decide(decision: Decision): never {
    throw (this.#decision ??= decision);
  }

  giveUp(error: Error): void {
    const { db, monitor } = this.services;
    if (!this.#over) return this.interrupt(new Decision("giveUp", error.message));
    endAsDead(db, this.run, describeError(error)).catch((failure: unknown) => reportStoreFailure(monitor, failure));
    monitor.log.error({ handler: this.run.handler, run: this.run.id }, error.message);
  }

  assertNotEnded(): void {
    if (this.#over) throw new InboxError("attempt_ended", "This attempt has ended, and can start no further step.");
    if (this.#decision) throw this.#decision;
  }

  assertNotWaiting(): void {
    if (this.#decision?.kind === "wait" || this.#decision?.kind === "defer") throw this.#decision;
  }

  renewed(at: number): void {
    this.#renewedAt = at;
  }

  leaseUsed(): number {
    return (Date.now() - this.#renewedAt) / this.services.settings.leaseMs;
  }

  async #execute(runner: Runner, steps: Steps): Promise<void> {
    let finish = async (): Promise<void> => {};
    const control: AttemptControl = {
      decide: (decision) => this.decide(decision),
      whenFinished: (work) => (finish = work),
    };
    try {
      await runner.execute(this.run, this.#context(steps), control);
      await steps.started.finish();
    } catch (error) {
      // An effect that is under way gets recorded, or the retry would repeat it.
      await steps.started.allEnded();
      if (!this.#decision) throw error;
    }
    if (!this.#over && (this.#decision?.kind ?? "skip") === "skip") await finish();
    if (this.#decision) throw this.#decision;
    if (steps.lastFailure && !this.#over) this.#alertOnCaught(steps.lastFailure.error);
  }

  /** The run will read `done`, though its write is not there. */
  #alertOnCaught(error: unknown): void {
    const { handler, eventId, objectId } = this.run;
    const message = `"${handler}" caught the error of a transaction, so its run on ${objectId ?? eventId} is done without that write. Let the error through, or call skip(). Then use replay.`;
    this.services.monitor.alerts.raise({
      kind: "error_caught",
      message,
      handler,
      eventId: eventId ?? undefined,
      error,
    });
  }

  #context(steps: Steps): BaseContext {
    const { run } = this;
    const { monitor, reader } = this.services;
    let client: Stripe | undefined;
    return {
      attempt: run.attempts,
      account: run.account,
      get stripe() {
        return (client ??= reader.client(run.account));
      },
      signal: this.signal,
      log: withFields(monitor.log, { handler: run.handler, event: run.eventId, run: run.id }),
      step: steps.step.bind(steps),
      transaction: steps.transaction.bind(steps),
      skip: (reason) => this.decide(new Decision("skip", reason)),
      giveUp: (reason) => this.decide(new Decision("giveUp", reason)),
      retryLater: (ms) => {
        if (!isDelay(ms)) throw new InboxError("invalid_delay", "retryLater takes milliseconds, from 0 up to a year.");
        return this.decide(new Decision("retryLater", "The handler asked to be tried again later.", ms));
      },
    };
  }
}
