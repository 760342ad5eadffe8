import type { Services } from "../app/services.js";
import { PaymentLinks } from "../copy/links.js";
import { readCopy } from "../copy/objects.sql.js";
import { readEnvelope, referenceAt, type Envelope } from "../events/envelope.js";
import { namedByPayment, objectsOfPayment } from "../payments/same-payment.js";
import type { ClaimedRun } from "../queue/run.js";
import { topicsOf } from "../routing/registry.js";
import { eventTopic, isCovered, scopeOf } from "../routing/routes.js";
import { ABSENCE_DAYS } from "../routing/routes.sql.js";
import { eventsNeededFor } from "../stripe/changes.js";
import { isKind, snapshotTypeOf } from "../stripe/kinds.js";
import {
  eventsAboutPayment,
  isPaymentKind,
  kindReportedBy,
  PAYMENT_KINDS,
  PAYMENT_RULES,
  type PaymentKind,
} from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { findOtherRuns, type OtherRun, type Rival } from "./renames.sql.js";

/**
 * Another run that is about the same event, state or payment. If Stripe's data leaves that open, it is not `certain`.
 */
export interface SameWork extends OtherRun {
  envelope: Envelope | null;
  certain: boolean;
}

type Described = Pick<OtherRun, "type" | "kind" | "body">;

/** The runs of rival routes that may do what this run of the handler `name` would do. */
export async function findSameWork(
  services: Services,
  run: ClaimedRun,
  name: string,
  rivals: Rival[],
  read: ReadOptions,
): Promise<SameWork[]> {
  const ourKeys = services.registry.set.routeKeys;
  const [links, money, ours] = [new PaymentLinks(services, read), moneyOf(run), envelopeOf(run)];
  const object = money ? await objectOfRun(services, run) : undefined;
  const objectIds = [run.objectId ?? []].flat();
  const intentIds: string[] = [];
  let refunds: string[] = [];
  if (object && money === "in") {
    const needsReads = rivals.some((rival) => takesAnotherObject(rival, object));
    const whole =
      needsReads && !object.created && isKind(object.object)
        ? await links.object(object.object, String(object.id))
        : null;
    const all = needsReads ? await objectsOfPayment(links, whole ?? object) : namedByPayment(object);
    objectIds.push(...all.map(({ id }) => id));
    intentIds.push(...objectIds);
  } else if (object && money === "refund") {
    const charge = object.object === "charge" ? String(object.id) : referenceAt(object, "charge");
    const isAboutCharge = object.object === "charge" || rivals.some((rival) => takes(rival, ["charge.refunded"]));
    if (charge && isAboutCharge) refunds = await links.refundsOf(charge);
    objectIds.push(...(object.object === "charge" ? refunds : [charge ?? []].flat()));
  }

  const search = { handler: name, topics: topicsOfWork(run), ourKeys, objectIds, intentIds };
  const others = await findOtherRuns(services.db, run, search);
  const same: SameWork[] = [];
  for (const other of others) {
    const envelope = envelopeOf(other);
    const found = (certain = true): void => void same.push({ ...other, envelope, certain });
    const sameObject = other.objectId === run.objectId;
    const sameSubject =
      run.type === "event" ? other.eventSeq === run.eventSeq : sameObject && other.task?.version === run.task?.version;
    if (other.type === run.type && sameSubject) found();
    // Where our handler takes that topic too, the other's event gets a run of its own.
    else if (isCovered({ handler: name, topic: other.topic }, ourKeys)) continue;
    else if (run.type === "change" || other.type === "change") {
      const covers =
        run.type === "change" ? other.type === "event" && other.isNewest : run.type === "event" && other.isLater;
      if (sameObject && covers) found();
    } else if (money === "refund" && moneyOf(other) === money && !sameObject) {
      // A `charge.refunded` does not say which refund it is for, but there is one for each, and none before it.
      const refunded = others.filter((one) => one.state === "done" && moneyOf(one) === money).length;
      const isBefore = envelope && envelope.created.getTime() / 1000 < Number(object?.created);
      if (!isBefore) found(refunds.length === 1 || (refunds.length > 0 && refunded >= refunds.length));
    } else if (money && moneyOf(other) === money) found();
    else if (ours && envelope && sameObject && snapshotTypeOf(ours.type) === snapshotTypeOf(envelope.type)) {
      const [thin, snapshot] = ours.format === "thin" ? [ours, envelope] : [envelope, ours];
      const counterpart = await counterpartOf(services, thin, read);
      if (counterpart === snapshot.id || counterpart === null) found(counterpart !== null);
    }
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

/** Whether a rival may have handled this payment by an event that has since been pruned. */
export function mayHaveTakenUnseen(rival: Rival, run: ClaimedRun): boolean {
  const [paidAt, money] = [Number(run.task?.paidAt), moneyOf(run)];
  const types = PAYMENT_KINDS.filter((kind) => moneyOfKind(kind) === money).flatMap(eventsAboutPayment);
  return (
    paidAt >= rival.firstSeen &&
    paidAt <= Math.min(rival.prunedThrough ?? 0, rival.absentSince ?? Infinity) &&
    takes(rival, types)
  );
}

/** Which way the money of a run moves, if it is about a payment. Money in is never compared with money back. */
export function moneyOf(run: Described): string | undefined {
  const kind = run.type === "payment" ? run.kind : kindReportedBy(envelopeOf(run)?.type ?? "");
  return isPaymentKind(kind) ? moneyOfKind(kind) : undefined;
}

/** The snapshot or the copy. Of a thin event there is only the kind and the id. */
export async function objectOfRun({ db }: Services, run: ClaimedRun): Promise<JsonObject | undefined> {
  const envelope = envelopeOf(run);
  if (!envelope) return (await readCopy(db, { ...run, id: run.objectId ?? "" }))?.data;
  const snapshot = at(envelope.event, "data", "object");
  return isObject(snapshot) ? snapshot : { object: envelope.kind, id: envelope.objectId };
}

function moneyOfKind(kind: PaymentKind): string {
  return PAYMENT_RULES[kind].direction === "in" ? "in" : kind;
}

function envelopeOf({ type, body }: Described): Envelope | null {
  return type === "event" ? readEnvelope(body ?? "") : null;
}

function takes({ topic }: Rival, types: string[]): boolean {
  const [, pattern] = /(?:snapshot|thin) (.*)/.exec(topic) ?? [];
  return pattern !== undefined && types.some((type) => `${type};`.startsWith(pattern));
}

/** Only then is Stripe asked how the objects belong together. Code that had gone long before cannot have seen them. */
function takesAnotherObject(rival: Rival, object: JsonObject): boolean {
  if (Number(object.created) > (rival.absentSince ?? Infinity) + ABSENCE_DAYS * 86_400) return false;
  const kinds = PAYMENT_KINDS.filter((kind) => moneyOfKind(kind) === "in");
  const isOwn = (type: string): boolean => snapshotTypeOf(type).startsWith(`${String(object.object)}.`);
  return (
    kinds.some((kind) => kind !== object.object && rival.topic.endsWith(`payment ${kind};`)) ||
    takes(
      rival,
      kinds.flatMap(eventsAboutPayment).filter((type) => !isOwn(type)),
    )
  );
}

/** The id of the snapshot event that reports the same as a thin one. Null if Stripe cannot be asked. */
async function counterpartOf({ reader }: Services, thin: Envelope, read: ReadOptions): Promise<string | null> {
  const whole = reader.hasKey && (await reader.get(`/v2/core/events/${encodeURIComponent(thin.id)}`, read));
  return textAt(whole || thin.event, "snapshot_event");
}
