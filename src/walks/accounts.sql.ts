import type { Database } from "../db/database.js";

/** When an account connected, in Unix seconds, if that has been looked up. */
export async function readConnectedSince(db: Database, account: string): Promise<number | null> {
  const [found] = await db.query<{ since: number | null }>(
    `select extract(epoch from since)::float8 as since from stripe_inbox._accounts
     where livemode = $1 and account = $2`,
    [db.livemode, account],
  );
  return found?.since ?? null;
}

export async function saveConnectedSince(db: Database, account: string, seconds: number): Promise<void> {
  await db.query("update stripe_inbox._accounts set since = to_timestamp($3) where livemode = $1 and account = $2", [
    db.livemode,
    account,
    seconds,
  ]);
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

/** Resolves to those that were away longer than `days`. When they connected is then looked up again. */
export async function endAbsences(db: Database, days: number, reached: string | null): Promise<string[]> {
  const back = await db.query<{ account: string; afresh: boolean }>(
    `update stripe_inbox._accounts a set revoked_at = null, since = case when not afresh then since end
     from (
       select account as away, revoked_at < now() - $2 * interval '1 day' as afresh from stripe_inbox._accounts
       where livemode = $1 and revoked_at is not null) absences
     where livemode = $1 and account = away and revoked_at is not null
       and (account = $3 or not stripe_inbox.has_disconnected($1, account) and exists (
         select from stripe_inbox._events where livemode = $1 and account = a.account and received_at > a.revoked_at))
     returning account, afresh`,
    [db.livemode, days, reached],
    60_000,
  );
  return back.flatMap(({ account, afresh }) => (afresh ? account : []));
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
