import type { Database } from "../db/database.js";
import type { RunState } from "../queue/run.js";
import type { Source } from "../receive/store.sql.js";
import { plural, storable } from "../util/text.js";
import { countRunsOfNoEvent, pairEventsWithRuns } from "./event-runs.sql.js";
import { checkLength, eventsAbout, type Subject } from "./subject.sql.js";

export const EVENT_STATES = ["dead", "waiting", "recovered"] as const;
/** The states of the runs that a filter looks for. */
const RUN_STATES: Record<string, RunState[] | undefined> = { dead: ["dead"], waiting: ["pending", "running"] };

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

/** Those that happened last, in the order in which they arrived. It gives more, so as not to split a second. */
export async function latestEvents(db: Database, subject: Subject, limit: number): Promise<StoredEvent[]> {
  const rows = await db.queryAside<{ seq: string }>(
    `select seq::text from (
       select seq, created_at from stripe_inbox._events where seq = any ($1)
       order by created_at desc, seq desc limit 10 * $2) newest
     order by date_trunc('second', created_at) desc fetch first $2 rows with ties`,
    [await eventsAbout(db, subject), limit],
  );
  const seqs = rows.map(({ seq }) => seq);
  return readEvents(db, seqs);
}

/** What a list of the events in this state leaves out, as a sentence. */
export async function leftOutOf(db: Database, { subject, state }: EventFilter): Promise<string | null> {
  const states = RUN_STATES[state ?? ""];
  const count = states && !subject ? await countRunsOfNoEvent(db, states) : 0;
  const runs = plural(count, `${state} run belongs`, `${state} runs belong`);
  return count > 0 ? `${runs} to no stored event, as after a repair or a backfill.` : null;
}

/** The server plans each call with its values, so the filters that are not set cost nothing. */
async function findPages(
  db: Database,
  { subject, type, state, since, until, byHappening = false, before, limit }: EventFilter,
): Promise<string[][]> {
  const states = RUN_STATES[state ?? ""];
  const pages = await db.queryAside<{ seqs: string[] }>(
    `with found as (
       select seq, received_at from stripe_inbox._events e
       where livemode = $1
         and ($2::bigint[] is null or seq = any ($2))
         and ($3::bigint[] is null or seq = any ($3))
         and ($4::text[] is null or type = any ($4))
         and ($5::text is distinct from 'recovered' or source = 'recovery')
         and ($6::timestamptz is null or (not $8 and received_at >= $6)
           or ($8 and created_at >= $6 and received_at >= $6 - interval '1 day'))
         and ($7::timestamptz is null or (not $8 and received_at < $7) or ($8 and created_at < $7))
         and ($9::text is null or (
           received_at <= (select received_at from stripe_inbox._events where id = $9 and livemode = $1)
           and (received_at, seq) < (select received_at, seq from stripe_inbox._events
             where id = $9 and livemode = $1)))
         and exists (select from stripe_inbox._bodies where event_seq = e.seq offset 0)
       order by received_at desc, seq desc limit $10
     ), sized as (
       select seq, sum(1000 + (select octet_length(body) from stripe_inbox._bodies where event_seq = seq))
         over (order by received_at, seq) as bytes
       from found
     )
     select array_agg(seq::text) as seqs from sized group by bytes / 2000000 order by bytes / 2000000`,
    [
      db.livemode,
      subject && (await eventsAbout(db, subject)),
      states && (await pairEventsWithRuns(db, { states })).events,
      type ? await typesLike(db, type) : null,
      state,
      since,
      until,
      byHappening,
      before && storable(before),
      limit,
    ],
  );
  return pages.map(({ seqs }) => seqs);
}

/** Oldest first. Of the finished runs of one handler and object, an event shows the newest. */
async function readEvents(db: Database, seqs: string[]): Promise<StoredEvent[]> {
  if (seqs.length === 0) return [];
  const { events, runs } = await pairEventsWithRuns(db, { seqs });
  return db.queryAside<StoredEvent>(
    `with served as (
       select seq, json_agg(json_build_object(
         'id', id::text, 'handler', handler, 'state', state, 'hasFailed', has_failed) order by id) as runs
       from (
         select *, row_number() over (partition by seq, handler, type, object_id order by id desc) as age
         from (select distinct * from unnest($3::bigint[], $4::bigint[])) as pair (seq, run), lateral (
           select id, type, handler, object_id, state, has_failed from stripe_inbox._runs where id = run offset 0) r) r
       where age = 1 or state not in ('done', 'skipped') group by seq
     )
     select e.id, e.type, e.account, e.object_id as "objectId", e.customer_id as "customerId", e.email, e.source,
       e.deliveries, e.created_at as "createdAt", e.received_at as "receivedAt",
       e.last_delivered_at as "lastDeliveredAt",
       (select twin_of from stripe_inbox.events where id = e.id and livemode = $1) as "twinOf",
       coalesce(served.runs, '[]') as runs,
       (select body from stripe_inbox._bodies where event_seq = e.seq)
     from stripe_inbox._events e left join served using (seq)
     where seq = any ($2) and exists (select from stripe_inbox._bodies where event_seq = e.seq offset 0)
     order by e.received_at, e.seq`,
    [db.livemode, seqs, events, runs],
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
