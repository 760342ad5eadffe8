import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import { objectTopic, scopeOf } from "../routing/routes.js";
import { SUBSCRIBER } from "../routing/subscribers.js";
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

-- What a user had when a handler was first seen: nothing that was made later.
create or replace function stripe_inbox.made_by(p_data jsonb, p_time timestamptz) returns jsonb
language sql stable as $$
  select jsonb_build_object('subscriptions', jsonb_path_query_array(p_data,
    '$.subscriptions[*] ? (!(@.created > $time))', jsonb_build_object('time', extract(epoch from p_time))))
$$;

-- Stores a subscription's standing, and what its old and its new user now have, and queues their handlers. A walk
-- passes no run, and only corrects what a handler has been told. Returns whether it stored anything.
create or replace function stripe_inbox.store_standing(
  p_livemode boolean, p_account text, p_new jsonb, p_run bigint, p_token uuid, p_topic text, p_followers jsonb)
returns boolean language plpgsql as $$
declare
  v_id text := p_new ->> 'id';
  v_customer text := coalesce(p_new #>> '{data,customer,id}', p_new #>> '{data,customer}');
  v_run stripe_inbox._queue;
  v_old stripe_inbox._subscribers;
  v_user text;
  v_had stripe_inbox._objects;
  v_has stripe_inbox._objects;
  v_fingerprint uuid;
  v_route record;
  v_told text[];
  v_is_known boolean;
  v_missed text[];
begin
  if p_run is not null then
    perform stripe_inbox.hold_run(p_run, p_token);
    select * into v_run from stripe_inbox._queue where id = p_run;
  end if;
  perform pg_advisory_xact_lock(hashtextextended('standing stripe_inbox ' || v_id, 0));
  -- With no copy it has been erased, unless a walk has come across it while its first refresh is under way.
  perform from stripe_inbox._objects
  where id = v_id and kind = 'subscription' and livemode = p_livemode and account = p_account for no key update;
  if not found and not p_new @> '{"onlyOver": null}' then return false; end if;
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

  v_told := array(
    select jsonb_object_keys(queued_versions) from stripe_inbox._objects
    where id in (v_old.user_id, p_new ->> 'userId') and kind = 'subscriber' and livemode = p_livemode
      and account = p_account);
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
    update stripe_inbox._objects set fingerprint = v_fingerprint, customer_id = v_customer,
      -- This is its runs' sequence. A counter would go back in a restore, and a clock alone can be set back.
      fetched_at = greatest(clock_timestamp(), fetched_at + interval '1 millisecond'),
      data = stripe_inbox.with_subscription(data, v_id,
        case when v_user = p_new ->> 'userId' and (p_new -> 'access')::boolean then p_new -> 'data' end),
      version = version + (fingerprint <> v_fingerprint)::integer,
      changed_at = case
        when fingerprint = v_fingerprint and not p_new @> '{"matters": true}' then changed_at
        when p_run is not null then now() end
    where id = v_user and kind = 'subscriber' and livemode = p_livemode and account = p_account
    returning * into v_has;

    -- In a deploy, other code can have handlers that this code lacks.
    for v_route in
      select handler, first_seen_at, stripe_inbox.names_of(p_livemode, handler) as names, (
        select one from jsonb_array_elements(p_followers) as one where one ->> 'handler' = handler) as follower
      from stripe_inbox._routes
      where livemode = p_livemode and topic = p_topic and first_seen_at <= now()
        and stripe_inbox.is_remembered(absent_since)
    loop
      v_is_known := v_has.queued_versions ?| v_route.names;
      continue when not (v_is_known or v_has.version > v_had.version or p_new @> '{"matters": true}');
      -- What a walk finds has been the user's all along.
      continue when p_run is null and v_old.user_id is distinct from v_user and not v_told && v_route.names;
      insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
      select v_user, 'subscriber', p_livemode, p_account, v_route.handler, stripe_inbox.made_by(case
        when p_new ? 'before' and v_user = coalesce(v_old.user_id, v_user)
        then stripe_inbox.with_subscription(v_had.data, v_id, p_new -> 'before') else v_had.data end,
        v_route.first_seen_at)
      where not v_is_known on conflict do nothing;
      if v_route.follower is not null and (p_run is not null or v_told && v_route.names) then
        perform stripe_inbox.queue_subscriber(v_has, v_run, v_route.follower);
      elsif p_run is not null then v_missed := v_missed || v_route.handler::text;
      end if;
    end loop;
  end loop;

  insert into stripe_inbox._facts (livemode, name, value)
  select p_livemode, concat_ws(' ', 'missed by', one, p_account), gen_random_uuid()
  from unnest(v_missed) as one group by one order by one
  on conflict (livemode, name) do update set value = excluded.value;
  return true;
end $$;

create or replace function stripe_inbox.queue_subscriber(
  p_has stripe_inbox._objects, p_run stripe_inbox._queue, p_follower jsonb)
returns void language sql as $$
  select stripe_inbox.queue_change(p_has, p_has, p_run, p_follower || jsonb_build_object(
    'type', 'change', 'time', 0, 'lane', concat_ws(' ', 'subscriber', p_has.account, p_has.id),
    'sequence', floor(1000 * extract(epoch from p_has.fetched_at))))
$$;
`;

/** Resolves to whether it was stored. */
export async function storeStanding(
  db: Database,
  account: string | null,
  standing: NewStanding,
  followers: SubscriberFollower[],
  run?: HeldRun,
): Promise<boolean> {
  const topic = objectTopic(scopeOf(account), "change", SUBSCRIBER);
  const { stored } = await db.one<{ stored: boolean }>(
    "select stripe_inbox.store_standing($1, $2, $3, $4, $5, $6, $7) as stored",
    [db.livemode, account ?? "", storableJson(standing), run?.id, run?.token, topic, storableJson(followers)],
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

export async function hasEvent(db: Database, id: string, what: "created" | "deleted"): Promise<boolean> {
  const { found } = await db.one<{ found: boolean }>(
    `select exists (
       select from stripe_inbox._events where object_id = $2 and (livemode = $1 and type like '%.' || $3) is true
     ) as found`,
    [db.livemode, id, what],
  );
  return found;
}

/** Gives these handlers the changes that code which lacked them has stored since their first sight. */
export async function queueMissedChanges(db: Database, handlers: string[]): Promise<void> {
  const notes = await db.query<{ name: string; value: string; handler: string; account: string }>(
    `select name, value, handler, substr(name, length(start) + 1) as account
     from unnest($2::text[]) as handler, concat('missed by ', handler, ' ') as start, stripe_inbox._facts
     where livemode = $1 and name ^@ start`,
    [db.livemode, handlers],
  );
  for (const { name, value, handler, account } of notes) {
    const follower = { handler, topic: objectTopic(scopeOf(account || null), "change", SUBSCRIBER) };
    await db.queryAside(
      `select stripe_inbox.queue_subscriber(o, null, $3) from (
         select o from stripe_inbox._objects o
         where kind = 'subscriber' and livemode = $1 and account = $2
           and version > coalesce((queued_versions ->> ($3::jsonb ->> 'handler'))::integer, 0) and changed_at >= (
             select added_at from stripe_inbox._routes
             where livemode = $1 and handler = $3::jsonb ->> 'handler' and topic = $3::jsonb ->> 'topic')
         order by id for no key update) missed`,
      [db.livemode, account, storableJson(follower)],
    );
    // Another value means that more has been missed meanwhile.
    await db.query("delete from stripe_inbox._facts where livemode = $1 and name = $2 and value = $3", [
      db.livemode,
      name,
      value,
    ]);
  }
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
