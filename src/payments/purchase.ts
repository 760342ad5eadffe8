import type { Services } from "../app/services.js";
import { PaymentLinks, type Bought } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { eventRunsAbout, runsAbout } from "../copy/runs.sql.js";
import { referenceAt } from "../events/envelope.js";
import type { Decide } from "../queue/attempt.js";
import { Decision, waiting } from "../queue/outcomes.js";
import { endedWell, type ClaimedRun } from "../queue/run.js";
import { unlessHistory, type Target } from "../routing/refreshes.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  moneyOf,
  paidAtOf,
  PAYMENT_KINDS,
  PAYMENT_RULES,
} from "../stripe/payment-rules.js";
import type { JsonObject } from "../util/json.js";
import { finishedMoneyBack, tracePayments } from "./payments.sql.js";
import { paymentRow } from "./rows.js";

/**
 * The purchase that a refund or dispute takes money back from. The run waits until that purchase's runs have ended
 * well, and queues those whose event has not come.
 */
export async function awaitPurchase(
  services: Services,
  run: ClaimedRun,
  object: JsonObject,
  signal: AbortSignal,
  decide: Decide,
): Promise<JsonObject> {
  const { account } = run;
  const links = new PaymentLinks(services, { account, patienceMs: 30_000, signal });
  const bought = await links.boughtBy(object);
  const [first] = bought;
  const purchase = first && (await paidObject(links, first));
  if (!purchase) return decide(new Decision("giveUp", `Stripe has no payment for ${run.objectId}.`));

  const all = [...bought, ...(await links.signUpOf(purchase))];
  const open: string[] = [];
  for (const one of all) open.push(...(await unfinishedHandlers(services, links, { ...one, account }, object)));
  const ids = [
    ...all.map(({ id }) => id),
    ...["payment_intent", "charge"].flatMap((field) => referenceAt(object, field) ?? []),
  ];
  const eventRuns = await eventRunsAbout(services.db, account, ids, MONEY_IN_EVENTS);
  open.push(...eventRuns.filter(({ state }) => !endedWell(state)).map(({ handler }) => handler));

  if (open.length === 0) return purchase;
  const names = [...new Set(open)].map((handler) => `"${handler}"`).join(" and ");
  return decide(
    waiting(run, { for: "purchase", about: ids }, `It waits for ${names} to finish with its purchase, ${first.id}.`),
  );
}

const MONEY_IN_EVENTS = PAYMENT_KINDS.filter((kind) => PAYMENT_RULES[kind].direction === "in").flatMap(
  eventsAboutPayment,
);

/** A copy that is not paid may only be late. */
async function paidObject(links: PaymentLinks, { kind, id }: Bought): Promise<JsonObject | null> {
  const object = await links.object(kind, id);
  return object && isPaymentKind(kind) && !PAYMENT_RULES[kind].isPaid(object) ? links.object(kind, id, true) : object;
}

async function unfinishedHandlers(
  services: Services,
  links: PaymentLinks,
  target: Target,
  moneyBack: JsonObject,
): Promise<string[]> {
  const { db, registry } = services;
  const { kind, account } = target;
  if (!isPaymentKind(kind)) return [];

  // Also of handlers that only other code has.
  const unfinished = (await runsAbout(db, target))
    .filter(({ type, state }) => type === "payment" && !endedWell(state))
    .map(({ handler }) => handler);
  const followers = registry.paymentFollowers(kind, account);
  const purchase = followers.length > 0 && (await paidObject(links, target));
  if (!purchase || !PAYMENT_RULES[kind].isPaid(purchase)) return unfinished;

  const rows = followers.map(({ handler }) => paymentRow(handler, kind, purchase));
  const traces = await tracePayments(db, kind, account, rows);
  for (const [index, follower] of followers.entries()) {
    const { queued, state, erased } = traces[index] ?? {};
    if (state && !endedWell(state)) unfinished.push(follower.handler);
    if (queued || state || erased) continue;

    const chargeId = referenceAt(moneyBack, "charge");
    const paidAt = Math.max(paidAtOf(purchase), paidAtOf(chargeId && (await links.object("charge", chargeId))));
    const [again] = await tracePayments(db, kind, account, [
      { ...paymentRow(follower.handler, kind, purchase), paidAt },
    ]);
    if (again?.history) continue;
    const shows = { ...moneyOf(kind, purchase), paidAt };
    await queueRefresh(services, target, { followers: [{ ...unlessHistory(follower), paidAt }], shows });
    unfinished.push(follower.handler);
  }
  return unfinished;
}

/** A backfill or a replay can handle a purchase after its refund, which then found nothing to take back. */
export async function alertIfRefundedFirst(
  { db, monitor }: Services,
  run: ClaimedRun,
  purchaseId: string,
): Promise<void> {
  if (run.eventId !== null && !run.task?.replayed) return;
  for (const { id, handler } of await finishedMoneyBack(db, purchaseId, run.customerId)) {
    const message =
      `"${run.handler}" has now handled ${purchaseId}, whose money had already gone back. "${handler}" ran for ` +
      `${id} before that, and may have found nothing to take back. Check it with \`stripe-inbox show ${id}\`.`;
    monitor.alerts.raise({ kind: "refunded_first", handler, message }, id);
  }
}
