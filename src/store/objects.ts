import type { JsonObject } from "../util/json.js";
import { storable, storableJson } from "../util/text.js";
import type { Execute } from "../util/transaction.js";
import type { Database } from "./database.js";
import type { HeldRun } from "./runs.js";

/** Ids are unique only within an account and a kind. */
export interface ObjectKey {
  kind: string;
  id: string;
  account: string | null;
}

interface Copy<Data = JsonObject> {
  data: Data;
  deleted: boolean;
  fingerprint: string;
  /** Which API key it was read with. */
  keyDigest: string;
}

interface StoredCopy<Data = JsonObject> extends Copy<Data> {
  /** For each `onChange` handler, the version of its newest run. */
  queuedVersions: Record<string, number>;
}

export interface FollowerRun {
  handler: string;
  lane: string;
  /** For a handler that runs once for an object, the key under which that is remembered. */
  once?: string;
  replayed?: boolean;
}

export interface CopyWrite extends ObjectKey, Copy {
  customerId: string | null;
  email: string | null;
  followers: FollowerRun[];
  /** Of the code that asked for these followers. */
  handlerSet: string | null;
}

export const COPY_FUNCTIONS = `
-- Writes the copy of an object and queues the runs of the handlers that follow it. Returns whether it wrote.
--
-- A refresh passes its run. It holds the object's lane from before its fetch until now, so nothing newer can have
-- been written. A backfill passes none, and may only add an object that no copy and no refresh knows of.
create or replace function stripe_inbox.write_copy(p_livemode boolean, p_run bigint, p_token uuid, p_handler_set uuid, p_copy jsonb, p_followers jsonb)
returns boolean language plpgsql as $$
declare
  v_copy stripe_inbox._objects := jsonb_populate_record(null::stripe_inbox._objects, p_copy);
  v_follower record;
  v_lane bigint;
begin
  if p_run is not null then
    perform stripe_inbox.hold_run(p_run, p_token);
  elsif exists (select from stripe_inbox._runs where task is not null and object_id = v_copy.id and livemode = p_livemode) then
    return false;
  end if;
  -- Money that arrives after an erasure is new data, and its order must not be lost.
  if stripe_inbox.is_erased(p_livemode, v_copy.data) and not exists (
    select from stripe_inbox._runs r, jsonb_to_recordset(p_followers) as f (once uuid)
    where r.id = p_run and r.event_seq is not null and f.once is not null and not exists (select from stripe_inbox._once where key = f.once)
  ) then return false; end if;

  insert into stripe_inbox._objects as o (id, kind, livemode, account, customer_id, email, data, deleted, fingerprint, key_digest)
  values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_copy.customer_id, v_copy.email, v_copy.data, v_copy.deleted,
    v_copy.fingerprint, v_copy.key_digest)
  on conflict (id, kind, livemode, account) do update set
    customer_id = excluded.customer_id, email = excluded.email, data = excluded.data, deleted = excluded.deleted,
    fingerprint = excluded.fingerprint, key_digest = excluded.key_digest, fetched_at = now(),
    version = o.version + (o.fingerprint <> excluded.fingerprint)::integer
  where p_run is not null
  returning * into v_copy;
  if not found then return false; end if;

  for v_follower in select * from jsonb_to_recordset(p_followers) as (handler text, lane text, once uuid, replayed boolean) loop
    if v_follower.once is not null then
      insert into stripe_inbox._once (key, finished_at) values (v_follower.once, now()) on conflict do nothing;
    else
      -- Compared with the version of this handler's newest run, and not with the last copy, which a backfill may have moved.
      update stripe_inbox._objects set queued_versions = queued_versions || jsonb_build_object(v_follower.handler, version)
      where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account
        and coalesce((queued_versions ->> v_follower.handler)::integer, 0) < version;
    end if;
    continue when not found;

    -- An object can gain a customer, and with it another lane. Its runs stay in one lane while any is unfinished.
    with earlier as (
      select id, lane, state from stripe_inbox._runs
      where task ->> 'kind' = v_copy.kind and task is not null and object_id = v_copy.id and livemode = p_livemode
        and handler = v_follower.handler and coalesce(account, '') = v_copy.account and state in ('pending', 'running', 'dead')
    ), superseded as (
      update stripe_inbox._runs set state = 'skipped', ready = false, finished_at = now(), alert_due_at = null,
        last_error = 'A newer run has taken its place.'
      where id in (select id from earlier) and state in ('pending', 'dead')
    )
    select lane into v_lane from earlier where state <> 'dead' order by id desc limit 1;

    insert into stripe_inbox._runs (livemode, handler_set, event_seq, handler, lane, account, object_id, customer_id, task, rename_checked)
    values (p_livemode, p_handler_set, (select event_seq from stripe_inbox._runs where id = p_run), v_follower.handler,
      coalesce(v_lane, stripe_inbox.lane_of(p_livemode, v_follower.lane)), nullif(v_copy.account, ''), v_copy.id, v_copy.customer_id,
      jsonb_build_object('kind', v_copy.kind, 'version', case when v_follower.once is null then v_copy.version end),
      v_follower.replayed is true);
  end loop;
  return true;
end $$;
`;

/** With no run, it only adds an object that is entirely new to the inbox. Resolves to whether it wrote. */
export async function writeCopy(db: Database, run: HeldRun | null, write: CopyWrite): Promise<boolean> {
  const { followers, handlerSet, account, customerId, keyDigest, ...rest } = write;
  const copy = { ...rest, account: account ?? "", customer_id: customerId, key_digest: keyDigest };
  const { written } = await db.one<{ written: boolean }>(
    "select stripe_inbox.write_copy($1, $2, $3, $4, $5, $6) as written",
    [db.livemode, run?.id, run?.token, handlerSet, storableJson(copy), storableJson(followers)],
  );
  return written;
}

export async function readCopy<Data = JsonObject>(
  db: Database,
  key: ObjectKey,
  execute: Execute = db.execute,
): Promise<StoredCopy<Data> | null> {
  const [copy] = await execute<StoredCopy<Data>>(
    db.inline(
      `select data, deleted, fingerprint::text, key_digest as "keyDigest", queued_versions as "queuedVersions" from stripe_inbox._objects
       where livemode = $1 and kind = $2 and id = $3 and account = $4`,
      [db.livemode, key.kind, storable(key.id), key.account ?? ""],
    ),
  );
  return copy ?? null;
}

/** Newest first, without tombstones. */
export async function listCopies<Data>(
  db: Database,
  { kind, account, customer }: { kind: string; account: string | null; customer: string | null },
  execute: Execute = db.execute,
): Promise<Data[]> {
  const rows = await execute<{ data: Data }>(
    db.inline(
      `select data from stripe_inbox._objects
       where livemode = $1 and kind = $2 and account = $3 and ($4::text is null or customer_id = $4) and not deleted
       order by data -> 'created' desc, id desc`,
      [db.livemode, kind, account ?? "", customer && storable(customer)],
    ),
  );
  return rows.map((row) => row.data);
}

/** The fingerprint of each copy of a kind that is not a tombstone, by id. */
export async function readFingerprints(
  db: Database,
  kind: string,
  account: string | null,
): Promise<Map<string, string>> {
  const rows = await db.queryAside<{ id: string; fingerprint: string }>(
    "select id, fingerprint from stripe_inbox._objects where livemode = $1 and kind = $2 and account = $3 and not deleted",
    [db.livemode, kind, account ?? ""],
  );
  return new Map(rows.map((row) => [row.id, row.fingerprint]));
}

export async function isErased(db: Database, object: JsonObject): Promise<boolean> {
  const { erased } = await db.one<{ erased: boolean }>("select stripe_inbox.is_erased($1, $2) as erased", [
    db.livemode,
    storableJson(object),
  ]);
  return erased;
}
