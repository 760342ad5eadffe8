import type { Database } from "../db/database.js";

export const QUIET_FUNCTIONS = `
-- A connected account is quiet once it has sent no event for 7 days, while nothing is under way in it and it has no
-- live subscription. An invoice can stay open for ever, so it counts only for 90 days of silence. An organisation's
-- members are never quiet. Returns whether there are any connected accounts.
create or replace function stripe_inbox.note_quiet_accounts(p_livemode boolean, p_organisation boolean)
returns boolean language plpgsql as $$
declare
  v_from timestamptz;
begin
  if not exists (select from stripe_inbox._accounts where livemode = p_livemode and account > '') then
    return false;
  end if;
  perform pg_advisory_xact_lock(stripe_inbox.lane_of(p_livemode, 'quiet accounts stripe_inbox'));

  -- An event that was received just before the last look may have committed after it.
  select coalesce(min(value::timestamptz) filter (where value::timestamptz <= clock_timestamp()) - interval '1 minute',
    now() - interval '90 days')
  into v_from from stripe_inbox._facts where livemode = p_livemode and name = 'accounts heard';
  insert into stripe_inbox._facts (livemode, name, value) values (p_livemode, 'accounts heard', now()::text)
  on conflict (livemode, name) do update set value = excluded.value;
  insert into stripe_inbox._accounts as a (livemode, account, heard_at)
  select p_livemode, account, max(received_at) from stripe_inbox._events
  where livemode = p_livemode and received_at > v_from and account is not null group by account
  on conflict (livemode, account) do update set heard_at = excluded.heard_at
  where a.heard_at is distinct from excluded.heard_at;

  update stripe_inbox._accounts a
  set quiet_since = case when quiet_since is null then date_trunc('second', now()) end,
    woke_at = case when quiet_since is null then woke_at else now() end
  where livemode = p_livemode and account > '' and (quiet_since is null) = (
    (account like '%/%' or not p_organisation)
    and coalesce(heard_at < coalesce(quiet_since, now()) - interval '7 days', true)
    and (select true from stripe_inbox._under_way
      where livemode = p_livemode and account = a.account
        and (kind <> 'invoice' or heard_at > now() - interval '90 days') limit 1) is null
    and (select true from stripe_inbox._subscribers
      where livemode = p_livemode and account = a.account and not ended limit 1) is null);
  return true;
end $$;
`;

export async function noteQuietAccounts(db: Database, isOrganisation: boolean): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    "select stripe_inbox.note_quiet_accounts($1, $2) as found",
    [db.livemode, isOrganisation],
    60_000,
  );
  return found;
}

/** Since when an account is quiet, in Unix seconds, and how many connected accounts take turns. */
export async function readQuiet(
  db: Database,
  account: string,
): Promise<{ since: number; accounts: number } | undefined> {
  const [quiet] = await db.query<{ since: number; accounts: number }>(
    `select extract(epoch from quiet_since)::float8 as since,
       (select count(*)::integer from stripe_inbox._accounts
        where livemode = $1 and account > '' and revoked_at is null) as accounts
     from stripe_inbox._accounts where livemode = $1 and account = $2 and quiet_since is not null`,
    [db.livemode, account],
  );
  return quiet;
}

/**
 * Makes the chores due that have rested for their `usual` seconds, if their account has woken. It goes by how
 * things stand, so it also finds one that was running at that moment. Resolves to whether there were any.
 */
export async function wakeChoresOfAccounts(
  db: Database,
  topic: string,
  usual: Record<string, number>,
): Promise<boolean> {
  const { woken } = await db.one<{ woken: boolean }>(
    `select cardinality(stripe_inbox.reopen_runs(array(
       select id from stripe_inbox._queue q join stripe_inbox._accounts a using (livemode, account),
         to_timestamp((task ->> 'checkedAt')::float8) as checked_at
       where livemode = $1 and blocked_by = 'schedule' and topic = $2 and woke_at is not null
         and (checked_at >= quiet_since) is not true
         and checked_at + ($3::jsonb ->> handler)::float8 * interval '1 second' <= now()
       for no key update of q skip locked))) > 0 as woken`,
    [db.livemode, topic, JSON.stringify(usual)],
    60_000,
  );
  return woken;
}
