import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import type { PaymentRun } from "../copy/write.sql.js";
import { fingerprintOf } from "../copy/writes.js";
import { paymentOf, referenceAt } from "../events/envelope.js";
import { isWhole } from "../routing/handler.js";
import type { Follower } from "../routing/refreshes.js";
import { isPaymentKind, moneyOf, paidAtOf, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { isForbidden } from "../stripe/refusals.js";
import { codeOf } from "../util/errors.js";
import { textAt, type JsonObject } from "../util/json.js";
import { followFate } from "./fate.js";
import { PaymentFinder } from "./find.js";
import { takenBackBy } from "./movements.js";
import { noticeReversal } from "./notices.js";
import { intentIdsOfRecord, objectsOfRecord, recordPayment, type PaymentRecord } from "./record.js";
import { noteUnderWay, readPayment, readPaymentOfCause, type StoredPayment } from "./record.sql.js";

export type Recorded = Awaited<ReturnType<typeof recordPayment>> | { unreadable: unknown };

/**
 * Records the payment of an object that has just been read, and gives the runs that its payment handlers may be owed.
 * With `trustsRecord`, an object that is on record as it is now costs no further read.
 */
export async function paymentRuns(
  services: Services,
  links: PaymentLinks,
  object: JsonObject,
  all: Follower[],
  trustsRecord = false,
): Promise<PaymentRun[] | "undecided"> {
  const [kind, id] = [object.object, String(object.id)];
  if (!isPaymentKind(kind)) return [];
  const { direction, isPaid } = PAYMENT_RULES[kind];
  const followers = all
    .filter(({ type }) => type === "payment")
    .map((one) => (direction === "back" && hasBecomeWhole(services, one) ? { ...one, whole: true } : one));
  const isCompared = direction === "back" && services.registry.compares(kind, links.account);
  if ((followers.length === 0 && !isCompared) || (direction === "in" && !isPaid(object))) return [];
  if (direction === "back" && !isPaid(object)) await noticeReversal(services, links.account, kind, object);

  const stored = trustsRecord ? await recordOf(services, links.account, kind, object) : null;
  const forWhole = followers.some(({ whole }) => whole);
  const record = stored?.data
    ? { ...stored, data: stored.data }
    : forWhole || followers.length === 0
      ? await recordPayment(services, links, kind, object, forWhole)
      : await tryToRecord(services, links, kind, object);
  if (record === "undecided") return record;
  if (isRecord(record)) {
    if (direction === "back") await followFate(services, links.account, record);
    return followers.flatMap((follower) => runsOfRecord(follower, kind, object, record));
  }

  if (!isPaid(object)) return [];
  if (direction === "back" && record === "under way") {
    await noteUnderWay(services.db, links.account, kind, id);
    return [];
  }
  const hasRun = await countsWithoutRecord(services, links, kind, object, record);
  if (hasRun === "undecided") return hasRun;
  const money = { ...moneyOf(kind, object), paymentIntentId: paymentOf(kind, object) };
  return followers.flatMap((follower) =>
    hasRun && (!follower.whole || direction === "back")
      ? { ...follower, ...money, time: follower.paidAt ?? paidAtOf(object) }
      : [],
  );
}

/** The stored payment, if this invoice or cause has nothing to add to it. Several events report each of them. */
async function recordOf(
  { db }: Services,
  account: string | null,
  kind: PaymentKind,
  object: JsonObject,
): Promise<StoredPayment | null> {
  const id = String(object.id);
  if (kind === "invoice") {
    const stored = await readPayment(db, account, id);
    // The attempt that stored the record may have failed before it had found the movements.
    return stored?.revision === 0 && stored.data?.mayHaveMovements ? null : stored;
  }
  const stored = PAYMENT_RULES[kind].direction === "back" ? await readPaymentOfCause(db, account, id) : null;
  const compared = stored?.movements.findLast(({ causeId }) => causeId === id)?.cause;
  return compared && fingerprintOf(compared) === fingerprintOf(object) ? stored : null;
}

/** The five older handlers work without a record, since a restricted key may not be able to read all of it. */
export function tryToRecord(
  services: Services,
  links: PaymentLinks,
  kind: PaymentKind,
  object: JsonObject,
): Promise<Recorded> {
  return recordPayment(services, links, kind, object).catch((error: unknown) =>
    isForbidden(error) || codeOf(error) === "not_found" ? { unreadable: error } : Promise.reject(error),
  );
}

export function isRecord(recorded: Recorded): recorded is PaymentRecord {
  return typeof recorded === "object" && "id" in recorded;
}

function runsOfRecord(follower: Follower, kind: PaymentKind, object: JsonObject, record: PaymentRecord): PaymentRun[] {
  const { id: paymentId, currency } = record;
  const paymentIntentId = intentIdsOfRecord(record).at(-1) ?? paymentOf(kind, object);
  const run = { ...follower, paymentId, currency, paymentIntentId, customerId: textAt(record.data, "customerId") };
  if (PAYMENT_RULES[kind].direction === "in") {
    const whole = follower.whole && { kind: record.kind, objectId: paymentId, other: objectsOfRecord(record)[1] };
    return [{ ...run, ...whole, amount: record.amount, time: record.paidAt }];
  }
  const isTaken = PAYMENT_RULES[kind].isPaid(object);
  return record.movements.flatMap(({ id, causeId, worth, movedAt }) => {
    const wholeOnly = id !== causeId || !isTaken;
    if (causeId !== object.id || (wholeOnly && !follower.whole)) return [];
    return { ...run, objectId: id, causeId, amount: worth, time: movedAt, wholeOnly };
  });
}

/** Older code may have stored the refresh, in which this handler was `onRefund` or `onDisputeLost`. */
function hasBecomeWhole({ registry }: Services, { handler }: Follower): boolean {
  return [...registry.handlers].some(
    ([name, one]) => isWhole(one) && [name, ...(one.formerly ?? [])].includes(handler),
  );
}

/** A PaymentIntent that a Checkout Session or an invoice made does not, and neither does a released hold. */
async function countsWithoutRecord(
  services: Services,
  links: PaymentLinks,
  kind: PaymentKind,
  object: JsonObject,
  why: Recorded,
): Promise<boolean | "undecided"> {
  if (kind === "charge") return false;
  if (kind === "payment_intent") {
    const maker = why !== "none" && (await new PaymentFinder(services, links).makerOf(object));
    return maker === "undecided" ? maker : maker === "nothing";
  }
  const chargeId = why === "none" && kind === "refund" && referenceAt(object, "charge");
  return !chargeId || takenBackBy(object, { charge: await links.charge(chargeId) }) !== 0;
}
