import type { Database } from "../db/database.js";

/** Takes a chore that nobody holds and that last ended at least `everyMs` ago. Returns a token, or null. */
export async function takeChore(db: Database, name: string, everyMs: number, leaseMs: number): Promise<string | null> {
  const [chore] = await db.query<{ token: string }>(
    `insert into stripe_inbox._chores as c (livemode, name, token, lease_until)
     values ($1, $2, gen_random_uuid(), now() + $4 * interval '1 millisecond')
     on conflict (livemode, name) do update set token = excluded.token, lease_until = excluded.lease_until
     where (c.lease_until <= now() and coalesce(c.ended_at, '-infinity') <= now() - $3 * interval '1 millisecond')
       -- The clock has been set back since it ended.
       or (c.ended_at > now() + interval '1 minute' and (c.lease_until <= now() or c.lease_until = c.ended_at))
     returning token`,
    [db.livemode, name, everyMs, leaseMs],
  );
  return chore?.token ?? null;
}

/** Resolves to whether the chore is still held. A lease of 0 gives it up, still due. */
export async function renewChore(db: Database, token: string, leaseMs: number): Promise<boolean> {
  const renewed = await db.query(
    "update stripe_inbox._chores set lease_until = now() + $2 * interval '1 millisecond' where token = $1 returning name",
    [token, leaseMs],
  );
  return renewed.length > 0;
}

export async function endChore(db: Database, token: string, count: number | null, error: string | null): Promise<void> {
  await db.query(
    "update stripe_inbox._chores set lease_until = now(), ended_at = now(), count = $2, error = $3 where token = $1",
    [token, count, error],
  );
}
