export const copying = `
-- Writes the copy of an object and queues the runs of the handlers that follow it. Returns whether it wrote.
--
-- A refresh passes its run. It holds the object's lane from before its fetch until now, so nothing newer can have
-- been written. A backfill passes none, and may only add an object that no copy and no refresh knows of.
create function stripe_inbox.write_copy(p_livemode boolean, p_run bigint, p_token uuid, p_copy jsonb, p_followers jsonb)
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

  insert into stripe_inbox._objects as o (id, kind, livemode, account, customer_id, email, data, deleted, fingerprint, key_mark)
  values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_copy.customer_id, v_copy.email, v_copy.data, v_copy.deleted,
    v_copy.fingerprint, v_copy.key_mark)
  on conflict (id, kind, livemode, account) do update set
    customer_id = excluded.customer_id, email = excluded.email, data = excluded.data, deleted = excluded.deleted,
    fingerprint = excluded.fingerprint, key_mark = excluded.key_mark, fetched_at = now(),
    version = o.version + (o.fingerprint <> excluded.fingerprint)::integer
  where p_run is not null
  returning * into v_copy;
  if not found then return false; end if;

  for v_follower in select * from jsonb_to_recordset(p_followers) as (handler text, lane text, once uuid) loop
    if v_follower.once is not null then
      insert into stripe_inbox._once (key, finished_at) values (v_follower.once, now()) on conflict do nothing;
    else
      -- Compared with what this handler was last told, and not with the last copy, which a backfill may have moved.
      update stripe_inbox._objects set told = told || jsonb_build_object(v_follower.handler, version)
      where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account
        and coalesce((told ->> v_follower.handler)::integer, 0) < version;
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

    insert into stripe_inbox._runs (livemode, event_seq, handler, lane, account, object_id, customer_id, task)
    values (p_livemode, (select event_seq from stripe_inbox._runs where id = p_run), v_follower.handler,
      coalesce(v_lane, stripe_inbox.lane_of(p_livemode, v_follower.lane)), nullif(v_copy.account, ''), v_copy.id, v_copy.customer_id,
      jsonb_build_object('kind', v_copy.kind, 'version', case when v_follower.once is null then v_copy.version end));
  end loop;
  return true;
end $$;
`;
