-- Made by test/unit/schema.test.js, for reading. To install it, use `stripe-inbox migrate`.
-- Version 2. Functions and views: revision 1, digest 182bc879.
-- If the digest of a released revision changes, raise REVISION.

CREATE TABLE stripe_inbox._accounts (
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  since timestamp with time zone,
  recovered_through timestamp with time zone,
  tried_at timestamp with time zone,
  routes_behind jsonb NOT NULL DEFAULT '{}'::jsonb,
  CONSTRAINT _accounts_pkey PRIMARY KEY (livemode, account)
);

CREATE TABLE stripe_inbox._attempts (
  run_id bigint NOT NULL,
  started_at timestamp with time zone NOT NULL,
  finished_at timestamp with time zone NOT NULL DEFAULT now(),
  number integer NOT NULL,
  outcome text NOT NULL,
  error text,
  stack text,
  CONSTRAINT _attempts_pkey PRIMARY KEY (run_id, started_at, number)
);

CREATE TABLE stripe_inbox._bodies (
  event_seq bigint NOT NULL,
  body text NOT NULL,
  CONSTRAINT _bodies_pkey PRIMARY KEY (event_seq)
);

CREATE TABLE stripe_inbox._chores (
  livemode boolean NOT NULL,
  name text COLLATE "C" NOT NULL,
  token uuid NOT NULL,
  lease_until timestamp with time zone NOT NULL,
  ended_at timestamp with time zone,
  count integer,
  error text,
  CONSTRAINT _chores_pkey PRIMARY KEY (livemode, name)
);

CREATE TABLE stripe_inbox._counts (
  livemode boolean NOT NULL,
  hour timestamp with time zone NOT NULL,
  handler text COLLATE "C" NOT NULL,
  outcome text COLLATE "C" NOT NULL,
  count bigint NOT NULL,
  CONSTRAINT _counts_pkey PRIMARY KEY (livemode, hour, handler, outcome)
);

CREATE TABLE stripe_inbox._credentials (
  livemode boolean NOT NULL,
  digest text COLLATE "C" NOT NULL,
  account text,
  CONSTRAINT _credentials_pkey PRIMARY KEY (livemode, digest)
);

CREATE TABLE stripe_inbox._erased (
  key bytea NOT NULL,
  erased_at timestamp with time zone NOT NULL DEFAULT now(),
  CONSTRAINT _erased_pkey PRIMARY KEY (key)
);

CREATE TABLE stripe_inbox._events (
  seq bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  created_at timestamp with time zone NOT NULL,
  received_at timestamp with time zone NOT NULL DEFAULT now(),
  last_delivered_at timestamp with time zone,
  twin_key uuid,
  deliveries integer NOT NULL,
  livemode boolean NOT NULL,
  id text COLLATE "C" NOT NULL,
  type text COLLATE "C" NOT NULL,
  source text NOT NULL,
  account text COLLATE "C",
  object_id text COLLATE "C",
  customer_id text COLLATE "C",
  payment_intent_id text COLLATE "C",
  email text COLLATE "C",
  trace text,
  reference text COLLATE "C",
  CONSTRAINT _events_pkey PRIMARY KEY (seq),
  CONSTRAINT an_event_is_stored_once UNIQUE (id, livemode),
  CONSTRAINT source_is_known CHECK ((source = ANY (ARRAY['webhook'::text, 'recovery'::text])))
);
CREATE INDEX events_by_account ON stripe_inbox._events USING btree (livemode, account) WHERE (account IS NOT NULL);
CREATE INDEX events_by_customer ON stripe_inbox._events USING btree (customer_id) WHERE (customer_id IS NOT NULL);
CREATE INDEX events_by_email ON stripe_inbox._events USING btree (email) WHERE (email IS NOT NULL);
CREATE INDEX events_by_object ON stripe_inbox._events USING btree (object_id);
CREATE INDEX events_by_payment ON stripe_inbox._events USING btree (payment_intent_id) WHERE ((customer_id IS NULL) AND (payment_intent_id IS NOT NULL));
CREATE INDEX events_by_reference ON stripe_inbox._events USING btree (reference) WHERE (reference IS NOT NULL);
CREATE INDEX events_by_time ON stripe_inbox._events USING btree (livemode, received_at);
CREATE INDEX events_by_type ON stripe_inbox._events USING btree (livemode, type, received_at);
CREATE INDEX events_recovered ON stripe_inbox._events USING btree (livemode, received_at) WHERE (source = 'recovery'::text);

CREATE TABLE stripe_inbox._facts (
  livemode boolean NOT NULL,
  name text COLLATE "C" NOT NULL,
  value text NOT NULL,
  CONSTRAINT _facts_pkey PRIMARY KEY (livemode, name)
);

CREATE TABLE stripe_inbox._finished_states (
  id text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  handler text COLLATE "C" NOT NULL,
  run_id bigint,
  data jsonb,
  data_before jsonb,
  CONSTRAINT _finished_states_pkey PRIMARY KEY (id, kind, livemode, account, handler)
);

CREATE TABLE stripe_inbox._handler_sets (
  id uuid NOT NULL,
  livemode boolean NOT NULL,
  route_keys text[] NOT NULL,
  CONSTRAINT _handler_sets_pkey PRIMARY KEY (id)
);

CREATE TABLE stripe_inbox._handlers (
  livemode boolean NOT NULL,
  name text COLLATE "C" NOT NULL,
  paused boolean NOT NULL DEFAULT false,
  CONSTRAINT _handlers_pkey PRIMARY KEY (livemode, name)
);

CREATE TABLE stripe_inbox._links (
  id text COLLATE "C" NOT NULL,
  name text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  customer_id text COLLATE "C",
  value jsonb NOT NULL,
  CONSTRAINT _links_pkey PRIMARY KEY (id, name, livemode, account)
);
CREATE INDEX links_by_customer ON stripe_inbox._links USING btree (customer_id) WHERE (customer_id IS NOT NULL);

CREATE TABLE stripe_inbox._listed (
  run_id bigint NOT NULL,
  asked_at timestamp with time zone NOT NULL,
  expanded text[] NOT NULL,
  data json NOT NULL,
  CONSTRAINT _listed_pkey PRIMARY KEY (run_id)
);

CREATE TABLE stripe_inbox._migrations (
  version integer NOT NULL,
  applied_at timestamp with time zone NOT NULL DEFAULT now(),
  breaking boolean NOT NULL DEFAULT true,
  revision integer NOT NULL DEFAULT 0,
  slow_part_left boolean NOT NULL DEFAULT false,
  CONSTRAINT _migrations_pkey PRIMARY KEY (version)
);

CREATE TABLE stripe_inbox._objects (
  id text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  fetched_at timestamp with time zone NOT NULL DEFAULT now(),
  fingerprint uuid NOT NULL,
  version integer NOT NULL DEFAULT 1,
  deleted boolean NOT NULL,
  key_digest text NOT NULL,
  customer_id text COLLATE "C",
  email text COLLATE "C",
  queued_versions jsonb NOT NULL DEFAULT '{}'::jsonb,
  data jsonb NOT NULL,
  changed_at timestamp with time zone,
  expanded text[],
  CONSTRAINT _objects_pkey PRIMARY KEY (id, kind, livemode, account)
);
CREATE INDEX objects_by_customer ON stripe_inbox._objects USING btree (customer_id) WHERE (customer_id IS NOT NULL);
CREATE INDEX objects_by_customer_account ON stripe_inbox._objects USING btree (((data ->> 'customer_account'::text))) WHERE ((data ->> 'customer_account'::text) IS NOT NULL);
CREATE INDEX objects_by_email ON stripe_inbox._objects USING btree (email) WHERE (email IS NOT NULL);
CREATE INDEX objects_by_kind ON stripe_inbox._objects USING btree (livemode, kind, account);
CREATE INDEX objects_by_reference ON stripe_inbox._objects USING btree (((data ->> 'client_reference_id'::text))) WHERE ((data ->> 'client_reference_id'::text) IS NOT NULL);

CREATE TABLE stripe_inbox._once (
  key uuid NOT NULL,
  run_id bigint,
  token uuid,
  finished_at timestamp with time zone,
  owner bytea,
  result text,
  code text,
  name text,
  redone integer NOT NULL DEFAULT 0,
  CONSTRAINT _once_pkey PRIMARY KEY (key)
);
CREATE INDEX once_by_owner ON stripe_inbox._once USING btree (owner) WHERE (owner IS NOT NULL);
CREATE INDEX once_by_run ON stripe_inbox._once USING btree (run_id) WHERE (run_id IS NOT NULL);

CREATE TABLE stripe_inbox._originals (
  twin_key uuid NOT NULL,
  event_seq bigint NOT NULL,
  livemode boolean NOT NULL,
  CONSTRAINT _originals_pkey PRIMARY KEY (twin_key, livemode)
);

CREATE TABLE stripe_inbox._payments (
  id text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  handler text COLLATE "C" NOT NULL,
  run_id bigint,
  amount bigint NOT NULL,
  paid_at timestamp with time zone NOT NULL,
  currency text,
  customer_id text COLLATE "C",
  payment_intent_id text COLLATE "C",
  state text,
  reason text,
  user_id text COLLATE "C",
  CONSTRAINT _payments_pkey PRIMARY KEY (id, kind, livemode, account, handler)
);
CREATE INDEX payments_by_customer ON stripe_inbox._payments USING btree (customer_id) WHERE (customer_id IS NOT NULL);
CREATE INDEX payments_by_intent ON stripe_inbox._payments USING btree (payment_intent_id) WHERE (payment_intent_id IS NOT NULL);
CREATE INDEX payments_by_run ON stripe_inbox._payments USING btree (run_id) WHERE (run_id IS NOT NULL);
CREATE INDEX payments_by_time ON stripe_inbox._payments USING btree (livemode, paid_at);
CREATE INDEX payments_by_user ON stripe_inbox._payments USING btree (user_id) WHERE (user_id IS NOT NULL);
CREATE INDEX payments_missing ON stripe_inbox._payments USING btree (livemode) WHERE (state = 'missing'::text);

CREATE TABLE stripe_inbox._read_turns (
  livemode boolean NOT NULL,
  name text COLLATE "C" NOT NULL,
  next_at timestamp with time zone NOT NULL,
  CONSTRAINT _read_turns_pkey PRIMARY KEY (livemode, name)
);

CREATE TABLE stripe_inbox._refusals (
  livemode boolean NOT NULL,
  in_a_row integer NOT NULL,
  relapses integer NOT NULL,
  reason text,
  refused_at timestamp with time zone,
  accepted_at timestamp with time zone,
  CONSTRAINT _refusals_pkey PRIMARY KEY (livemode)
);

CREATE TABLE stripe_inbox._routes (
  livemode boolean NOT NULL,
  handler text COLLATE "C" NOT NULL,
  topic text COLLATE "C" NOT NULL,
  first_seen_at timestamp with time zone NOT NULL DEFAULT now(),
  absent_since timestamp with time zone,
  CONSTRAINT _routes_pkey PRIMARY KEY (livemode, handler, topic)
);

CREATE TABLE stripe_inbox._routings (
  handler_set uuid NOT NULL,
  received_at timestamp with time zone NOT NULL,
  event_seq bigint NOT NULL,
  CONSTRAINT _routings_pkey PRIMARY KEY (handler_set, received_at, event_seq)
);

CREATE TABLE stripe_inbox._run_users (
  run_id bigint NOT NULL,
  user_id text COLLATE "C" NOT NULL,
  CONSTRAINT _run_users_pkey PRIMARY KEY (run_id)
);
CREATE INDEX runs_by_user ON stripe_inbox._run_users USING btree (user_id);

CREATE TABLE stripe_inbox._runs (
  id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  event_seq bigint,
  lane bigint NOT NULL,
  created_at timestamp with time zone NOT NULL DEFAULT now(),
  due_at timestamp with time zone NOT NULL DEFAULT now(),
  started_at timestamp with time zone,
  lease_until timestamp with time zone,
  finished_at timestamp with time zone,
  alert_due_at timestamp with time zone,
  token uuid,
  merge_key uuid,
  attempts integer NOT NULL DEFAULT 0,
  attempts_before_retry integer NOT NULL DEFAULT 0,
  failures integer NOT NULL DEFAULT 0,
  livemode boolean NOT NULL,
  ready boolean NOT NULL DEFAULT true,
  state text NOT NULL DEFAULT 'pending'::text,
  handler text COLLATE "C" NOT NULL,
  account text COLLATE "C",
  object_id text COLLATE "C",
  customer_id text COLLATE "C",
  last_error text,
  task jsonb,
  redone jsonb,
  handler_set uuid,
  rename_checked boolean NOT NULL DEFAULT false,
  taken_by text,
  steps_accepted_at timestamp with time zone,
  waits_for text,
  waiting_since timestamp with time zone,
  priority smallint NOT NULL DEFAULT 0,
  CONSTRAINT _runs_pkey PRIMARY KEY (id),
  CONSTRAINT only_ended_runs_have_an_end CHECK (((state = ANY (ARRAY['pending'::text, 'running'::text])) = (finished_at IS NULL))),
  CONSTRAINT only_pending_runs_are_ready CHECK (((state = 'pending'::text) OR (NOT ready))),
  CONSTRAINT only_running_runs_are_held CHECK (((state = 'running'::text) = (token IS NOT NULL))),
  CONSTRAINT state_is_known CHECK ((state = ANY (ARRAY['pending'::text, 'running'::text, 'done'::text, 'skipped'::text, 'dead'::text])))
);
CREATE UNIQUE INDEX equal_refreshes_merge ON stripe_inbox._runs USING btree (merge_key, livemode) WHERE (merge_key IS NOT NULL);
CREATE UNIQUE INDEX one_run_holds_a_lane ON stripe_inbox._runs USING btree (lane) WHERE (state = 'running'::text);
CREATE INDEX runs_by_event ON stripe_inbox._runs USING btree (event_seq);
CREATE INDEX runs_by_object ON stripe_inbox._runs USING btree (object_id) WHERE (task IS NOT NULL);
CREATE INDEX runs_by_queue ON stripe_inbox._runs USING btree (livemode, handler, COALESCE((task ->> 'kind'::text), ''::text) COLLATE "C", priority, lane) WHERE ready;
CREATE INDEX runs_dead ON stripe_inbox._runs USING btree (livemode, alert_due_at) WHERE (state = 'dead'::text);
CREATE INDEX runs_ready ON stripe_inbox._runs USING btree (livemode, lane, id) WHERE ready;
CREATE INDEX runs_waiting ON stripe_inbox._runs USING btree (livemode, due_at) WHERE ((state = 'pending'::text) AND (NOT ready));

CREATE TABLE stripe_inbox._steps (
  run_id bigint NOT NULL,
  finished_at timestamp with time zone NOT NULL DEFAULT now(),
  name text COLLATE "C" NOT NULL,
  result text,
  code text,
  CONSTRAINT _steps_pkey PRIMARY KEY (run_id, name)
);

CREATE TABLE stripe_inbox._waits (
  about text COLLATE "C" NOT NULL,
  run_id bigint NOT NULL,
  CONSTRAINT _waits_pkey PRIMARY KEY (about, run_id)
);
CREATE INDEX waits_by_run ON stripe_inbox._waits USING btree (run_id);

CREATE VIEW stripe_inbox.attempts AS
 SELECT _attempts.run_id,
    _attempts.number,
    _attempts.outcome,
    _attempts.error,
    _attempts.started_at,
    _attempts.finished_at
   FROM stripe_inbox._attempts
UNION ALL
 SELECT _runs.id AS run_id,
    _runs.attempts AS number,
    'running'::text AS outcome,
    NULL::text AS error,
    _runs.started_at,
    NULL::timestamp with time zone AS finished_at
   FROM stripe_inbox._runs
  WHERE _runs.state = 'running'::text;

CREATE VIEW stripe_inbox.events AS
 SELECT e.id,
    e.type,
    e.livemode,
    e.account,
    e.object_id,
    e.customer_id,
    e.created_at,
    e.received_at,
    e.source,
    e.deliveries,
    b.body,
    ( SELECT original.id
           FROM stripe_inbox._originals o
             JOIN stripe_inbox._events original ON original.seq = o.event_seq
          WHERE o.twin_key = e.twin_key AND o.livemode = e.livemode AND o.event_seq <> e.seq) AS twin_of
   FROM stripe_inbox._events e
     JOIN stripe_inbox._bodies b ON b.event_seq = e.seq;

CREATE VIEW stripe_inbox.objects AS
 SELECT kind,
    id,
    livemode,
    NULLIF(account, ''::text) AS account,
    customer_id,
    data,
    deleted,
    fetched_at
   FROM stripe_inbox._objects;

CREATE VIEW stripe_inbox.payments AS
 SELECT p.kind,
    p.id,
    p.livemode,
    NULLIF(p.account, ''::text) AS account,
    p.customer_id,
    COALESCE(u.user_id, p.user_id) AS user_id,
    p.amount,
    p.currency,
    p.paid_at,
    p.handler,
    p.run_id,
        CASE COALESCE(r.state, p.state)
            WHEN 'done'::text THEN 'handled'::text
            WHEN 'pending'::text THEN 'waiting'::text
            WHEN 'running'::text THEN 'waiting'::text
            ELSE COALESCE(r.state, p.state)
        END AS status,
    COALESCE(r.last_error, p.reason) AS reason
   FROM stripe_inbox._payments p
     LEFT JOIN stripe_inbox._runs r ON r.id = p.run_id
     LEFT JOIN stripe_inbox._run_users u ON u.run_id = p.run_id;

CREATE VIEW stripe_inbox.runs AS
 SELECT r.id,
    e.id AS event_id,
    r.livemode,
    r.handler,
    r.object_id,
    r.customer_id,
    r.state,
    r.attempts,
    r.last_error,
    r.created_at,
        CASE
            WHEN r.state = 'pending'::text THEN NULLIF(r.due_at, 'infinity'::timestamp with time zone)
            ELSE NULL::timestamp with time zone
        END AS due_at,
    r.finished_at,
    ( SELECT _run_users.user_id
           FROM stripe_inbox._run_users
          WHERE _run_users.run_id = r.id) AS user_id,
        CASE
            WHEN r.state = 'pending'::text THEN r.waits_for
            ELSE NULL::text
        END AS waits_for
   FROM stripe_inbox._runs r
     LEFT JOIN stripe_inbox._events e ON e.seq = r.event_seq;

CREATE VIEW stripe_inbox.subscriptions AS
 SELECT objects.id,
    objects.livemode,
    objects.account,
    objects.customer_id,
    objects.data ->> 'status'::text AS status,
    items.prices,
    to_timestamp(COALESCE((objects.data ->> 'current_period_end'::text)::bigint, items.period_end)::double precision) AS current_period_end,
    (objects.data ->> 'cancel_at_period_end'::text)::boolean AS cancel_at_period_end,
    objects.fetched_at,
    to_timestamp(((objects.data ->> 'cancel_at'::text)::bigint)::double precision) AS cancel_at,
    to_timestamp(((objects.data ->> 'ended_at'::text)::bigint)::double precision) AS ended_at,
    to_timestamp(((objects.data ->> 'trial_end'::text)::bigint)::double precision) AS trial_end,
    (objects.data ->> 'status'::text) = 'paused'::text OR (objects.data ->> 'pause_collection'::text) IS NOT NULL AS paused,
    items.quantities
   FROM stripe_inbox.objects,
    LATERAL ( SELECT COALESCE(array_agg(COALESCE(item.item #>> '{price,id}'::text[], item.item #>> '{plan,id}'::text[])), '{}'::text[]) AS prices,
            COALESCE(array_agg((item.item ->> 'quantity'::text)::integer), '{}'::integer[]) AS quantities,
            min((item.item ->> 'current_period_end'::text)::bigint) AS period_end
           FROM jsonb_path_query(objects.data, '$."items"."data"[*]'::jsonpath) item(item)) items
  WHERE objects.kind = 'subscription'::text AND NOT objects.deleted;

CREATE OR REPLACE FUNCTION stripe_inbox.admit_credentials(p_livemode boolean, p_digests text[], p_account text)
 RETURNS text
 LANGUAGE plpgsql
AS $function$
declare
  v_owner text;
begin
  perform pg_advisory_xact_lock(hashtextextended('credentials "stripe_inbox"', p_livemode::integer));
  select min(account) into v_owner from "stripe_inbox"._credentials where livemode = p_livemode and account <> '';
  if v_owner is not null and p_account is distinct from '' and not exists (
    select from "stripe_inbox"._credentials where livemode = p_livemode and (digest = any (p_digests) or account = p_account)
  ) then return v_owner; end if;

  insert into "stripe_inbox"._credentials as c (livemode, digest, account) select distinct p_livemode, unnest(p_digests), p_account
  on conflict (livemode, digest) do update set account = coalesce(c.account, excluded.account);
  return null;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.are_apart(p_one text, p_other text)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$
  select coalesce(bool_and(strpos(known.text, pair.invoice) = 0), false)
  from (values (p_one, p_other), (p_other, p_one)) as pair (session, invoice), lateral (
    select data::text as text from "stripe_inbox"._objects where id = pair.session and kind = 'checkout.session' and data ->> 'status' = 'complete'
    union all
    select body from "stripe_inbox"._events join "stripe_inbox"._bodies on event_seq = seq
    where object_id = pair.session and type ^@ 'checkout.session.') known
  where pair.invoice ^@ 'in_'
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.begin_wait(p_run bigint, p_about text[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_run "stripe_inbox"._runs;
begin
  select * into v_run from "stripe_inbox"._runs where id = p_run;
  insert into "stripe_inbox"._waits (about, run_id) select unnest(p_about), p_run on conflict do nothing;
  if exists (select from "stripe_inbox"._events where customer_id = any (p_about) and received_at > v_run.started_at)
    or exists (select from "stripe_inbox"._runs where task is not null and object_id = any (p_about) and finished_at > v_run.started_at)
  then
    update "stripe_inbox"._runs set ready = true, due_at = now() where id = p_run;
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.check_rename(p_run bigint, p_token uuid, p_set uuid, p_payment jsonb)
 RETURNS text
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET jit TO 'off'
 SET enable_seqscan TO 'off'
AS $function$
declare
  v_run "stripe_inbox"._runs;
  v_key text;
  v_related bigint[];
  v_other text;
begin
  perform "stripe_inbox".hold_run(p_run, p_token);
  select * into v_run from "stripe_inbox"._runs where id = p_run;
  select (r.handler || ': ' || case
    when r.account is null or r.task ? 'follows' then '' when r.account like '%/%' then 'nested ' else 'account ' end || case
    when r.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from "stripe_inbox"._events where seq = r.event_seq)
    when r.task ? 'follows' then 'refresh ' || (r.task ->> 'kind')
    when r.task ->> 'version' is null then 'payment ' || (r.task ->> 'kind')
    else 'change ' || (r.task ->> 'kind') end || ';') into v_key from "stripe_inbox"._runs r where id = p_run;
  v_related := "stripe_inbox".related_runs(v_run, p_payment);
  v_related := array(select id from "stripe_inbox"._runs
    where id = any (v_related) and handler_set is distinct from v_run.handler_set);
  -- Two such runs can be in different lanes, so their checks take turns.
  if v_related <> '{}' then perform pg_advisory_xact_lock(hashtextextended('rename "stripe_inbox"', v_run.livemode::integer)); end if;

  select other.handler into v_other from "stripe_inbox"._runs other
  where other.id = any (v_related) and other.livemode = v_run.livemode and not coalesce(other.task ? 'follows', false)
    and other.taken_by is null and (other.id < p_run or other.rename_checked)
    and not exists (select from "stripe_inbox"._handler_sets where id = coalesce(v_run.handler_set, p_set) and (other.handler || ': ' || case
    when other.account is null or other.task ? 'follows' then '' when other.account like '%/%' then 'nested ' else 'account ' end || case
    when other.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from "stripe_inbox"._events where seq = other.event_seq)
    when other.task ? 'follows' then 'refresh ' || (other.task ->> 'kind')
    when other.task ->> 'version' is null then 'payment ' || (other.task ->> 'kind')
    else 'change ' || (other.task ->> 'kind') end || ';') ^@ any (route_keys))
    and not exists (select from "stripe_inbox"._handler_sets where id = other.handler_set and v_key ^@ any (route_keys))
    and not "stripe_inbox".left_unpaid(other, v_run)
  order by other.id limit 1;
  v_other := coalesce(v_other, "stripe_inbox".took_before_pruning(v_run, v_key, p_payment));

  update "stripe_inbox"._runs set taken_by = v_other, rename_checked = v_other is null where id = p_run;
  return v_other;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.choose_runs(p_livemode boolean, p_pool jsonb, p_handlers text[], p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[], p_only bigint[])
 RETURNS TABLE(run_id bigint, run_queue text, run_priority integer, run_place integer)
 LANGUAGE plpgsql
AS $function$
declare
  v_free integer := p_pool -> 'free';
  v_reserved integer := p_pool -> 'reserved';
  v_queue record;
  v_cursor bigint;
  v_found bigint[];
  v_lanes bigint[] := array(select lane from unnest(p_only) as lane where pg_try_advisory_xact_lock(lane));
  v_queues text[];
  v_priorities integer[] := array_fill(2, array[cardinality(v_lanes)]);
begin
  -- From the end, because the front of a queue is where finished runs lie until a vacuum.
  for v_queue in
    with recursive queue as (
      (
        select r.handler, coalesce(r.task ->> 'kind', '') collate "C" as kind, r.priority from "stripe_inbox"._runs r
        where r.ready and r.livemode = p_livemode and p_only is null
        order by 1 desc, 2 desc, 3 desc limit 1)
      union all
      select next.* from queue, lateral (
        select r.handler, coalesce(r.task ->> 'kind', '') collate "C" as kind, r.priority from "stripe_inbox"._runs r
        where r.ready and r.livemode = p_livemode and (r.handler, coalesce(r.task ->> 'kind', '') collate "C", r.priority) < (queue.handler, queue.kind, queue.priority)
        order by 1 desc, 2 desc, 3 desc limit 1) next
    )
    select *, concat_ws(' ', handler, kind, priority) as name from queue
    where handler = any (p_handlers) and (p_suspects or priority <> 3)
  loop
    v_cursor := coalesce(p_cursors[array_position(p_turns, v_queue.name)], 0);
    v_found := "stripe_inbox".lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority, p_routes, p_suspects,
      v_cursor, 9223372036854775807, v_free);
    if cardinality(v_found) < v_free then
      v_found := v_found || "stripe_inbox".lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority, p_routes, p_suspects,
        -9223372036854775807, v_cursor, v_free - cardinality(v_found));
    end if;
    v_lanes := v_lanes || v_found;
    v_queues := v_queues || array_fill(v_queue.name, array[cardinality(v_found)]);
    v_priorities := v_priorities || array_fill(v_queue.priority::integer, array[cardinality(v_found)]);
  end loop;
  if v_lanes = '{}' then return; end if;

  -- A statement of its own, because only a snapshot taken after the lock shows every claim made before it.
  return query
  with locked as (
    select distinct on (lane) lane, queue, priority, row_number() over (partition by queue order by n)::integer as place,
      coalesce(array_position(p_turns, queue), 0) as turn
    from unnest(v_lanes, v_queues, v_priorities) with ordinality as one (lane, queue, priority, n)
    order by lane, priority desc
  ), heads as (
    select locked.*, oldest.*, row_number() over (partition by oldest.suspect order by oldest.id) as nth_suspect
    from locked, lateral (
      select r.id, r.handler, r.priority = 3 as suspect from "stripe_inbox"._runs r
      where r.ready and r.livemode = p_livemode and r.lane = locked.lane and r.handler || '' = any (p_handlers) and (r.handler || ': ' || case
    when r.account is null or r.task ? 'follows' then '' when r.account like '%/%' then 'nested ' else 'account ' end || case
    when r.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from "stripe_inbox"._events where seq = r.event_seq)
    when r.task ? 'follows' then 'refresh ' || (r.task ->> 'kind')
    when r.task ->> 'version' is null then 'payment ' || (r.task ->> 'kind')
    else 'change ' || (r.task ->> 'kind') end || ';') ^@ any (p_routes)
        and (locked.priority <> 3 or r.priority = 3)
      order by r.id limit 1) oldest
    where (select true from "stripe_inbox"._runs other where other.lane = locked.lane and other.state = 'running') is null
  ), counted as (
    select *, (p_pool #> array['handlers', handler, 'held'])::integer as held, (p_pool #> array['handlers', handler, 'room'])::integer as room,
      row_number() over (partition by handler order by priority desc, place, turn) as nth
    from heads where not suspect or (p_suspects and nth_suspect = 1)
  ), ranked as (
    select *, row_number() over (order by held + nth > 1, priority desc, held + nth, turn) as slot from counted where nth <= coalesce(room, nth)
  )
  select id, queue, case when suspect then 3 else least(priority, 2) end, place from ranked
  where slot <= v_free - case when held + nth = 1 then 0 when priority >= 2 then least(v_reserved, 1)
    when priority = 1 then (v_reserved + 1) / 2 else v_reserved end;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.erasure_key(p_livemode boolean, p_id text)
 RETURNS bytea
 LANGUAGE sql
 IMMUTABLE
AS $function$ select sha256(convert_to(p_livemode::text || p_id, 'UTF8')) $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.finish_step(p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text, p_code text DEFAULT NULL::text)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  perform "stripe_inbox".hold_run(p_run, p_token);
  if p_once is null then
    insert into "stripe_inbox"._steps (run_id, name, result, code) values (p_run, p_name, p_result, p_code);
  else
    update "stripe_inbox"._once set finished_at = now(), result = p_result, code = p_code where key = p_once;
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.finish_transaction(p_run bigint, p_token uuid, p_name text, p_once uuid, p_result text, p_code text DEFAULT NULL::text)
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
AS $function$
begin
  if current_setting('inbox.token', true) is distinct from p_token::text then
    raise 'The transaction was ended early.';
  end if;
  if p_once is null then
    insert into "stripe_inbox"._steps (run_id, name, result, code)
    select id, p_name, p_result, p_code from "stripe_inbox"._runs where id = p_run and token = p_token for key share;
    if found then return; end if;
  end if;
  perform "stripe_inbox".finish_step(p_run, p_token, p_name, p_once, p_result, p_code);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.first_second(p_livemode boolean, p_handler text, p_topic text)
 RETURNS double precision
 LANGUAGE sql
 STABLE
AS $function$
  select floor(extract(epoch from first_seen_at))::float8 from "stripe_inbox"._routes where livemode = p_livemode and handler = p_handler and topic = p_topic
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.forget_events(p_events bigint[])
 RETURNS void
 LANGUAGE sql
AS $function$
  delete from "stripe_inbox"._bodies where event_seq = any (p_events);
  select "stripe_inbox".forget_runs(array(select id from "stripe_inbox"._runs where event_seq = any (p_events)));
  update "stripe_inbox"._events set object_id = null, customer_id = null, payment_intent_id = null, email = null, reference = null where seq = any (p_events);
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.forget_runs(p_runs bigint[])
 RETURNS void
 LANGUAGE sql
AS $function$
  update "stripe_inbox"._payments p set run_id = null, state = r.state, reason = r.last_error,
    user_id = (select user_id from "stripe_inbox"._run_users where run_id = r.id)
  from "stripe_inbox"._runs r where p.run_id = any (p_runs) and r.id = p.run_id;
  update "stripe_inbox"._once set name = null where run_id = any (p_runs);
  delete from "stripe_inbox"._runs where id = any (p_runs);
  delete from "stripe_inbox"._listed where run_id = any (p_runs);
  delete from "stripe_inbox"._waits where run_id = any (p_runs);
  delete from "stripe_inbox"._run_users where run_id = any (p_runs);
  delete from "stripe_inbox"._attempts where run_id = any (p_runs);
  delete from "stripe_inbox"._steps where run_id = any (p_runs);
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.hold_run(p_run bigint, p_token uuid)
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
AS $function$
begin
  perform from "stripe_inbox"._runs where id = p_run and token = p_token for key share;
  if not found then raise 'This attempt no longer holds its run.' using errcode = 'SI001'; end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.is_erased(p_livemode boolean, p_object jsonb)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$
  select exists (
    select from "stripe_inbox"._erased
    where key = any (array(
        select "stripe_inbox".erasure_key(p_livemode, p_object ->> field)
        from unnest(array['id', 'customer', 'customer_account', 'payment_intent']) as field))
      and extract(epoch from erased_at) >= coalesce((p_object ->> 'created')::numeric, 0))
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.lane_of(p_livemode boolean, p_name text)
 RETURNS bigint
 LANGUAGE sql
 IMMUTABLE
AS $function$ select hashtextextended(p_name collate "C", p_livemode::integer) $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.left_unpaid(p_other stripe_inbox._runs, p_run stripe_inbox._runs)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$
  select p_other.task is null and p_other.event_seq is distinct from p_run.event_seq
    and exists (
      select from "stripe_inbox"._events e join "stripe_inbox"._bodies on event_seq = e.seq
      where e.seq = p_other.event_seq and e.type like '%checkout.session.completed' and (body ~ '"payment_status": *"unpaid"'
        or exists (select from "stripe_inbox"._events where object_id = e.object_id and type like 'v1.%.async_payment_succeeded')))
    and exists (
      select from "stripe_inbox"._routes, unnest(array['snapshot ', 'thin v1.']) as format
      where livemode = p_other.livemode and handler = p_other.handler
        and format || 'checkout.session.async_payment_succeeded;' ^@ topic)
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.lock_lanes(p_livemode boolean, p_handler text, p_kind text, p_priority smallint, p_routes text[], p_suspects boolean, p_after bigint, p_through bigint, p_limit integer)
 RETURNS bigint[]
 LANGUAGE plpgsql
 SET enable_sort TO 'off'
AS $function$
begin
  return array(
    with recursive hop (lane) as (
      (
        select r.lane from "stripe_inbox"._runs r
        where r.ready and r.livemode = p_livemode and r.handler = p_handler and coalesce(r.task ->> 'kind', '') collate "C" = p_kind and r.priority = p_priority
          and r.lane > p_after and r.lane <= p_through and (r.handler || ': ' || case
    when r.account is null or r.task ? 'follows' then '' when r.account like '%/%' then 'nested ' else 'account ' end || case
    when r.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from "stripe_inbox"._events where seq = r.event_seq)
    when r.task ? 'follows' then 'refresh ' || (r.task ->> 'kind')
    when r.task ->> 'version' is null then 'payment ' || (r.task ->> 'kind')
    else 'change ' || (r.task ->> 'kind') end || ';') ^@ any (p_routes)
        order by r.lane limit 1)
      union all
      select (
        select r.lane from "stripe_inbox"._runs r
        where r.ready and r.livemode = p_livemode and r.handler = p_handler and coalesce(r.task ->> 'kind', '') collate "C" = p_kind and r.priority = p_priority
          and r.lane > hop.lane and r.lane <= p_through and (r.handler || ': ' || case
    when r.account is null or r.task ? 'follows' then '' when r.account like '%/%' then 'nested ' else 'account ' end || case
    when r.task is null then (
      select case when type ~ '^v[0-9]+[.]' then 'thin ' else 'snapshot ' end || type from "stripe_inbox"._events where seq = r.event_seq)
    when r.task ? 'follows' then 'refresh ' || (r.task ->> 'kind')
    when r.task ->> 'version' is null then 'payment ' || (r.task ->> 'kind')
    else 'change ' || (r.task ->> 'kind') end || ';') ^@ any (p_routes)
        order by r.lane limit 1) from hop where hop.lane is not null
    )
    select lane from hop
    where case when lane is not null
      and (select true from "stripe_inbox"._runs r where r.lane = hop.lane and r.state = 'running') is null
      and (p_suspects or 3 is distinct from (
        select priority from "stripe_inbox"._runs r where r.ready and r.livemode = p_livemode and r.lane = hop.lane order by id limit 1))
      then pg_try_advisory_xact_lock(lane) end
    limit p_limit
  );
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_follower(p_copy stripe_inbox._objects, p_handler text, p_lane text, p_version integer, p_handler_set uuid, p_event bigint, p_replayed boolean, p_priority integer)
 RETURNS bigint
 LANGUAGE plpgsql
AS $function$
declare
  v_lane bigint;
  v_priority integer;
  v_run bigint;
begin
  -- An object can gain a customer, and with it another lane. Its runs stay in one lane while any is unfinished.
  with earlier as (
    select id, lane, state, priority from "stripe_inbox"._runs
    where task ->> 'kind' = p_copy.kind and task is not null and object_id = p_copy.id and livemode = p_copy.livemode
      and handler = p_handler and coalesce(account, '') = p_copy.account and state in ('pending', 'running', 'dead')
      and task ->> 'version' is not null and p_version is not null
  ), superseded as (
    update "stripe_inbox"._runs set state = 'skipped', ready = false, finished_at = now(), alert_due_at = null,
      last_error = 'A newer run has taken its place.'
    where id in (select id from earlier) and state in ('pending', 'dead')
  )
  select lane, case when state = 'pending' then priority end into v_lane, v_priority from earlier where state <> 'dead' order by id desc limit 1;

  insert into "stripe_inbox"._runs (livemode, handler_set, event_seq, handler, lane, account, object_id, customer_id, task, rename_checked, priority)
  values (p_copy.livemode, p_handler_set, p_event, p_handler, coalesce(v_lane, "stripe_inbox".lane_of(p_copy.livemode, p_lane)),
    nullif(p_copy.account, ''), p_copy.id, p_copy.customer_id, jsonb_build_object('kind', p_copy.kind, 'version', p_version), p_replayed is true,
    least(greatest(v_priority, p_priority), 2))
  returning id into v_run;
  return v_run;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.register_routes(p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_working boolean)
 RETURNS TABLE(route_handler text, route_topic text, first_seen timestamp with time zone, returned_from timestamp with time zone)
 LANGUAGE plpgsql
AS $function$
declare
  v_returned jsonb;
begin
  perform pg_advisory_xact_lock(hashtextextended('routes "stripe_inbox"', p_livemode::integer));
  insert into "stripe_inbox"._handler_sets (id, livemode, route_keys) values (p_set, p_livemode, p_keys) on conflict do nothing;
  insert into "stripe_inbox"._handlers (livemode, name)
  select distinct p_livemode, handler from json_to_recordset(p_routes) as (handler text) on conflict do nothing;

  select jsonb_object_agg(route.handler || ': ' || route.topic, absent_since) into v_returned from "stripe_inbox"._routes route
  where livemode = p_livemode and route.handler || ': ' || route.topic ^@ any (p_keys) and not coalesce(route.absent_since, now()) >= now() - interval '7 days';

  -- A handler that has become narrower has had its new route for as long as the wider one.
  insert into "stripe_inbox"._routes (livemode, handler, topic, first_seen_at)
  select p_livemode, ours.handler, ours.topic, least(now(), (
    select min(first_seen_at) from "stripe_inbox"._routes route
    where livemode = p_livemode and route.handler = ours.handler and ours.topic ^@ route.topic and coalesce(route.absent_since, now()) >= now() - interval '7 days'))
  from json_to_recordset(p_routes) as ours (handler text, topic text)
  on conflict do nothing;

  update "stripe_inbox"._routes route set absent_since = null, first_seen_at = case when coalesce(route.absent_since, now()) >= now() - interval '7 days' then first_seen_at else now() end
  where livemode = p_livemode and absent_since is not null and route.handler || ': ' || route.topic ^@ any (p_keys);
  update "stripe_inbox"._routes route set absent_since = now()
  where p_working and livemode = p_livemode and absent_since is null and not route.handler || ': ' || route.topic ^@ any (p_keys);

  return query
  select handler::text collate "default", topic::text collate "default", first_seen_at, (v_returned ->> (route.handler || ': ' || route.topic))::timestamptz
  from "stripe_inbox"._routes route where livemode = p_livemode and coalesce(route.absent_since, now()) >= now() - interval '7 days';
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.related_runs(p_run stripe_inbox._runs, p_payment jsonb)
 RETURNS bigint[]
 LANGUAGE plpgsql
 STABLE
AS $function$
declare
  v_event "stripe_inbox"._events := (select e from "stripe_inbox"._events e where seq = p_run.event_seq);
  v_paid "stripe_inbox"._payments := (select p from "stripe_inbox"._payments p where run_id = p_run.id);
  v_intent text := coalesce(v_paid.payment_intent_id, v_event.payment_intent_id);
  v_time timestamptz := coalesce(v_paid.paid_at, v_event.created_at);
  v_once boolean := p_payment -> 'onlyOnce';
begin
  return array(
    select id from "stripe_inbox"._runs where event_seq = p_run.event_seq
    union all
    -- Followers of the same object: for this payment, this version, or a state that is as new as this event.
    select id from "stripe_inbox"._runs
    where task is not null and object_id = p_run.object_id and account is not distinct from p_run.account and case
      when task ->> 'version' is null then p_payment is not null
      when p_run.task is null then created_at >= v_event.created_at
      else task -> 'version' = p_run.task -> 'version' end
    union all
    -- Other events of the same object: of this payment, in the other format, or that this handler took in its place.
    select r.id from "stripe_inbox"._events e join "stripe_inbox"._runs r on r.event_seq = e.seq and r.task is null
    where e.object_id = p_run.object_id and (
      (p_payment -> 'types' ? e.type and (v_once or p_payment -> 'ownTypes' ? e.type))
      or (abs(extract(epoch from e.created_at - v_event.created_at)) <= 5
        and (r.handler = p_run.handler or 'v1.' || e.type = v_event.type or e.type = 'v1.' || v_event.type)))
    union all
    -- The same payment as another kind of object. An invoice does not name its PaymentIntent, so time has to tell.
    select r.id from "stripe_inbox"._events e join "stripe_inbox"._runs r on r.event_seq = e.seq
    where p_payment is not null and p_payment -> 'types' ? e.type and not p_payment -> 'ownTypes' ? e.type
      and (e.customer_id = p_run.customer_id or e.object_id = v_intent or (e.customer_id is null and e.payment_intent_id = v_intent))
      and coalesce(e.payment_intent_id = v_intent, true) and not "stripe_inbox".are_apart(r.object_id, p_run.object_id)
      and (abs(extract(epoch from e.created_at - v_time)) <= 60 or (v_once and e.payment_intent_id = v_intent))
    union all
    select run_id from "stripe_inbox"._payments p
    where p_payment is not null and p_payment -> 'kinds' ? p.kind and p.kind <> p_payment ->> 'kind'
      and (p.customer_id = p_run.customer_id or p.payment_intent_id = v_intent)
      and coalesce(p.payment_intent_id = v_intent, true) and not "stripe_inbox".are_apart(p.id, p_run.object_id)
      and (abs(extract(epoch from p.paid_at - v_time)) <= 60 or (v_once and p.payment_intent_id = v_intent)));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.reserve_once(p_run bigint, p_token uuid, p_key uuid, p_name text DEFAULT NULL::text)
 RETURNS TABLE(status text, result text, times_redone integer)
 LANGUAGE plpgsql
AS $function$
declare
  v_once "stripe_inbox"._once;
begin
  perform "stripe_inbox".hold_run(p_run, p_token);
  insert into "stripe_inbox"._once (key) values (p_key) on conflict do nothing;
  select * into v_once from "stripe_inbox"._once where key = p_key for update;

  if v_once.finished_at is not null then
    return query select 'finished', v_once.result, v_once.redone;
  elsif exists (select from "stripe_inbox"._runs where id = v_once.run_id and token = v_once.token and token <> p_token) then
    return query select 'busy', null, v_once.redone;
  else
    update "stripe_inbox"._once
    set run_id = p_run, token = p_token, name = p_name, owner = (
      select "stripe_inbox".erasure_key(livemode, coalesce(customer_id, (select email from "stripe_inbox"._events where seq = event_seq)))
      from "stripe_inbox"._runs where id = p_run)
    where key = p_key;
    return query select 'reserved', null, v_once.redone;
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.settle_and_claim_runs(p_livemode boolean, p_outcomes json, p_pools jsonb, p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[], p_lease_ms integer, p_only bigint[])
 RETURNS TABLE(run json, body text, due_in_ms double precision)
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET jit TO 'off'
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET enable_hashjoin TO 'off'
 SET enable_mergejoin TO 'off'
 SET lock_timeout TO '5s'
AS $function$
declare
  v_paused text[];
  v_pool jsonb;
  v_ids bigint[];
  v_queues text[];
  v_priorities integer[];
  v_places integer[];
  v_renames_until timestamptz;
begin
  if p_outcomes::text <> '[]' then perform "stripe_inbox".settle_runs(p_outcomes); end if;
  if p_pools = '[]' then return; end if;

  update "stripe_inbox"._runs set ready = true where id = any (array(
    select id from "stripe_inbox"._runs
    where livemode = p_livemode and state = 'pending' and not ready and due_at <= now()
    order by due_at limit 500 for no key update skip locked));

  -- The lock makes a resume wait, so that it sees every run that is parked here.
  v_paused := array(select name from "stripe_inbox"._handlers where livemode = p_livemode and paused for share);
  if v_paused <> '{}' then
    update "stripe_inbox"._runs set ready = false, due_at = 'infinity' where id = any (array(
      select id from "stripe_inbox"._runs where ready and livemode = p_livemode and handler = any (v_paused)
      limit 5000 for no key update skip locked));
  end if;

  for v_pool in select "stripe_inbox".with_room(p_livemode, value) from jsonb_array_elements(p_pools) loop
    select v_ids || array_agg(run_id), v_queues || array_agg(run_queue), v_priorities || array_agg(run_priority), v_places || array_agg(run_place),
      p_suspects and coalesce(max(run_priority), 0) < 3
    into v_ids, v_queues, v_priorities, v_places, p_suspects
    from "stripe_inbox".choose_runs(p_livemode, v_pool,
      array(select key from jsonb_each(v_pool -> 'handlers') where key <> all (v_paused) and coalesce((value -> 'room')::integer > 0, true)),
      p_routes, p_suspects, p_turns, p_cursors, p_only);
  end loop;

  if v_ids is null then
    return query select null::json, null::text, 1000 * extract(epoch from due_at - now())::float8 from "stripe_inbox"._runs
    where livemode = p_livemode and state = 'pending' and not ready and due_at < now() + interval '1 second' order by due_at limit 1;
    return;
  end if;

  -- While a handler that this code lacks is remembered, one of ours may be its other name.
  select max(coalesce(absent_since, 'infinity')) + interval '7 days' into v_renames_until
  from "stripe_inbox"._routes route where livemode = p_livemode and not route.handler || ': ' || route.topic ^@ any (p_routes);

  -- The attempt is counted here, so a handler that kills its process still runs out of attempts.
  return query
  with claimed as (
    update "stripe_inbox"._runs r set
      state = 'running', ready = false, token = gen_random_uuid(), attempts = r.attempts + 1, merge_key = null,
      started_at = now(), lease_until = now() + p_lease_ms * interval '1 millisecond',
      priority = greatest(r.priority, v_priorities[array_position(v_ids, r.id)])
    where r.finished_at is null and r.id = any (v_ids)
    returning r.*, array_position(v_ids, r.id) as n
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'lane', c.lane::text, 'handler', c.handler,
      'queue', v_queues[c.n], 'priority', least(c.priority, 2), 'suspect', c.priority = 3,
      'attempts', c.attempts, 'spent', c.attempts - c.attempts_before_retry, 'failures', c.failures,
      'eventId', e.id, 'trace', e.trace, 'redone', c.redone,
      'ageMs', 1000 * extract(epoch from now() - c.created_at), 'customerId', c.customer_id,
      'inCustomerLane', c.lane = "stripe_inbox".lane_of(p_livemode, 'lane ' || c.customer_id),
      'overdueMs', greatest(0, 1000 * extract(epoch from now() - least(c.due_at, now()))),
      'waitsFor', c.waits_for, 'waitedMs', 1000 * extract(epoch from now() - c.waiting_since),
      'stepsAccepted', c.steps_accepted_at is not null,
      'stepsOfOthers', (select json_agg(json_build_object('handler', other.handler, 'name', s.name, 'code', s.code))
        from "stripe_inbox"._runs other join "stripe_inbox"._steps s on s.run_id = other.id
        where other.event_seq = c.event_seq and other.handler <> c.handler),
      'account', c.account, 'objectId', c.object_id, 'task', c.task,
      'handlerSet', c.handler_set, 'renameChecked', c.rename_checked, 'mayBeRenamed', coalesce(c.created_at < v_renames_until, false),
      'steps', (select json_agg(s) from (
        select name, null::uuid as once, result, code, finished_at <= c.steps_accepted_at as accepted
        from "stripe_inbox"._steps where run_id = c.id
        union all
        select name, key, null, code, finished_at <= c.steps_accepted_at
        from "stripe_inbox"._once where run_id = c.id and finished_at is not null) s)),
    (select b.body from "stripe_inbox"._bodies b where b.event_seq = c.event_seq),
    null::float8
  from claimed c left join "stripe_inbox"._events e on e.seq = c.event_seq
  order by v_places[c.n]; -- Each queue goes on after its last lane.
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.settle_runs(p_outcomes json)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_settled record;
begin
  for v_settled in
    with held as (
      select o.*, r.attempts, r.started_at, r.waits_for as waited_for, o.outcome in ('released', 'deferred') as interrupted
      from json_to_recordset(p_outcomes) as o (
        id bigint, token uuid, outcome text, state text, delay_ms float8, error text, stack text,
        waits_for text, about text[], user_id text, lane text)
      join "stripe_inbox"._runs r on r.id = o.id and r.token = o.token
      -- The strongest row lock, which waits for a commit that has already passed the fence.
      for update of r
    ), recorded as (
      insert into "stripe_inbox"._attempts (run_id, number, started_at, outcome, error, stack)
      select id, attempts, started_at, outcome, error, stack from held
      -- A wait is recorded when it begins, and not each time that the run looks again.
      where outcome <> 'deferred' and (outcome <> 'waiting' or waits_for is distinct from waited_for)
      on conflict do nothing
    ), users as (
      insert into "stripe_inbox"._run_users (run_id, user_id) select id, user_id from held where user_id is not null
      on conflict (run_id) do update set user_id = excluded.user_id
    ), settled as (
      update "stripe_inbox"._runs r set
        state = h.state, token = null, lease_until = null,
        last_error = case when h.outcome = 'deferred' then r.last_error else h.error end,
        attempts = r.attempts - (h.interrupted or h.outcome = 'waiting')::integer,
        failures = r.failures + (h.outcome in ('failed', 'crashed'))::integer,
        -- A crash counts only against a run that was already a suspect.
        attempts_before_retry = r.attempts_before_retry + (h.outcome = 'crashed' and r.priority <> 3)::integer,
        priority = case
          when h.interrupted then r.priority
          when h.outcome <> 'crashed' then least(r.priority, 2)
          -- Suspects start one at a time. A refresh is seldom the cause, so at first it does not lengthen that line.
          when r.task ? 'follows' and r.failures = 0 then 1
          else 3 end,
        ready = h.state = 'pending' and h.delay_ms = 0,
        due_at = now() + h.delay_ms * interval '1 millisecond',
        lane = coalesce("stripe_inbox".lane_of(r.livemode, h.lane), r.lane),
        waits_for = case when h.interrupted then r.waits_for else h.waits_for end,
        waiting_since = case when h.interrupted or h.waits_for = r.waits_for then r.waiting_since when h.waits_for is not null then now() end,
        alert_due_at = case when h.state = 'dead' then now() end,
        finished_at = case when h.state <> 'pending' then now() end
      from held h where r.id = h.id
      returning r.id, r.livemode, r.state, r.customer_id, r.object_id, h.about, h.waited_for is not null and not h.interrupted as waited
    )
    -- Few runs have anything to do with a wait.
    select * from settled
    where waited or about is not null
      or (state in ('done', 'skipped') and exists (select from "stripe_inbox"._waits w where w.about = any (array[customer_id, object_id])))
  loop
    delete from "stripe_inbox"._waits where run_id = v_settled.id;
    if v_settled.about is not null then
      perform "stripe_inbox".begin_wait(v_settled.id, v_settled.about);
    elsif v_settled.state in ('done', 'skipped') then
      perform "stripe_inbox".wake_runs(v_settled.livemode, array[v_settled.customer_id, v_settled.object_id]);
    end if;
  end loop;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_events(p_livemode boolean, p_handler_set uuid, p_events json, p_bodies text, p_urgent_merges uuid[])
 RETURNS TABLE(event_id text, stored text)
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET jit TO 'off'
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET enable_hashjoin TO 'off'
 SET enable_mergejoin TO 'off'
 SET lock_timeout TO '5s'
AS $function$
declare
  v_bodies text[] := string_to_array(p_bodies collate "C", chr(30));
begin
  -- A 2xx means stored, also on a server that is set to commit lazily.
  if current_setting('synchronous_commit') = 'off' then set local synchronous_commit = on; end if;

  return query
  with incoming as materialized (
    select * from json_to_recordset(p_events) as (
      n integer, id text, type text, created timestamptz, source text, deliveries integer, twin_key uuid,
      account text, object_id text, customer_id text, customer_account text, payment_intent_id text, email text, reference text, trace text, runs json)
  ), upserted as (
    -- Each insert is sorted by its own conflict key, so that two overlapping batches cannot deadlock.
    insert into "stripe_inbox"._events as e
      (livemode, id, type, created_at, source, deliveries, twin_key, account, object_id, customer_id, payment_intent_id, email, reference, trace)
    select p_livemode, id, type, created, source, deliveries, twin_key, account, object_id, customer_id, payment_intent_id, email, reference, trace
    from incoming order by id collate "C"
    on conflict (id, livemode) do update set deliveries = e.deliveries + excluded.deliveries,
      last_delivered_at = case when excluded.deliveries > 0 then now() else e.last_delivered_at end
    returning e.seq, e.id, e.type, e.object_id, e.xmax = 0 as inserted
  ), matched as materialized (
    select u.seq, u.inserted, u.type <> i.type or u.object_id <> i.object_id as clash, i.* from upserted u join incoming i on i.id = u.id
  ), fresh as not materialized (
    select * from matched where inserted
  ), bodies as (
    insert into "stripe_inbox"._bodies (event_seq, body) select seq, v_bodies[n] from fresh
  ), routings as (
    insert into "stripe_inbox"._routings (handler_set, received_at, event_seq) select p_handler_set, now(), seq from fresh
  ), aliases as (
    insert into "stripe_inbox"._links (id, name, livemode, account, customer_id, value)
    select customer_account, 'customer', p_livemode, coalesce(account, ''), customer_id, 'true' from fresh
    where customer_account <> customer_id order by 1 on conflict do nothing
  ), originals as (
    insert into "stripe_inbox"._originals (twin_key, livemode, event_seq)
    select twin_key, p_livemode, seq from fresh where twin_key is not null order by twin_key, n
    on conflict do nothing
    returning event_seq
  ), judged as materialized (
    select f.*, f.twin_key is not null and f.seq not in (select event_seq from originals) as twin from fresh f
  ), queued as (
    insert into "stripe_inbox"._runs
      (livemode, handler_set, event_seq, handler, lane, account, object_id, customer_id, task, merge_key, priority, ready, due_at)
    select p_livemode, p_handler_set, j.seq, r.handler, "stripe_inbox".lane_of(p_livemode, r.lane),
      case when r.task is null then j.account else r.account end,
      coalesce(r."objectId", j.object_id), j.customer_id,
      r.task, r."mergeKey", coalesce(r.priority, 0), r."delayMs" is null, now() + coalesce(r."delayMs", 0) * interval '1 millisecond'
    from judged j, json_to_recordset(j.runs) as r (handler text, lane text, "objectId" text, account text, task jsonb, "mergeKey" uuid, priority smallint, "delayMs" integer)
    -- A twin gets no second run, but is still a reason to refresh.
    where not j.twin or r.task is not null
    order by r."mergeKey", j.n
    on conflict (merge_key, livemode) where merge_key is not null do nothing
  )
  select j.id, case when j.twin then 'twin' else 'new' end from judged j
  union all
  select m.id, 'clash' from matched m where m.clash;

  if p_urgent_merges <> '{}' then
    update "stripe_inbox"._runs set priority = 1 where id = any (array(
      select id from "stripe_inbox"._runs where merge_key = any (p_urgent_merges) and priority = 0 for no key update skip locked));
  end if;
  if exists (select from "stripe_inbox"._waits) then
    perform "stripe_inbox".wake_runs(p_livemode, array(
      select unnest(array[customer_id, object_id]) from json_to_recordset(p_events) as (customer_id text, object_id text)));
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.take_read_turn(p_livemode boolean, p_name text, p_turn interval, p_ahead interval)
 RETURNS double precision
 LANGUAGE plpgsql
AS $function$
begin
  set local synchronous_commit = off;
  insert into "stripe_inbox"._read_turns as t (livemode, name, next_at) values (p_livemode, p_name, clock_timestamp() + p_turn)
  on conflict (livemode, name) do update
    set next_at = least(greatest(t.next_at, clock_timestamp()), clock_timestamp() + p_ahead) + p_turn
    -- A turn far in the future comes from a clock that has been set back.
    where t.next_at <= clock_timestamp() + p_ahead or t.next_at > clock_timestamp() + p_ahead + 100 * p_turn;
  if found then return 0; end if;
  return (select greatest(1, 1000 * extract(epoch from next_at - clock_timestamp() - p_ahead))
    from "stripe_inbox"._read_turns where livemode = p_livemode and name = p_name);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.took_before_pruning(p_run stripe_inbox._runs, p_key text, p_payment jsonb)
 RETURNS text
 LANGUAGE sql
 STABLE
AS $function$
  select route.handler from "stripe_inbox"._payments paid, "stripe_inbox"._routes ours, "stripe_inbox"._routes route,
    jsonb_array_elements_text(p_payment -> 'ownTypes') as type
  where paid.run_id = p_run.id and ours.livemode = p_run.livemode and route.livemode = p_run.livemode
    and ours.handler || ': ' || ours.topic = p_key
    and paid.paid_at between date_trunc('second', route.first_seen_at) and ours.first_seen_at
    and ('snapshot ' || type || ';' ^@ route.topic or 'thin ' || type || ';' ^@ route.topic)
    and (route.handler = ours.handler or route.absent_since between ours.first_seen_at and ours.first_seen_at + interval '1 hour')
    and not exists (select from "stripe_inbox"._events where object_id = paid.id)
  limit 1
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.wake_runs(p_livemode boolean, p_about text[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  update "stripe_inbox"._runs set ready = true, due_at = now() where id = any (array(
    select id from "stripe_inbox"._runs
    where id = any (array(select run_id from "stripe_inbox"._waits where about = any (p_about)))
      and livemode = p_livemode and finished_at is null and token is null and not ready and waits_for is not null and due_at <> 'infinity'
    for no key update skip locked));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.with_room(p_livemode boolean, p_pool jsonb)
 RETURNS jsonb
 LANGUAGE plpgsql
AS $function$
declare
  v_handler record;
begin
  for v_handler in select key as name, (value -> 'max')::integer as max from jsonb_each(p_pool -> 'handlers') where value ? 'max' order by key loop
    perform pg_advisory_xact_lock("stripe_inbox".lane_of(p_livemode, 'room "stripe_inbox" ' || v_handler.name));
    p_pool := jsonb_set(p_pool, array['handlers', v_handler.name, 'room'], to_jsonb(v_handler.max - (
      select count(*) from "stripe_inbox"._runs where state = 'running' and livemode = p_livemode and handler = v_handler.name)));
  end loop;
  return p_pool;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.write_copy(p_livemode boolean, p_run bigint, p_token uuid, p_handler_set uuid, p_copy jsonb, p_followers jsonb)
 RETURNS boolean
 LANGUAGE plpgsql
AS $function$
declare
  v_copy "stripe_inbox"._objects := jsonb_populate_record(null::"stripe_inbox"._objects, p_copy);
  v_old "stripe_inbox"._objects;
  v_event "stripe_inbox"._events;
  v_follower record;
  v_queued integer;
  v_first float8;
  v_priority integer := coalesce((select priority from "stripe_inbox"._runs where id = p_run), 0);
begin
  if p_run is not null then
    perform "stripe_inbox".hold_run(p_run, p_token);
    select * into v_event from "stripe_inbox"._events where seq = (select event_seq from "stripe_inbox"._runs where id = p_run);
  else
    -- A refresh that is still waiting will write something newer. With its lane locked, it cannot start before this commits.
    if exists (select from "stripe_inbox"._runs where task is not null and object_id = v_copy.id and livemode = p_livemode and case when object_id = v_copy.id then not pg_try_advisory_xact_lock(lane) end) then return false; end if;
    if exists (select from "stripe_inbox"._runs where task is not null and object_id = v_copy.id and livemode = p_livemode and state <> 'pending') then return false; end if;
  end if;
  -- Money that moves after an erasure is new data, and its order must not be lost.
  if "stripe_inbox".is_erased(p_livemode, v_copy.data) and not exists (
    select from jsonb_to_recordset(p_followers) as f (handler text, topic text, lane text, "time" float8, limited boolean, replayed boolean,
    once uuid, amount bigint, currency text, "paymentIntentId" text)
    where f.once is not null and not exists (select from "stripe_inbox"._once where key = f.once)
      and ((v_event.seq is not null and f.limited is not true) or not "stripe_inbox".is_erased(p_livemode, v_copy.data || jsonb_build_object('created', f.time)))
  ) then return false; end if;

  select * into v_old from "stripe_inbox"._objects where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account;
  insert into "stripe_inbox"._objects as o (id, kind, livemode, account, customer_id, email, data, deleted, fingerprint, key_digest, expanded, fetched_at)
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
  insert into "stripe_inbox"._finished_states (id, kind, livemode, account, handler, data)
  select v_copy.id, v_copy.kind, p_livemode, v_copy.account, jsonb_object_keys(v_old.queued_versions), v_old.data on conflict do nothing;

  for v_follower in select * from jsonb_to_recordset(p_followers) as (handler text, topic text, lane text, "time" float8, limited boolean, replayed boolean,
    once uuid, amount bigint, currency text, "paymentIntentId" text) loop
    v_first := "stripe_inbox".first_second(p_livemode, v_follower.handler, v_follower.topic);
    if v_follower.once is not null then
      continue when v_follower.limited and v_follower.time < v_first;
      insert into "stripe_inbox"._once (key, finished_at) values (v_follower.once, now()) on conflict do nothing;
      continue when not found;
      insert into "stripe_inbox"._payments (id, kind, livemode, account, handler, customer_id, payment_intent_id, amount, currency, paid_at, run_id)
      values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_follower.handler, v_copy.customer_id, v_follower."paymentIntentId",
        v_follower.amount, v_follower.currency,
        -- These two know only when they were made. The event that reports the payment knows better.
        greatest(to_timestamp(v_follower.time),
          case when v_copy.kind in ('checkout.session', 'payment_intent') and v_follower.limited is not true then v_event.created_at end),
        "stripe_inbox".queue_follower(v_copy, v_follower.handler, v_follower.lane, null, p_handler_set, v_event.seq, v_follower.replayed, v_priority))
      on conflict (id, kind, livemode, account, handler) do update set run_id = excluded.run_id, state = null;
    else
      -- Compared with the version of this handler's newest run, and not with the last copy, which a backfill may have moved.
      v_queued := v_copy.queued_versions ->> v_follower.handler;
      continue when v_queued >= v_copy.version and v_follower.replayed is not true;
      continue when v_queued is null and v_follower.limited and greatest(v_follower.time, extract(epoch from v_copy.changed_at)) < v_first;
      update "stripe_inbox"._objects set queued_versions = queued_versions || jsonb_build_object(v_follower.handler, version) where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account;
      -- A copy that was made ahead of the event may already hold its change, and is then no earlier state.
      insert into "stripe_inbox"._finished_states (id, kind, livemode, account, handler, data)
      values (v_copy.id, v_copy.kind, p_livemode, v_copy.account, v_follower.handler,
        case when v_old.version < v_copy.version or (v_follower.time < v_first and coalesce(v_event.created_at > v_old.fetched_at, true)) then v_old.data end)
      on conflict do nothing;
      perform "stripe_inbox".queue_follower(v_copy, v_follower.handler, v_follower.lane, v_copy.version, p_handler_set, v_event.seq, v_follower.replayed, v_priority);
    end if;
  end loop;

  -- A thin event names no customer, so it could not wake these.
  perform "stripe_inbox".wake_runs(p_livemode, array[v_copy.customer_id]);
  return true;
end $function$;
