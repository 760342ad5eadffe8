import type { Services } from "../app/services.js";
import { subscriptionOf } from "../copy/links.js";
import { readCopy } from "../copy/objects.sql.js";
import { customerOf, readEnvelope, referenceAt, type Envelope } from "../events/envelope.js";
import { isKind, type Kind } from "../stripe/kinds.js";
import { patientRead } from "../stripe/listing.js";
import { listWhole, type ListParams } from "../stripe/lists.js";
import { fetchObject } from "../stripe/objects.js";
import { InboxError } from "../util/errors.js";
import { addTo } from "../util/groups.js";
import { at, isTooDeep, type JsonObject } from "../util/json.js";
import type { Spool } from "../util/spool.js";
import { describeError } from "../util/text.js";
import { peopleRemover, withoutSecrets } from "./anonymise.js";
import { inOrderOfHappening } from "./event-order.js";
import { eventsInPages } from "./events.sql.js";
import { copiesOf, findSubject, type Subject } from "./subject.sql.js";

export const EXPORT_FORMAT = 1;

/** The fields by which an object names another of the same payment. */
const REFERENCES: [field: string, kind: Kind][] = [
  ["payment_intent", "payment_intent"],
  ["latest_charge", "charge"],
  ["charge", "charge"],
  ["invoice", "invoice"],
];

interface Key {
  kind: Kind;
  id: string;
  account: string | null;
}

export interface Exported {
  /** Each is read from the spool when it is called. */
  events: (() => unknown)[];
  objects: (() => unknown)[];
  /** What Stripe could not be asked. */
  gaps: string[];
  /** The ids of the events that are left out, because they are nested too deeply. */
  tooDeep: string[];
}

/** A customer's events and objects, or those of one payment with its customer and subscription. */
export async function exportSubject(
  services: Services,
  spool: Spool,
  id: string,
  keepPeople: boolean,
): Promise<Exported> {
  const { db } = services;
  const subject = await findSubject(db, id);
  const walk = new Walk(services, spool);
  const [found, copies] = await Promise.all([walk.eventsOf(subject), copiesOf(db, subject)]);
  if (found.length + copies.length === 0) throw new InboxError("not_found", `Nothing is stored for "${subject.text}".`);

  // The other events of a payment are among its customer's, or else name its PaymentIntent.
  const customerIds = new Set([
    ...found.flatMap((one) => one.customerId ?? []),
    ...copies.flatMap(({ kind, data }) => customerOf(kind, data) ?? []),
  ]);
  await walk.eventsOf({ ...subject, customerIds: [...customerIds] });
  for (const key of [...found.map(keyOf), ...copies])
    if (key && isKind(key.kind)) await walk.visit({ ...key, kind: key.kind });

  const events = inOrderOfHappening([...new Set([...found, ...walk.events])]).map((one) => () => one.event);
  function* everything(): Generator<unknown> {
    for (const read of [...events, ...walk.objects]) yield withoutSecrets(read());
  }
  const withoutPeople = keepPeople ? (value: unknown) => value : peopleRemover(everything());
  const cleaned = (read: () => unknown) => () => withoutPeople(withoutSecrets(read()));
  return {
    events: events.map(cleaned),
    objects: walk.objects.map(cleaned),
    gaps: [...walk.gaps],
    tooDeep: [...walk.tooDeep],
  };
}

/** The same envelope, whose event is read each time that it is used. */
function spooled(envelope: Envelope, read: () => JsonObject): Envelope {
  return {
    ...envelope,
    get event() {
      return read();
    },
  };
}

function keyOf({ kind, objectId, account }: Envelope): Key | undefined {
  return isKind(kind) && objectId ? { kind, id: objectId, account: kind === "account" ? null : account } : undefined;
}

/** Goes from object to object, and collects each with its events. */
class Walk {
  readonly events = new Set<Envelope>();
  readonly objects: (() => JsonObject)[] = [];
  readonly gaps = new Set<string>();
  readonly tooDeep = new Set<string>();
  readonly #seen = new Set<string>();
  /** The events that have been read: by their id, and by the PaymentIntent or subscription that they name. */
  readonly #read = new Map<string, Envelope>();
  readonly #naming = new Map<string, Envelope[]>();

  constructor(
    private readonly services: Services,
    private readonly spool: Spool,
  ) {}

  /** In the order in which they arrived. */
  async eventsOf(subject: Subject): Promise<Envelope[]> {
    const found: Envelope[] = [];
    for await (const page of eventsInPages(this.services.db, { subject, limit: Number.MAX_SAFE_INTEGER }))
      for (const { id, body } of page) {
        if (isTooDeep(body)) this.tooDeep.add(id);
        else if (!this.#read.has(id)) this.#keep(body);
        const envelope = this.#read.get(id);
        if (envelope) found.push(envelope);
      }
    return found;
  }

  #keep(body: string): void {
    const whole = readEnvelope(body);
    if (!whole) return;
    const envelope = spooled(whole, this.spool.keep(body));
    this.#read.set(whole.id, envelope);
    const subscription = whole.kind === "checkout.session" && subscriptionOf(at(whole.event, "data", "object"));
    for (const id of [whole.paymentIntentId, subscription]) if (id) addTo(this.#naming, id, envelope);
  }

  async visit(key: Key): Promise<void> {
    const { kind, id, account } = key;
    if (this.#seen.has(id)) return;
    this.#seen.add(id);
    const about = await this.eventsOf({ text: id, email: null, customerIds: [], objectIds: [] });
    const own = inOrderOfHappening(about.filter(({ objectId }) => objectId === id));
    for (const event of own) this.events.add(event);
    const object = await this.#load(key, own);
    if (!object) return;
    this.objects.push(this.spool.keep(JSON.stringify({ account, object })));

    const named: [string | null, Kind][] = [
      ...REFERENCES.map(([field, other]): [string | null, Kind] => [referenceAt(object, field), other]),
      [subscriptionOf(object), "subscription"],
      [referenceAt(object, "customer"), "customer"],
    ];
    const naming = this.#naming.get(id) ?? [];
    for (const [other, otherKind] of named) if (other) await this.visit({ kind: otherKind, id: other, account });
    for (const other of [...naming.map(keyOf), ...(await this.#ask(kind, () => this.#namingAtStripe(key), []))])
      if (other) await this.visit(other);
  }

  /** From Stripe, or else the copy, or else the last event. */
  async #load(key: Key, own: Envelope[]): Promise<JsonObject | null> {
    const { db, reader } = this.services;
    const { kind, id, account } = key;
    const read = patientRead(account);
    const fresh = await this.#ask(kind, () => fetchObject(reader, kind, id, read), null);
    const stored =
      fresh?.deleted || !fresh
        ? ((await readCopy(db, key))?.data ??
          at(own.findLast(({ format }) => format === "snapshot")?.event, "data", "object"))
        : null;
    if (!fresh && !stored) return null;
    // The fake Stripe finds an invoice's payment by this field.
    const [paid] =
      kind === "invoice"
        ? await this.#ask(kind, () => listWhole(reader, "invoice_payment", { invoice: id }, read), [])
        : [];
    return {
      ...Object(stored),
      ...(paid && { payment_intent: referenceAt(paid.payment, "payment_intent") }),
      ...fresh,
    };
  }

  /** The objects that name this one, whether or not their events came. */
  async #namingAtStripe({ kind, id, account }: Key): Promise<Key[]> {
    const [{ reader }, read] = [this.services, patientRead(account)];
    const keysOf = async <K extends Kind>(other: K, params: ListParams[K]): Promise<Key[]> =>
      (await listWhole(reader, other, params, read)).map((one) => ({ kind: other, id: String(one.id), account }));
    if (kind === "subscription") return keysOf("checkout.session", { subscription: id });
    if (kind !== "payment_intent") return [];
    const payment = { type: "payment_intent" as const, payment_intent: id };
    const payments = await listWhole(reader, "invoice_payment", { payment }, read);
    const keys = payments.map((one): Key => ({ kind: "invoice", id: String(referenceAt(one, "invoice")), account }));
    for (const other of ["checkout.session", "refund", "dispute"] as const)
      keys.push(...(await keysOf(other, { payment_intent: id })));
    return keys;
  }

  /** In an incident Stripe may be the trouble. So an export goes on with what is stored, and says so. */
  async #ask<T>(kind: Kind, ask: () => Promise<T>, otherwise: T): Promise<T> {
    try {
      return await ask();
    } catch (error) {
      this.gaps.add(this.services.reader.hasKey ? `${kind}: ${describeError(error)}` : "There is no API key.");
      return otherwise;
    }
  }
}
