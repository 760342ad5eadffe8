import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { readEnvelope } from "../events/envelope.js";
import { objectsOfPayment } from "../payments/same-payment.js";
import { Decision, waiting } from "../queue/outcomes.js";
import { queueMissingRuns } from "../queue/queue.sql.js";
import type { ClaimedRun, NewRun } from "../queue/run.js";
import { followerOf, followsCopy, kindsOf, type Handler } from "../routing/handler.js";
import { goesIn } from "../routing/on-payment.js";
import { runsFor } from "../routing/runs-for-event.js";
import { isKind } from "../stripe/kinds.js";
import { paymentShownBy, showsMoneyMoved } from "../stripe/payment-rules.js";
import { findSuccessor, reopenTakenOver } from "./renames.sql.js";
import { moneyOf, objectOfRun } from "./same-work.js";

/**
 * For a waiting run from when the handler was of another kind. The handler gets a run of today's kind, which goes on
 * with this one's steps. Says how this one ends.
 */
export async function handOver(
  services: Services,
  [name, handler]: [string, Handler],
  run: ClaimedRun,
  signal: AbortSignal,
): Promise<Decision> {
  const { db, registry, newRuns } = services;
  const envelope = readEnvelope(run.body ?? "");
  const handedOver = new Decision("skip", `It has been handed over to "${name}".`, 0, { skippedBy: "other_name" });
  if (handler.trigger === "subscriber" && (envelope?.kind ?? run.kind) === "subscription") {
    const followers = registry.followersToRun("subscription", run.account, [name]);
    await queueRefresh(services, { kind: "subscription", id: run.objectId ?? "", account: run.account }, { followers });
    return handedOver;
  }
  const runs = await refreshesFor(services, [name, handler], run, signal);
  if (envelope && runs.length === 0)
    runs.push(...runsFor(registry, envelope, run.body ?? "", (route) => route.handler === name));
  const notTaken = new Decision("giveUp", `"${name}" does not take this any more. Do it by hand, and dismiss it.`);
  if (runs.length === 0) return notTaken;

  const search = {
    handler: name,
    ourKeys: registry.set.routeKeys,
    objectIds: runs.flatMap(({ objectId }) => objectId ?? []),
  };
  if (run.waitsFor !== "refresh") {
    await queueMissingRuns(db, [{ seq: run.eventSeq, runs }]);
    await reopenTakenOver(db, run.eventSeq, search);
    newRuns.ring();
  }
  if (handler.trigger === "event") return handedOver;

  // Only the refresh can tell whether the handler takes the object. One that is not paid yet gets its run when it is.
  const { refreshing, found } = await findSuccessor(db, run, search);
  if (found) return handedOver;
  if (refreshing)
    return waiting(run, { for: "refresh", about: search.objectIds }, `It is being handed over to "${name}".`);
  return envelope && moneyOf(run) && !showsMoneyMoved(envelope) ? handedOver : notTaken;
}

/** Of the run's own object or, for a payment, of whichever of its objects the handler follows. */
async function refreshesFor(
  services: Services,
  [name, handler]: [string, Handler],
  run: ClaimedRun,
  signal: AbortSignal,
): Promise<NewRun[]> {
  const { account } = run;
  if (!followsCopy(handler) || !services.registry.takes(name, account)) return [];
  const kinds = kindsOf(handler);
  const links = new PaymentLinks(services, { account, patienceMs: 30_000, signal });
  const known = await objectOfRun(services, run);
  const object = isKind(known?.object) ? await links.object(known.object, String(known.id)) : null;
  const isPayment = moneyOf(run) === "in" && handler.trigger === "payment" && goesIn(handler);
  const all = object && isPayment ? await objectsOfPayment(links, object) : [];
  if (object && isKind(object.object)) all.push({ kind: object.object, id: String(object.id) });
  const isAtHand = kinds.length === 1 && object?.object === kinds[0];
  const targets = new Map(
    all
      .filter(({ kind, id }) => kinds.includes(kind) && (!isAtHand || id === object?.id))
      .map(({ kind, id }) => [id, kind]),
  );
  const envelope = isPayment && readEnvelope(run.body ?? "");
  const task = { followers: [followerOf(name, handler)], shows: envelope ? paymentShownBy(envelope) : undefined };
  return [...targets].map(([id, kind]) => services.registry.refreshRun({ kind, id, account }, task));
}
