import type { Format } from "../events/envelope.js";
import type { Database } from "./database.js";
import type { Source } from "./events.js";

export interface KnownEvent {
  source: Source;
  /** The handlers that have a run for it. */
  handlers: string[];
}

/** Those of these events that are stored, by id. */
export async function findKnown(db: Database, ids: string[]): Promise<Map<string, KnownEvent>> {
  const rows = await db.query<KnownEvent & { id: string }>(
    `select id, source, array(select handler from stripe_inbox._runs where event_seq = e.seq) as handlers
     from stripe_inbox._events e where livemode = $1 and id = any ($2)`,
    [db.livemode, ids],
  );
  return new Map(rows.map(({ id, ...known }) => [id, known]));
}

/** The formats in which Stripe has delivered events about v1 objects, which are those that come in both. */
export async function deliveredFormats(db: Database): Promise<Format[]> {
  const rows = await db.query<{ format: Format }>(
    `(select 'snapshot' as format from stripe_inbox._events where livemode = $1 and type < 'v1.' and deliveries > 0 order by type limit 1)
     union all
     (select 'thin' from stripe_inbox._events where livemode = $1 and type like 'v1.%' and deliveries > 0 order by type limit 1)`,
    [db.livemode],
  );
  return rows.map((row) => row.format);
}

/** Notes the connected accounts that stored events come from, each with its first event. They stay known after pruning. */
export async function noteAccounts(db: Database): Promise<void> {
  await db.query(
    `with recursive hop as (
       (select account, created_at, type from stripe_inbox._events where livemode = $1 and account is not null order by account, seq limit 1)
       union all
       select next.* from hop, lateral (
         select account, created_at, type from stripe_inbox._events where livemode = $1 and account > hop.account order by account, seq limit 1) next
     )
     insert into stripe_inbox._accounts (livemode, account, since)
     -- What an account did before it connected is not ours to handle.
     select $1, account, created_at - case when type like '%application.authorized' then interval '0' else interval '1 hour' end from hop
     on conflict do nothing`,
    [db.livemode],
    60_000,
  );
}

export interface SweptAccount {
  /** Null for the key's own. */
  account: string | null;
  /** In Unix seconds: where its history begins, and how far it has been swept. */
  since: number;
  sweptThrough: number | null;
}

/** The key's own account, then the connected ones. */
export function listAccounts(db: Database): Promise<SweptAccount[]> {
  return db.query<SweptAccount>(
    `select nullif(account, '') as account, extract(epoch from since)::float8 as since,
       extract(epoch from swept_through)::float8 as "sweptThrough"
     from (select account, since, swept_through from stripe_inbox._accounts where livemode = $1
           union all
           select '', to_timestamp(0), null where not exists (select from stripe_inbox._accounts where livemode = $1 and account = '')) a
     order by a.account`,
    [db.livemode],
  );
}

export async function markSwept(db: Database, account: string | null, through: number): Promise<void> {
  await db.query(
    `insert into stripe_inbox._accounts as a (livemode, account, since, swept_through) values ($1, $2, to_timestamp(0), to_timestamp($3))
     on conflict (livemode, account) do update set swept_through = greatest(a.swept_through, excluded.swept_through)`,
    [db.livemode, account ?? "", through],
  );
}
