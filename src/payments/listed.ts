import type { Services } from "../app/services.js";
import { linksOfSession, subscriptionOf, type Origin, type PaymentLinks, type Source } from "../copy/links.js";
import { readLinks, writeLinks } from "../copy/links.sql.js";
import { customerOf, referenceAt } from "../events/envelope.js";
import { PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import { BEFORE_BASIL } from "../stripe/versions.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { factsOf, numberAt, partOfCharge, partOfIntent, takenByStripe, type Part, type Timing } from "./facts.js";
import { newMovements, takenBackBy } from "./movements.js";
import { movementsOfCauses } from "./reconcile.sql.js";
import { amountsGiven } from "./record.sql.js";

// What a page of a list tells of payments and movements, with hardly a read beside it.

const WITH_BOOKING = "latest_charge.balance_transaction";

/** What an object must bring along for that. */
export const EXPANSIONS: Record<PaymentKind, string[]> = {
  "checkout.session": [`payment_intent.${WITH_BOOKING}`, "invoice"],
  invoice: BEFORE_BASIL ? [] : ["payments"],
  payment_intent: [WITH_BOOKING],
  charge: ["balance_transaction"],
  refund: ["charge.balance_transaction"],
  dispute: ["charge"],
  credit_note: [],
};

export interface Named {
  kind: PaymentKind;
  id: string;
}

/** A payment or a movement, as one listed object shows it. */
export interface Listed extends Named {
  object: JsonObject;
  /** Another object of the same payment, which a handler may have had in place of this one. */
  other?: Named;
  paymentId: string | null;
  customerId: string | null;
  /** For a movement, both are what it takes back. */
  amount: number;
  total: number;
  currency: string | null;
  timing: Timing;
  /** A movement that the record lacks. */
  isNew?: boolean;
}

/** Whether money may still move for it, without a new object. */
export function isUnderWay(kind: PaymentKind, object: JsonObject): boolean {
  const status = String(object.status);
  if (kind === "invoice") return ["draft", "open", "uncollectible"].includes(status);
  if (kind === "payment_intent") return /^requires_|^processing$/.test(status);
  if (kind === "refund") return ["pending", "requires_action"].includes(status);
  if (kind === "dispute") return /(needs_response|under_review)$/.test(status);
  if (kind === "credit_note") return false;
  if (kind === "charge")
    return (
      isOwnCharge(object) && (status === "pending" || (status === "succeeded" && !object.captured && !object.refunded))
    );

  if (object.mode === "setup" || status !== "complete") return object.mode !== "setup" && status === "open";
  const payment = textAt(object, "payment_intent", "status") ?? textAt(object, "invoice", "status");
  // A debit that has failed leaves its Checkout Session unpaid for good.
  const hasFailed = ["requires_payment_method", "canceled", "void"].includes(payment ?? "");
  return PAYMENT_RULES[kind].isPaid(object) ? payment === "requires_capture" : !hasFailed;
}

/** A PaymentIntent is among them whatever made it. */
export async function listedPayments(
  { db }: Services,
  { account }: PaymentLinks,
  kind: PaymentKind,
  objects: JsonObject[],
): Promise<Listed[]> {
  const paid = objects.filter(
    (one) => PAYMENT_RULES[kind].isPaid(one) && !isUnderWay(kind, one) && (kind !== "charge" || isOwnCharge(one)),
  );
  if (kind === "checkout.session") await writeLinks(db, account, paid.flatMap(linksOfSession));
  const origins = await readLinks<Origin>(db, account, "session", kind === "invoice" ? paid.map(idOf) : []);

  return paid.map((object) => {
    const sessionId = origins.get(idOf(object))?.sessionId;
    const isSignUp = subscriptionOf(object) !== null || String(object.billing_reason).startsWith("subscription");
    const origin = sessionId ? { id: sessionId, mode: isSignUp ? "subscription" : "payment" } : null;
    const session = kind === "checkout.session" ? object : origin;
    const invoice = kind === "invoice" ? object : kind === "checkout.session" ? invoiceOf(object) : null;
    const { id: paymentId, amount, total, timing } = factsOf({ session, invoice, parts: partsOf(kind, object) });
    const other = kind === "invoice" ? session : invoice;
    return {
      kind,
      id: idOf(object),
      object,
      other: other ? { kind: kind === "invoice" ? "checkout.session" : "invoice", id: idOf(other) } : undefined,
      paymentId,
      customerId: customerOf(kind, object),
      amount,
      total,
      currency: textAt(object, "currency"),
      timing: kind === "invoice" ? factsOf({ session: null, invoice, parts: [] }).timing : timing,
    };
  });
}

/** The movements that these causes have on record, and those that the record lacks. */
export async function listedMovements(
  { db }: Services,
  links: PaymentLinks,
  kind: PaymentKind,
  causes: JsonObject[],
): Promise<Listed[]> {
  const ids = causes.map(idOf);
  const intentIds = causes.flatMap((cause) => referenceAt(cause, "payment_intent") ?? []);
  const [stored, given, sources] = await Promise.all([
    movementsOfCauses(db, ids),
    amountsGiven(db, ids),
    readLinks<Source>(db, links.account, "source", intentIds),
  ]);

  const listed: Listed[] = [];
  for (const object of causes) {
    const own = stored.filter(({ causeId }) => causeId === object.id);
    // 0.2.0 took a released hold for a refund. That is no movement, and so has no reversal.
    const handled = PAYMENT_RULES[kind].isPaid(object) ? undefined : given.get(idOf(object));
    const cause = { kind, object, shared: false, handled, takesBack: await takesBack(links, object) };
    const common = {
      kind,
      object,
      paymentId: own[0]?.paymentId ?? paymentIdOf(object, sources),
      customerId: customerOf(kind, object) ?? customerOf(null, object.charge),
      currency: textAt(object, "currency"),
    };
    const timing: Timing = { earliest: Number(object.created), pace: "exact", ids: [], types: [] };
    listed.push(...own.map(({ id, worth }) => ({ ...common, id, amount: worth, total: worth, timing })));
    for (const { id, worth, timing } of newMovements(Infinity, own, [cause]))
      listed.push({ ...common, id, amount: worth, total: worth, timing, isNew: true });
  }
  return listed;
}

/** It reads the charge's refunds only where they can make a difference. */
async function takesBack(links: PaymentLinks, cause: JsonObject): Promise<number | null> {
  const charge = isObject(cause.charge) ? cause.charge : null;
  const named = cause.object === "credit_note" && !cause.refunds && referenceAt(cause, "refund");
  if (named) return takenBackBy(cause, { refunds: [(await links.object("refund", named)) ?? {}] });

  const rest = numberAt(charge, "amount") - Number(charge?.amount_captured ?? charge?.amount);
  const dependsOnOthers =
    cause.object === "refund"
      ? charge?.captured !== false && cause.amount === rest
      : cause.status === "prevented" && numberAt(charge, "amount_refunded") > 0;
  const refunds = charge && dependsOnOthers ? await links.list("refund", { charge: idOf(charge) }) : undefined;
  return takenBackBy(cause, { charge, refunds });
}

/** As far as it is known without a read. */
function paymentIdOf(cause: JsonObject, sources: Map<string, Source>): string | null {
  const intentId = referenceAt(cause, "payment_intent");
  if (!intentId) return referenceAt(cause, "invoice") ?? referenceAt(cause, "charge");
  const source = sources.get(intentId);
  return source ? (source.sessionId ?? source.invoiceIds[0] ?? intentId) : null;
}

function partsOf(kind: PaymentKind, object: JsonObject): Part[] {
  const part = (amount: unknown): Part => ({ amount: Number(amount) || 0, intent: null, charge: null });
  if (kind === "charge") return [partOfCharge(object)];
  if (kind === "payment_intent") return [partOfIntent(object)];
  if (kind === "checkout.session")
    return isObject(object.payment_intent) ? [partOfIntent(object.payment_intent)] : [part(object.amount_total)];
  const payments = at(object, "payments", "data");
  return Array.isArray(payments) && payments.length > 0
    ? takenByStripe(payments.filter(isObject)).map(({ amount_paid }) => part(amount_paid))
    : [part(object.paid_out_of_band ? 0 : object.amount_paid)];
}

function invoiceOf({ invoice }: JsonObject): JsonObject | null {
  return isObject(invoice) ? invoice : typeof invoice === "string" ? { id: invoice, object: "invoice" } : null;
}

function isOwnCharge(charge: JsonObject): boolean {
  return !charge.payment_intent && !charge.invoice;
}

function idOf({ id }: JsonObject): string {
  return String(id);
}
