import { referenceAt, type Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import { at, textAt } from "../util/json.js";
import { ENTITLEMENTS, inBothFormats, isId, KINDS, snapshotTypeOf, subjectOfEvent, type Kind } from "./kinds.js";
import { listWhole } from "./lists.js";
import { pathOf } from "./paths.js";
import { captureOf } from "./payment-rules.js";
import type { Reader, ReadOptions } from "./reader.js";
import { CHARGES_REPORT_REFUNDS } from "./versions.js";

/** That events of some types can change another object than their own, which may raise no event itself. */
interface Change {
  /** Snapshot types or patterns. Their thin counterparts count too. */
  on: string[];
  kind: Kind;
  /** The field of the event's object that names it, or the way to ask Stripe for it. */
  find: string | ((reader: Reader, envelope: Envelope, read: ReadOptions) => Promise<unknown[]>);
  /** Of those types, the ones that an endpoint must be subscribed to. */
  needed?: string[];
  /** Lets a snapshot show that there is nothing to look for. */
  unless?: (object: unknown) => boolean;
}

const REFUNDS = ["refund.*", "charge.refund.updated"];
const CAPTURES = ["payment_intent.succeeded", "payment_intent.canceled"];

const CHANGES: Change[] = [
  {
    on: CAPTURES,
    kind: "checkout.session",
    find: sessionsOfPayment,
    needed: ["payment_intent.succeeded"],
    // Then its Checkout Session has events of its own.
    unless: (intent) => captureOf(intent) === "automatic",
  },
  {
    on: REFUNDS,
    kind: "charge",
    find: "charge",
    needed: ["refund.failed", ...(CHARGES_REPORT_REFUNDS ? ["charge.refund.updated"] : [])],
  },
  { on: ["charge.dispute.*"], kind: "charge", find: "charge", needed: ["charge.dispute.created"] },
  {
    on: ["charge.refunded"],
    kind: "refund",
    find: refundsOfCharge,
    needed: CHARGES_REPORT_REFUNDS ? ["charge.refunded", "charge.refund.updated"] : [],
  },
  { on: ["review.*"], kind: "charge", find: "charge" },
  { on: ["review.*"], kind: "payment_intent", find: "payment_intent" },
  {
    on: ["credit_note.*", "invoiceitem.*", "invoice_payment.*", "customer.discount.*"],
    kind: "invoice",
    find: "invoice",
  },
  { on: ["subscription_schedule.*", "customer.discount.*"], kind: "subscription", find: "subscription" },
  { on: ["customer.discount.*", "customer.source.*", "customer.tax_id.*"], kind: "customer", find: "customer" },
  { on: ["capability.*", "person.*", "account.external_account.*"], kind: "account", find: "account" },
  { on: [`${ENTITLEMENTS}.updated`], kind: ENTITLEMENTS, find: "customer" },
];

/** An object that an event has changed. With no id, it is not yet known which: `findChanged` asks Stripe. */
export interface Changed {
  kind: Kind;
  id: string | null;
}

/** Of the kinds that `wanted` picks. */
export function changedBy(envelope: Envelope, wanted: (kind: Kind) => boolean): Changed[] {
  const object = at(envelope.event, "data", "object");
  const own = subjectOfEvent(envelope);
  const others = CHANGES.filter((change) => wanted(change.kind) && appliesTo(change, envelope)).flatMap(
    ({ kind, find, unless }): Changed[] => {
      if (object && unless?.(object)) return [];
      if (!object || typeof find !== "string") return [{ kind, id: null }];
      const id = referenceAt(object, find);
      return isId(id) ? [{ kind, id }] : [];
    },
  );
  return own && wanted(own.kind) ? [own, ...others] : others;
}

/** The ids of the objects of this kind that the event has changed, where it does not name them. */
export async function findChanged(
  reader: Reader,
  envelope: Envelope,
  kind: Kind,
  read: ReadOptions,
): Promise<string[]> {
  const { find } = CHANGES.find((change) => change.kind === kind && appliesTo(change, envelope)) ?? {};
  if (find === undefined) return [];
  const ids =
    typeof find === "string"
      ? [referenceAt(await objectOfThin(reader, envelope, read), find)]
      : await find(reader, envelope, read);
  return ids.filter(isId);
}

/** The events, in both formats, that keep the copy of a kind current. */
export function eventsNeededFor(kind: Kind): string[] {
  const types = [...KINDS[kind].events, ...CHANGES.flatMap((change) => (change.kind === kind && change.needed) || [])];
  // A thin `refund.updated` does not say what has changed.
  return [...inBothFormats(types), ...(kind === "refund" ? ["v1.refund.succeeded"] : [])];
}

function appliesTo({ on }: Change, { type }: Envelope): boolean {
  return matches(on, { type: snapshotTypeOf(type) });
}

/** A thin event that has no object to fetch, or whose object is gone, still has its snapshot counterpart. */
async function objectOfThin(reader: Reader, envelope: Envelope, read: ReadOptions): Promise<unknown> {
  const path = envelope.objectId && pathOf(envelope);
  const current = path && (await reader.get(path, read));
  if (current) return current;
  const counterpart = textAt(
    await reader.get(`/v2/core/events/${encodeURIComponent(envelope.id)}`, read),
    "snapshot_event",
  );
  return counterpart && at(await reader.get(`/v1/events/${encodeURIComponent(counterpart)}`, read), "data", "object");
}

async function sessionsOfPayment(reader: Reader, { objectId }: Envelope, read: ReadOptions): Promise<unknown[]> {
  const sessions = objectId ? await listWhole(reader, "checkout.session", { payment_intent: objectId }, read) : [];
  return sessions.map(({ id }) => id);
}

async function refundsOfCharge(reader: Reader, { objectId }: Envelope, read: ReadOptions): Promise<unknown[]> {
  return objectId ? (await listWhole(reader, "refund", { charge: objectId }, read)).map(({ id }) => id) : [];
}
