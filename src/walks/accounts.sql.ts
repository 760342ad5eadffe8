import type { Database } from "../db/database.js";
import { REMEMBERED, ROUTE_KEY } from "../routing/routes.sql.js";

export interface SweptAccount {
  /** Null for the key's own. */
  account: string | null;
  /** In Unix seconds: when it connected, if that has been looked up, and how far it has been swept. */
  since: number | null;
  sweptThrough: number | null;
  /** By route key, the earlier places of the routes that some sweeping code lacked. */
  routesBehind: Record<string, number>;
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
       extract(epoch from recovered_through)::float8 as "sweptThrough", routes_behind as "routesBehind",
       extract(epoch from now() - tried_at)::float8 as "secondsSinceTried"
     from stripe_inbox._accounts a where livemode = $1 order by a.account`,
    [db.livemode],
  );
}

/** A place in the future comes from a wrong clock, and says nothing of what has been swept. */
export async function forgetFuturePlaces(db: Database, afterSeconds: number): Promise<void> {
  await db.query(
    "update stripe_inbox._accounts set recovered_through = null, routes_behind = '{}' where livemode = $1 and recovered_through > to_timestamp($2)",
    [db.livemode, afterSeconds],
  );
}

/** Notes that a sweep was tried. */
export async function markTried(db: Database, account: string | null): Promise<void> {
  await db.query("update stripe_inbox._accounts set tried_at = now() where livemode = $1 and account = $2", [
    db.livemode,
    account ?? "",
  ]);
}

/** Moves the place of these routes. Every other route keeps its own, since its events were not looked for. */
export async function markSwept(
  db: Database,
  account: string | null,
  routeKeys: string[],
  progress: { since: number; through: number },
): Promise<void> {
  await db.query(
    `update stripe_inbox._accounts a
     set tried_at = now(), since = to_timestamp($3), recovered_through = greatest(recovered_through, to_timestamp($4)),
       routes_behind = (
         select coalesce(jsonb_object_agg(key, place), '{}') from (
           select key, greatest(
             coalesce((a.routes_behind ->> key)::float8, extract(epoch from a.recovered_through)), floor(extract(epoch from first_seen_at)),
             case when key ^@ any ($5) then $4 end) as place
           from stripe_inbox._routes route, concat(${ROUTE_KEY}) as key where livemode = $1 and ${REMEMBERED}) places
         where place < greatest(extract(epoch from a.recovered_through), $4))
     where livemode = $1 and account = $2`,
    [db.livemode, account ?? "", progress.since, progress.through, routeKeys],
  );
}

/** Whether other code has swept the key's own account past one of these routes, by more than `seconds`. */
export async function isLeftBehind(db: Database, routeKeys: string[], seconds: number): Promise<boolean> {
  const found = await db.query(
    `select from stripe_inbox._accounts, jsonb_each_text(routes_behind)
     where livemode = $1 and account = '' and key ^@ any ($2) and value::float8 < extract(epoch from now()) - $3`,
    [db.livemode, routeKeys, seconds],
  );
  return found.length > 0;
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

/** When an account connected, in Unix seconds, if recovery has looked that up. */
export async function readConnectedSince(db: Database, account: string): Promise<number | null> {
  const [found] = await db.query<{ since: number | null }>(
    "select extract(epoch from since)::float8 as since from stripe_inbox._accounts where livemode = $1 and account = $2",
    [db.livemode, account],
  );
  return found?.since ?? null;
}
