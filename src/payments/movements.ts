import { referenceAt } from "../events/envelope.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { BEFORE_BASIL } from "../stripe/versions.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { numberAt, type Timing } from "./facts.js";

/** Money that goes back, or comes again. Amounts that go back are positive. */
export interface Movement {
  id: string;
  kind: PaymentKind;
  causeId: string;
  /** How much more its cause takes back than before. */
  worth: number;
  /** The same, cut so that the sum of a payment's movements stays between 0 and its total. */
  amount: number;
  /** Its money has paid for more than this payment. */
  shared: boolean;
}

export interface NewMovement extends Movement {
  cause: JsonObject | null;
  timing: Timing;
}

/** A refund, dispute or credit note, as Stripe has it now. */
export interface Cause {
  kind: PaymentKind;
  object: JsonObject;
  takesBack: number | null;
  shared: boolean;
  /** What a handler was given for it before movements were stored. */
  handled?: number;
  /** What a remote handler may have been given for it before a restore. It has been reversed since. */
  forgotten?: number;
}

/** What else decides how much a cause takes back: its charge, with the balance transaction, and that one's refunds. */
export interface Around {
  charge?: JsonObject | null;
  refunds?: JsonObject[];
}

const REVERSALS = ["refund.failed", "charge.dispute.closed", "credit_note.voided"];

/** What a refund, dispute or credit note takes back now. Null while a dispute is open, which changes nothing. */
export function takenBackBy(cause: JsonObject, around: Around = {}): number | null {
  const { status } = cause;
  const amount = numberAt(cause, "amount");
  if (cause.object === "refund") return status === "succeeded" && !releasesHold(cause, around) ? amount : 0;
  if (cause.object === "credit_note") return status === "issued" ? creditedBy(cause, around) : 0;
  if (status === "prevented") return paidToPrevent(cause, around);
  return status === "lost" ? amount : status === "won" ? 0 : null;
}

/** The movements that make the stored ones agree with Stripe. What goes back comes first, and oldest first. */
export function newMovements(total: number, stored: Movement[], causes: Cause[]): NewMovement[] {
  const all = [...stored];
  const added: NewMovement[] = [];
  const add = ({ kind, object, shared }: Cause, takesBack: number, isCut = true): void => {
    const causeId = String(object.id);
    const own = all.filter((one) => one.causeId === causeId && one.worth !== 0);
    const worth = takesBack - sum(own, "worth");
    if (worth === 0) return;
    const amount = isCut ? Math.min(total, sum(all, "worth") + worth) - sum(all, "amount") : worth;
    const id = idOfMovement(causeId, own.length + 1);
    const movement = { id, kind, causeId, worth, amount, shared, cause: object, timing: timingOf(kind, object, own) };
    all.push(movement);
    added.push(movement);
  };

  const oldestFirst = causes.toSorted((a, b) => Number(a.object.created) - Number(b.object.created));
  const taken = ({ object }: Cause): Movement[] => all.filter(({ causeId }) => causeId === object.id);
  for (const cause of oldestFirst) if (cause.handled && taken(cause).length === 0) add(cause, cause.handled);
  // The application may have the first of these two, so the second must take away just that, whatever else went back.
  for (const cause of oldestFirst)
    if (cause.forgotten && taken(cause).length === 0)
      for (const takesBack of [Math.min(total, cause.forgotten), 0]) add(cause, takesBack, false);
  for (const cause of oldestFirst)
    if (Number(cause.takesBack) > sum(taken(cause), "worth")) add(cause, Number(cause.takesBack));
  for (const cause of oldestFirst) if (cause.takesBack !== null) add(cause, cause.takesBack);
  return added;
}

/** A cause's second movement reverses its first. */
export function idOfMovement(causeId: string, nth: number): string {
  return nth === 1 ? causeId : `${causeId}-${nth}`;
}

/** A movement of nothing. It lets a handler that writes `share` write it again. */
export function repeatOf(stored: Movement[], last: Movement, cause: JsonObject | null): NewMovement {
  const id = `${last.causeId}-again-${stored.filter(({ worth }) => worth === 0).length + 1}`;
  const timing: Timing = { earliest: Date.now() / 1000, pace: "exact", ids: [], types: [] };
  return { id, kind: last.kind, causeId: last.causeId, worth: 0, amount: 0, shared: false, cause, timing };
}

export function sum(movements: Movement[], field: "worth" | "amount"): number {
  return movements.reduce((total, movement) => total + movement[field], 0);
}

function timingOf(kind: PaymentKind, cause: JsonObject, earlier: Movement[]): Timing {
  const ids = [String(cause.id)];
  if (earlier.length > 0) return { earliest: Date.now() / 1000, pace: "slow", ids, types: REVERSALS };
  const earliest = Number(cause.created);
  if (kind === "dispute") return { earliest, pace: "slow", ids, types: PAYMENT_RULES.dispute.events };
  return { earliest, pace: "prompt", ids, types: [] };
}

/** Before the basil release of the API, a released hold made a Refund, and so did the rest of a partial capture. */
function releasesHold(refund: JsonObject, { charge, refunds = [refund] }: Around): boolean {
  if (!charge) return false;
  if (charge.captured === false) return true;
  const [held, captured] = [numberAt(charge, "amount"), Number(charge.amount_captured ?? charge.amount)];
  const rest = refunds.filter(({ amount }) => amount === held - captured);
  // Lists are newest first, and that Refund came with the capture.
  if (rest.at(-1)?.id !== refund.id) return false;

  // Such a capture booked all that was held.
  const booked = charge.balance_transaction;
  if (!isObject(booked)) return BEFORE_BASIL;
  return numberAt(booked, "amount") / (numberAt(booked, "exchange_rate") || 1) > (held + captured) / 2;
}

/** The part of a credit note that is after the payment, and is no Refund. */
function creditedBy(note: JsonObject, { refunds = [] }: Around): number {
  const amount = numberAt(note, "amount");
  const afterPayment = Number(note.post_payment_amount ?? (note.type === "post_payment" ? amount : 0));
  // Before basil it names one Refund, without the amount.
  const named = referenceAt(note, "refund");
  const refunded = Array.isArray(note.refunds)
    ? note.refunds.filter((one) => at(one, "type") !== "payment_record_refund").map((one) => at(one, "amount_refunded"))
    : [named && (refunds.find(({ id }) => id === named)?.amount ?? amount)];
  return Math.max(0, afterPayment - refunded.reduce((total: number, one) => total + Number(one), 0));
}

/** A resolution pays the buyer back, and a block does not. If it has made a Refund, that counts in its place. */
function paidToPrevent(dispute: JsonObject, { charge, refunds = [] }: Around): number {
  if (textAt(dispute, "payment_method_details", "card", "case_type") === "block") return 0;
  const amount = numberAt(dispute, "amount");
  const taken = refunds.filter((refund) => takenBackBy(refund, { charge, refunds }));
  // Stripe does not link the two.
  if (taken.some((refund) => refund.amount === amount && Number(refund.created) >= Number(dispute.created))) return 0;
  const refunded = taken.reduce((total, refund) => total + numberAt(refund, "amount"), 0);
  return Math.max(0, Math.min(amount, Number(charge?.amount_captured ?? charge?.amount ?? Infinity) - refunded));
}
