import type { Envelope } from "../events/envelope.js";
import { twinKey } from "../events/twins.js";
import { storableJson } from "../util/text.js";
import type { Database } from "./database.js";

export type Source = "webhook" | "recovery";
export type Stored = "new" | "twin" | "duplicate";

export interface NewRun {
  handler: string;
  lane: string;
  /** The rest is for a refresh. */
  objectId?: string;
  task?: object;
  mergeKey?: string;
  delayMs?: number;
}

export interface NewEvent {
  envelope: Envelope;
  body: string;
  source: Source;
  runs: NewRun[];
  trace?: string | null;
}

/** Stores the events and their runs in one commit. The answers are in the order of the events. */
export async function storeEvents(db: Database, events: NewEvent[]): Promise<Stored[]> {
  const distinct = new Map<string, ReturnType<typeof toRow>>();
  const bodies: string[] = [];
  for (const event of events) {
    const row = distinct.get(event.envelope.id) ?? toRow(event, bodies.push(event.body));
    if (event.source === "webhook") row.deliveries++;
    distinct.set(row.id, row);
  }

  const rows = await db.query<{ event_id: string; stored: Stored }>(
    "select * from stripe_inbox.store_events($1, $2, $3)",
    [db.livemode, storableJson([...distinct.values()]), bodies.join("\x1e")],
  );

  const fresh = new Map(rows.map((row) => [row.event_id, row.stored]));
  return events.map(({ envelope }) => {
    const stored = fresh.get(envelope.id) ?? "duplicate";
    fresh.delete(envelope.id);
    return stored;
  });
}

function toRow({ envelope, source, runs, trace }: NewEvent, n: number) {
  return {
    n,
    id: envelope.id,
    type: envelope.type,
    created: envelope.created.toISOString(),
    source,
    deliveries: 0,
    twin_key: twinKey(envelope),
    account: envelope.account,
    object_id: envelope.objectId,
    customer_id: envelope.customerId,
    payment_intent_id: envelope.paymentIntentId,
    email: envelope.email,
    trace,
    runs,
  };
}
