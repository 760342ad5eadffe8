import type { Follower } from "../handlers/handler.js";
import { REFRESH, type Target } from "../handlers/refreshes.js";
import { alertIfRefundedFirst, awaitPurchase } from "../payments/purchase.js";
import { PAYMENT_RULES } from "../payments/rules.js";
import { userFinder } from "../payments/user.js";
import type { Runner } from "../run/attempt.js";
import { waiting, type Decision } from "../run/outcomes.js";
import type { Services } from "../services.js";
import { noteFinishedWith, readPrevious } from "../store/finished-states.js";
import { hasExpansions, readCopy } from "../store/objects.js";
import { runsAbout } from "../store/refreshes.js";
import { endedWell, type ClaimedRun } from "../store/runs.js";
import type { Kind, ObjectOf } from "../stripe/kinds.js";
import { asTyped } from "../stripe/objects.js";
import { at } from "../util/json.js";
import { objectsOf } from "./objects.js";
import { queueRefresh } from "./queue.js";

export function executeFollower(services: Services, handler: Follower): Runner["execute"] {
  const userFor = userFinder(services);
  return async (run, base, { decide, whenFinished }) => {
    const target = { kind: handler.kind, id: run.objectId ?? "", account: run.account };
    const copy = (await readCopy(services.db, target)) ?? base.giveUp("The copy of its object is gone.");
    const { data, deleted } = copy;
    // A retry must not bring old state back.
    if (handler.trigger === "change" && (copy.queuedVersions[run.handler] ?? 0) > (run.task?.version ?? 0))
      base.skip("A newer run has taken its place.");
    if (!hasExpansions(copy, services.settings.expand[handler.kind] ?? []))
      decide(await waitForExpansions(services, run, target));

    const moneyBack = handler.trigger === "payment" && PAYMENT_RULES[handler.kind].direction === "back";
    if (moneyBack && !run.steps && !PAYMENT_RULES[handler.kind].isPaid(data))
      base.skip(`Its status has become "${String(data.status)}" while the run waited.`);
    const purchase = moneyBack && (await awaitPurchase(services, run, data, base.signal, decide));
    const context = Object.assign(base, {
      objects: objectsOf(services, run.account),
      user: await userFor(run, base, decide, async () => data),
    });
    if (handler.trigger === "payment") {
      if (!moneyBack) whenFinished(() => alertIfRefundedFirst(services, run, target.id));
      const lineItems = handler.kind === "checkout.session" && { lineItems: at(data, "line_items", "data") ?? [] };
      return handler.handle(
        Object.assign(context, { [PAYMENT_RULES[handler.kind].name]: data }, lineItems, purchase && { purchase }),
      );
    }

    const previous = await readPrevious<ObjectOf[Kind]>(services.db, run, target);
    const change = { object: asTyped<ObjectOf[Kind]>(structuredClone(data)), previous, deleted };
    whenFinished(() => noteFinishedWith(services.db, run, target, data));
    return handler.handle(Object.assign(context, change));
  };
}

/** The copy was written by code that expands less, as old code does during a deploy. */
async function waitForExpansions(services: Services, run: ClaimedRun, target: Target): Promise<Decision> {
  const refreshing = (await runsAbout(services.db, target)).some(
    ({ handler, state }) => handler === REFRESH && !endedWell(state),
  );
  const follows = services.registry
    .follows(target.kind, target.account)
    .filter(({ handler }) => handler === run.handler);
  if (!refreshing) await queueRefresh(services, target, { follows });
  return waiting(
    run,
    { for: "refresh", about: [target.id] },
    "It waits for a copy that has the fields in the expand option.",
  );
}
