import type { Follower } from "../routing/handler.js";
import { REFRESH, type Target } from "../routing/refreshes.js";
import { alertIfRefundedFirst, awaitPurchase } from "../payments/purchase.js";
import { PAYMENT_RULES } from "../stripe/payment-rules.js";
import { userFinder } from "../payments/user.js";
import type { CallHandler } from "../steps/perform.js";
import { waiting, type Decision } from "../queue/outcomes.js";
import type { Services } from "../app/services.js";
import { noteFinishedWith, readPrevious } from "../copy/finished-states.sql.js";
import { hasExpansions, readCopy } from "../copy/objects.sql.js";
import { runsAbout } from "../copy/runs.sql.js";
import { endedWell, type ClaimedRun } from "../queue/run.js";
import type { Kind, ObjectOf } from "../stripe/kinds.js";
import { asTyped } from "../stripe/objects.js";
import { at } from "../util/json.js";
import { objectsOf } from "../copy/objects.js";
import { queueRefresh } from "../copy/queue.js";

export function executeFollower(services: Services, handler: Follower): CallHandler {
  const userFor = userFinder(services);
  return async (run, base, control) => {
    const { decide, whenFinished } = control;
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
      user: await userFor(run, base, control, async () => data),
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
