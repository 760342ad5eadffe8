import type { Database } from "../db/database.js";

/** One kind in one account, for the pass that began at `beganAt`, in Unix seconds. */
export interface Watched {
  kind: string;
  account: string | null;
  beganAt: number;
}

/** Notes that the pass has seen these. It adds the `kept` ones, and deletes those that have `ended`. */
export async function writeUnderWay(
  db: Database,
  watched: Watched,
  { kept, unread, ended }: Record<"kept" | "unread" | "ended", string[]>,
): Promise<void> {
  if (kept.length + unread.length + ended.length === 0) return;
  await db.query(
    `with ended as (
       delete from stripe_inbox._under_way where id = any ($7) and livemode = $1 and account = $2
     ), unread as (
       update stripe_inbox._under_way set seen_at = to_timestamp($4)
       where id = any ($6) and livemode = $1 and account = $2
     )
     insert into stripe_inbox._under_way (livemode, account, kind, seen_at, id)
     select $1, $2, $3, to_timestamp($4), id from unnest($5::text[]) as id order by id
     on conflict (id, livemode, account) do update set seen_at = excluded.seen_at`,
    [db.livemode, watched.account ?? "", watched.kind, watched.beganAt, kept, unread, ended],
  );
}

/** The first `limit` of those after `after` that the pass has not seen. */
export async function unseenUnderWay(
  db: Database,
  { kind, account, beganAt }: Watched,
  limit: number,
  after = "",
): Promise<string[]> {
  const rows = await db.query<{ id: string }>(
    `select id from stripe_inbox._under_way
     where livemode = $1 and account = $2 and kind = $3 and seen_at <> to_timestamp($4) and id > $5
     order by id limit $6`,
    [db.livemode, account ?? "", kind, beganAt, after, limit],
  );
  return rows.map(({ id }) => id);
}
