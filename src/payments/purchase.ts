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
  const [open, had] = [new Set<string>(), new Array<string>()];
  for (const { kind, causeId, followers, ...row } of earlier) {
    const { id, amount, currency, paidAt } = row;
    // Also of handlers that only other code has.
    for (const { type, state, handler } of causeId ? [] : await runsAbout(db, { kind, id, account }))
      if (type === "payment" && !endedWell(state)) open.add(handler);

    const rows = followers.map(({ handler }) => ({ ...row, handler }));
    const traces = rows.length > 0 ? await tracePayments(db, kind, account, rows) : [];
    for (const [index, follower] of followers.entries()) {
      const { queued, state, erased, history } = traces[index] ?? {};
      if (queued) had.push(id);
      if (state && !endedWell(state)) open.add(follower.handler);
      else if (!queued && !erased && !history) {
        const task = { followers: [{ ...unlessHistory(follower), paidAt }] };
        const shows = causeId ? undefined : { amount, currency, paidAt };
        await queueRefresh(services, { kind, id: causeId ?? id, account }, { ...task, shows });
        open.add(follower.handler);
      }
    }
  }

  const ids = [
    ...earlier.map(({ id }) => id),
    ...["payment_intent", "charge"].flatMap((field) => referenceAt(cause, field) ?? []),
  ];
  for (const { state, handler } of await eventRunsAbout(db, account, ids, MONEY_IN_EVENTS))
    if (!endedWell(state)) open.add(handler);
  if (open.size === 0) return had;
  const names = [...open].map((handler) => `"${handler}"`).join(" and ");
  const reason = `It waits for ${names} to finish with its purchase, ${earlier[0]?.id}.`;
  return decide(waiting(run, { for: "purchase", about: ids }, reason));
}
