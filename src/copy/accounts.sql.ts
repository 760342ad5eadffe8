import type { Database } from "../db/database.js";
import { isOrganisationKey } from "../stripe/reader.js";

export interface KnownAccount {
  /** Null for the key's own. */
  account: string | null;
  disconnected: boolean;
}

/** Remembers the accounts that stored events come from. They stay known after pruning. */
export async function learnAccounts(db: Database): Promise<void> {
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
}

/** Remembers one that has sent no event, so that it gets its chores. */
export async function addAccount(db: Database, account: string): Promise<void> {
  await db.query("insert into stripe_inbox._accounts (livemode, account) values ($1, $2) on conflict do nothing", [
    db.livemode,
    account,
  ]);
}

/** The key's own account, unless it is an organisation's and has none, and then the connected ones. */
export async function listAccounts(db: Database, apiKey: string | undefined): Promise<KnownAccount[]> {
  await learnAccounts(db);
  return db.query<KnownAccount>(
    `select nullif(account, '') as account, stripe_inbox.has_disconnected($1, account) as disconnected
     from stripe_inbox._accounts a where livemode = $1 and (account <> '' or not $2) order by a.account`,
    [db.livemode, isOrganisationKey(apiKey)],
    60_000,
  );
}

export const ACCOUNT_FUNCTIONS = `
-- Whether Stripe has said that the account disconnected, and has sent nothing since that shows it connected again.
create or replace function stripe_inbox.has_disconnected(p_livemode boolean, p_account text) returns boolean
language sql stable as $$
  select coalesce((
    select type like '%.deauthorized' and not exists (
      select from stripe_inbox._events
      where livemode = p_livemode and account = p_account collate "C"
        and created_at > last.created_at + interval '1 minute')
    from (
      select type, created_at from stripe_inbox._events
      where livemode = p_livemode and account = p_account collate "C" and type in (
        'account.application.authorized', 'account.application.deauthorized',
        'v1.account.application.authorized', 'v1.account.application.deauthorized')
      order by created_at desc limit 1) last), false)
$$;
`;

/** Resolves to whether the account has disconnected. It is then not read until it is back. */
export async function noteIfDisconnected(db: Database, account: string | null): Promise<boolean> {
  const noted = await db.query(
    `insert into stripe_inbox._accounts as a (livemode, account, revoked_at)
     select $1, $2, now() where stripe_inbox.has_disconnected($1, $2)
     on conflict (livemode, account) do update set revoked_at = coalesce(a.revoked_at, now()) returning account`,
    [db.livemode, account],
  );
  return noted.length > 0;
}
