import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { isErased, readCopy } from "../copy/objects.sql.js";
import { readEnvelope, referenceAt, type Envelope } from "../events/envelope.js";
import { namedByPayment, objectsOfPayment } from "../payments/same-payment.js";
import type { ClaimedRun } from "../queue/run.js";
import { eventTopic, isCovered, scopeOf } from "../routing/routes.js";
import { ABSENCE_DAYS } from "../routing/routes.sql.js";
import { topicsOf } from "../routing/runs-for-event.js";
import { eventsNeededFor } from "../stripe/changes.js";
import { inBothFormats, isKind, snapshotTypeOf } from "../stripe/kinds.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  kindReportedBy,
  PAYMENT_KINDS,
  PAYMENT_RULES,
} from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { findOtherRuns, type OtherRun, type Rival } from "./renames.sql.js";

/** Another run that is about the same event, state or payment. */
export interface SameWork extends OtherRun {
  /** False if Stripe's data leaves that open. */
  certain: boolean;
}

type AnyRun = Pick<OtherRun, "type" | "kind" | "body">;

/** The runs of rival routes that may do what this run of the handler `name` would do. */
export async function findSameWork(
  services: Services,
  run: ClaimedRun,
  name: string,
  rivals: Rival[],
  read: ReadOptions,
): Promise<SameWork[]> {
  const [ourKeys, money] = [services.registry.set.routeKeys, moneyOf(run)];
  const links = new PaymentLinks(services, read);
  const object = (money && (await objectOfRun(services, run))) || {};
  const paymentIds = money === "in" ? await idsOfPayment(links, object, rivals) : [];
  const { charge, refunds } = money === "refund" ? await chargeOfRefund(links, object, rivals) : NO_CHARGE;
  const objectIds = [
    run.objectId,
    ...paymentIds,
    ...(run.objectId === charge ? refunds.map(({ id }) => String(id)) : [charge]),
  ];
  const search = {
    handler: name,
    topics: topicsOfWork(run),
    ourKeys,
    objectIds: objectIds.flatMap((id) => id ?? []),
    intentIds: paymentIds,
  };
  const others = await findOtherRuns(services.db, run, search);

  async function isSame(other: OtherRun): Promise<boolean | "maybe"> {
    // A former name that this code has as a handler of its own does other work, unless it once stood for ours.
    if (other.handler !== name && isCovered(other, ourKeys) && !stoodFor(other, run)) return false;
    if (hasSameSubject(run, other)) return true;
    // Where our handler takes that topic too, what the other run is about gets a run of its own.
    const areBothPayments = run.type === "payment" && other.type === "payment";
    if (!areBothPayments && isCovered({ handler: name, topic: other.topic }, ourKeys)) return false;
    const sameObject = other.objectId === run.objectId;
    // Nobody knows what an `onChange` handler made of a paid object.
    if (run.type === "payment" && other.type === "change")
      return sameObject && other.queuedAt >= Number(run.task?.paidAt) && "maybe";
    if (run.type === "change" && other.type === "payment")
      return sameObject && other.eventSeq === run.eventSeq && "maybe";
    if (run.type === "change") return sameObject && other.type === "event" && other.isNewest;
    if (other.type === "change") return sameObject && run.type === "event" && other.isLater;
    if (!money) return sameObject && areCounterparts(services, envelopeOf(run), envelopeOf(other), read);
    if (moneyOf(other) !== money || money !== "refund" || sameObject) return moneyOf(other) === money;

    // A `charge.refunded` does not say which refund it is for. But each refund has one, which cannot come before it.
    if (Number(envelopeOf(other)?.created) / 1000 < Number(object.created)) return false;
    const handled = others.filter((one) => one.state === "done" && moneyOf(one) === money);
    const until = Math.max(...[other, ...handled].map((one) => Number(envelopeOf(one)?.created ?? Infinity) / 1000));
    const made = refunds.filter(({ created }) => Number(created) <= until).length;
    return made === 1 || (made > 0 && handled.length >= made) || "maybe";
  }

  const same: SameWork[] = [];
  for (const other of others) {
    const answer = await isSame(other);
    if (answer) same.push({ ...other, certain: answer === true });
  }
  return same;
}

/** The run's topic, and those under which its handler would have had the same work when it was of another kind. */
export function topicsOfWork(run: ClaimedRun): string[] {
  const envelope = envelopeOf(run);
  if (envelope) return [run.topic, ...topicsOf(envelope)];
  const types = run.type === "payment" && isPaymentKind(run.kind) ? eventsAboutPayment(run.kind) : [];
  const changes = run.type === "change" && isKind(run.kind) ? eventsNeededFor(run.kind) : [];
  return [run.topic, ...[...types, ...changes].map((type) => eventTopic(scopeOf(run.account), type))];
}

/** A rival that may have handled this payment, by an event that has since been pruned or erased. */
export async function findUnseenTaker(
  services: Services,
  run: ClaimedRun,
  rivals: Rival[],
): Promise<Rival | undefined> {
  const [paidAt, types] = [Number(run.task?.paidAt), kindsOf(moneyOf(run)).flatMap(eventsAboutPayment)];
  const atWork = rivals.filter(
    (one) => paidAt >= one.firstSeen && paidAt <= (one.absentSince ?? Infinity) && takes(one, types),
  );
  const [first] = atWork;
  if (!first || paidAt <= (first.prunedThrough ?? 0)) return first;
  const object = await objectOfRun(services, run);
  return object && (await isErased(services.db, { ...object, created: paidAt })) ? first : undefined;
}

/** Whether the other run was executed by code in which one handler had both names. */
export function stoodFor({ task }: OtherRun, { handler }: ClaimedRun): boolean {
  return Array.isArray(task?.names) && task.names.includes(handler);
}

/** For a run about a payment: `"in"`, or the kind of money back. The one is never compared with the other. */
export function moneyOf(run: AnyRun): string | undefined {
  const kind = run.type === "payment" ? run.kind : kindReportedBy(envelopeOf(run)?.type ?? "");
  return isPaymentKind(kind) ? (PAYMENT_RULES[kind].direction === "in" ? "in" : kind) : undefined;
}

export function envelopeOf({ type, body }: AnyRun): Envelope | null {
  return type === "event" ? readEnvelope(body ?? "") : null;
}

/** The snapshot or the copy. Without either, there is only the kind and the id. */
export async function objectOfRun({ db }: Services, run: ClaimedRun): Promise<JsonObject | undefined> {
  const envelope = envelopeOf(run);
  const id = run.objectId ?? "";
  if (!envelope) return (await readCopy(db, { ...run, id }))?.data ?? { object: run.kind, id };
  const snapshot = at(envelope.event, "data", "object");
  return isObject(snapshot) ? snapshot : { object: envelope.kind, id: envelope.objectId };
}

function hasSameSubject(run: ClaimedRun, other: OtherRun): boolean {
  if (run.type !== other.type) return false;
  if (run.type === "event") return run.eventSeq === other.eventSeq;
  return run.objectId === other.objectId && run.task?.version === other.task?.version;
}

/** Stripe is asked only if a rival takes another of the payment's objects, and may have seen them. */
async function idsOfPayment(links: PaymentLinks, object: JsonObject, rivals: Rival[]): Promise<string[]> {
  const kinds = kindsOf("in").filter((kind) => kind !== object.object && kind !== "charge");
  const types = kindsOf("in")
    .flatMap(eventsAboutPayment)
    .filter((type) => !snapshotTypeOf(type).startsWith(`${String(object.object)}.`));
  const mustAsk = rivals
    .filter(({ absentSince }) => !(Number(object.created) > (absentSince ?? Infinity) + ABSENCE_DAYS * 86_400))
    .some((rival) => takes(rival, types) || kinds.some((kind) => rival.topic.endsWith(`payment ${kind};`)));
  if (!mustAsk) return [String(object.id), ...namedByPayment(object).map(({ id }) => id)];
  const fetched = !object.created && isKind(object.object) && (await links.object(object.object, String(object.id)));
  const all = [{ kind: object.object, id: String(object.id) }, ...(await objectsOfPayment(links, fetched || object))];
  const ids = all.map(({ id }) => id);
  // The events of these two do not name the PaymentIntent where the inbox can look it up.
  for (const { kind, id } of all) {
    if (kind === "invoice") ids.push(...(await links.paymentsOf(id)).map((payment) => String(payment.id)));
    if (
      kind === "payment_intent" &&
      rivals.some((rival) => takes(rival, ["v1.charge.succeeded", "v1.charge.captured"]))
    )
      ids.push(referenceAt(await links.object(kind, id, true), "latest_charge") ?? id);
  }
  return ids;
}

const NO_CHARGE: { charge: string | null; refunds: JsonObject[] } = { charge: null, refunds: [] };

/** The charge and all its refunds, where our run or a rival goes by `charge.refunded`. */
async function chargeOfRefund(links: PaymentLinks, object: JsonObject, rivals: Rival[]): Promise<typeof NO_CHARGE> {
  const charge = object.object === "charge" ? String(object.id) : referenceAt(object, "charge");
  const matters = object.object === "charge" || rivals.some((one) => takes(one, inBothFormats(["charge.refunded"])));
  return charge && matters ? { charge, refunds: await links.list("refund", { charge }) } : NO_CHARGE;
}

/** Whether these are one report in two formats. Only Stripe's copy of the thin event names the other. */
async function areCounterparts(
  { reader }: Services,
  one: Envelope | null,
  other: Envelope | null,
  read: ReadOptions,
): Promise<boolean | "maybe"> {
  if (!one || !other || snapshotTypeOf(one.type) !== snapshotTypeOf(other.type)) return false;
  const [thin, snapshot] = one.format === "thin" ? [one, other] : [other, one];
  const whole = reader.hasKey && (await reader.get(`/v2/core/events/${encodeURIComponent(thin.id)}`, read));
  const named = textAt(whole || thin.event, "snapshot_event");
  return named === null ? "maybe" : named === snapshot.id;
}

function kindsOf(money: string | undefined) {
  return PAYMENT_KINDS.filter((kind) => moneyOf({ type: "payment", kind, body: null }) === money);
}

function takes({ topic }: Rival, types: string[]): boolean {
  const [, pattern] = /(?:snapshot|thin) (.*)/.exec(topic) ?? [];
  return pattern !== undefined && types.some((type) => `${type};`.startsWith(pattern));
}
