import type { Database } from "./database.js";

/** Records when each handler was first seen, which is where its history begins. */
export async function registerHandlers(db: Database, names: string[]): Promise<Map<string, Date>> {
  await db.query(
    `insert into stripe_inbox._handlers (livemode, name)
     select $1, name from unnest($2::text[]) as name order by name
     on conflict do nothing`,
    [db.livemode, names],
  );
  const rows = await db.query<{ name: string; first_seen_at: Date }>(
    "select name, first_seen_at from stripe_inbox._handlers where livemode = $1 and name = any ($2)",
    [db.livemode, names],
  );
  return new Map(rows.map((row) => [row.name, new Date(row.first_seen_at)]));
}
