import type { Database } from "../db/database.js";
import { readEnvelope, type Envelope, type Format } from "../events/envelope.js";
import type { Source } from "../receive/store.sql.js";

interface KnownEvent {
  source: Source;
  /** The `on` handlers that have a run for it. */
  handlers: string[];
  /** It has been pruned or erased, and its runs with it. */
  forgotten?: boolean;
}

/** Those of these events that are stored, by id. */
export async function findKnown(db: Database, ids: string[]): Promise<Map<string, KnownEvent>> {
  const rows = await db.query<KnownEvent & { id: string }>(
    `select id, source,
       array(select handler from stripe_inbox._runs where event_seq = e.seq and type = 'event') as handlers,
       not exists (select from stripe_inbox._bodies where event_seq = e.seq) as forgotten
     from stripe_inbox._events e where livemode = $1 and id = any ($2)`,
    [db.livemode, ids],
  );
  return new Map(rows.map(({ id, ...known }) => [id, known]));
}

/** The formats in which Stripe has delivered events about v1 objects, which are those that come in both. */
export async function deliveredFormats(db: Database): Promise<Format[]> {
  const rows = await db.query<{ format: Format }>(
    `(select 'snapshot' as format from stripe_inbox._events
      where livemode = $1 and type < 'v1.' and deliveries > 0 order by type limit 1)
     union all
     (select 'thin' from stripe_inbox._events
      where livemode = $1 and type like 'v1.%' and deliveries > 0 order by type limit 1)`,
    [db.livemode],
  );
  return rows.map((row) => row.format);
}

/** Whether a thin event is stored that reports the same as this snapshot event. */
export async function cameAsThin(db: Database, { type, objectId, created }: Envelope): Promise<boolean> {
  const found = await db.queryAside(
    `select from stripe_inbox._events
     where livemode = $1 and object_id = $2 and type = 'v1.' || $3 and abs(extract(epoch from created_at - $4)) < 2`,
    [db.livemode, objectId, type, created],
  );
  return found.length > 0;
}

/** The API version of the newest snapshot event that Stripe has delivered. */
export async function deliveredVersion(db: Database): Promise<string | null> {
  const [newest] = await db.queryAside<{ body: string }>(
    `select body from stripe_inbox._events e,
       lateral (select body from stripe_inbox._bodies where event_seq = e.seq limit 1) b
     where livemode = $1 and source = 'webhook' and type < 'v1.' order by received_at desc limit 1`,
    [db.livemode],
  );
  return readEnvelope(newest?.body ?? "")?.apiVersion ?? null;
}
