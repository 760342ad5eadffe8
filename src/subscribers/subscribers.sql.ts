import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import type { JsonObject } from "../util/json.js";
import { storableJson } from "../util/text.js";
import type { FirstPayment } from "./access.js";

/** What is known of one subscription. */
export interface Standing {
  userId: string | null;
  /** False if `findUser` has said so. */
  ours: boolean;
  access: boolean;
  firstPayment: FirstPayment | null;
}

/** A standing with the state that it was worked out from. */
export interface Tracked extends Standing {
  id: string;
  /** Of the copy. */
  version: number;
  fingerprint: string;
}

export interface NewStanding extends Tracked {
  data: JsonObject;
  ended: boolean;
  /** Replaces only what has been stored from this version, or with null only fills a gap. Default: any older one. */
  onlyOver?: number | null;
  /** Its user's handlers run for it even if what the user has stays the same, unless they have had that already. */
  matters?: boolean;
  /** It, or null if it gave no access, before what the handlers are about to learn. Default: as it is stored. */
  before?: JsonObject | null;
}

/** An `onSubscriber` handler, as `queue_change` takes it. */
export interface SubscriberFollower {
  handler: string;
  topic: string;
  replayed?: boolean;
}

export const SUBSCRIBER_FUNCTIONS = `
-- What a user has, with p_subscription in place of the one that has this id.
create or replace function stripe_inbox.with_subscription(p_data jsonb, p_id text, p_subscription jsonb) returns jsonb
language sql immutable as $$
  select jsonb_build_object('subscriptions', coalesce(jsonb_agg(one order by one -> 'created' desc, n desc), '[]'))
  from (
    select one, -n as n
    from jsonb_array_elements(p_data -> 'subscriptions') with ordinality as old (one, n) where one ->> 'id' <> p_id
    union all
    select p_subscription, coalesce((
      select -n from jsonb_array_elements(p_data -> 'subscriptions') with ordinality as old (one, n)
      where one ->> 'id' = p_id), 0)
    where jsonb_typeof(p_subscription) = 'object') kept
$$;

-- Stores a subscription's standing, and what its old and its new user now have. With a run, it also queues their
-- handlers. Returns whether it stored anything.
create or replace function stripe_inbox.store_standing(
  p_livemode boolean, p_account text, p_new jsonb, p_run bigint, p_token uuid, p_followers jsonb)
returns boolean language plpgsql as $$
declare
  v_id text := p_new ->> 'id';
  v_customer text;
  v_run stripe_inbox._queue;
  v_old stripe_inbox._subscribers;
  v_user text;
  v_had stripe_inbox._objects;
  v_has stripe_inbox._objects;
  v_fingerprint uuid;
  v_follower jsonb;
  v_is_known boolean;
begin
  if p_run is not null then
    perform stripe_inbox.hold_run(p_run, p_token);
    select * into v_run from stripe_inbox._queue where id = p_run;
  end if;
  -- The lock on its copy keeps two writers apart. With no copy, it has been erased.
  select customer_id into v_customer from stripe_inbox._objects
  where id = v_id and kind = 'subscription' and livemode = p_livemode and account = p_account for no key update;
  if not found then return false; end if;
  select * into v_old from stripe_inbox._subscribers where id = v_id and livemode = p_livemode and account = p_account;
  if v_old.version > (p_new -> 'version')::integer
    or (p_new ? 'onlyOver' and v_old.version is distinct from (p_new ->> 'onlyOver')::integer)
  then return false; end if;

  insert into stripe_inbox._subscribers
    (id, livemode, account, customer_id, user_id, ours, access, ended, first_payment, version, fingerprint, created_at)
  values (v_id, p_livemode, p_account, v_customer, p_new ->> 'userId', (p_new -> 'ours')::boolean,
    (p_new -> 'access')::boolean, (p_new -> 'ended')::boolean, p_new ->> 'firstPayment', (p_new -> 'version')::integer,
    (p_new ->> 'fingerprint')::uuid, to_timestamp(coalesce((p_new #>> '{data,created}')::float8, 0)))
  on conflict (id, livemode, account) do update set
    user_id = excluded.user_id, ours = excluded.ours, access = excluded.access, ended = excluded.ended,
    first_payment = excluded.first_payment, version = excluded.version, fingerprint = excluded.fingerprint;

  -- Sorted, so that two subscriptions which change hands cannot deadlock.
  for v_user in
    select distinct one from unnest(array[v_old.user_id, p_new ->> 'userId']) as one where one is not null order by 1
  loop
    insert into stripe_inbox._objects as o (id, kind, livemode, account, data, deleted, fingerprint, key_digest)
    values (v_user, 'subscriber', p_livemode, p_account, '{"subscriptions": []}', false,
      left(encode(sha256(''), 'hex'), 32)::uuid, '')
    on conflict (id, kind, livemode, account) do update set deleted = false
    returning * into v_had;
    select left(encode(sha256(convert_to(coalesce(string_agg(id || fingerprint, ' ' order by id), ''), 'UTF8')),
      'hex'), 32)::uuid into v_fingerprint
    from stripe_inbox._subscribers where user_id = v_user and livemode = p_livemode and account = p_account and access;
    update stripe_inbox._objects set fingerprint = v_fingerprint, customer_id = v_customer, fetched_at = now(),
      data = stripe_inbox.with_subscription(data, v_id,
        case when v_user = p_new ->> 'userId' and (p_new -> 'access')::boolean then p_new -> 'data' end),
      version = version + (fingerprint <> v_fingerprint)::integer,
      changed_at = case when fingerprint = v_fingerprint then changed_at when p_run is not null then now() end
    where id = v_user and kind = 'subscriber' and livemode = p_livemode and account = p_account
    returning * into v_has;

    for v_follower in select jsonb_array_elements(p_followers) loop
      v_is_known := v_has.queued_versions ?| stripe_inbox.names_of(p_livemode, v_follower ->> 'handler');
      continue when not (v_is_known or v_has.version > v_had.version or p_new @> '{"matters": true}');
      insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
      select v_user, 'subscriber', p_livemode, p_account, v_follower ->> 'handler', case
        when p_new ? 'before' and v_user = coalesce(v_old.user_id, v_user)
        then stripe_inbox.with_subscription(v_had.data, v_id, p_new -> 'before') else v_had.data end
      where not v_is_known on conflict do nothing;
      perform stripe_inbox.queue_subscriber(v_has, v_run, v_follower);
    end loop;
  end loop;
  return true;
end $$;

create or replace function stripe_inbox.queue_subscriber(
  p_has stripe_inbox._objects, p_run stripe_inbox._queue, p_follower jsonb)
returns void language sql as $$
  select stripe_inbox.queue_change(p_has, p_has, p_run, p_follower || jsonb_build_object(
    'type', 'change', 'time', 0, 'lane', concat_ws(' ', 'subscriber', p_has.account, p_has.id)))
$$;
`;

/** With no run, no handler is told. Resolves to whether it was stored. */
export async function storeStanding(
  db: Database,
  account: string | null,
  standing: NewStanding,
  run?: HeldRun,
  followers: SubscriberFollower[] = [],
): Promise<boolean> {
  const { stored } = await db.one<{ stored: boolean }>(
    "select stripe_inbox.store_standing($1, $2, $3, $4, $5, $6) as stored",
    [db.livemode, account ?? "", storableJson(standing), run?.id, run?.token, storableJson(followers)],
  );
  return stored;
}

/** Those of these subscriptions that are known, by id. */
export async function readStandings(
  db: Database,
  account: string | null,
  ids: string[],
): Promise<Map<string, Tracked>> {
  const rows = await db.query<Tracked>(
    `select id, user_id as "userId", ours, access, first_payment as "firstPayment", version, fingerprint::text
     from stripe_inbox._subscribers where id = any ($3) and livemode = $1 and account = $2`,
    [db.livemode, account ?? "", ids],
  );
  return new Map(rows.map((row) => [row.id, row]));
}

/** The next hundred subscriptions that have not ended. */
export async function liveSubscriptionIds(db: Database, account: string | null, after: string): Promise<string[]> {
  const rows = await db.query<{ id: string }>(
    `select id from stripe_inbox._subscribers
     where id > $3 and livemode = $1 and account = $2 and not ended order by id limit 100`,
    [db.livemode, account ?? "", after],
  );
  return rows.map(({ id }) => id);
}

/** The user's subscriptions that have not ended, and the newest of those that nobody has been found for. */
export function candidatesOf(
  db: Database,
  account: string | null,
  userId: string,
): Promise<{ id: string; access: boolean; isTheirs: boolean }[]> {
  return db.query(
    `select id, access, true as "isTheirs" from stripe_inbox._subscribers
     where user_id = $3 and livemode = $1 and account = $2 and not ended
     union all (
       select id, access, false from stripe_inbox._subscribers
       where user_id is null and ours and not ended and livemode = $1 and account = $2
         and created_at > now() - interval '25 hours'
       order by created_at desc limit 20)`,
    [db.livemode, account ?? "", userId],
  );
}

/** Whether any subscription has lost its access through its first payment. With a customer, only theirs count. */
export async function hasFailedFirstPayment(db: Database, customerId: string | null): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (
       select from stripe_inbox._subscribers
       where first_payment = 'failed' and not ended and livemode = $1 and customer_id = coalesce($2, customer_id)
     ) as found`,
    [db.livemode, customerId],
  );
  return found;
}

export async function hasCreatedEvent(db: Database, id: string): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (
       select from stripe_inbox._events where object_id = $2 and (livemode = $1 and type like '%.created') is true
     ) as found`,
    [db.livemode, id],
  );
  return found;
}

/** Gives a handler the changes that code which lacked it has stored since its first sight. */
export async function queueMissedChanges(
  db: Database,
  account: string | null,
  follower: SubscriberFollower,
): Promise<void> {
  await db.queryAside(
    `select stripe_inbox.queue_subscriber(o, null, $3) from stripe_inbox._objects o
     where kind = 'subscriber' and livemode = $1 and account = $2
       and version > coalesce((queued_versions ->> ($3::jsonb ->> 'handler'))::integer, 0) and changed_at >= (
         select added_at from stripe_inbox._routes
         where livemode = $1 and handler = $3::jsonb ->> 'handler' and topic = $3::jsonb ->> 'topic')`,
    [db.livemode, account ?? "", storableJson(follower)],
  );
}

/** How many subscriptions give access to nobody. */
export async function countOwnerless(db: Database): Promise<number> {
  const { count } = await db.one<{ count: number }>(
    `select count(*)::integer from stripe_inbox._subscribers
     where user_id is null and ours and not ended and livemode = $1 and access
       and created_at < now() - interval '1 hour'`,
    [db.livemode],
  );
  return count;
}
