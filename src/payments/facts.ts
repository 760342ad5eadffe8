import { referenceAt } from "../events/envelope.js";
import { captureOf, paidAtOf, type PaymentKind } from "../stripe/payment-rules.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";

/** Money that Stripe took for a payment. An invoice can be paid in several parts. */
export interface Part {
  amount: number;
  intent: JsonObject | null;
  charge: JsonObject | null;
}

/** All of Stripe's objects for one payment. */
export interface PaymentObjects {
  session: JsonObject | null;
  invoice: JsonObject | null;
  parts: Part[];
}

/** What Stripe's objects tell of when money moved. */
export interface Timing {
  /** In Unix seconds. */
  earliest: number;
  /** `"slow"` is usually well after `earliest`, and `"prompt"` is usually not. */
  pace: "exact" | "prompt" | "slow";
  /** The objects whose events, of these types, report it. */
  ids: string[];
  types: string[];
}

export interface Facts {
  id: string;
  kind: PaymentKind;
  /** The object that has this id. */
  object: JsonObject;
  amount: number;
  total: number;
  currency: string;
  timing: Timing;
}

/** The charge of one of these is made days before its money arrives. */
const SLOW_METHODS = /_debit$|_bank_account$|^sofort$|^boleto$|^oxxo$|^konbini$|^multibanco$|^customer_balance$/;

export function factsOf({ session, invoice, parts }: PaymentObjects): Facts {
  const { intent = null, charge = null } = parts.at(-1) ?? {};
  const isOrder = session !== null && session.mode !== "subscription";
  const [kind, object] = ownObject(isOrder ? session : (invoice ?? session), intent, charge);
  const amount = parts.reduce((sum, part) => sum + part.amount, 0);
  const billed =
    kind === "invoice" ? numberAt(object, "total") - numberAt(object, "pre_payment_credit_notes_amount") : 0;
  return {
    id: String(object.id),
    kind,
    object,
    amount,
    total: Math.max(amount, billed),
    currency: textAt(charge ?? intent, "currency") ?? textAt(object, "currency") ?? "",
    timing: timingOf(object, intent, charge),
  };
}

/** What a PaymentIntent has taken. Its `latest_charge` should be expanded. */
export function partOfIntent(intent: JsonObject, amount = intent.amount_received ?? intent.amount): Part {
  return { amount: Number(amount) || 0, intent, charge: isObject(intent.latest_charge) ? intent.latest_charge : null };
}

export function partOfCharge(charge: JsonObject, amount = charge.amount_captured ?? charge.amount): Part {
  return { amount: Number(amount) || 0, intent: null, charge };
}

/** Of an invoice's payments, those whose money Stripe took, oldest first. A payment record was made elsewhere. */
export function takenByStripe(payments: JsonObject[]): JsonObject[] {
  return payments
    .filter(({ status, payment }) => status === "paid" && at(payment, "type") !== "payment_record")
    .sort((a, b) => Number(a.created) - Number(b.created));
}

/** Credit notes have cancelled all that the invoice asked for. */
export function isWrittenOff(invoice: unknown): boolean {
  const credited = numberAt(invoice, "pre_payment_credit_notes_amount");
  return credited > 0 && credited >= numberAt(invoice, "total") && numberAt(invoice, "amount_paid") === 0;
}

/** False only if the objects show that no money has gone back. */
export function mayHaveMovements({ invoice, parts }: PaymentObjects): boolean {
  return (
    parts.length > 1 ||
    numberAt(invoice, "post_payment_credit_notes_amount") > 0 ||
    parts.some(({ charge }) => numberAt(charge, "amount_refunded") > 0 || charge?.disputed === true)
  );
}

export function numberAt(object: unknown, ...path: string[]): number {
  return Number(at(object, ...path)) || 0;
}

function ownObject(
  bought: JsonObject | null,
  intent: JsonObject | null,
  charge: JsonObject | null,
): [PaymentKind, JsonObject] {
  if (bought) return [bought.object === "invoice" ? "invoice" : "checkout.session", bought];
  return intent ? ["payment_intent", intent] : ["charge", charge ?? {}];
}

function timingOf(object: JsonObject, intent: JsonObject | null, charge: JsonObject | null): Timing {
  const ids = [object.id, intent?.id].filter((id) => typeof id === "string");
  if (object.object === "invoice") return { earliest: paidAtOf(object), pace: "exact", ids, types: [] };
  // A free order only knows when its page was opened.
  if (!intent && !charge)
    return { earliest: paidAtOf(object), pace: "slow", ids, types: ["checkout.session.completed"] };

  const method = textAt(charge, "payment_method_details", "type");
  const isManual = captureOf(intent) === "manual";
  const held = isManual || numberAt(charge, "amount_captured") < numberAt(charge, "amount");
  // A held card's balance transaction dates from the capture. Any other's may be made some time after the charge.
  const capturedAt = held || !intent ? numberAt(charge, "balance_transaction", "created") : 0;
  const isSlow = SLOW_METHODS.test(method ?? "") || (isManual && !capturedAt);
  return {
    earliest: capturedAt || paidAtOf(charge ?? intent),
    pace: isSlow ? "slow" : method ? "exact" : "prompt",
    ids,
    types: intent ? ["payment_intent.succeeded", "checkout.session.async_payment_succeeded"] : ["charge.succeeded"],
  };
}

export function intentIdsOf(parts: Part[]): string[] {
  return parts.flatMap((part) => referenceAt(part, "intent") ?? []);
}
