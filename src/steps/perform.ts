import { setTimeout as sleep } from "node:timers/promises";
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
import { caughtFailure, reportCaught } from "./caught-failures.js";
import type { HandlerCode } from "./handler-code.js";
import { Steps } from "./steps.js";

/** How long an interrupted attempt keeps its run, for a step that is about to finish. */
const WIND_DOWN_MS = 1000;
/** How often a handler starts again within one attempt, after a transaction's conflict. Then the attempt fails. */
const RESTARTS = { alone: 8, inAll: 40 };

const CUT_SHORT =
  "An attempt caught the error of a step, a transaction or user(), went on to another step, and was cut short " +
  "(error_caught). If that step has done the work, dismiss this run. If not, retry: finished steps are not repeated.";

/** How many attempts of each inbox have succeeded. While others get through, a conflict is likely to pass. */
const successes = new WeakMap<Services, number>();

/** What the attempt gives every handler. Its type of run adds the rest. */
export type BaseContext = Omit<RunContext, "user">;

export interface AttemptControl {
  decide: Decide;
  /** Gives the user that the run has, or else the one that `find` gives. */
  user: <Found extends string | null>(find: () => Promise<Found>) => Promise<Found | string>;
  /** Lets no step or transaction start before `work` has succeeded. */
  beforeFirstStep: (work: () => Promise<void>) => void;
  /** Calls `work` once the handler and all its steps have succeeded, or with false once it has called `skip`. */
  whenFinished: (work: (done: boolean) => Promise<void>) => void;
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
  if (attempt.run.question === "error_caught") throw new Decision("ask", CUT_SHORT, 0, { question: "error_caught" });
  for (let restarts = 0, alone = 0; ; restarts++) {
    const before = successes.get(services);
    const mayRestart = restarts < RESTARTS.inAll && alone < RESTARTS.alone;
    const steps = new Steps(services, attempt, { ...performer, mayRestart });
    try {
      await Promise.race([attempt.interrupted, callAndFinish(services, performer, attempt, steps)]);
      return void successes.set(services, (successes.get(services) ?? 0) + 1);
    } catch (error) {
      await waitAtMost(WIND_DOWN_MS, steps.started.allEnded());
      if (!steps.restart || error !== steps.restart) throw error;
    }
    await Promise.race([attempt.interrupted, sleep(Math.min(25 * 2 ** restarts, 1000) * Math.random())]);
    if (successes.get(services) === before) alone++;
  }
}

async function callAndFinish(services: Services, { call }: Performer, attempt: Attempt, steps: Steps): Promise<void> {
  let finish = async (_done: boolean): Promise<void> => {};
  const control: AttemptControl = {
    decide: steps.decide,
    user: (find) => steps.user(find),
    beforeFirstStep: (work) => (steps.beforeFirst = work),
    whenFinished: (work) => (finish = work),
  };
  let thrown: { error: unknown } | undefined;
  try {
    await call(attempt.run, contextOf(services, attempt, steps), control);
    await steps.started.finish();
  } catch (error) {
    thrown = { error };
    // An effect that is under way gets recorded, or the retry would repeat it.
    await steps.started.allEnded();
  }
  if (attempt.over) return attempt.interrupted;

  const decision = attempt.decision ?? steps.restart;
  if (decision) thrown = { error: decision };
  // Any other decision says what is to become of the run, whatever has failed.
  if (!decision || decision.kind === "wait" || decision.kind === "defer") {
    const caught = caughtFailure(steps.started.failures, thrown);
    if (caught) throw reportCaught(services.monitor, attempt.run, caught);
  }
  if (!thrown || decision?.kind === "skip") await finish(!thrown);
  if (thrown) throw thrown.error;
}

function contextOf({ db, monitor, reader }: Services, { run, signal }: Attempt, steps: Steps): BaseContext {
  const { decide } = steps;
  let client: Stripe | undefined;
  return {
    attempt: run.attempts,
    livemode: db.livemode,
    account: run.account,
    get stripe() {
      return (client ??= reader.client(run.account));
    },
    signal,
    log: withFields(monitor.log, { handler: run.handler, event: run.eventId, run: run.id }),
    step: steps.step.bind(steps),
    transaction: steps.transaction.bind(steps),
    skip: steps.skip,
    giveUp: (reason) => decide(new Decision("giveUp", reason)),
    retryLater: (ms) => {
      if (!isDelay(ms)) throw new InboxError("invalid_delay", "retryLater takes milliseconds, from 0 up to a year.");
      return decide(new Decision("retryLater", "The handler asked to be tried again later.", ms));
    },
  };
}
