import type { Database } from "./database.js";

export interface SweptAccount {
  /** Null for the key's own. */
  account: string | null;
  /** In Unix seconds: when it connected, if that has been looked up, and how far it has been swept. */
  since: number | null;
  sweptThrough: number | null;
  secondsSinceTried: number | null;
}

/** The key's own account, then the connected ones that stored events come from. They stay known after pruning. */
export async function listAccounts(db: Database): Promise<SweptAccount[]> {
  await db.query(
    `with recursive hop (account) as (
       select '' collate "C"
       union all
       select (select min(account) from stripe_inbox._events where livemode = $1 and account > hop.account)
       from hop where hop.account is not null
     )
     insert into stripe_inbox._accounts (livemode, account) select $1, account from hop where account is not null
     on conflict do nothing`,
    [db.livemode],
    60_000,
  );
  return db.query<SweptAccount>(
    `select nullif(account, '') as account, extract(epoch from since)::float8 as since,
       extract(epoch from swept_through)::float8 as "sweptThrough", extract(epoch from now() - tried_at)::float8 as "secondsSinceTried"
     from stripe_inbox._accounts a where livemode = $1 order by a.account`,
    [db.livemode],
  );
}

/** Notes that a sweep was tried, and how far it came, if anywhere. */
export async function markSwept(
  db: Database,
  account: string | null,
  progress: { since: number; through: number } | null,
): Promise<void> {
  await db.query(
    `update stripe_inbox._accounts
     set tried_at = now(), since = coalesce(to_timestamp($3), since), swept_through = greatest(swept_through, to_timestamp($4))
     where livemode = $1 and account = $2`,
    [db.livemode, account ?? "", progress?.since, progress?.through],
  );
}

/** Whether Stripe has said that the account disconnected, and not since that it connected again. */
export async function hasDisconnected(db: Database, account: string | null): Promise<boolean> {
  const [latest] = await db.query<{ type: string }>(
    `select type from stripe_inbox._events
     where livemode = $1 and account = $2 and type in ('account.application.authorized', 'account.application.deauthorized',
       'v1.account.application.authorized', 'v1.account.application.deauthorized')
     order by created_at desc limit 1`,
    [db.livemode, account],
  );
  return latest?.type.endsWith(".deauthorized") ?? false;
}
