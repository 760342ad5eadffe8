import type { Database } from "../db/database.js";

/** An account that comes back goes on where it was. After a longer absence it starts afresh, as a new one does. */
export const AWAY_DAYS = 30;

/** When an account connected, in Unix seconds, if that has been looked up. */
export async function readConnectedSince(
  db: Database,
  account: string,
): Promise<{ since: number | null; wasLongAway: boolean }> {
  const [found = { since: null, wasLongAway: false }] = await db.query<{ since: number | null; wasLongAway: boolean }>(
    `select extract(epoch from since)::float8 as since, was_long_away as "wasLongAway" from stripe_inbox._accounts
     where livemode = $1 and account = $2`,
    [db.livemode, account],
  );
  return found;
}

export async function saveConnectedSince(db: Database, account: string, seconds: number): Promise<void> {
  await db.query(
    `update stripe_inbox._accounts set since = to_timestamp($3), was_long_away = false
     where livemode = $1 and account = $2`,
    [db.livemode, account, seconds],
  );
}

/** Whether a stored event shows that the account was connected not long before this time. */
export async function wasConnectedBefore(db: Database, account: string, seconds: number): Promise<boolean> {
  const found = await db.query(
    `select from stripe_inbox._events where livemode = $1 and account = $2
       and created_at between to_timestamp($3) - $4 * interval '1 day' and to_timestamp($3) - interval '1 minute'
     limit 1`,
    [db.livemode, account, seconds, AWAY_DAYS],
    60_000,
  );
  return found.length > 0;
}

export async function isRevoked(db: Database, account: string): Promise<boolean> {
  const found = await db.query(
    "select from stripe_inbox._accounts where livemode = $1 and account = $2 and revoked_at is not null",
    [db.livemode, account],
  );
  return found.length > 0;
}

/** Resolves to whether that is news. */
export async function markRevoked(db: Database, account: string): Promise<boolean> {
  const marked = await db.query(
    `update stripe_inbox._accounts set revoked_at = now() where livemode = $1 and account = $2 and revoked_at is null
     returning account`,
    [db.livemode, account],
  );
  return marked.length > 0;
}

/**
 * Takes back the accounts that have been heard from since they were refused, and one that has just been `reached`.
 * The refreshes that were skipped meanwhile are done after all.
 */
export async function endAbsences(db: Database, reached: string | null = null): Promise<void> {
  await db.query(
    `with back as (
       update stripe_inbox._accounts a
       set revoked_at = null, was_long_away = was_long_away or revoked_at < now() - $2 * interval '1 day'
       where livemode = $1 and revoked_at is not null
         and (account = $3 or not stripe_inbox.has_disconnected($1, account) and exists (
           select from stripe_inbox._events where livemode = $1 and account = a.account and received_at > a.revoked_at))
       returning account
     )
     select stripe_inbox.reopen_runs(array(
       select h.id from stripe_inbox._events e join stripe_inbox._history h on h.event_seq = e.seq
       where e.livemode = $1 and e.account = back.account
         and h.type = 'refresh' and h.state = 'skipped' and h.skipped_by is null and h.task ? 'gone'))
     from back`,
    [db.livemode, AWAY_DAYS, reached],
    60_000,
  );
}

/** Lets the chores go on of accounts that are back, and those of this topic that a caller began in the key's own. */
export async function resumeChores(db: Database, chores: string[], topic: string): Promise<void> {
  await db.query(
    `select stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._queue q
       where livemode = $1 and blocked_by = 'pause' and due_at = 'infinity' and handler = any ($2)
         and (account is null and topic = $3 or exists (
           select from stripe_inbox._accounts where livemode = $1 and account = q.account and revoked_at is null))))`,
    [db.livemode, chores, topic],
  );
}
