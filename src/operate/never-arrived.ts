import type { Services } from "../app/services.js";
import { readEnvelope, type Envelope } from "../events/envelope.js";
import { matches } from "../events/patterns.js";
import { within } from "../util/async.js";
import type { JsonObject } from "../util/json.js";
import { describeError } from "../util/text.js";
import { cameAsThin, findKnown } from "../walks/known-events.sql.js";
import type { Subject } from "./subject.sql.js";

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
    return { events, searchedBackTo, error: null };
  } catch (error) {
    return { events: [], searchedBackTo: null, error: describeError(error) };
  }
}

async function askStripe({ reader }: Services, { text, email, customerIds, objectIds }: Subject, timeoutMs: number) {
  const read = { account: null, patienceMs: timeoutMs, signal: AbortSignal.timeout(timeoutMs + 10) };
  const envelopesOf = (events: (JsonObject | null)[]): Envelope[] =>
    events.flatMap((event) => readEnvelope(JSON.stringify(event)) ?? []);
  if (/^evt_\w+$/.test(text)) {
    const event =
      (await reader.get(`/v1/events/${text}`, read)) ??
      (await reader.get(`/v2/core/events/${text}`, read).catch(() => null));
    return { listed: envelopesOf([event]), searchedBackTo: null };
  }

  const all: Envelope[] = [];
  let pages = 0;
  for await (const page of reader.pages("/v1/events", {}, read)) {
    all.push(...envelopesOf(page));
    if (++pages === MAX_PAGES) break;
  }
  // If nothing of a customer's has arrived, only Stripe's events can say whose the address is.
  const customers = new Set([
    ...customerIds,
    ...all.flatMap((one) => (email && one.email === email && one.customerId) || []),
  ]);
  const listed = all.filter(
    (one) =>
      [one.objectId, one.paymentIntentId, one.reference].some((id) => id && [text, ...objectIds].includes(id)) ||
      (email && one.email === email) ||
      customers.has(one.customerId ?? ""),
  );
  return { listed, searchedBackTo: pages === MAX_PAGES ? (all.at(-1)?.created ?? null) : null };
}
