import type { Database } from "../db/database.js";

export const CREDENTIAL_FUNCTIONS = `
-- Records an API key and the signing secrets beside it. Refuses them, by returning the
-- schema's own account, if nothing links them to that: neither a known key or secret, nor the key's account.
create or replace function stripe_inbox.admit_credentials(p_livemode boolean, p_digests text[], p_account text)
returns text language plpgsql as $$
declare
  v_owner text;
begin
  perform pg_advisory_xact_lock(hashtextextended('credentials stripe_inbox', p_livemode::integer));
  select min(account) into v_owner from stripe_inbox._credentials where livemode = p_livemode and account <> '';
  if v_owner is not null and p_account is distinct from '' and not exists (
    select from stripe_inbox._credentials
    where livemode = p_livemode and (digest = any (p_digests) or account = p_account)
  ) then return v_owner; end if;

  insert into stripe_inbox._credentials as c (livemode, digest, account)
  select distinct p_livemode, unnest(p_digests), p_account
  on conflict (livemode, digest) do update set account = coalesce(c.account, excluded.account);
  return null;
end $$;
`;

/** The account of each of these that is recorded. */
export async function findCredentials(db: Database, digests: string[]): Promise<Map<string, string | null>> {
  const rows = await db.query<{ digest: string; account: string | null }>(
    "select digest, account from stripe_inbox._credentials where livemode = $1 and digest = any ($2)",
    [db.livemode, digests],
  );
  return new Map(rows.map((row) => [row.digest, row.account]));
}

/** Resolves to null, or to the account that the schema belongs to if they are refused. */
export async function admitCredentials(
  db: Database,
  digests: string[],
  account: string | null,
): Promise<string | null> {
  const { owner } = await db.one<{ owner: string | null }>(
    "select stripe_inbox.admit_credentials($1, $2, $3) as owner",
    [db.livemode, digests, account],
  );
  return owner;
}
