export const forgetting = `
-- Deletes runs with their attempts and steps. One that is running can commit nothing more.
create function stripe_inbox.forget_runs(p_runs bigint[]) returns void language sql as $$
  delete from stripe_inbox._runs where id = any (p_runs);
  delete from stripe_inbox._attempts where run_id = any (p_runs);
  delete from stripe_inbox._steps where run_id = any (p_runs);
$$;

-- Deletes all of these events but their ids and twin keys, which keep a late delivery from being handled again.
create function stripe_inbox.forget_events(p_events bigint[]) returns void language sql as $$
  delete from stripe_inbox._bodies where event_seq = any (p_events);
  select stripe_inbox.forget_runs(array(select id from stripe_inbox._runs where event_seq = any (p_events)));
  update stripe_inbox._events set object_id = null, customer_id = null, payment_intent_id = null, email = null where seq = any (p_events);
$$;

create function stripe_inbox.erasure_key(p_livemode boolean, p_id text) returns bytea
language sql immutable as $$ select sha256(convert_to(p_livemode::text || p_id, 'UTF8')) $$;

-- Whether an object belongs to someone who was erased after it was created. What they create later is new data.
create function stripe_inbox.is_erased(p_livemode boolean, p_object jsonb) returns boolean language sql stable as $$
  select exists (
    select from stripe_inbox._erased
    where key = any (array(
        select stripe_inbox.erasure_key(p_livemode, p_object ->> field)
        from unnest(array['id', 'customer', 'customer_account', 'payment_intent']) as field))
      and extract(epoch from erased_at) >= coalesce((p_object ->> 'created')::numeric, 0))
$$;
`;
