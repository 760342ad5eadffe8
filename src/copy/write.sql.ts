import type { Database } from "../db/database.js";
import type { HeldRun } from "../queue/run.js";
import type { Follower } from "../routing/refreshes.js";
import type { Kind } from "../stripe/kinds.js";
import { storableJson } from "../util/text.js";
import type { Copy, ObjectKey } from "./objects.sql.js";

export interface FollowerRun extends Follower {
  topic: string;
  lane: string;
  /** When the money moved, or the object was last known to change, in Unix seconds. */
  time: number;
}

/** The run that a payment handler may be owed. */
export interface PaymentRun extends Omit<FollowerRun, "topic" | "lane"> {
  /** What the run is about. Default: the refreshed object. */
  kind?: Kind;
  objectId?: string;
  /** Another object of the same payment, which an older handler may have had in its place. */
  other?: { kind: Kind; id: string };
  paymentId?: string;
  causeId?: string;
  /** Only `onMoneyBack` can take it. */
  wholeOnly?: boolean;
  customerId?: string | null;
  paymentIntentId: string | null;
  amount: number;
  currency: string | null;
}

export interface CopyWrite extends ObjectKey, Copy {
  customerId: string | null;
  email: string | null;
  followers: FollowerRun[];
  /** It differs from the copy only in what is expanded, and no event has reported a change. */
  onlyExpanded?: boolean;
  /** If it comes from a page: when that was asked for. */
  fetchedAt?: string;
}

export const COPY_FUNCTIONS = `
-- Queues a follower's run, with the event and the priority of its refresh. Returns its id.
create or replace function stripe_inbox.queue_follower(
  p_copy stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb, p_task jsonb)
returns bigint language plpgsql as $$
begin
  return (stripe_inbox.queue_runs(p_copy.livemode, array[p_refresh.event_seq], array[json_build_array(
    p_follower || jsonb_build_object(
      'account', nullif(p_copy.account, ''), 'kind', p_copy.kind, 'objectId', p_copy.id,
      'customerId', p_copy.customer_id,
      'priority', least(greatest(p_refresh.priority, (p_follower ->> 'priority')::integer, 0), 2),
      'task', jsonb_strip_nulls(p_task || jsonb_build_object(
        'replayed', p_follower -> 'replayed', 'notRenamed', p_follower -> 'notRenamed',
        'forces', p_follower -> 'forces', 'sequence', p_follower -> 'sequence'))))]))[1];
end $$;

-- Queues the run of an onChange handler if it has not had this version, in place of any older one that is not running.
create or replace function stripe_inbox.queue_change(
  p_copy stripe_inbox._objects, p_old stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb)
returns void language plpgsql as $$
declare
  v_handler text := p_follower ->> 'handler';
  v_names text[] := stripe_inbox.names_of(p_copy.livemode, v_handler);
  v_time float8 := p_follower -> 'time';
  -- Not the last copy's version, which a backfill may have moved.
  v_queued integer := (select max((p_copy.queued_versions ->> name)::integer) from unnest(v_names) as name);
  v_first float8 := (
    select floor(extract(epoch from first_seen_at)) from stripe_inbox._routes
    where livemode = p_copy.livemode and handler = v_handler and topic = p_follower ->> 'topic');
  v_earlier stripe_inbox._queue[] := array(
    select q from stripe_inbox._queue q
    where type <> 'event' and object_id = p_copy.id and type || '' = 'change' and kind || '' = p_copy.kind
      and (livemode = p_copy.livemode) is true and coalesce(account, '') = p_copy.account
      and handler || '' = any (v_names));
  v_late_from timestamptz := (
    select min(queued_at) from stripe_inbox._unfinished
    where id = any (array(select id from unnest(v_earlier) where token is null))
      and blocked_by is distinct from 'later');
  v_run bigint;
begin
  if v_queued >= p_copy.version and not p_follower @> '{"replayed": true}' then return; end if;
  if v_queued is null and p_follower @> '{"unlessHistory": true}'
    and greatest(v_time, extract(epoch from p_copy.changed_at)) < v_first then return; end if;

  update stripe_inbox._objects set queued_versions = queued_versions || jsonb_build_object(v_handler, version)
  where id = p_copy.id and kind = p_copy.kind and livemode = p_copy.livemode and account = p_copy.account;
  -- A copy that was made ahead of the event may already hold its change, and is then no earlier state.
  insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
  select p_copy.id, p_copy.kind, p_copy.livemode, p_copy.account, v_handler, case
    when p_old.version < p_copy.version or (v_time < v_first and not exists (
      select from stripe_inbox._events where seq = p_refresh.event_seq and created_at <= p_old.fetched_at))
    then p_old.data end
  where v_queued is null
  on conflict do nothing;

  perform stripe_inbox.skip_runs(array(select id from unnest(v_earlier)), 'newer_run',
    'A newer run has taken its place.');
  -- An object can gain a customer, and with it another lane. Its runs stay in one lane while any is unfinished.
  v_run := stripe_inbox.queue_follower(p_copy, p_refresh, p_follower || coalesce((
      select jsonb_build_object('sameLaneAs', lane, 'priority', case when token is null then priority end)
      from unnest(v_earlier) where blocked_by is distinct from 'person' order by id desc limit 1), '{}'),
    jsonb_build_object('version', p_copy.version, 'fingerprint', p_copy.fingerprint));
  insert into stripe_inbox._progress (run_id, queued_at) select v_run, v_late_from where v_late_from is not null;
end $$;

-- Writes the copy of an object and queues the runs of the handlers that follow it. Returns whether it wrote.
--
-- A refresh passes its run. It holds the object's lane from before its fetch until now, so nothing newer can have
-- been written. A backfill passes none, and may only add an object that has no copy, and no refresh that has started.
create or replace function stripe_inbox.store_copy(
  p_livemode boolean, p_run bigint, p_token uuid, p_copy jsonb, p_followers jsonb)
returns boolean language plpgsql as $$
declare
  v_copy stripe_inbox._objects := jsonb_populate_record(null::stripe_inbox._objects, p_copy);
  v_old stripe_inbox._objects;
  v_refresh stripe_inbox._queue;
  v_follower jsonb;
  v_has_changed boolean;
begin
  if p_run is not null then
    perform stripe_inbox.hold_run(p_run, p_token);
    select * into v_refresh from stripe_inbox._queue where id = p_run;
  -- A refresh that is still waiting will write something newer. With its lane locked, it cannot start before this ends.
  elsif exists (
    select from stripe_inbox._queue where type <> 'event' and object_id = v_copy.id
      and case when object_id = v_copy.id and livemode = p_livemode then not pg_try_advisory_xact_lock(lane) end
  ) then return false;
  elsif exists (
    select from stripe_inbox._runs
    where type <> 'event' and object_id = v_copy.id and (livemode = p_livemode and state <> 'pending') is true
  ) then return false;
  end if;
  -- Money that moves after an erasure is new data, and its order must not be lost.
  if stripe_inbox.is_erased(p_livemode, v_copy.data) and not exists (
    select from jsonb_to_recordset(p_followers)
      as f (type text, handler text, kind text, "objectId" text, "time" float8, "unlessHistory" boolean)
    where f.type = 'payment' and not stripe_inbox.has_had_payment(
        p_livemode, f.handler, coalesce(f.kind, v_copy.kind), coalesce(f."objectId", v_copy.id), null)
      and ((v_refresh.event_seq is not null and f."unlessHistory" is not true)
        or not stripe_inbox.is_erased(p_livemode, v_copy.data || jsonb_build_object('created', f.time)))
  ) then return false; end if;

  select * into v_old from stripe_inbox._objects
  where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account;
  v_has_changed := v_old.fingerprint <> v_copy.fingerprint and not p_copy @> '{"onlyExpanded": true}';
  insert into stripe_inbox._objects as o
    (id, kind, livemode, account, customer_id, email, data, deleted, fingerprint, key_digest, expanded, fetched_at)
  values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_copy.customer_id, v_copy.email, v_copy.data,
    v_copy.deleted, v_copy.fingerprint, v_copy.key_digest, v_copy.expanded, coalesce(v_copy.fetched_at, now()))
  on conflict (id, kind, livemode, account) do update set
    customer_id = excluded.customer_id, email = excluded.email, data = excluded.data, deleted = excluded.deleted,
    fingerprint = excluded.fingerprint, key_digest = excluded.key_digest, expanded = excluded.expanded,
    fetched_at = excluded.fetched_at, version = o.version + coalesce(v_has_changed, true)::integer,
    changed_at = case when coalesce(v_has_changed, true) then now() else o.changed_at end
  where p_run is not null
  returning * into v_copy;
  if not found then return false; end if;

  for v_follower in select jsonb_array_elements(p_followers) loop
    if v_follower ->> 'type' = 'payment' then perform stripe_inbox.queue_payment(v_copy, v_refresh, v_follower);
    else perform stripe_inbox.queue_change(v_copy, v_old, v_refresh, v_follower);
    end if;
  end loop;

  -- A thin event names no customer, so it could not wake these.
  perform stripe_inbox.wake_runs(p_livemode, array[v_copy.customer_id]);
  return true;
end $$;
`;

/** With no run, it only adds an object that is entirely new to the inbox. Resolves to whether it wrote. */
export async function writeCopy(db: Database, run: HeldRun | null, write: CopyWrite): Promise<boolean> {
  const { followers, account, customerId, keyDigest, fetchedAt, ...rest } = write;
  const copy = {
    ...rest,
    account: account ?? "",
    customer_id: customerId,
    key_digest: keyDigest,
    fetched_at: fetchedAt,
  };
  const { written } = await db.one<{ written: boolean }>(
    "select stripe_inbox.store_copy($1, $2, $3, $4, $5) as written",
    [db.livemode, run?.id, run?.token, storableJson(copy), storableJson(followers)],
  );
  return written;
}
