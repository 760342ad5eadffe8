import type { Services } from "../app/services.js";
import { readEnvelope, type Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import { within } from "../util/async.js";
import type { JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { cameAsThin, findKnown } from "../walks/known-events.sql.js";
import { namedByEventsOf, type Subject } from "./subject.sql.js";

/** Stripe cannot list events by customer, so a search reads through the newest of them. */
const MAX_PAGES = 10;
const TIMEOUT_MS = 8000;

export interface NeverArrived {
  events: {
    id: string;
    type: string;
    objectId: string | null;
    createdAt: Date;
    /** Whether a handler takes it. */
    needed: boolean;
  }[];
  /** Whether any of Stripe's events names the subject. If none does, that none is missing proves little. */
  isNamed: boolean;
  /** How far back the search went, if that is less than Stripe's 30 days. */
  searchedBackTo: Date | null;
  error: string | null;
}

/** The events about a subject that Stripe has and the inbox lacks. Null without an API key. */
export async function findNeverArrived(
  services: Services,
  subject: Subject,
  timeoutMs = TIMEOUT_MS,
): Promise<NeverArrived | null> {
  if (!services.reader.hasKey) return null;
  try {
    const asking = askStripe(services, subject, timeoutMs);
    const { listed, searchedBackTo } = await within(timeoutMs, "Asking Stripe", asking);
    const ids = listed.map(({ id }) => id);
    const known = await findKnown(services.db, ids);
    const patterns = [...services.registry.patterns.values()].flat();
    const events: NeverArrived["events"] = [];
    for (const envelope of listed) {
      const { id, type, objectId, created } = envelope;
      if (known.has(id) || (await cameAsThin(services.db, envelope))) continue;
      events.push({ id, type, objectId, createdAt: created, needed: matches(patterns, envelope) });
    }
    return { events, isNamed: listed.length > 0, searchedBackTo, error: null };
  } catch (error) {
    return { events: [], isNamed: false, searchedBackTo: null, error: describeError(error) };
  }
}

async function askStripe({ db, reader }: Services, subject: Subject, timeoutMs: number) {
  const { text } = subject;
  const read = { account: null, patienceMs: timeoutMs, signal: AbortSignal.timeout(timeoutMs + 10) };
  const envelopesOf = (events: (JsonObject | null)[]): Envelope[] =>
    events.flatMap((event) => readEnvelope(JSON.stringify(event)) ?? []);
  if (/^evt_\w+$/.test(text)) {
    const event =
      (await reader.get(`/v1/events/${text}`, read)) ??
      (await reader.get(`/v2/core/events/${text}`, read).catch(() => null));
    return { listed: envelopesOf([event]), searchedBackTo: null };
  }

  const stored = await namedByEventsOf(db, subject);
  const all: Envelope[] = [];
  let searchedBackTo: Date | null = null;
  for (const account of new Set([null, ...stored.map((one) => one.account)])) {
    let pages = 0;
    for await (const page of reader.pages("/v1/events", {}, { ...read, account })) {
      all.push(...envelopesOf(page));
      if (++pages < MAX_PAGES) continue;
      searchedBackTo = new Date(Math.max(Number(searchedBackTo), Number(all.at(-1)?.created ?? 0)));
      break;
    }
  }
  const paymentIds = stored.map(({ paymentId }) => paymentId);
  return { listed: thoseAbout(subject, paymentIds, all), searchedBackTo };
}

function thoseAbout(subject: Subject, paymentIds: (string | null)[], events: Envelope[]): Envelope[] {
  const { text, email, emailStart, customerIds, objectIds } = subject;
  const ids = new Set([text, ...customerIds, ...objectIds, ...paymentIds]);
  const namesPerson = (one: Envelope): boolean =>
    one.reference === text ||
    (emailStart ? one.email?.startsWith(emailStart) === true : !!email && one.email === email);
  const isAbout = (one: Envelope): boolean =>
    namesPerson(one) || [one.objectId, one.paymentIntentId, one.customerId].some((id) => id && ids.has(id));
  // If nothing has arrived, only Stripe's events can say whose an address is, and then which payments are theirs.
  for (const { customerId } of events.filter(namesPerson)) ids.add(customerId);
  for (const { paymentIntentId } of events.filter(isAbout)) ids.add(paymentIntentId);
  return events.filter(isAbout);
}
