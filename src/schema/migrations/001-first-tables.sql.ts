/** Released in 0.1.0. */
export const firstTables = `
create table stripe_inbox._events (
  seq bigint generated always as identity primary key,
  created_at timestamptz not null,
  received_at timestamptz not null default now(),
  last_delivered_at timestamptz,
  twin_key uuid,
  deliveries integer not null,
  livemode boolean not null,
  id text collate "C" not null,
  type text collate "C" not null,
  source text not null constraint source_is_known check (source in ('webhook', 'recovery')),
  account text collate "C",
  object_id text collate "C",
  customer_id text collate "C",
  payment_intent_id text collate "C",
  email text collate "C",
  -- The delivery's OpenTelemetry span.
  trace text,
  constraint an_event_is_stored_once unique (id, livemode)
);
create index events_by_time on stripe_inbox._events (livemode, received_at);
create index events_by_type on stripe_inbox._events (livemode, type, received_at);
create index events_by_object on stripe_inbox._events (object_id);
create index events_by_customer on stripe_inbox._events (customer_id) where customer_id is not null;
create index events_by_payment on stripe_inbox._events (payment_intent_id) where customer_id is null and payment_intent_id is not null;
create index events_by_email on stripe_inbox._events (email) where email is not null;
create index events_recovered on stripe_inbox._events (livemode, received_at) where source = 'recovery';
create index events_by_account on stripe_inbox._events (livemode, account) where account is not null;

-- Apart from _events, so that counting a delivery does not rewrite the body. Text, because jsonb refuses an escaped NUL.
create table stripe_inbox._bodies (
  event_seq bigint primary key,
  body text not null
);
do $$ begin
  alter table stripe_inbox._bodies alter body set compression lz4;
exception when feature_not_supported then null;
end $$;

-- The first event with a twin key owns it. Later ones are its twins.
create table stripe_inbox._originals (
  twin_key uuid,
  event_seq bigint not null,
  livemode boolean,
  primary key (twin_key, livemode)
);

create table stripe_inbox._handlers (
  livemode boolean,
  name text collate "C",
  -- For each pattern that it has ever had, when that was first seen, in Unix seconds.
  first_seen jsonb not null,
  paused boolean not null default false,
  primary key (livemode, name)
);

create table stripe_inbox._runs (
  id bigint generated always as identity primary key,
  event_seq bigint,
  lane bigint not null,
  created_at timestamptz not null default now(),
  due_at timestamptz not null default now(),
  started_at timestamptz,
  lease_until timestamptz,
  finished_at timestamptz,
  -- Set while a dead run's alert has not been delivered.
  alert_due_at timestamptz,
  -- New with every claim. Each write on behalf of a run presents it.
  token uuid,
  -- Equal refreshes share this until one starts.
  merge_key uuid,
  attempts integer not null default 0,
  -- The attempts made before a manual retry, which do not count against the retry budget.
  forgiven integer not null default 0,
  failures integer not null default 0,
  livemode boolean not null,
  -- Pending and due. Runs that wait are left out of the index that claiming walks.
  ready boolean not null default true,
  state text not null default 'pending',
  handler text collate "C" not null,
  account text collate "C",
  object_id text collate "C",
  customer_id text collate "C",
  last_error text,
  -- For a run about an object: its kind and, for onChange, the version of the copy.
  task jsonb,
  -- How often each step has been redone by a replay, which is part of its idempotency key.
  redone jsonb,
  constraint state_is_known check (state in ('pending', 'running', 'done', 'skipped', 'dead')),
  constraint only_pending_runs_are_ready check (state = 'pending' or not ready),
  constraint only_running_runs_are_held check ((state = 'running') = (token is not null)),
  constraint only_ended_runs_have_an_end check ((state in ('pending', 'running')) = (finished_at is null))
);
create unique index one_run_holds_a_lane on stripe_inbox._runs (lane) where state = 'running';
create index runs_ready on stripe_inbox._runs (livemode, lane, id) where ready;
create index runs_waiting on stripe_inbox._runs (livemode, due_at) where state = 'pending' and not ready;
create index runs_dead on stripe_inbox._runs (livemode, alert_due_at) where state = 'dead';
create unique index equal_refreshes_merge on stripe_inbox._runs (merge_key, livemode) where merge_key is not null;
create index runs_by_object on stripe_inbox._runs (object_id) where task is not null;
create index runs_by_event on stripe_inbox._runs (event_seq);

-- Written when an attempt ends, by its worker or by the one that rescued it.
create table stripe_inbox._attempts (
  run_id bigint not null,
  started_at timestamptz not null,
  finished_at timestamptz not null default now(),
  number integer not null,
  outcome text not null,
  error text,
  stack text
);
create index attempts_by_run on stripe_inbox._attempts (run_id);

-- Finished steps and transactions. The result is JSON, or null for undefined.
create table stripe_inbox._steps (
  run_id bigint,
  finished_at timestamptz not null default now(),
  name text collate "C",
  result text,
  primary key (run_id, name)
);

-- The hashes of once keys, kept for good. Until it is finished, a key is reserved for one attempt.
create table stripe_inbox._once (
  key uuid primary key,
  run_id bigint,
  token uuid,
  finished_at timestamptz,
  -- The erasure key of the customer, or of a guest's email. It outlives the run, as the result does.
  owner bytea,
  result text
);
create index once_by_run on stripe_inbox._once (run_id) where run_id is not null;
create index once_by_owner on stripe_inbox._once (owner) where owner is not null;

-- The hashes of the ids of erased customers and their objects, kept for good.
create table stripe_inbox._erased (
  key bytea primary key,
  erased_at timestamptz not null default now()
);

-- The copy. The key's own account is the empty string.
create table stripe_inbox._objects (
  id text collate "C",
  kind text collate "C",
  livemode boolean,
  account text collate "C",
  fetched_at timestamptz not null default now(),
  fingerprint uuid not null,
  -- Raised whenever the fingerprint changes.
  version integer not null default 1,
  deleted boolean not null,
  key_mark text not null,
  customer_id text collate "C",
  email text collate "C",
  -- For each onChange handler, the version of its newest run.
  told jsonb not null default '{}',
  data jsonb not null,
  primary key (id, kind, livemode, account)
);
create index objects_by_customer on stripe_inbox._objects (customer_id) where customer_id is not null;
create index objects_by_email on stripe_inbox._objects (email) where email is not null;
create index objects_by_kind on stripe_inbox._objects (livemode, kind, account);

-- The accounts that recovery sweeps, each with its watermark.
create table stripe_inbox._accounts (
  livemode boolean,
  account text collate "C",
  since timestamptz,
  swept_through timestamptz,
  tried_at timestamptz,
  primary key (livemode, account)
);

-- Work that one process at a time does, and how it last went.
create table stripe_inbox._chores (
  livemode boolean,
  name text collate "C",
  token uuid not null,
  lease_until timestamptz not null,
  ended_at timestamptz,
  count integer,
  error text,
  primary key (livemode, name)
);

create table stripe_inbox._marks (
  livemode boolean,
  name text collate "C",
  value text not null,
  primary key (livemode, name)
);

-- Deliveries by their answer, and attempts by handler and outcome. Deliveries have an empty handler.
create table stripe_inbox._counts (
  livemode boolean,
  hour timestamptz,
  handler text collate "C",
  outcome text collate "C",
  count bigint not null,
  primary key (livemode, hour, handler, outcome)
);
`;
