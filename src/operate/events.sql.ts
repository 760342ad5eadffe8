import type { Database } from "../db/database.js";
import type { RunState } from "../queue/run.js";
import type { Source } from "../receive/store.sql.js";
import { storable } from "../util/text.js";
import { checkLength, type Subject } from "./subject.sql.js";

export const EVENT_STATES = ["dead", "waiting", "recovered"] as const;

export interface EventFilter {
  subject?: Subject;
  /** A type, or some of its parts, in any letter case. `*` stands for anything. */
  type?: string;
  state?: (typeof EVENT_STATES)[number];
  since?: Date;
  until?: Date;
  /** Whether `since` and `until` go by when it happened at Stripe, and not by when it was received. */
  byHappening?: boolean;
  /** The id of the last event on the page before. */
  before?: string;
  limit: number;
}

export interface StoredEvent {
  id: string;
  type: string;
  account: string | null;
  objectId: string | null;
  customerId: string | null;
  email: string | null;
  source: Source;
  deliveries: number;
  createdAt: Date;
  receivedAt: Date;
  lastDeliveredAt: Date | null;
  twinOf: string | null;
  runs: { id: string; handler: string; state: RunState; hasFailed: boolean }[];
  body: string;
}

/** Newest first. */
export async function findEvents(db: Database, filter: EventFilter): Promise<StoredEvent[]> {
  return (await readEvents(db, (await findPages(db, filter)).flat())).reverse();
}

/** The same events, oldest first, a few megabytes at a time. */
export async function* eventsInPages(db: Database, filter: EventFilter): AsyncGenerator<StoredEvent[]> {
  for (const seqs of await findPages(db, filter)) yield readEvents(db, seqs);
}

/** The server plans each call with its values, so the filters that are not set cost nothing. */
async function findPages(
  db: Database,
  { subject, type, state, since, until, byHappening = false, before, limit }: EventFilter,
): Promise<string[][]> {
  const pages = await db.queryAside<{ seqs: string[] }>(
    `with found as (
       select seq, received_at from stripe_inbox._events e
       where livemode = $1
         and ($2::text is null or id = $2 or object_id = $2 or object_id = any ($13) or email = $3
           or customer_id = any ($4) or (customer_id is null and payment_intent_id = any ($5)))
         and ($6::text[] is null or type = any ($6))
         and ($7::text is distinct from 'recovered' or source = 'recovery')
         and ($8::bigint[] is null or seq = any ($8))
         and ($9::timestamptz is null or (not $14 and received_at >= $9)
           or ($14 and created_at >= $9 and received_at >= $9 - interval '1 day'))
         and ($10::timestamptz is null or (not $14 and received_at < $10) or ($14 and created_at < $10))
         and ($11::text is null or (
           received_at <= (select received_at from stripe_inbox._events where id = $11 and livemode = $1)
           and (received_at, seq) < (select received_at, seq from stripe_inbox._events
             where id = $11 and livemode = $1)))
         and exists (select from stripe_inbox._bodies where event_seq = e.seq offset 0)
       order by received_at desc, seq desc limit $12
     ), sized as (
       select seq, sum(1000 + (select octet_length(body) from stripe_inbox._bodies where event_seq = seq))
         over (order by received_at, seq) as bytes
       from found
     )
     select array_agg(seq::text) as seqs from sized group by bytes / 2000000 order by bytes / 2000000`,
    [
      db.livemode,
      subject?.text,
      subject?.email,
      subject?.customerIds,
      subject && (await paymentsOf(db, subject)),
      type ? await typesLike(db, type) : null,
      state,
      await eventsIn(db, state),
      since,
      until,
      before && storable(before),
      limit,
      subject?.objectIds,
      byHappening,
    ],
  );
  return pages.map(({ seqs }) => seqs);
}

/**
 * Oldest first. Beside its own runs, an event was served by those of an earlier event's refresh that it merged into,
 * and by one that `sync` or a backfill queued, if no other event of the object is nearer to it.
 */
async function readEvents(db: Database, seqs: string[]): Promise<StoredEvent[]> {
  if (seqs.length === 0) return [];
  return db.queryAside<StoredEvent>(
    `select e.id, e.type, e.account, e.object_id as "objectId", e.customer_id as "customerId", e.email, e.source,
       e.deliveries, e.created_at as "createdAt", e.received_at as "receivedAt",
       e.last_delivered_at as "lastDeliveredAt",
       (select twin_of from stripe_inbox.events where id = e.id and livemode = $1) as "twinOf",
       (select coalesce(json_agg(json_build_object(
          'id', id::text, 'handler', handler, 'state', state, 'hasFailed', has_failed) order by id), '[]')
        from (
          select distinct on (handler, type, object_id) * from (
            select * from stripe_inbox._runs where event_seq = e.seq
            union all
            select * from stripe_inbox._runs r
            where type <> 'event' and object_id = e.object_id and (livemode = $1) is true
              and account is not distinct from e.account and case
                when event_seq is not null then event_seq < e.seq and e.received_at <= case type
                  when 'refresh' then coalesce(started_at, 'infinity') else created_at end
                else not exists (
                  select from stripe_inbox._events other where other.object_id = e.object_id and other.seq <> e.seq
                    and other.received_at between symmetric r.created_at and e.received_at) end) served
          order by handler, type, object_id, id desc) newest) as runs,
       (select body from stripe_inbox._bodies where event_seq = e.seq)
     from stripe_inbox._events e
     where seq = any ($2) and exists (select from stripe_inbox._bodies where event_seq = e.seq offset 0)
     order by e.received_at, e.seq`,
    [db.livemode, seqs],
  );
}

/** The stored types that start with these parts or, if none does, that have them anywhere, as `subscription` is. */
async function typesLike(db: Database, typed: string): Promise<string[]> {
  checkLength(typed);
  const rows = await db.queryAside<{ type: string }>(
    `with recursive hop (type) as (
       select min(type) from stripe_inbox._events where livemode = $1
       union all
       select (select min(type) from stripe_inbox._events where livemode = $1 and type > hop.type)
       from hop where type is not null
     )
     select type from hop where type is not null`,
    [db.livemode],
  );
  const pieces = typed.trim().toLowerCase().replace(/\.$/, "").split(/\*+/).slice(0, 4);
  const pattern = pieces.map((piece) => piece.replace(/\W/g, "\\$&")).join(".*");
  const matching = (start: string): string[] =>
    rows.flatMap(({ type }) => (new RegExp(`${start}${pattern}(\\.|$)`).test(type) ? type : []));
  const fromStart = matching("^(v\\d\\.)?");
  return fromStart.length > 0 ? fromStart : matching("\\.");
}

/** Refunds and disputes name no customer, but a payment. */
async function paymentsOf(db: Database, { text, email, customerIds, objectIds }: Subject): Promise<string[]> {
  const rows = await db.queryAside<{ id: string }>(
    `select distinct payment_intent_id as id from stripe_inbox._events
     where livemode = $1 and (email = $2 or customer_id = any ($3) or object_id = any ($4))
       and payment_intent_id is not null limit 1000`,
    [db.livemode, email, customerIds, objectIds],
  );
  return [text, ...rows.map((row) => row.id)];
}

async function eventsIn(db: Database, state: EventFilter["state"]): Promise<string | null> {
  if (state !== "dead" && state !== "waiting") return null;
  const [found] = await db.queryAside<{ seqs: string }>(
    `select array(
       select event_seq from stripe_inbox._queue
       where livemode = $1 and ($2 = 'dead') = (blocked_by is not distinct from 'person'))::text as seqs`,
    [db.livemode, state],
  );
  return found?.seqs ?? null;
}

/** The other events that report the same change. */
export async function twinsOf(db: Database, eventId: string): Promise<string[]> {
  const rows = await db.queryAside<{ id: string }>(
    `select twin.id from stripe_inbox._events e
     join stripe_inbox._events twin on twin.object_id = e.object_id and twin.twin_key = e.twin_key
       and twin.livemode = $1 and twin.seq <> e.seq
     where e.livemode = $1 and e.id = $2 order by twin.seq`,
    [db.livemode, eventId],
  );
  return rows.map((row) => row.id);
}
