export const stepping = `
-- The fence. Until the transaction ends, nobody can settle or rescue the run, though its lease can be renewed.
create function stripe_inbox.hold_run(p_run bigint, p_token uuid) returns void language plpgsql set enable_seqscan = off as $$
begin
  perform from stripe_inbox._runs where id = p_run and token = p_token for key share;
  if not found then raise 'This attempt no longer holds its run.' using errcode = 'SI001'; end if;
end $$;

-- Records that a step is finished: under its name or, with p_once, under that key.
create function stripe_inbox.finish_step(p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text)
returns void language plpgsql as $$
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  if p_once is null then
    insert into stripe_inbox._steps (run_id, name, result) values (p_run, p_name, p_result);
  else
    update stripe_inbox._once set finished_at = now(), result = p_result where key = p_once;
  end if;
end $$;

-- The same as the last statement of a user's transaction, which must be the one that the inbox began.
create function stripe_inbox.finish_transaction(p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text)
returns void language plpgsql as $$
begin
  if current_setting('inbox.token', true) is distinct from p_token::text then
    raise 'The transaction was ended early.';
  end if;
  perform stripe_inbox.finish_step(p_run, p_token, p_name, p_once, p_result);
end $$;

-- Reserves a once key for an attempt, unless it is finished or another attempt that still runs has it.
create function stripe_inbox.reserve_once(p_run bigint, p_token uuid, p_key uuid)
returns table (status text, result text) language plpgsql as $$
declare
  v_once stripe_inbox._once;
begin
  perform stripe_inbox.hold_run(p_run, p_token);
  insert into stripe_inbox._once (key) values (p_key) on conflict do nothing;
  select * into v_once from stripe_inbox._once where key = p_key for update;

  if v_once.finished_at is not null then
    return query select 'finished', v_once.result;
  elsif exists (select from stripe_inbox._runs where id = v_once.run_id and token = v_once.token and token <> p_token) then
    return query select 'busy', null;
  else
    update stripe_inbox._once
    set run_id = p_run, token = p_token, owner = (
      select stripe_inbox.erasure_key(livemode, coalesce(customer_id, (select email from stripe_inbox._events where seq = event_seq)))
      from stripe_inbox._runs where id = p_run)
    where key = p_key;
    return query select 'reserved', null;
  end if;
end $$;
`;
