import type { Database } from "../db/database.js";
import { invoicePaidBy, type Envelope } from "../events/envelope.js";
import { twinKey } from "../events/twins.js";
import type { NewRun } from "../queue/run.js";
import { storableJson } from "../util/text.js";

export type Source = "webhook" | "recovery";
/** A clash has the id of a stored event, and another type or object. */
export type Stored = "new" | "twin" | "duplicate" | "clash";

export interface NewEvent {
  envelope: Envelope;
  body: string;
  source: Source;
  runs: NewRun[];
  trace?: string | null;
}

export const EVENT_FUNCTIONS = `
-- Stores a batch of distinct events with their runs. Returns all but the duplicates.
-- The bodies are joined by a record separator, which valid JSON cannot contain.
-- Its plans are made once for each connection, perhaps while the tables are empty, and must stay right when they grow.
create or replace function stripe_inbox.store_events(
  p_livemode boolean, p_handler_set uuid, p_events json, p_bodies text)
returns table (event_id text, stored text) language plpgsql
set plan_cache_mode = force_generic_plan set jit = off set lock_timeout = '5s'
set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
declare
  v_bodies text[] := string_to_array(p_bodies collate "C", chr(30));
  v_ids text[];
  v_answers text[];
  v_events bigint[];
  v_runs json[];
begin
  -- A 2xx means stored, also on a server that is set to commit lazily.
  if current_setting('synchronous_commit') = 'off' then set local synchronous_commit = on; end if;

  with incoming as materialized (
    select * from json_to_recordset(p_events) as (
      n integer, id text, type text, created timestamptz, source text, deliveries integer, twin_key uuid,
      account text, object_id text, customer_id text, customer_account text, payment_intent_id text, email text,
      reference text, trace text, runs json)
  ), upserted as (
    -- Each insert is sorted by its own conflict key, so that two overlapping batches cannot deadlock.
    insert into stripe_inbox._events as e (livemode, id, type, created_at, source, deliveries, twin_key,
      account, object_id, customer_id, payment_intent_id, email, reference, trace)
    select p_livemode, id, type, created, source, deliveries, twin_key,
      account, object_id, customer_id, payment_intent_id, email, reference, trace
    from incoming order by id collate "C"
    on conflict (id, livemode) do update set deliveries = e.deliveries + excluded.deliveries,
      last_delivered_at = case when excluded.deliveries > 0 then now() else e.last_delivered_at end
    returning e.seq, e.id, e.type, e.object_id, e.xmax = 0 as inserted
  ), matched as materialized (
    select u.seq, u.inserted, u.type <> i.type or u.object_id <> i.object_id as clash, i.*
    from upserted u join incoming i on i.id = u.id
  ), fresh as not materialized (
    select * from matched where inserted
  ), bodies as (
    insert into stripe_inbox._bodies (event_seq, body) select seq, v_bodies[n] from fresh
  ), routings as (
    insert into stripe_inbox._routings (handler_set, received_at, event_seq) select p_handler_set, now(), seq from fresh
  ), aliases as (
    insert into stripe_inbox._links (id, name, livemode, account, customer_id, value)
    select customer_account, 'customer', p_livemode, coalesce(account, ''), customer_id, 'true' from fresh
    where customer_account <> customer_id order by 1 on conflict do nothing
  ), originals as (
    insert into stripe_inbox._originals (twin_key, livemode, event_seq)
    select twin_key, p_livemode, seq from fresh where twin_key is not null order by twin_key, n
    on conflict do nothing
    returning event_seq
  )
  select array_agg(id), array_agg(answer), array_agg(seq), array_agg(case answer
    when 'new' then runs
    -- A twin gets no second run, but is still a reason to refresh.
    when 'twin' then (select json_agg(run) from json_array_elements(runs) as run where run ->> 'type' = 'refresh') end)
  into v_ids, v_answers, v_events, v_runs
  from (
    select id, seq, runs, case
      when not inserted then 'clash'
      when twin_key is not null and seq not in (select event_seq from originals) then 'twin'
      else 'new' end as answer
    from matched where inserted or clash order by n) judged;

  perform stripe_inbox.queue_runs(p_livemode, v_events, v_runs);
  if exists (select from stripe_inbox._waits) then
    perform stripe_inbox.wake_runs(p_livemode, array(
      select unnest(array[customer_id, object_id])
      from json_to_recordset(p_events) as (customer_id text, object_id text)));
  end if;
  return query select * from unnest(v_ids, v_answers);
end $$;
`;

/** All that is stored of an event. It does not hold the parsed event, which can be collected while this waits. */
export interface EventRow {
  id: string;
  source: Source;
  bytes: Uint8Array;
  runs: NewRun[];
  columns: { type: string; object_id: string | null };
}

const SEPARATOR = Buffer.from("\x1e");

export function toRow(
  { envelope, body, source, runs, trace }: NewEvent,
  bytes: Uint8Array = Buffer.from(body),
): EventRow {
  const columns = {
    type: envelope.type,
    created: envelope.created.toISOString(),
    twin_key: twinKey(envelope),
    account: envelope.account,
    object_id: envelope.objectId,
    customer_id: envelope.customerId,
    customer_account: envelope.customerAccount,
    payment_intent_id: envelope.paymentIntentId ?? invoicePaidBy(envelope),
    email: envelope.email,
    reference: envelope.reference ?? undefined,
    trace,
  };
  return { id: envelope.id, source, bytes, runs, columns };
}

/**
 * Stores the events and their runs in one commit. The answers are in the order of the events.
 * `room` is memory that it may use until then.
 */
export async function storeEvents(
  db: Database,
  handlerSet: string,
  events: EventRow[],
  room?: Buffer,
): Promise<Stored[]> {
  const distinct = new Map<string, EventRow["columns"] & { n: number; deliveries: number }>();
  const bodies: Uint8Array[] = [];
  for (const { id, source, bytes, runs, columns } of events) {
    const row =
      distinct.get(id) ??
      Object.assign({ n: bodies.push(bytes, SEPARATOR) / 2, deliveries: 0, id, source, runs }, columns);
    if (source === "webhook") row.deliveries++;
    distinct.set(id, row);
  }

  const rows = await db.query<{ event_id: string; stored: Stored }>(
    "select * from stripe_inbox.store_events($1, $2, $3, $4)",
    [db.livemode, handlerSet, storableJson([...distinct.values()]), joined(bodies, room)],
  );

  const fresh = new Map(rows.map((row) => [row.event_id, row.stored]));
  return events.map(({ id, columns }) => {
    const first = distinct.get(id);
    if (first?.type !== columns.type || first.object_id !== columns.object_id) return "clash";
    const stored = fresh.get(id) ?? "duplicate";
    fresh.delete(id);
    return stored;
  });
}

function joined(parts: Uint8Array[], room: Buffer | undefined): Buffer {
  if (!room || parts.reduce((sum, { length }) => sum + length, 0) > room.length) return Buffer.concat(parts);
  let end = 0;
  for (const part of parts) {
    room.set(part, end);
    end += part.length;
  }
  return room.subarray(0, end);
}
