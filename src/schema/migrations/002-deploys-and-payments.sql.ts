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
  add steps_accepted_at timestamptz,
  -- What it waits for without spending attempts, such as its user, and since when.
  add waits_for text,
  add waiting_since timestamptz,
  -- 0 is usual, 1 urgent, 2 awaited, and 3 was running in a process that crashed.
  add priority smallint not null default 0;

-- A Checkout Session's client_reference_id, for search.
alter table stripe_inbox._events add reference text collate "C";

-- When the fingerprint last changed, and which fields are expanded.
alter table stripe_inbox._objects add changed_at timestamptz, add expanded text[];

-- Which code finished the step. Null in format 1.
alter table stripe_inbox._steps add code text;
alter table stripe_inbox._once add code text,
  -- The key as it was written. It is kept only as long as its run.
  add name text,
  -- How often a replay has freed the key, which is part of its idempotency key.
  add redone integer not null default 0;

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
-- Every handler took connected accounts too.
with scopes as (
  select livemode, scope from unnest(array[false, true]) as modes (livemode), unnest(array['', 'account ', 'nested ']) as scope
  where scope = '' or (select min(account) from stripe_inbox._events e where e.livemode = modes.livemode) is not null
), followers as (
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
select livemode, name, scope || trigger || ' ' || kind || ';', to_timestamp(seconds::float8)
from followers join scopes using (livemode), unnest(case when name = 'stripe-inbox:refresh' then array['refresh']
  when kind = 'checkout.session' then array['change', 'payment'] else array['change'] end) as trigger
where scope = '' or trigger <> 'refresh'
union all
select livemode, name,
  scope || case when key ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || case when key like '%*' then rtrim(key, '*') else key || ';' end,
  to_timestamp(value::float8)
from stripe_inbox._handlers join scopes using (livemode), jsonb_each_text(first_seen)
where (livemode, name) not in (select livemode, name from followers);
alter table stripe_inbox._handlers drop first_seen;
insert into stripe_inbox._facts (livemode, name, value)
select distinct livemode, 'format 1 until', floor(extract(epoch from now()))::text from stripe_inbox._handlers;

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

-- The customers and objects whose news wakes a waiting run.
create table stripe_inbox._waits (
  about text collate "C",
  run_id bigint,
  primary key (about, run_id)
);
create index waits_by_run on stripe_inbox._waits (run_id);

-- The application's own id for whoever a run was about.
create table stripe_inbox._run_users (
  run_id bigint primary key,
  user_id text collate "C" not null
);
create index runs_by_user on stripe_inbox._run_users (user_id);

-- One row for each payment and handler. It outlives the run, and then holds how that ended.
create table stripe_inbox._payments (
  id text collate "C",
  kind text collate "C",
  livemode boolean,
  account text collate "C",
  handler text collate "C",
  run_id bigint,
  amount bigint not null,
  paid_at timestamptz not null,
  currency text,
  customer_id text collate "C",
  payment_intent_id text collate "C",
  state text,
  reason text,
  user_id text collate "C",
  primary key (id, kind, livemode, account, handler)
);
create index payments_by_run on stripe_inbox._payments (run_id) where run_id is not null;
create index payments_by_time on stripe_inbox._payments (livemode, paid_at);
create index payments_by_customer on stripe_inbox._payments (customer_id) where customer_id is not null;
create index payments_by_user on stripe_inbox._payments (user_id) where user_id is not null;
create index payments_missing on stripe_inbox._payments (livemode) where state = 'missing';
create index payments_by_intent on stripe_inbox._payments (payment_intent_id) where payment_intent_id is not null;

-- What Stripe has said of how objects belong together, such as which Checkout Session made a subscription.
create table stripe_inbox._links (
  id text collate "C",
  name text collate "C",
  livemode boolean,
  account text collate "C",
  customer_id text collate "C",
  value jsonb not null,
  primary key (id, name, livemode, account)
);
create index links_by_customer on stripe_inbox._links (customer_id) where customer_id is not null;

-- An object as an onChange handler last finished with it, in the run run_id, and as it was before that run.
create table stripe_inbox._finished_states (
  id text collate "C",
  kind text collate "C",
  livemode boolean,
  account text collate "C",
  handler text collate "C",
  run_id bigint,
  data jsonb,
  data_before jsonb,
  primary key (id, kind, livemode, account, handler)
);

-- When the next read from Stripe may be sent, for each of its rate limits.
create table stripe_inbox._read_turns (
  livemode boolean,
  name text collate "C",
  next_at timestamptz not null,
  primary key (livemode, name)
);

-- Deliveries that seem to be Stripe's, and were refused for a cause that does not pass by itself.
create table stripe_inbox._refusals (
  livemode boolean primary key,
  -- Since the last one that was accepted.
  in_a_row integer not null,
  -- How often refusals have begun again after an accepted delivery, with no hour of peace between.
  relapses integer not null,
  reason text,
  refused_at timestamptz,
  accepted_at timestamptz
);

-- An object as a page of a list gave it, for the refresh that waits for it.
create table stripe_inbox._listed (
  run_id bigint primary key,
  asked_at timestamptz not null,
  expanded text[] not null,
  data json not null
);

-- A 0.1.0 process that is still up can store and claim nothing more.
drop function if exists stripe_inbox.store_events, stripe_inbox.write_copy, stripe_inbox.lock_lanes,
  stripe_inbox.finish_step, stripe_inbox.finish_transaction, stripe_inbox.reserve_once;
`;
