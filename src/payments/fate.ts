import type { Services } from "../app/services.js";
import { queueRefresh } from "../copy/queue.js";
import type { ClaimedRun } from "../queue/run.js";
import { isWhole } from "../routing/handler.js";
import { unlessHistory } from "../routing/refreshes.js";
import { kindsGoing } from "../stripe/payment-rules.js";
import { handlingsOf, markBegun, markReturned, oweAgain } from "./fate.sql.js";
import { repeatOf, sum } from "./movements.js";
import { objectsOfRecord, refreshCauses, type PaymentRecord } from "./record.js";
import { readPayment, storeMovements, type StoredPayment } from "./record.sql.js";

// What happens when a payment's money goes back before a handler has had the payment.

export const GONE_BACK = "The payment had gone back in full before any handler began.";

/** Whether the payment has gone back in full before any `onPayment` handler began. It keeps that answer. */
export async function isReturnedUntouched(
  { db, registry }: Services,
  account: string | null,
  record: PaymentRecord,
): Promise<boolean> {
  if (!hasGoneBack(record)) return false;
  const handlers = registry
    .paymentFollowers(record.kind, account)
    .flatMap(({ handler, whole }) => (whole ? handler : []));
  const objectIds = objectsOfRecord(record).map(({ id }) => id);
  return markReturned(db, { account, id: record.id }, objectIds, handlers);
}

/** Queues the skipped runs of such a payment again, if its money has come again. They then ask. */
export async function askIfItCameAgain(
  services: Services,
  account: string | null,
  record: PaymentRecord,
): Promise<void> {
  if (record.fate !== "returned" || hasGoneBack(record)) return;
  const { id, kind } = record;
  if ((await oweAgain(services.db, { account, id }, [kind], objectsOfRecord(record))).length === 0) return;
  const followers = services.registry.paymentFollowers(kind, account).filter(({ whole }) => whole);
  await queueRefresh(services, { kind, id, account }, { followers });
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
  const [ofPayment, ofMovements] = await Promise.all(
    [objectsOfRecord(record), record.movements].map((all) =>
      handlingsOf(
        db,
        all.map(({ id }) => id),
      ),
    ),
  );
  const isFirst = !ofPayment?.some(({ acted }) => acted);
  const early = ofMovements?.filter(({ acted }) => acted) ?? [];
  const owed = await oweAgain(db, key, kindsGoing("back"));

  if (early.length > 0 && registry.paymentFollowers("refund", account).some(({ whole }) => whole))
    await addRepeat(services, account, record);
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
