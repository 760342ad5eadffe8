import { setTimeout as sleep } from "node:timers/promises";
import type { ClaimedRun, FinishedStep } from "../queue/run.js";
import { asUuid } from "../util/text.js";
import type { HandlerCode } from "./handler-code.js";
import type { StepKey, StepRecord } from "./steps.sql.js";

/** Steps that run side by side are not asked for in one order, so a new one waits this long for the others. */
const WAIT_FOR_OTHERS_MS = 3000;

/** The steps that earlier attempts of a run have finished. */
export class FinishedSteps {
  readonly #notAskedFor: Set<FinishedStep>;

  constructor(
    private readonly run: ClaimedRun,
    private readonly code: HandlerCode,
  ) {
    this.#notAskedFor = new Set(run.steps);
  }

  askFor({ name, once }: StepKey): FinishedStep | undefined {
    const step = this.run.steps?.find((one) => (once ? one.once === asUuid(once) : !one.once && one.name === name));
    if (step) this.#notAskedFor.delete(step);
    return step;
  }

  /** For a handler that starts again within its attempt. */
  add({ name, once, code }: StepRecord, result: string | null): void {
    (this.run.steps ??= []).push({ name, once: once && asUuid(once), result, code, accepted: false });
  }

  /**
   * Why a new step must not start, if there is a reason: other code has finished a step that this code has not asked
   * for. The new one may be that step under another name, and would repeat its effect.
   */
  async whyNotToStart(name: string, signal: AbortSignal): Promise<string | undefined> {
    const moved =
      !this.run.stepsAccepted &&
      this.run.stepsOfOthers?.find((other) => other.name === name && this.code.mayHaveMoved(other));
    if (moved)
      return (
        `The steps have changed. Another version of "${moved.handler}" has finished "${name}" ` +
        "for this event or payment, and the step may have moved between the two handlers. " +
        "If it should run again, retry, and if not, dismiss."
      );

    const passedOver = (): FinishedStep | undefined =>
      [...this.#notAskedFor].find((step) => !step.accepted && this.code.hasChangedSince(step.code));
    for (const deadline = Date.now() + WAIT_FOR_OTHERS_MS; passedOver() && Date.now() < deadline;)
      await sleep(10, undefined, { signal });

    const step = passedOver();
    if (!step) return undefined;
    const earlier = step.name === null ? "a step with a once key" : `"${step.name}"`;
    return (
      `The steps have changed. An earlier attempt finished ${earlier}, and this code has reached "${name}" ` +
      `without asking for it. If that is its new name, deploy the old name and retry. If "${name}" should run, retry.`
    );
  }
}
