import type { Services } from "../app/services.js";
import type { PaymentLinks } from "../copy/links.js";
import { isWrittenOff } from "../payments/facts.js";
import {
  CAME_AGAIN,
  followFate,
  GONE_BACK,
  idsOf,
  IN_DOUBT,
  isReturnedInDoubt,
  judgeReturn,
} from "../payments/fate.js";
import { handlingsOf, markBegun, markPassedOver, oweAgain } from "../payments/fate.sql.js";
import { isRecord, tryToRecord, type Recorded } from "../payments/follow.js";
import { idOfMovement, sum } from "../payments/movements.js";
import { endNotice } from "../payments/notices.sql.js";
import { awaitEarlier, purchaseOfCause, purchaseOfRecord } from "../payments/purchase.js";
import {
  intentIdsOfRecord,
  objectsOfRecord,
  recordPayment,
  refreshCauses,
  type PaymentRecord,
} from "../payments/record.js";
import { readPayment } from "../payments/record.sql.js";
import { Decision, waiting } from "../queue/outcomes.js";
import type { ClaimedRun, Question } from "../queue/run.js";
import type { AttemptControl, BaseContext } from "../steps/perform.js";
import { notFound } from "../stripe/objects.js";
import { isPaymentKind, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { copyForRun } from "./copy-for-run.js";

// Before the handler of a payment run is called: what it gets, and whether the run must wait, ask or be skipped.

interface Preparing {
  services: Services;
  name: string;
  run: ClaimedRun;
  context: BaseContext;
  control: AttemptControl;
  links: PaymentLinks;
}

interface Prepared {
  record: Recorded;
  /** What the handler gets beside `payment`. */
  given?: object;
  /** The object that `findUser` is asked about. */
  subject: () => Promise<JsonObject | null>;
}

const NO_PAYMENT = "It takes money back from no payment.";

/** For `onPayment`. */
export async function preparePayment(preparing: Preparing): Promise<Prepared> {
  const { services, run, context, control, links } = preparing;
  // Its refresh has just seen whether money has gone back. Later, the event that says so may be the one that is lost.
  const isLate = run.attempts > 1 || run.waitsFor !== null || (run.ageMs > 60_000 && run.priority > 0);
  const record = await wholeRecord(preparing, (stored) => isLate && stored.fate !== "begun");
  if (record === "none") return context.skip("It is no payment of its own.");
  // Code in which the handler was of an older sort can have queued it for another of the payment's objects.
  const ofPayment = run.objectId === record.id ? [] : await handlingsOf(services.db, [record.id]);
  if (ofPayment.some(({ handler, gaveWay }) => handler === run.handler && !gaveWay))
    control.decide(new Decision("skip", `It is handled as ${record.id}.`, 0, { skippedBy: "other_name" }));
  if (isWrittenOff(record.data.invoice)) context.skip("A credit note has written it off.");
  const returned = await judgeReturn(services, run.account, record);
  if (returned === "untouched") await passOver(preparing, record, record.movements);
  else if (returned === "in doubt") ask(preparing, "half_done", IN_DOUBT);
  else if (record.fate === "returned") ask(preparing, "came_again", CAME_AGAIN);

  const intentIds = intentIdsOfRecord(record).filter((id) => id !== record.id);
  const taken = intentIds.length > 0 ? await handlingsOf(services.db, intentIds) : [];
  const own = taken.find(({ skipped }) => !skipped);
  if (own) ask(preparing, "shared_money", `"${own.handler}" has had its money as a payment of its own, ${own.id}.`);

  if (record.fate !== "begun") control.beforeFirstStep(() => markBegun(services.db, { ...run, id: record.id }));
  return { record, subject: () => ownObjectOf(links, record) };
}

/** For `onMoneyBack`. */
export async function prepareMovement(preparing: Preparing): Promise<Prepared> {
  const { services, name, run, context, control, links } = preparing;
  const [{ db }, { account }] = [services, run];
  const stored = await wholeRecord(preparing);
  const position = stored === "none" ? -1 : stored.movements.findIndex(({ id }) => id === run.objectId);
  const movement = stored !== "none" && stored.movements[position];
  if (!movement) return context.skip(NO_PAYMENT);
  const { id, kind, causeId, amount } = movement;
  const cause = movement.cause ?? (await links.object(kind, causeId)) ?? {};

  const purchase = purchaseOfRecord(services, account, stored);
  const before = stored.movements.slice(0, position).map((one) => ({
    ...one,
    customerId: textAt(stored.data, "customerId"),
    paymentIntentId: null,
    currency: stored.currency,
    paidAt: one.movedAt,
    followers: services.registry.paymentFollowers(one.kind, account).filter(({ handler }) => handler === name),
  }));
  const had = await awaitEarlier(services, run, cause, [...purchase, ...before], control.decide);
  // A run of the payment may have ended since it was read.
  const record = { ...stored, ...(await readPayment(db, account, stored.id)), data: stored.data };
  // In doubt, a person has dismissed the payment.
  if (!run.steps && (record.fate === "returned" || (await isReturnedInDoubt(services, account, record)))) {
    await followFate(services, account, record);
    await passOver(preparing, record, objectsOfRecord(record));
  }
  if (movement.shared)
    ask(preparing, "shared_money", `Its PaymentIntent has paid several invoices. It would count against ${record.id}.`);

  const handlings = await handlingsOf(db, idsOf(objectsOfRecord(record)));
  run.userId ??= handlings.find(({ userId }) => userId)?.userId;
  const history =
    handlings.length === 0 &&
    purchase.some(({ followers }) => followers.length > 0) &&
    !purchase.some((object) => had.includes(object.id));
  // The amounts add up only if the handler gets them all.
  if (!history && position > 0 && (await oweAgain(db, { account, id: record.id }, [name])).length > 0) {
    await refreshCauses(services, account, record.movements);
    control.decide(new Decision("defer", "Its earlier movements come first."));
  }
  if (id === idOfMovement(causeId, 2) && (await endNotice(db, kind, causeId, `"${name}" gives it back.`)))
    context.skip("A person has given it back by hand.");

  let hasBegun = Boolean(run.steps);
  await markPassedOver(db, run, record.id, false);
  control.beforeFirstStep(async () => void (hasBegun = true));
  control.whenFinished(async () => {
    if (history && !hasBegun) await markPassedOver(db, run, record.id);
  });
  const returned = Math.min(record.total, sum(record.movements.slice(0, position + 1), "amount"));
  const given = { id, amount, returned, share: record.total > 0 ? returned / record.total : 0, cause, history };
  return { record, given, subject: () => ownObjectOf(links, record) };
}

/** For the five handlers that run once for each object of one kind. */
export async function prepareObject(preparing: Preparing): Promise<Prepared> {
  const { services, name, run, context, control, links } = preparing;
  const kind = kindOf(run);
  const rule = PAYMENT_RULES[kind];
  const { data } = (await copyForRun(services, name, run, control.decide)).copy;
  if (rule.direction === "back" && !run.steps && !rule.isPaid(data)) {
    const paymentId = textAt(run.task, "paymentId");
    if (paymentId) await markPassedOver(services.db, run, paymentId);
    context.skip(`Its status has become "${String(data.status)}" while the run waited.`);
  }
  const record = (await storedRecord(preparing)) ?? (await tryToRecord(services, links, kind, data));
  const given = {
    [rule.name]: data,
    ...(kind === "checkout.session" && { lineItems: at(data, "line_items", "data") ?? [] }),
  };
  const subject = async (): Promise<JsonObject> => data;
  if (rule.direction === "in") return { record, given, subject };

  const unrecorded = isRecord(record) ? [] : await purchaseOfCause(services, links, data);
  const purchase = isRecord(record) ? await currentObjectOf(links, record) : unrecorded[0]?.object;
  if (!purchase && record === "none") return context.skip(NO_PAYMENT);
  if (!purchase) return context.giveUp(`Stripe cannot find the payment of ${run.objectId}.`);
  const earlier = isRecord(record) ? purchaseOfRecord(services, run.account, record) : unrecorded;
  await awaitEarlier(services, run, data, earlier, control.decide);
  return { record, given: { ...given, purchase }, subject };
}

async function storedRecord({ services, run }: Preparing): Promise<PaymentRecord | null> {
  const id = textAt(run.task, "paymentId");
  const stored = id === null ? null : await readPayment(services.db, run.account, id);
  return stored?.data ? { ...stored, data: stored.data } : null;
}

/** A run of an earlier release has no record yet, and an erased one has no data. Its object gives both. */
async function wholeRecord(
  preparing: Preparing,
  mayBeStale: (stored: PaymentRecord) => boolean = () => false,
): Promise<PaymentRecord | "none"> {
  const { services, run, control, links } = preparing;
  const stored = await storedRecord(preparing);
  if (stored && !mayBeStale(stored)) return stored;
  const causeId = textAt(run.task, "causeId");
  const object = await links.object(kindOf(run), causeId ?? run.objectId ?? "", true);
  if (!object) throw notFound(run.kind, run.objectId);
  const record = await recordPayment(services, links, kindOf(run), object);
  if (isRecord(record) || stored || record === "none") return isRecord(record) ? record : (stored ?? "none");
  const wait = { for: "refresh" as const, about: [run.customerId ?? String(object.id)] };
  return control.decide(waiting(run, wait, "Its payment is not complete at Stripe."));
}

/**
 * Skips a payment that has gone back in full, or its movement. That is right only if the other side was skipped too.
 * If a handler has acted on that, it returns once a person has answered.
 */
async function passOver(preparing: Preparing, record: PaymentRecord, otherSide: { id: string }[]): Promise<void> {
  const { services, run, context } = preparing;
  const actor = (await handlingsOf(services.db, idsOf(otherSide))).find(({ acted }) => acted);
  if (actor) {
    const doubt = `${record.id} went back in full before onPayment began`;
    return ask(preparing, "half_done", `${doubt}, but "${actor.handler}" has handled ${actor.id}.`);
  }
  await markPassedOver(services.db, run, record.id);
  context.skip(GONE_BACK);
}

/** Returns only if a person has answered this with `retry`. */
function ask({ run, control }: Preparing, question: Question, doubt: string): void {
  if (run.answers?.[question]) return;
  control.decide(
    new Decision("ask", `${doubt} If this run should go on, retry it. If not, dismiss it.`, 0, { question }),
  );
}

async function ownObjectOf(links: PaymentLinks, { kind, id, data }: PaymentRecord): Promise<JsonObject | null> {
  const object = data[PAYMENT_RULES[kind].name];
  return isObject(object) ? object : links.object(kind, id);
}

/** A copy that is not paid may only be late. */
async function currentObjectOf(links: PaymentLinks, { kind, id }: PaymentRecord): Promise<JsonObject | null> {
  const object = await links.object(kind, id);
  return object && !PAYMENT_RULES[kind].isPaid(object) ? links.object(kind, id, true) : object;
}

function kindOf({ kind }: ClaimedRun): PaymentKind {
  if (isPaymentKind(kind)) return kind;
  throw new Decision("giveUp", `No payment handler takes a ${kind}.`);
}
