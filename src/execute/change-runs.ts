import type { Services } from "../app/services.js";
import { noteFinishedWith, readPrevious } from "../copy/finished-states.sql.js";
import { objectsOf } from "../copy/objects.js";
import type { StoredCopy } from "../copy/objects.sql.js";
import { queuedVersionOf } from "../copy/verify.js";
import { userFinder } from "../payments/user.js";
import type { Decide } from "../queue/attempt.js";
import { Decision } from "../queue/outcomes.js";
import type { ClaimedRun } from "../queue/run.js";
import type { Handler } from "../routing/handler.js";
import type { ChangeHandler } from "../routing/on-change.js";
import type { CallHandler } from "../steps/perform.js";
import type { Kind, ObjectOf } from "../stripe/kinds.js";
import { asTyped } from "../stripe/objects.js";
import { copyForRun } from "./copy-for-run.js";

export function callChangeHandler(services: Services, name: string, handler: ChangeHandler): CallHandler {
  const userFor = userFinder(services);
  return async (run, context, control) => {
    const { decide, whenFinished } = control;
    const { target, copy } = await copyForRun(services, name, run, decide);
    const { data, deleted } = copy;
    goOnWithNewest(run, copy, [name, handler], decide);

    const user = await userFor(run, context, control, async () => data);
    const previous = await readPrevious<ObjectOf[Kind]>(services.db, run, target);
    const object = asTyped<ObjectOf[Kind]>(structuredClone(data));
    whenFinished(() => noteFinishedWith(services.db, run, target, data));
    return handler.handle(
      Object.assign(context, { objects: objectsOf(services, run.account), user, object, previous, deleted }),
    );
  };
}

export function goOnWithNewest(
  run: ClaimedRun,
  copy: StoredCopy,
  [name, handler]: [string, Handler],
  decide: Decide,
): void {
  // A retry must not bring old state back.
  if ((queuedVersionOf(copy, name, handler) ?? 0) > Number(run.task?.version))
    decide(new Decision("skip", "A newer run has taken its place.", 0, { skippedBy: "newer_run" }));
  // The copy can move on between two attempts, and an idempotency key never stands for two states.
  if (run.task?.fingerprint) run.task.fingerprint = copy.fingerprint;
}
