import type { Database } from "./database.js";

/** For each handler, when each pattern that it has ever had was first seen, in Unix seconds. */
export type FirstSeen = ReadonlyMap<string, Record<string, number>>;

/** Records the handlers of this code, each with its patterns. Their history begins here. */
export async function registerHandlers(db: Database, patterns: ReadonlyMap<string, string[]>): Promise<FirstSeen> {
  const rows = await db.query<{ name: string; first_seen: Record<string, number> }>(
    `insert into stripe_inbox._handlers as h (livemode, name, first_seen)
     select $1, key, (select jsonb_object_agg(pattern, floor(extract(epoch from now()))) from jsonb_array_elements_text(value) as pattern)
     from jsonb_each($2) order by key
     on conflict (livemode, name) do update set first_seen = excluded.first_seen || h.first_seen
     returning name, first_seen`,
    [db.livemode, JSON.stringify(Object.fromEntries(patterns))],
  );
  return new Map(rows.map((row) => [row.name, row.first_seen]));
}
