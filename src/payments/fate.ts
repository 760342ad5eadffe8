import type { Services } from "../app/services.js";
import { queueRefresh } from "../copy/queue.js";
import type { ClaimedRun } from "../queue/run.js";
import { isWhole } from "../routing/handler.js";
import { unlessHistory, type Follower } from "../routing/refreshes.js";
import type { PaymentKind } from "../stripe/payment-rules.js";
import { findStuck, handlingsOf, markBegun, markReturned, oweAgain, passOverRuns } from "./fate.sql.js";
import { mayBeForgotten } from "./forgotten.js";
import { repeatOf, sum } from "./movements.js";
import { objectsOfRecord, refreshCauses, type PaymentRecord } from "./record.js";
import { readPayment, storeMovements, type StoredPayment } from "./record.sql.js";

// What happens when a payment's money goes back before a handler has had the payment.

export const GONE_BACK = "The payment had gone back in full before any handler began.";
export const IN_DOUBT =
  "It has gone back in full before it was sent, so dismiss it, unless the inbox's database has been restored. Then " +
  "the application may have had it, and must learn that it went back.";
export const CAME_AGAIN = "It had gone back in full, and was skipped. Now its money has come again.";

/**
 * "untouched" if the payment has gone back in full before any `onPayment` handler began, and it keeps that answer.
 * "in doubt" if it has gone back, and that cannot be known. Otherwise null.
 */
export async function judgeReturn(
  services: Services,
  account: string | null,
  record: PaymentRecord,
): Promise<"untouched" | "in doubt" | null> {
  if (!hasGoneBack(record)) return null;
  if (await isReturnedInDoubt(services, account, record)) return "in doubt";
  const handlers = namesOf(wholeFollowers(services, record.kind, account));
  const objectIds = idsOf(objectsOfRecord(record));
  return (await markReturned(services.db, { account, id: record.id }, objectIds, handlers)) ? "untouched" : null;
}

/** Whether the payment has gone back in full, and a restore may have erased that a handler had begun. */
export async function isReturnedInDoubt(
  services: Services,
  account: string | null,
  record: PaymentRecord,
): Promise<boolean> {
  return hasGoneBack(record) && !record.fate && mayBeForgotten(services, account, record);
}

/**
 * Skips the stuck runs of such a payment. If its money has come again, it queues the skipped runs anew, and they ask.
 */
export async function followFate(services: Services, account: string | null, record: PaymentRecord): Promise<void> {
  const { db } = services;
  const { id, kind, fate } = record;
  const followers = wholeFollowers(services, kind, account);
  if (fate === "begun" || followers.length === 0) return;
  if (hasGoneBack(record)) {
    const stuck = await findStuck(db, idsOf(objectsOfRecord(record)), namesOf(followers));
    if (stuck.length > 0 && (await judgeReturn(services, account, record)) === "untouched")
      await passOverRuns(db, stuck, id, GONE_BACK);
  } else if (fate === "returned") {
    await oweAgain(db, { account, id }, namesOf(followers), objectsOfRecord(record));
    await queueRefresh(services, { kind, id, account }, { followers });
  }
}

/**
 * For a run that has handled a payment which has movements. After a backfill or a replay, those may have come first.
 * What was passed over runs again. A handler that has acted gets a movement of nothing, which tells it the share.
 */
export async function followWithMovements(services: Services, run: ClaimedRun, record: PaymentRecord): Promise<void> {
  const { db, registry, monitor } = services;
  const { account } = run;
  const key = { account, id: record.id };
  if (isWhole(registry.handlers.get(run.names?.[0] ?? run.handler))) await markBegun(db, key);
  const isFirst = !(await handlingsOf(db, idsOf(objectsOfRecord(record)))).some(({ acted }) => acted);
  const early = (await handlingsOf(db, idsOf(record.movements))).filter(({ acted }) => acted);
  const takers = namesOf(wholeFollowers(services, "refund", account));
  const owed = await oweAgain(db, key, takers);

  if (early.length > 0 && takers.length > 0) await addRepeat(services, account, record);
  await refreshCauses(services, account, record.movements, (follower) =>
    follower.whole && (isFirst || owed.includes(follower.handler)) ? follower : unlessHistory(follower),
  );
  for (const { id, handler } of early) {
    if (!isFirst && isWhole(registry.handlers.get(handler))) continue;
    const message =
      `"${run.handler}" has now handled ${run.objectId}, whose money had already gone back. "${handler}" ran for ` +
      `${id} before that, and may have found nothing to take back. Check it with \`stripe-inbox show ${id}\`.`;
    monitor.alerts.raise({ kind: "refunded_first", handler, message }, id);
  }
}

async function addRepeat({ db }: Services, account: string | null, { id }: StoredPayment): Promise<void> {
  for (;;) {
    const payment = await readPayment(db, account, id);
    const last = payment?.movements.at(-1);
    if (!payment || !last) return;
    if (await storeMovements(db, account, payment, [repeatOf(payment.movements, last, last.cause)])) return;
  }
}

/** Money that has paid for several things cannot be said to have gone back for this one. */
function hasGoneBack({ total, movements }: StoredPayment): boolean {
  return total > 0 && sum(movements, "amount") >= total && !movements.some(({ shared }) => shared);
}

function wholeFollowers({ registry }: Services, kind: PaymentKind, account: string | null): Follower[] {
  return registry.paymentFollowers(kind, account).filter(({ whole }) => whole);
}

function namesOf(followers: Follower[]): string[] {
  return followers.map(({ handler }) => handler);
}

export function idsOf(all: { id: string }[]): string[] {
  return all.map(({ id }) => id);
}
