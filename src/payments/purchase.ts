import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { eventRunsAbout, runsAbout } from "../copy/runs.sql.js";
import { referenceAt } from "../events/envelope.js";
import type { Decide } from "../queue/attempt.js";
import { waiting } from "../queue/outcomes.js";
import { endedWell, type ClaimedRun } from "../queue/run.js";
import { unlessHistory, type Follower } from "../routing/refreshes.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  kindsGoing,
  moneyOf,
  paidAtOf,
  PAYMENT_RULES,
  type PaymentKind,
} from "../stripe/payment-rules.js";
import { at, textAt, type JsonObject } from "../util/json.js";
import { tracePayments, type PaymentRow } from "./payments.sql.js";
import { intentIdsOfRecord, objectsOfRecord, type PaymentRecord } from "./record.js";
import { paymentRow } from "./rows.js";

const MONEY_IN_EVENTS = kindsGoing("in").flatMap(eventsAboutPayment);

/** What must have been handled before a run for money that goes back: a payment's object, or an earlier movement. */
export interface Earlier extends Omit<PaymentRow, "handler"> {
  kind: PaymentKind;
  /** Of a movement. */
  causeId?: string;
  /** The handlers that are owed it, unless it is history. */
  followers: Follower[];
}

export function purchaseOfRecord({ registry }: Services, account: string | null, record: PaymentRecord): Earlier[] {
  const { amount, currency, paidAt, data } = record;
  const paymentIntentId = intentIdsOfRecord(record).at(-1) ?? null;
  return objectsOfRecord(record).map(({ kind, id }) => {
    const isPaid = id === record.id || PAYMENT_RULES[kind].isPaid(Object(at(data, PAYMENT_RULES[kind].name)));
    const followers = registry
      .paymentFollowers(kind, account)
      .filter(({ whole }) => isPaid && (!whole || id === record.id));
    return { kind, id, followers, customerId: textAt(data, "customerId"), paymentIntentId, amount, currency, paidAt };
  });
}

/** The same for a payment that has no record, with its objects. */
export async function purchaseOfCause(
  { registry }: Services,
  links: PaymentLinks,
  cause: JsonObject,
): Promise<(Earlier & { object: JsonObject })[]> {
  const bought = await links.boughtBy(cause);
  const all: (Earlier & { object: JsonObject })[] = [];
  for (const { kind, id } of bought) {
    const object = await links.object(kind, id, true);
    if (!object || !isPaymentKind(kind)) continue;
    if (all.length === 0) bought.push(...(await links.signUpOf(object)));
    const isPaid = PAYMENT_RULES[kind].isPaid(object);
    const followers = registry.paymentFollowers(kind, links.account).filter(({ whole }) => isPaid && !whole);
    all.push({
      ...paymentRow("", kind, object),
      ...moneyOf(kind, object),
      paidAt: paidAtOf(object),
      kind,
      followers,
      object,
    });
  }
  return all;
}

/**
 * Lets the run wait until all that is earlier has ended well, and queues the runs whose event has not come. Resolves
 * to the ids of what any of its followers has had.
 */
export async function awaitEarlier(
  services: Services,
  run: ClaimedRun,
  cause: JsonObject,
  earlier: Earlier[],
  decide: Decide,
): Promise<string[]> {
  const { db } = services;
  const { account } = run;
  const [open, had, unfinished] = [new Set<string>(), new Array<string>(), new Set<string>()];
  const purchase = earlier.filter(({ causeId }) => !causeId);
  // Also of handlers that only other code has.
  for (const { kind, id } of purchase)
    for (const { type, state, handler } of await runsAbout(db, { kind, id, account }))
      if (type === "payment" && !endedWell(state)) open.add(handler);

  const allOwed = earlier.flatMap(({ followers, ...one }) => followers.map((follower) => ({ ...one, follower })));
  for (const kind of new Set(allOwed.map((one) => one.kind))) {
    const owed = allOwed.filter((one) => one.kind === kind);
    const rows = owed.map((one) => ({ ...one, handler: one.follower.handler }));
    const traces = await tracePayments(db, kind, account, rows);
    for (const [index, { id, causeId, amount, currency, paidAt, follower }] of owed.entries()) {
      const { queued, state, erased, history } = traces[index] ?? {};
      if (queued) had.push(id);
      if (!state || endedWell(state)) {
        if (queued || erased || history) continue;
        const task = { followers: [{ ...unlessHistory(follower), paidAt }] };
        const shows = causeId ? undefined : { amount, currency, paidAt };
        await queueRefresh(services, { kind, id: causeId ?? id, account }, { ...task, shows });
      }
      open.add(follower.handler);
      unfinished.add(id);
    }
  }

  const ids = [
    ...purchase.map(({ id }) => id),
    ...["payment_intent", "charge"].flatMap((field) => referenceAt(cause, field) ?? []),
  ];
  for (const { state, handler } of await eventRunsAbout(db, account, ids, MONEY_IN_EVENTS))
    if (!endedWell(state)) open.add(handler);
  if (open.size === 0) return had;
  const names = [...open].map((handler) => `"${handler}"`).join(" and ");
  const reason = `It waits for ${names} to finish with its purchase, ${earlier[0]?.id}.`;
  // Each movement waits for the one before. If the end of any woke all, many refunds would take their number squared.
  const last = earlier.findLast(({ id, causeId }) => causeId && unfinished.has(id));
  const about = last?.causeId ? [...ids, last.id, last.causeId] : ids;
  return decide(waiting(run, { for: "purchase", about }, reason));
}
