import type Stripe from "stripe";
import type { Services } from "../app/services.js";
import { withFields } from "../monitor/logger.js";
import type { Attempt, Decide } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import { isDelay } from "../queue/retry.js";
import type { ClaimedRun } from "../queue/run.js";
import type { RunContext } from "../routing/context.js";
import { waitAtMost } from "../util/async.js";
import { InboxError } from "../util/errors.js";
import type { HandlerCode } from "./handler-code.js";
import { Steps } from "./steps.js";

/** How long an interrupted attempt keeps its run, for a step that is about to finish. */
const WIND_DOWN_MS = 1000;

/** What the attempt gives every handler. Its type of run adds the rest. */
export type BaseContext = Omit<RunContext, "user">;

export interface AttemptControl {
  decide: Decide;
  /** Calls `work` once the handler and all its steps have succeeded, or it has called `skip`. */
  whenFinished: (work: () => Promise<void>) => void;
}

/** Gets ready what one type of run needs, and calls the user's handler. */
export type CallHandler = (run: ClaimedRun, context: BaseContext, control: AttemptControl) => unknown;

export interface Performer {
  call: CallHandler;
  code: HandlerCode;
  timeoutMs: number;
}

/** One attempt of a user's handler. It resolves once the handler and all its steps have succeeded. */
export async function performHandler(services: Services, performer: Performer, attempt: Attempt): Promise<void> {
  const steps = new Steps(services, attempt, performer);
  try {
    await Promise.race([attempt.interrupted, callAndFinish(services, performer, attempt, steps)]);
  } catch (error) {
    await waitAtMost(WIND_DOWN_MS, steps.started.allEnded());
    throw error;
  }
}

async function callAndFinish(services: Services, { call }: Performer, attempt: Attempt, steps: Steps): Promise<void> {
  let finish = async (): Promise<void> => {};
  const control: AttemptControl = { decide: attempt.decide, whenFinished: (work) => (finish = work) };
  try {
    await call(attempt.run, contextOf(services, attempt, steps), control);
    await steps.started.finish();
  } catch (error) {
    // An effect that is under way gets recorded, or the retry would repeat it.
    await steps.started.allEnded();
    if (!attempt.decision) throw error;
  }
  if (!attempt.over && (attempt.decision?.kind ?? "skip") === "skip") await finish();
  if (attempt.decision) throw attempt.decision;
  if (steps.lastFailure && !attempt.over) alertOnCaught(services, attempt.run, steps.lastFailure.error);
}

/** The run will read `done`, though its write is not there. */
function alertOnCaught({ monitor }: Services, { handler, eventId, objectId }: ClaimedRun, error: unknown): void {
  const message = `"${handler}" caught the error of a transaction, so its run on ${objectId ?? eventId} is done without that write. Let the error through, or call skip(). Then use replay.`;
  monitor.alerts.raise({ kind: "error_caught", message, handler, eventId: eventId ?? undefined, error });
}

function contextOf({ monitor, reader }: Services, { run, signal, decide }: Attempt, steps: Steps): BaseContext {
  let client: Stripe | undefined;
  return {
    attempt: run.attempts,
    account: run.account,
    get stripe() {
      return (client ??= reader.client(run.account));
    },
    signal,
    log: withFields(monitor.log, { handler: run.handler, event: run.eventId, run: run.id }),
    step: steps.step.bind(steps),
    transaction: steps.transaction.bind(steps),
    skip: (reason) => decide(new Decision("skip", reason)),
    giveUp: (reason) => decide(new Decision("giveUp", reason)),
    retryLater: (ms) => {
      if (!isDelay(ms)) throw new InboxError("invalid_delay", "retryLater takes milliseconds, from 0 up to a year.");
      return decide(new Decision("retryLater", "The handler asked to be tried again later.", ms));
    },
  };
}
