import type { Services } from "../app/services.js";
import { subscriptionOf, type PaymentLinks } from "../copy/links.js";
import { queueRefresh } from "../copy/queue.js";
import { emailOf, referenceAt } from "../events/envelope.js";
import { unlessHistory, type Follower } from "../routing/refreshes.js";
import { asTyped } from "../stripe/objects.js";
import { kindsGoing, PAYMENT_RULES, type PaymentKind } from "../stripe/payment-rules.js";
import type { Payment, PaymentItem } from "../stripe/payment.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { cluesOf } from "./clues.js";
import { factsOf, intentIdsOf, mayHaveMovements, type Part, type PaymentObjects } from "./facts.js";
import { PaymentFinder, type Found } from "./find.js";
import { forgottenAmount } from "./forgotten.js";
import { newMovements, takenBackBy, type Cause } from "./movements.js";
import { readItems } from "./read-items.js";
import {
  amountsGiven,
  paymentsOfTheirOwn,
  readPayment,
  storeMovements,
  storePayment,
  type StoredPayment,
} from "./record.sql.js";

/** A stored payment with its data, which is read again if it has been erased. */
export type PaymentRecord = StoredPayment & { data: JsonObject };

/**
 * Stores the payment that an object belongs to, and the movements that it has had. `whole` is for a follower of whole
 * payments, which this code may lack.
 */
export async function recordPayment(
  services: Services,
  links: PaymentLinks,
  kind: PaymentKind,
  object: JsonObject,
  whole = false,
): Promise<PaymentRecord | Exclude<Found, PaymentObjects>> {
  const { db } = services;
  const objects = await new PaymentFinder(services, links).find(kind, object);
  if (typeof objects === "string") return objects;

  const { object: own, ...facts } = factsOf(objects);
  const { session, invoice, parts } = objects;
  const intentIds = intentIdsOf(parts);
  const [{ customerId, email, metadata }, items, counted] = await Promise.all([
    cluesOf(links, own, false),
    readItems(services, links, links.account, objects),
    facts.kind === "invoice" && intentIds.length > 0 ? paymentsOfTheirOwn(db, intentIds) : [],
  ]);
  const { intent = null, charge = null } = parts.at(-1) ?? {};
  const data = {
    customerId,
    subscriptionId: subscriptionOf(invoice ?? session),
    email: email ?? emailOf(session) ?? emailOf(charge),
    metadata,
    items,
    session,
    invoice,
    paymentIntent: intent && { ...intent, latest_charge: referenceAt(intent, "latest_charge") },
    intentIds,
    mayHaveMovements: mayHaveMovements(objects),
  };
  const cash = parts.reduce(
    (sum, part) => sum + (counted.some(({ id }) => id === part.intent?.id) ? 0 : part.amount),
    0,
  );
  const stored = await storePayment(db, links.account, { ...facts, customerId, cash, data });

  const looks = PAYMENT_RULES[kind].direction === "back" || data.mayHaveMovements || stored.movements.length > 0;
  // A key that serves only the older handlers need not be able to read the other kinds.
  const kinds = kindsGoing("back").filter(
    (one) => whole || one === kind || services.registry.compares(one, links.account),
  );
  const current = looks ? await compareMovements(services, links, stored, objects, kinds, String(object.id)) : stored;
  return { ...current, data: current.data ?? JSON.parse(JSON.stringify(data)) };
}

/** The payment as handlers get it. */
export function paymentOfRecord({ id, amount, currency, total, paidAt, data }: PaymentRecord): Payment {
  const { intentIds: _, mayHaveMovements: __, items, ...rest } = structuredClone(data);
  const withDates = (item: PaymentItem): PaymentItem => ({
    ...item,
    period: item.period && { start: new Date(item.period.start), end: new Date(item.period.end) },
  });
  const all = Array.isArray(items) ? items.map(withDates) : [];
  return asTyped({ id, amount, currency, total, paidAt: new Date(paidAt * 1000), ...rest, items: all });
}

/** The objects that handlers can be given for a payment. Its own comes first. */
export function objectsOfRecord({ id, kind, data }: PaymentRecord): { kind: PaymentKind; id: string }[] {
  const other = kind === "invoice" ? "checkout.session" : "invoice";
  const otherId = textAt(data, kind === "invoice" ? "session" : "invoice", "id");
  return [{ kind, id }, ...(otherId ? [{ kind: other, id: otherId } as const] : [])];
}

export function intentIdsOfRecord({ data }: PaymentRecord): string[] {
  return Array.isArray(data.intentIds) ? data.intentIds.map(String) : [];
}

/** Has the handlers of money back look at these causes. */
export async function refreshCauses(
  services: Services,
  account: string | null,
  movements: { kind: PaymentKind; causeId: string }[],
  how: (follower: Follower) => Follower = unlessHistory,
): Promise<void> {
  for (const [id, kind] of new Map(movements.map((one) => [one.causeId, one.kind]))) {
    const followers = services.registry.paymentFollowers(kind, account).map(how);
    await queueRefresh(services, { kind, id, account }, { followers });
  }
}

/**
 * It reads what is stored before it asks Stripe, so a slow answer cannot undo a newer one. If another comparison ends
 * first, it asks again, unless that one has stored just what this one saw.
 */
async function compareMovements(
  services: Services,
  links: PaymentLinks,
  first: StoredPayment,
  objects: PaymentObjects,
  kinds: PaymentKind[],
  atHand: string,
): Promise<StoredPayment> {
  const { db } = services;
  const { account } = links;
  let causes: Cause[] | undefined;
  for (let payment = first; ; payment = (await readPayment(db, account, payment.id)) ?? payment) {
    if (!causes || newMovements(payment.total, payment.movements, causes).length > 0)
      causes = await withPast(services, account, await readCauses(services, links.again(), payment, objects, kinds));
    const added = newMovements(payment.total, payment.movements, causes);
    const stored = await storeMovements(db, account, payment, added);
    if (!stored) continue;
    await refreshCauses(
      services,
      account,
      added.filter(({ causeId }) => causeId !== atHand),
    );
    return stored;
  }
}

/** Adds what handlers have had of each cause, though no movement says so. */
async function withPast(services: Services, account: string | null, causes: Cause[]): Promise<Cause[]> {
  const given = await amountsGiven(
    services.db,
    causes.map(({ object }) => String(object.id)),
  );
  return Promise.all(
    causes.map(async (cause) => ({
      ...cause,
      handled: given.get(String(cause.object.id)),
      forgotten: await forgottenAmount(services, account, cause),
    })),
  );
}

async function readCauses(
  services: Services,
  links: PaymentLinks,
  payment: StoredPayment,
  { invoice, parts }: PaymentObjects,
  kinds: PaymentKind[],
): Promise<Cause[]> {
  async function ofPart({ intent, charge }: Part): Promise<Cause[]> {
    const filter = intent ? { payment_intent: String(intent.id) } : charge && { charge: String(charge.id) };
    if (!filter) return [];
    const [refunds, disputes, { id = payment.id, shared }] = await Promise.all([
      kinds.includes("refund") ? links.list("refund", filter) : [],
      kinds.includes("dispute") ? links.list("dispute", filter) : [],
      intent && payment.kind === "invoice"
        ? new PaymentFinder(services, links).ownerOf(String(intent.id))
        : { id: payment.id, shared: false },
    ]);
    if (id !== payment.id) return [];
    const causes: Cause[] = [];
    for (const object of [...refunds, ...disputes].reverse()) {
      // A hold that was released before the card was tried again is on another charge.
      const chargeId = referenceAt(object, "charge");
      const isAtHand = !chargeId || (chargeId === charge?.id && !needsBooking(charge));
      const around = {
        charge: isAtHand ? charge : await links.charge(chargeId),
        refunds: refunds.filter((refund) => referenceAt(refund, "charge") === chargeId),
      };
      const kind = object.object === "refund" ? "refund" : "dispute";
      causes.push({ kind, object, shared, takesBack: takenBackBy(object, around) });
    }
    return causes;
  }

  const [notes, ...ofParts] = await Promise.all([
    invoice && kinds.includes("credit_note") ? links.list("credit_note", { invoice: String(invoice.id) }) : [],
    ...parts.map(ofPart),
  ]);
  const refunds = ofParts.flat().map(({ object }) => object);
  const ofNotes = notes.toReversed().map((object): Cause => ({
    kind: "credit_note",
    object,
    shared: false,
    takesBack: takenBackBy(object, { refunds }),
  }));
  return [...ofParts.flat(), ...ofNotes];
}

/** Only its balance transaction tells whether a partial capture made a Refund. */
function needsBooking(charge: JsonObject): boolean {
  return Number(charge.amount_captured) < Number(charge.amount) && !isObject(at(charge, "balance_transaction"));
}
