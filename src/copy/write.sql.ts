import { storableJson } from "../util/text.js";
import type { Database } from "../db/database.js";
import type { Copy, ObjectKey } from "./objects.sql.js";
import { PRIORITY } from "../queue/choose.sql.js";
import type { HeldRun } from "../queue/run.js";

export interface FollowerRun {
  handler: string;
  topic: string;
  lane: string;
  /** When the object was paid or last known to change, in Unix seconds. */
  time: number;
  /** Only if `time` is after the handler was first seen. */
  limited?: boolean;
  replayed?: boolean;
  /** For a payment handler: the key under which it is remembered, and what was paid. */
  once?: string;
  amount?: number;
  currency?: string | null;
  paymentIntentId?: string | null;
}

export interface CopyWrite extends ObjectKey, Copy {
  customerId: string | null;
  email: string | null;
  followers: FollowerRun[];
  /** Of the code that asked for these followers. */
  handlerSet: string | null;
  /** If it comes from a page: when that was asked for. */
  fetchedAt?: string;
}

const FOLLOWER = `(handler text, topic text, lane text, "time" float8, limited boolean, replayed boolean,
    once uuid, amount bigint, currency text, "paymentIntentId" text)`;
const SAME_OBJECT = "id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account";

const RUNS_OF_OBJECT = "stripe_inbox._runs where task is not null and object_id = v_copy.id and livemode = p_livemode";

export const COPY_FUNCTIONS = `
-- When a route was first seen, in whole seconds, as Stripe's times are.
create or replace function stripe_inbox.first_second(p_livemode boolean, p_handler text, p_topic text) returns float8
language sql stable as $$
  select floor(extract(epoch from first_seen_at))::float8 from stripe_inbox._routes where livemode = p_livemode and handler = p_handler and topic = p_topic
$$;

-- Queues a follower's run, in place of any older one that has not started. Returns its id.
create or replace function stripe_inbox.queue_follower(
  p_copy stripe_inbox._objects, p_handler text, p_lane text, p_version integer, p_handler_set uuid, p_event bigint, p_replayed boolean, p_priority integer)
returns bigint language plpgsql as $$
declare
  v_lane bigint;
  v_priority integer;
  v_run bigint;
begin
  -- An object can gain a customer, and with it another lane. Its runs stay in one lane while any is unfinished.
  with earlier as (
    select id, lane, state, priority from stripe_inbox._runs
    where task ->> 'kind' = p_copy.kind and task is not null and object_id = p_copy.id and livemode = p_copy.livemode
      and handler = p_handler and coalesce(account, '') = p_copy.account and state in ('pending', 'running', 'dead')
      and task ->> 'version' is not null and p_version is not null
  ), superseded as (
    update stripe_inbox._runs set state = 'skipped', ready = false, finished_at = now(), alert_due_at = null,
      last_error = 'A newer run has taken its place.'
    where id in (select id from earlier) and state in ('pending', 'dead')
  )
  select lane, case when state = 'pending' then priority end into v_lane, v_priority from earlier where state <> 'dead' order by id desc limit 1;

  insert into stripe_inbox._runs (livemode, handler_set, event_seq, handler, lane, account, object_id, customer_id, task, rename_checked, priority)
  values (p_copy.livemode, p_handler_set, p_event, p_handler, coalesce(v_lane, stripe_inbox.lane_of(p_copy.livemode, p_lane)),
    nullif(p_copy.account, ''), p_copy.id, p_copy.customer_id, jsonb_build_object('kind', p_copy.kind, 'version', p_version), p_replayed is true,
    least(greatest(v_priority, p_priority), ${PRIORITY.awaited}))
  returning id into v_run;
  return v_run;
end $$;

-- Writes the copy of an object and queues the runs of the handlers that follow it. Returns whether it wrote.
--
-- A refresh passes its run. It holds the object's lane from before its fetch until now, so nothing newer can have
-- been written. A backfill passes none, and may only add an object that has no copy, and no refresh that has started.
create or replace function stripe_inbox.write_copy(p_livemode boolean, p_run bigint, p_token uuid, p_handler_set uuid, p_copy jsonb, p_followers jsonb)
returns boolean language plpgsql as $$
declare
  v_copy stripe_inbox._objects := jsonb_populate_record(null::stripe_inbox._objects, p_copy);
  v_old stripe_inbox._objects;
  v_event stripe_inbox._events;
  v_follower record;
  v_queued integer;
  v_first float8;
  v_priority integer := coalesce((select priority from stripe_inbox._runs where id = p_run), ${PRIORITY.usual});
begin
  if p_run is not null then
    perform stripe_inbox.hold_run(p_run, p_token);
    select * into v_event from stripe_inbox._events where seq = (select event_seq from stripe_inbox._runs where id = p_run);
  else
    -- A refresh that is still waiting will write something newer. With its lane locked, it cannot start before this commits.
    if exists (select from ${RUNS_OF_OBJECT} and case when object_id = v_copy.id then not pg_try_advisory_xact_lock(lane) end) then return false; end if;
    if exists (select from ${RUNS_OF_OBJECT} and state <> 'pending') then return false; end if;
  end if;
  -- Money that moves after an erasure is new data, and its order must not be lost.
  if stripe_inbox.is_erased(p_livemode, v_copy.data) and not exists (
    select from jsonb_to_recordset(p_followers) as f ${FOLLOWER}
    where f.once is not null and not exists (select from stripe_inbox._once where key = f.once)
      and ((v_event.seq is not null and f.limited is not true) or not stripe_inbox.is_erased(p_livemode, v_copy.data || jsonb_build_object('created', f.time)))
  ) then return false; end if;

  select * into v_old from stripe_inbox._objects where ${SAME_OBJECT};
  insert into stripe_inbox._objects as o (id, kind, livemode, account, customer_id, email, data, deleted, fingerprint, key_digest, expanded, fetched_at)
  values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_copy.customer_id, v_copy.email, v_copy.data, v_copy.deleted,
    v_copy.fingerprint, v_copy.key_digest, v_copy.expanded, coalesce(v_copy.fetched_at, now()))
  on conflict (id, kind, livemode, account) do update set
    customer_id = excluded.customer_id, email = excluded.email, data = excluded.data, deleted = excluded.deleted,
    fingerprint = excluded.fingerprint, key_digest = excluded.key_digest, expanded = excluded.expanded, fetched_at = excluded.fetched_at,
    version = o.version + (o.fingerprint <> excluded.fingerprint)::integer,
    changed_at = case when o.fingerprint <> excluded.fingerprint then now() else o.changed_at end
  where p_run is not null
  returning * into v_copy;
  if not found then return false; end if;

  -- Format 1 did not keep what a handler had finished with. It is the copy that is being replaced.
  insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
  select v_copy.id, v_copy.kind, p_livemode, v_copy.account, jsonb_object_keys(v_old.queued_versions), v_old.data on conflict do nothing;

  for v_follower in select * from jsonb_to_recordset(p_followers) as ${FOLLOWER} loop
    v_first := stripe_inbox.first_second(p_livemode, v_follower.handler, v_follower.topic);
    if v_follower.once is not null then
      continue when v_follower.limited and v_follower.time < v_first;
      insert into stripe_inbox._once (key, finished_at) values (v_follower.once, now()) on conflict do nothing;
      continue when not found;
      insert into stripe_inbox._payments (id, kind, livemode, account, handler, customer_id, payment_intent_id, amount, currency, paid_at, run_id)
      values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_follower.handler, v_copy.customer_id, v_follower."paymentIntentId",
        v_follower.amount, v_follower.currency,
        -- These two know only when they were made. The event that reports the payment knows better.
        greatest(to_timestamp(v_follower.time),
          case when v_copy.kind in ('checkout.session', 'payment_intent') and v_follower.limited is not true then v_event.created_at end),
        stripe_inbox.queue_follower(v_copy, v_follower.handler, v_follower.lane, null, p_handler_set, v_event.seq, v_follower.replayed, v_priority))
      on conflict (id, kind, livemode, account, handler) do update set run_id = excluded.run_id, state = null;
    else
      -- Compared with the version of this handler's newest run, and not with the last copy, which a backfill may have moved.
      v_queued := v_copy.queued_versions ->> v_follower.handler;
      continue when v_queued >= v_copy.version and v_follower.replayed is not true;
      continue when v_queued is null and v_follower.limited and greatest(v_follower.time, extract(epoch from v_copy.changed_at)) < v_first;
      update stripe_inbox._objects set queued_versions = queued_versions || jsonb_build_object(v_follower.handler, version) where ${SAME_OBJECT};
      -- A copy that was made ahead of the event may already hold its change, and is then no earlier state.
      insert into stripe_inbox._finished_states (id, kind, livemode, account, handler, data)
      values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_follower.handler,
        case when v_old.version < v_copy.version or (v_follower.time < v_first and coalesce(v_event.created_at > v_old.fetched_at, true)) then v_old.data end)
      on conflict do nothing;
      perform stripe_inbox.queue_follower(v_copy, v_follower.handler, v_follower.lane, v_copy.version, p_handler_set, v_event.seq, v_follower.replayed, v_priority);
    end if;
  end loop;

  -- A thin event names no customer, so it could not wake these.
  perform stripe_inbox.wake_runs(p_livemode, array[v_copy.customer_id]);
  return true;
end $$;
`;

/** With no run, it only adds an object that is entirely new to the inbox. Resolves to whether it wrote. */
export async function writeCopy(db: Database, run: HeldRun | null, write: CopyWrite): Promise<boolean> {
  const { followers, handlerSet, account, customerId, keyDigest, fetchedAt, ...rest } = write;
  const copy = {
    ...rest,
    account: account ?? "",
    customer_id: customerId,
    key_digest: keyDigest,
    fetched_at: fetchedAt,
  };
  const { written } = await db.one<{ written: boolean }>(
    "select stripe_inbox.write_copy($1, $2, $3, $4, $5, $6) as written",
    [db.livemode, run?.id, run?.token, handlerSet, storableJson(copy), storableJson(followers)],
  );
  return written;
}
