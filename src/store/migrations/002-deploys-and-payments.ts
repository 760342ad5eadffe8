export const deploysAndPayments = `
-- First, because nearly every statement of the inbox takes this table first.
lock table stripe_inbox._runs;

alter table stripe_inbox._migrations
  add breaking boolean not null default true,
  -- Of the functions and views. Only the newest row's counts.
  add revision integer not null default 0,
  add slow_part_left boolean not null default false;

alter table stripe_inbox._runs rename forgiven to attempts_before_retry;
alter table stripe_inbox._objects rename told to queued_versions;
alter table stripe_inbox._objects rename key_mark to key_digest;
alter table stripe_inbox._marks rename to _facts;
alter index stripe_inbox._marks_pkey rename to _facts_pkey;

alter table stripe_inbox._runs
  -- The handlers of the code that queued it. Null in format 1.
  add handler_set uuid,
  -- It has been checked against other names of its handler, or a person has asked for it.
  add rename_checked boolean not null default false,
  -- It was skipped, because this handler may be the same one under another name.
  add taken_by text,
  -- A person has let it go on without the steps that it had finished until then.
  add steps_accepted_at timestamptz;

-- Which code finished the step. Null in format 1.
alter table stripe_inbox._steps add code text;
alter table stripe_inbox._once add code text;

-- How far recovery has come, and in Unix seconds the earlier places of the routes that the sweeping code lacked.
alter table stripe_inbox._accounts rename swept_through to recovered_through;
alter table stripe_inbox._accounts add routes_behind jsonb not null default '{}';

-- What each handler takes or has taken, and since when.
create table stripe_inbox._routes (
  livemode boolean,
  handler text collate "C",
  topic text collate "C",
  first_seen_at timestamptz not null default now(),
  -- Set by code that works without this route, and cleared by code that has it.
  absent_since timestamptz,
  primary key (livemode, handler, topic)
);

-- Format 1 kept event types only. A handler that followed the copy had its kind's types in both formats.
with followers as (
  select livemode, name, kind, first_seen ->> type as seconds
  from stripe_inbox._handlers, (values
    ('customer', 'customer.created'), ('subscription', 'customer.subscription.created'),
    ('subscription_schedule', 'subscription_schedule.created'), ('invoice', 'invoice.created'),
    ('credit_note', 'credit_note.created'), ('checkout.session', 'checkout.session.expired'),
    ('payment_intent', 'payment_intent.created'), ('charge', 'charge.pending'), ('refund', 'refund.created'),
    ('dispute', 'charge.dispute.closed'), ('product', 'product.created'), ('price', 'price.created')) as kinds (kind, type)
  where first_seen ? type and first_seen ? ('v1.' || type)
)
insert into stripe_inbox._routes (livemode, handler, topic, first_seen_at)
select livemode, name, trigger || ' ' || kind || ';', to_timestamp(seconds::float8)
from followers, unnest(case when name = 'stripe-inbox:refresh' then array['refresh']
  when kind = 'checkout.session' then array['change', 'payment'] else array['change'] end) as trigger
union all
select livemode, name,
  case when key ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || case when key like '%*' then rtrim(key, '*') else key || ';' end,
  to_timestamp(value::float8)
from stripe_inbox._handlers, jsonb_each_text(first_seen) where (livemode, name) not in (select livemode, name from followers);
alter table stripe_inbox._handlers drop first_seen;

-- The routes of one version of the application. The id is their digest.
create table stripe_inbox._handler_sets (
  id uuid primary key,
  livemode boolean not null,
  route_keys text[] not null
);

-- Which handlers have had their chance at each event.
create table stripe_inbox._routings (
  handler_set uuid,
  received_at timestamptz,
  event_seq bigint,
  primary key (handler_set, received_at, event_seq)
);

-- Digests of the API keys and signing secrets that have been used here. The account is null until Stripe has
-- answered, and empty if Stripe does not tell.
create table stripe_inbox._credentials (
  livemode boolean,
  digest text collate "C",
  account text,
  primary key (livemode, digest)
);

-- A 0.1.0 process that is still up can end the attempts that it has begun. It can store and claim nothing more.
drop function if exists stripe_inbox.store_events, stripe_inbox.write_copy, stripe_inbox.lock_lanes,
  stripe_inbox.finish_step, stripe_inbox.finish_transaction;
if to_regproc('stripe_inbox.exchange_runs') is not null then
  create or replace function stripe_inbox.exchange_runs(
    p_livemode boolean, p_outcomes json, p_handlers text[], p_limit integer, p_cursor bigint, p_lease_ms integer, p_only bigint[])
  returns table (run json, body text) language plpgsql as $$ begin perform stripe_inbox.settle_runs(p_outcomes); end $$;
end if;
`;

/** A table that is published for replication needs a primary key before rows can be deleted from it. */
export const keyForAttempts = {
  indexes: [{ name: "_attempts_pkey", unique: true, on: "stripe_inbox._attempts (run_id, started_at, number)" }],
  afterwards: `
alter table stripe_inbox._attempts add primary key using index _attempts_pkey;
drop index stripe_inbox.attempts_by_run;`,
};
