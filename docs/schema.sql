-- Made by test/unit/schema.test.js, for reading. To install it, use `stripe-inbox migrate`.
-- Version 3. Functions and views: revision 2, digest 51d72916.
-- If the digest of a released revision changes, raise REVISION.

CREATE TABLE stripe_inbox._accounts (
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  since timestamp with time zone,
  revoked_at timestamp with time zone,
  was_long_away boolean NOT NULL DEFAULT false,
  heard_at timestamp with time zone,
  quiet_since timestamp with time zone,
  woke_at timestamp with time zone,
  CONSTRAINT _accounts_pkey PRIMARY KEY (livemode, account)
);

CREATE TABLE stripe_inbox._alerts (
  livemode boolean NOT NULL,
  cause text COLLATE "C" NOT NULL,
  taken_at timestamp with time zone NOT NULL DEFAULT now(),
  tries integer NOT NULL DEFAULT 1,
  grew_at timestamp with time zone,
  CONSTRAINT _alerts_pkey PRIMARY KEY (livemode, cause)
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
  is_deleted boolean NOT NULL DEFAULT false,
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
CREATE INDEX events_by_purchase ON stripe_inbox._events USING btree (payment_intent_id) WHERE ((payment_intent_id IS NOT NULL) AND ((type ~ '^(checkout.session|invoice)[.]'::text) IS TRUE));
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
  deployed boolean NOT NULL DEFAULT false,
  CONSTRAINT _handler_sets_pkey PRIMARY KEY (id)
);

CREATE TABLE stripe_inbox._handlers (
  livemode boolean NOT NULL,
  name text COLLATE "C" NOT NULL,
  paused boolean NOT NULL DEFAULT false,
  CONSTRAINT _handlers_pkey PRIMARY KEY (livemode, name)
);

CREATE TABLE stripe_inbox._held (
  lane bigint NOT NULL,
  run_id bigint NOT NULL,
  started_at timestamp with time zone NOT NULL,
  lease_until timestamp with time zone NOT NULL,
  ahead boolean NOT NULL DEFAULT false,
  CONSTRAINT _held_pkey PRIMARY KEY (lane)
);

CREATE TABLE stripe_inbox._history (
  id bigint NOT NULL,
  event_seq bigint,
  lane bigint NOT NULL,
  created_at timestamp with time zone NOT NULL,
  started_at timestamp with time zone,
  finished_at timestamp with time zone NOT NULL DEFAULT now(),
  attempts integer NOT NULL,
  livemode boolean NOT NULL,
  type text NOT NULL,
  state text NOT NULL,
  skipped_by text,
  handler text COLLATE "C" NOT NULL,
  topic text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  account text COLLATE "C",
  object_id text COLLATE "C",
  customer_id text COLLATE "C",
  reason text,
  task jsonb,
  CONSTRAINT _history_pkey PRIMARY KEY (id),
  CONSTRAINT history_has_ended_well CHECK ((((state = 'done'::text) AND (skipped_by IS NULL)) OR ((state = 'skipped'::text) AND COALESCE((skipped_by = ANY (ARRAY['person'::text, 'newer_run'::text, 'other_name'::text])), true))))
);
CREATE INDEX history_by_event ON stripe_inbox._history USING btree (event_seq);
CREATE INDEX history_by_object ON stripe_inbox._history USING btree (object_id) WHERE (type <> 'event'::text);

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
  CONSTRAINT _migrations_pkey PRIMARY KEY (version)
);

CREATE TABLE stripe_inbox._money (
  id text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  payment_id text COLLATE "C" NOT NULL,
  position integer NOT NULL,
  cause_id text COLLATE "C",
  cash bigint NOT NULL,
  worth bigint NOT NULL,
  amount bigint NOT NULL,
  currency text,
  moved_at timestamp with time zone NOT NULL,
  customer_id text COLLATE "C",
  shared boolean NOT NULL DEFAULT false,
  revision integer NOT NULL DEFAULT 0,
  fate text,
  data jsonb,
  CONSTRAINT _money_pkey PRIMARY KEY (id, livemode, account),
  CONSTRAINT a_fate_is_known CHECK ((fate = ANY (ARRAY['begun'::text, 'returned'::text]))),
  CONSTRAINT a_movement_has_a_cause CHECK ((("position" = 0) = (cause_id IS NULL)))
);
CREATE INDEX money_by_customer ON stripe_inbox._money USING btree (customer_id) WHERE (customer_id IS NOT NULL);
CREATE INDEX money_by_email ON stripe_inbox._money USING btree (((data ->> 'email'::text)));
CREATE UNIQUE INDEX money_by_payment ON stripe_inbox._money USING btree (payment_id, "position", livemode, account);
CREATE INDEX money_by_time ON stripe_inbox._money USING btree (livemode, moved_at);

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
  skipped_by text,
  payment_id text COLLATE "C",
  passed_over boolean NOT NULL DEFAULT false,
  CONSTRAINT _payments_pkey PRIMARY KEY (id, kind, livemode, account, handler)
);
CREATE INDEX payments_by_customer ON stripe_inbox._payments USING btree (customer_id) WHERE (customer_id IS NOT NULL);
CREATE INDEX payments_by_intent ON stripe_inbox._payments USING btree (payment_intent_id) WHERE (payment_intent_id IS NOT NULL);
CREATE INDEX payments_by_payment ON stripe_inbox._payments USING btree (payment_id) WHERE (payment_id IS NOT NULL);
CREATE INDEX payments_by_run ON stripe_inbox._payments USING btree (run_id) WHERE (run_id IS NOT NULL);
CREATE INDEX payments_by_time ON stripe_inbox._payments USING btree (livemode, paid_at);
CREATE INDEX payments_by_user ON stripe_inbox._payments USING btree (user_id) WHERE (user_id IS NOT NULL);
CREATE INDEX payments_missing ON stripe_inbox._payments USING btree (livemode) WHERE (state = 'missing'::text);

CREATE TABLE stripe_inbox._progress (
  run_id bigint NOT NULL,
  waiting_since timestamp with time zone,
  queued_at timestamp with time zone,
  attempts integer NOT NULL DEFAULT 0,
  attempts_before_retry integer NOT NULL DEFAULT 0,
  failures integer NOT NULL DEFAULT 0,
  last_error text,
  waits_for text,
  question text,
  answers jsonb,
  redone jsonb,
  keys_of text[],
  CONSTRAINT _progress_pkey PRIMARY KEY (run_id),
  CONSTRAINT a_question_is_known CHECK ((question = ANY (ARRAY['renamed'::text, 'steps_changed'::text, 'first_sight'::text, 'error_caught'::text, 'shared_money'::text, 'came_again'::text, 'half_done'::text, 'bought_nothing'::text, 'reversed'::text]))),
  CONSTRAINT a_wait_is_known CHECK ((waits_for = ANY (ARRAY['user'::text, 'purchase'::text, 'refresh'::text])))
);

CREATE TABLE stripe_inbox._queue (
  id bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
  event_seq bigint,
  lane bigint NOT NULL,
  created_at timestamp with time zone NOT NULL DEFAULT now(),
  due_at timestamp with time zone NOT NULL DEFAULT now(),
  token uuid,
  merge_key uuid,
  priority smallint NOT NULL DEFAULT 0,
  livemode boolean NOT NULL,
  type text NOT NULL,
  blocked_by text,
  handler text COLLATE "C" NOT NULL,
  topic text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  account text COLLATE "C",
  object_id text COLLATE "C",
  customer_id text COLLATE "C",
  task jsonb,
  CONSTRAINT _queue_pkey PRIMARY KEY (id),
  CONSTRAINT a_block_fits_the_type CHECK (
CASE blocked_by
    WHEN 'purchase'::text THEN (type = 'payment'::text)
    WHEN 'page'::text THEN (type = 'refresh'::text)
    WHEN 'schedule'::text THEN (type = 'chore'::text)
    WHEN 'person'::text THEN (type <> 'chore'::text)
    ELSE (blocked_by = ANY (ARRAY['retry'::text, 'later'::text, 'user'::text, 'refresh'::text, 'pause'::text, 'budget'::text]))
END),
  CONSTRAINT a_run_fits_its_type CHECK (
CASE type
    WHEN 'event'::text THEN ((kind = ''::text) AND (event_seq IS NOT NULL))
    WHEN 'chore'::text THEN ((kind <> ''::text) AND (merge_key IS NOT NULL))
    ELSE ((type = ANY (ARRAY['refresh'::text, 'change'::text, 'payment'::text, 'notice'::text])) AND (kind <> ''::text) AND (object_id IS NOT NULL))
END),
  CONSTRAINT a_running_run_is_not_blocked CHECK (((token IS NULL) OR (blocked_by IS NULL))),
  CONSTRAINT other_blocks_end_by_themselves CHECK (((due_at = 'infinity'::timestamp with time zone) = ((blocked_by = ANY (ARRAY['pause'::text, 'person'::text])) IS TRUE)))
);
CREATE INDEX due_chores ON stripe_inbox._queue USING btree (livemode, handler, topic, due_at, id) WHERE ((type = 'chore'::text) AND (blocked_by IS NULL));
CREATE UNIQUE INDEX equal_runs_merge ON stripe_inbox._queue USING btree (merge_key, livemode) WHERE (merge_key IS NOT NULL);
CREATE INDEX queue_blocked ON stripe_inbox._queue USING btree (livemode, due_at) WHERE (blocked_by IS NOT NULL);
CREATE INDEX queue_by_event ON stripe_inbox._queue USING btree (event_seq);
CREATE INDEX queue_by_handler ON stripe_inbox._queue USING btree (livemode, handler, kind, priority, lane) WHERE (blocked_by IS NULL);
CREATE INDEX queue_by_lane ON stripe_inbox._queue USING btree (lane, id) WHERE (blocked_by IS NULL);
CREATE INDEX queue_by_object ON stripe_inbox._queue USING btree (object_id) WHERE (type <> 'event'::text);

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

CREATE TABLE stripe_inbox._renames (
  livemode boolean NOT NULL,
  handler text COLLATE "C" NOT NULL,
  former text COLLATE "C" NOT NULL,
  together_at timestamp with time zone,
  CONSTRAINT _renames_pkey PRIMARY KEY (livemode, handler, former)
);

CREATE TABLE stripe_inbox._routes (
  livemode boolean NOT NULL,
  handler text COLLATE "C" NOT NULL,
  topic text COLLATE "C" NOT NULL,
  first_seen_at timestamp with time zone NOT NULL DEFAULT now(),
  absent_since timestamp with time zone,
  added_at timestamp with time zone NOT NULL,
  unsure_since timestamp with time zone,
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

CREATE TABLE stripe_inbox._steps (
  run_id bigint NOT NULL,
  finished_at timestamp with time zone NOT NULL DEFAULT now(),
  name text COLLATE "C" NOT NULL,
  result text,
  code text,
  error text,
  CONSTRAINT _steps_pkey PRIMARY KEY (run_id, name)
);

CREATE TABLE stripe_inbox._subscribers (
  id text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  customer_id text COLLATE "C",
  user_id text COLLATE "C",
  ours boolean NOT NULL,
  access boolean NOT NULL,
  ended boolean NOT NULL,
  first_payment text,
  version integer NOT NULL,
  fingerprint uuid NOT NULL,
  created_at timestamp with time zone NOT NULL,
  CONSTRAINT _subscribers_pkey PRIMARY KEY (id, livemode, account),
  CONSTRAINT a_first_payment_is_known CHECK ((first_payment = ANY (ARRAY['paid'::text, 'pending'::text, 'failed'::text])))
);
CREATE INDEX subscribers_by_account ON stripe_inbox._subscribers USING btree (livemode, account, id) WHERE (NOT ended);
CREATE INDEX subscribers_by_user ON stripe_inbox._subscribers USING btree (user_id) WHERE (user_id IS NOT NULL);
CREATE INDEX subscribers_who_never_paid ON stripe_inbox._subscribers USING btree (customer_id) WHERE ((first_payment = 'failed'::text) AND (NOT ended));
CREATE INDEX subscribers_without_user ON stripe_inbox._subscribers USING btree (created_at) WHERE ((user_id IS NULL) AND ours AND (NOT ended));

CREATE TABLE stripe_inbox._under_way (
  id text COLLATE "C" NOT NULL,
  livemode boolean NOT NULL,
  account text COLLATE "C" NOT NULL,
  kind text COLLATE "C" NOT NULL,
  seen_at timestamp with time zone NOT NULL DEFAULT now(),
  CONSTRAINT _under_way_pkey PRIMARY KEY (id, livemode, account)
);
CREATE INDEX under_way_by_account ON stripe_inbox._under_way USING btree (livemode, account, kind, id);

CREATE TABLE stripe_inbox._waits (
  about text COLLATE "C" NOT NULL,
  run_id bigint NOT NULL,
  CONSTRAINT _waits_pkey PRIMARY KEY (about, run_id)
);
CREATE INDEX waits_by_run ON stripe_inbox._waits USING btree (run_id);

CREATE VIEW stripe_inbox._money_rows AS
 SELECT id,
    kind,
    payment_id,
    livemode,
    account,
    customer_id,
    amount,
    total,
    currency,
    moved_at,
    subject
   FROM ( SELECT _money.id,
            _money.kind,
            _money.payment_id,
            _money.livemode,
            _money.account,
            _money.customer_id,
            _money.cash AS amount,
                CASE
                    WHEN _money."position" = 0 THEN _money.worth
                    ELSE - _money.amount
                END AS total,
            _money.currency,
            _money.moved_at,
            _money.id AS subject,
            _money."position" > 0 AND _money.worth = 0 AS repeats,
            NULL::text COLLATE "C" AS handler
           FROM stripe_inbox._money
        UNION ALL
         SELECT _payments.id,
            _payments.kind,
            _payments.payment_id,
            _payments.livemode,
            _payments.account,
            _payments.customer_id,
                CASE
                    WHEN _payments.kind = ANY (ARRAY['refund'::text, 'dispute'::text]) THEN - _payments.amount
                    WHEN _payments.kind = 'credit_note'::text THEN 0::bigint
                    ELSE _payments.amount
                END AS amount,
                CASE
                    WHEN _payments.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) THEN - _payments.amount
                    ELSE _payments.amount
                END AS amount,
            _payments.currency,
            _payments.paid_at,
                CASE
                    WHEN _payments.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) THEN _payments.id
                    ELSE COALESCE(_payments.payment_id, _payments.id)
                END AS "coalesce",
            false,
            _payments.handler
           FROM stripe_inbox._payments) r
  WHERE
        CASE
            WHEN handler IS NULL THEN NOT repeats
            ELSE NOT (EXISTS ( SELECT
               FROM stripe_inbox._money m
              WHERE m.id = r.subject AND m.livemode = r.livemode
             OFFSET 0)) AND ((id, handler) = ( SELECT p.id,
                p.handler
               FROM stripe_inbox._payments p
              WHERE p.livemode = r.livemode AND ((p.id = ANY (ARRAY[r.id, r.subject])) OR p.payment_id = r.subject AND (p.kind <> ALL (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text])))
              ORDER BY (p.id <> r.subject), p.id, p.handler
             LIMIT 1))
        END;

CREATE VIEW stripe_inbox._open_money AS
 SELECT one.subject,
    p.livemode,
    min(p.id) AS id,
    min(p.paid_at) AS paid_at,
    (array_agg(one.why ORDER BY (array_position(ARRAY['missing'::text, 'dead'::text, 'user'::text, 'late'::text], one.why))))[1] AS why
   FROM stripe_inbox._unhandled_payments p
     LEFT JOIN stripe_inbox._unfinished r ON r.id = p.run_id,
    LATERAL ( SELECT
                CASE
                    WHEN p.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) THEN p.id
                    ELSE COALESCE(p.payment_id, p.id)
                END AS "coalesce",
                CASE
                    WHEN p.status <> 'waiting'::text THEN p.status
                    WHEN r.waits_for = 'user'::text THEN 'user'::text
                    WHEN r.queued_at < (now() - '01:00:00'::interval) THEN 'late'::text
                    ELSE 'waiting'::text
                END AS "case") one(subject, why)
  GROUP BY one.subject, p.livemode;

CREATE VIEW stripe_inbox._runs AS
 SELECT _unfinished.id,
    _unfinished.livemode,
    _unfinished.event_seq,
    _unfinished.type,
    _unfinished.handler,
    _unfinished.topic,
    _unfinished.lane,
    _unfinished.kind,
    _unfinished.account,
    _unfinished.object_id,
    _unfinished.customer_id,
    _unfinished.task,
    _unfinished.created_at,
    _unfinished.started_at,
    _unfinished.finished_at,
    _unfinished.state,
    NULL::text AS skipped_by,
    _unfinished.attempts,
    _unfinished.last_error,
    _unfinished.blocked_by,
        CASE
            WHEN _unfinished.state = 'pending'::text THEN NULLIF(_unfinished.due_at, 'infinity'::timestamp with time zone)
            ELSE NULL::timestamp with time zone
        END AS due_at,
    _unfinished.waits_for,
    _unfinished.failures,
    _unfinished.has_failed,
    _unfinished.token,
    _unfinished.lease_until
   FROM stripe_inbox._unfinished
UNION ALL
 SELECT _history.id,
    _history.livemode,
    _history.event_seq,
    _history.type,
    _history.handler,
    _history.topic,
    _history.lane,
    _history.kind,
    _history.account,
    _history.object_id,
    _history.customer_id,
    _history.task,
    _history.created_at,
    _history.started_at,
    _history.finished_at,
    _history.state,
    _history.skipped_by,
    _history.attempts,
    _history.reason AS last_error,
    NULL::text AS blocked_by,
    NULL::timestamp with time zone AS due_at,
    NULL::text AS waits_for,
    0 AS failures,
    false AS has_failed,
    NULL::uuid AS token,
    NULL::timestamp with time zone AS lease_until
   FROM stripe_inbox._history;

CREATE VIEW stripe_inbox._shown_money AS
 SELECT DISTINCT ON (subject) kind,
    id,
    livemode,
    account,
    customer_id,
    handler,
    run_id,
    state,
    last_error,
    amount,
    currency,
    paid_at,
    payment_id,
    back,
    subject,
    awaits_invoice
   FROM ( SELECT _shown_payments.kind,
            _shown_payments.id,
            _shown_payments.livemode,
            _shown_payments.account,
            _shown_payments.customer_id,
            _shown_payments.handler,
            _shown_payments.run_id,
            _shown_payments.state,
            _shown_payments.last_error,
            _shown_payments.amount,
            _shown_payments.currency,
            _shown_payments.paid_at,
            _shown_payments.payment_id,
            _shown_payments.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) AS back,
                CASE
                    WHEN _shown_payments.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) THEN _shown_payments.id
                    ELSE _shown_payments.payment_id
                END AS subject,
            _shown_payments.customer_id IS NOT NULL AND bool_or(_shown_payments.kind = 'invoice'::text) OVER (PARTITION BY _shown_payments.customer_id) AS awaits_invoice
           FROM stripe_inbox._shown_payments) shown
  WHERE NOT (awaits_invoice AND subject ^@ 'pi_'::text)
  ORDER BY subject, (state <> 'dead'::text), (id <> subject), run_id;

CREATE VIEW stripe_inbox._shown_payments AS
 SELECT DISTINCT ON (r.object_id, r.kind, r.livemode, r.account, follower.handler) r.kind,
    r.object_id AS id,
    r.livemode,
    r.account,
    r.customer_id,
    follower.handler COLLATE "C" AS handler,
    r.id AS run_id,
    r.state,
    r.last_error,
    shows.amount,
    shows.currency,
    to_timestamp(shows."paidAt") AS paid_at,
    payment.id COLLATE "C" AS payment_id
   FROM stripe_inbox._unfinished r,
    LATERAL jsonb_to_record(r.task -> 'shows'::text) shows(amount bigint, currency text, "paidAt" double precision, "paymentId" text),
    LATERAL ( SELECT r.kind = ANY (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) AS back,
            COALESCE(( SELECT min(_payments.payment_id) AS min
                   FROM stripe_inbox._payments
                  WHERE r.object_id = _payments.id OR r.object_id = _payments.payment_intent_id), shows."paymentId", ( SELECT min(_events.object_id) AS min
                   FROM stripe_inbox._events
                  WHERE _events.payment_intent_id = r.object_id AND (_events.type ~ '^(checkout.session|invoice)[.]'::text) IS TRUE),
                CASE
                    WHEN r.kind <> ALL (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]) THEN r.object_id
                    ELSE NULL::text
                END) AS id
         OFFSET 0) payment,
    LATERAL jsonb_to_recordset(r.task -> 'followers'::text) follower(handler text, type text, "unlessHistory" boolean)
  WHERE r.type = 'refresh'::text AND r.task ? 'shows'::text AND follower.type = 'payment'::text AND (payment.back OR NOT (EXISTS ( SELECT
           FROM stripe_inbox._payments
          WHERE _payments.payment_id = payment.id AND _payments.handler = follower.handler AND _payments.state IS DISTINCT FROM 'missing'::text
         OFFSET 0))) AND NOT (EXISTS ( SELECT
           FROM stripe_inbox._once
          WHERE _once.key = ANY (((ARRAY( SELECT stripe_inbox.payment_key(r.livemode, name.name, r.kind, r.object_id) AS payment_key
                   FROM stripe_inbox._renames renames,
                    LATERAL unnest(ARRAY[renames.handler, renames.former]) name(name)
                  WHERE renames.livemode = r.livemode AND (follower.handler = renames.handler OR follower.handler = renames.former) AND renames.together_at IS NULL)) || stripe_inbox.payment_key(r.livemode, follower.handler, r.kind, r.object_id))))) AND (follower."unlessHistory" IS NOT TRUE OR NOT (EXISTS ( SELECT
           FROM stripe_inbox._routes route
          WHERE route.livemode = r.livemode AND route.handler = follower.handler AND route.topic = (((
                CASE
                    WHEN r.account IS NULL THEN ''::text
                    WHEN r.account ~~ '%/%'::text THEN 'nested '::text
                    ELSE 'account '::text
                END || 'payment '::text) || r.kind) || ';'::text) AND shows."paidAt" < floor(EXTRACT(epoch FROM COALESCE(route.unsure_since, route.first_seen_at)))::double precision)))
  ORDER BY r.object_id, r.kind, r.livemode, r.account, follower.handler, (r.state <> 'dead'::text);

CREATE VIEW stripe_inbox._stored_payments AS
 SELECT p.kind,
    p.id,
    p.livemode,
    p.account,
    p.customer_id,
    COALESCE(u.user_id, p.user_id) AS user_id,
    p.amount,
    p.currency,
    p.paid_at,
    p.handler,
    p.run_id,
    COALESCE(waiting.state, finished.state, p.state) AS state,
    COALESCE(waiting.last_error, finished.reason, p.reason) AS reason,
    p.payment_id
   FROM stripe_inbox._payments p
     LEFT JOIN stripe_inbox._unfinished waiting ON waiting.id = p.run_id
     LEFT JOIN stripe_inbox._history finished ON finished.id = p.run_id
     LEFT JOIN stripe_inbox._run_users u ON u.run_id = p.run_id;

CREATE VIEW stripe_inbox._unfinished AS
 SELECT q.id,
    q.livemode,
    q.event_seq,
    q.type,
    q.handler,
    q.topic,
    q.lane,
    q.kind,
    q.account,
    q.object_id,
    q.customer_id,
    q.task,
    q.created_at,
    COALESCE(p.queued_at, q.created_at) AS queued_at,
        CASE
            WHEN q.token IS NOT NULL THEN 'running'::text
            WHEN q.blocked_by = 'person'::text THEN 'dead'::text
            ELSE 'pending'::text
        END AS state,
    q.blocked_by,
    q.due_at,
    h.started_at,
    h.lease_until,
        CASE
            WHEN q.blocked_by = 'person'::text THEN p.waiting_since
            ELSE NULL::timestamp with time zone
        END AS finished_at,
    COALESCE(p.attempts, 0) + (q.token IS NOT NULL)::integer AS attempts,
    COALESCE(p.failures, 0) AS failures,
    COALESCE(p.failures > 0 OR p.attempts_before_retry > 0 AND p.last_error IS NOT NULL AND p.waits_for IS NULL, false) AS has_failed,
    p.last_error,
        CASE
            WHEN q.token IS NULL THEN p.waits_for
            ELSE NULL::text
        END AS waits_for,
    p.waiting_since,
    p.question,
    q.token
   FROM stripe_inbox._queue q
     LEFT JOIN stripe_inbox._progress p ON p.run_id = q.id
     LEFT JOIN stripe_inbox._held h ON h.lane = q.lane AND h.run_id = q.id;

CREATE VIEW stripe_inbox._unhandled_payments AS
 SELECT payments.kind,
    payments.id,
    payments.livemode,
    payments.account,
    payments.customer_id,
    payments.user_id,
    payments.amount,
    payments.currency,
    payments.paid_at,
    payments.handler,
    payments.run_id,
    payments.status,
    payments.reason,
    payments.payment_id
   FROM stripe_inbox.payments
  WHERE payments.run_id = ANY ((ARRAY( SELECT _queue.id
           FROM stripe_inbox._queue
          WHERE _queue.type = 'payment'::text OR _queue.type = 'refresh'::text AND _queue.task ? 'shows'::text)))
UNION ALL
 SELECT payments.kind,
    payments.id,
    payments.livemode,
    payments.account,
    payments.customer_id,
    payments.user_id,
    payments.amount,
    payments.currency,
    payments.paid_at,
    payments.handler,
    payments.run_id,
    payments.status,
    payments.reason,
    payments.payment_id
   FROM stripe_inbox.payments
  WHERE payments.status = 'missing'::text AND (payments.id = ANY ((ARRAY( SELECT _payments.id
           FROM stripe_inbox._payments
          WHERE _payments.state = 'missing'::text))));

CREATE VIEW stripe_inbox.attempts AS
 SELECT a.run_id,
    a.number,
    a.outcome,
    a.error,
    a.started_at,
    a.finished_at
   FROM stripe_inbox._attempts a
  WHERE NOT (EXISTS ( SELECT
           FROM stripe_inbox._runs
          WHERE _runs.id = a.run_id AND _runs.type = 'chore'::text))
UNION ALL
 SELECT _unfinished.id AS run_id,
    _unfinished.attempts AS number,
    'running'::text AS outcome,
    NULL::text AS error,
    _unfinished.started_at,
    NULL::timestamp with time zone AS finished_at
   FROM stripe_inbox._unfinished
  WHERE _unfinished.state = 'running'::text AND _unfinished.type <> 'chore'::text;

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

CREATE VIEW stripe_inbox.money AS
 SELECT r.id,
    r.kind,
    r.payment_id,
    r.livemode,
    NULLIF(r.account, ''::text) AS account,
    r.customer_id,
    r.user_id,
    r.amount,
    r.total,
    r.currency,
    r.moved_at,
        CASE
            WHEN worst.state = 'done'::text THEN 'handled'::text
            WHEN worst.state = ANY (ARRAY['pending'::text, 'running'::text]) THEN 'waiting'::text
            ELSE COALESCE(worst.state, 'before'::text)
        END AS status,
    worst.handler,
    worst.run_id,
    worst.reason
   FROM ( SELECT r_1.id,
            r_1.kind,
            r_1.payment_id,
            r_1.livemode,
            r_1.account,
            r_1.customer_id,
            r_1.amount,
            r_1.total,
            r_1.currency,
            r_1.moved_at,
            r_1.subject,
            u.user_id
           FROM stripe_inbox._money_rows r_1
             JOIN stripe_inbox._payments p ON p.payment_id = r_1.payment_id
             JOIN stripe_inbox._run_users u ON u.run_id = p.run_id
          WHERE NOT (EXISTS ( SELECT
                   FROM stripe_inbox._payments
                     JOIN stripe_inbox._run_users USING (run_id)
                  WHERE _payments.payment_id = p.payment_id AND _payments.run_id < p.run_id
                 OFFSET 0))
        UNION ALL
         SELECT r_1.id,
            r_1.kind,
            r_1.payment_id,
            r_1.livemode,
            r_1.account,
            r_1.customer_id,
            r_1.amount,
            r_1.total,
            r_1.currency,
            r_1.moved_at,
            r_1.subject,
            p.user_id
           FROM stripe_inbox._money_rows r_1
             LEFT JOIN stripe_inbox._payments p ON p.payment_id = r_1.payment_id AND p.user_id IS NOT NULL AND NOT (EXISTS ( SELECT
                   FROM stripe_inbox._payments
                  WHERE _payments.payment_id = p.payment_id AND _payments.user_id IS NOT NULL AND ((ROW(_payments.paid_at, _payments.id, _payments.handler) < ROW(p.paid_at, p.id, p.handler)))
                 OFFSET 0))
          WHERE NOT (EXISTS ( SELECT
                   FROM stripe_inbox._payments
                     JOIN stripe_inbox._run_users USING (run_id)
                  WHERE _payments.payment_id = r_1.payment_id
                 OFFSET 0))
        UNION ALL
         SELECT shown_1.id,
            shown_1.kind,
            shown_1.payment_id,
            shown_1.livemode,
            shown_1.account,
            shown_1.customer_id,
                CASE
                    WHEN shown_1.kind = 'credit_note'::text THEN 0::bigint
                    WHEN shown_1.back THEN - shown_1.amount
                    ELSE shown_1.amount
                END AS amount,
                CASE
                    WHEN shown_1.back THEN - shown_1.amount
                    ELSE shown_1.amount
                END AS amount,
            shown_1.currency,
            shown_1.paid_at,
            shown_1.subject,
            NULL::text
           FROM stripe_inbox._shown_money shown_1
          WHERE NOT (EXISTS ( SELECT
                   FROM stripe_inbox._money
                  WHERE _money.id = shown_1.subject
                 OFFSET 0)) AND NOT (EXISTS ( SELECT
                   FROM stripe_inbox._payments
                  WHERE _payments.id = shown_1.subject OR _payments.payment_id = shown_1.subject AND (_payments.kind <> ALL (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text]))
                 OFFSET 0))) r
     LEFT JOIN LATERAL jsonb_extract_path(( SELECT jsonb_object_agg(_shown_money.subject, jsonb_build_array(_shown_money.state, _shown_money.handler, _shown_money.run_id, _shown_money.last_error)) AS jsonb_object_agg
           FROM stripe_inbox._shown_money), VARIADIC ARRAY[r.subject]) shown(shown) ON true
     LEFT JOIN LATERAL ( SELECT handlers.state,
            handlers.handler,
            handlers.run_id,
            handlers.reason
           FROM ( SELECT p.state,
                    p.handler,
                    p.run_id,
                    p.reason
                   FROM stripe_inbox._stored_payments p
                  WHERE p.livemode = r.livemode AND (p.id = r.id OR p.payment_id = r.subject AND (p.kind <> ALL (ARRAY['refund'::text, 'dispute'::text, 'credit_note'::text])))
                UNION ALL
                 SELECT shown.shown ->> 0,
                    shown.shown ->> 1,
                    (shown.shown ->> 2)::bigint AS int8,
                    shown.shown ->> 3
                  WHERE shown.shown IS NOT NULL) handlers
          ORDER BY (array_position(ARRAY['missing'::text, 'dead'::text, 'pending'::text, 'running'::text, 'done'::text, 'skipped'::text], handlers.state)), handlers.run_id, handlers.handler
         LIMIT 1) worst ON true;

CREATE VIEW stripe_inbox.objects AS
 SELECT kind,
    id,
    livemode,
    NULLIF(account, ''::text) AS account,
    customer_id,
    data,
    deleted,
    fetched_at
   FROM stripe_inbox._objects
  WHERE kind <> 'subscriber'::text;

CREATE VIEW stripe_inbox.payments AS
 SELECT kind,
    id,
    livemode,
    account,
    customer_id,
    user_id,
    amount,
    currency,
    paid_at,
    handler,
    run_id,
        CASE state
            WHEN 'done'::text THEN 'handled'::text
            WHEN 'pending'::text THEN 'waiting'::text
            WHEN 'running'::text THEN 'waiting'::text
            ELSE state
        END AS status,
    reason,
    payment_id
   FROM ( SELECT _stored_payments.kind,
            _stored_payments.id,
            _stored_payments.livemode,
            NULLIF(_stored_payments.account, ''::text) AS account,
            _stored_payments.customer_id,
            _stored_payments.user_id,
            _stored_payments.amount,
            _stored_payments.currency,
            _stored_payments.paid_at,
            _stored_payments.handler,
            _stored_payments.run_id,
            _stored_payments.state,
            _stored_payments.reason,
            _stored_payments.payment_id
           FROM stripe_inbox._stored_payments
        UNION ALL
         SELECT shown.kind,
            shown.id,
            shown.livemode,
            shown.account,
            shown.customer_id,
            NULL::text,
            shown.amount,
            shown.currency,
            shown.paid_at,
            shown.handler,
            shown.run_id,
            shown.state,
            shown.last_error,
            shown.payment_id
           FROM stripe_inbox._shown_payments shown
          WHERE NOT (EXISTS ( SELECT
                   FROM stripe_inbox._payments p
                  WHERE p.id = shown.id AND p.kind = shown.kind AND p.livemode = shown.livemode AND p.handler = shown.handler))) rows;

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
    r.due_at,
    r.finished_at,
    ( SELECT _run_users.user_id
           FROM stripe_inbox._run_users
          WHERE _run_users.run_id = r.id) AS user_id,
    r.waits_for,
    r.type,
    r.blocked_by
   FROM stripe_inbox._runs r
     LEFT JOIN stripe_inbox._events e ON e.seq = r.event_seq
  WHERE r.type <> 'chore'::text;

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
    items.quantities,
    tracked.user_id,
    tracked.access
   FROM stripe_inbox.objects
     LEFT JOIN LATERAL ( SELECT s.user_id,
            s.access
           FROM stripe_inbox._subscribers s
          WHERE s.id = objects.id AND s.livemode = objects.livemode AND s.account = COALESCE(objects.account, ''::text)) tracked ON true,
    LATERAL ( SELECT COALESCE(array_agg(COALESCE(item.item #>> '{price,id}'::text[], item.item #>> '{plan,id}'::text[])), '{}'::text[]) AS prices,
            COALESCE(array_agg((item.item ->> 'quantity'::text)::integer), '{}'::integer[]) AS quantities,
            min((item.item ->> 'current_period_end'::text)::bigint) AS period_end
           FROM jsonb_path_query(objects.data, '$."items"."data"[*]'::jsonpath) item(item)) items
  WHERE objects.kind = 'subscription'::text AND NOT objects.deleted;

CREATE OR REPLACE FUNCTION stripe_inbox.add_routes(p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_alive timestamp with time zone)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v record;
begin
  insert into "stripe_inbox"._handler_sets (id, livemode, route_keys, deployed) values (p_set, p_livemode, p_keys, true)
  on conflict (id) do update set deployed = true;
  insert into "stripe_inbox"._handlers (livemode, name)
  select distinct p_livemode, handler from json_to_recordset(p_routes) as (handler text) on conflict do nothing;
  perform "stripe_inbox".register_renames(p_livemode, p_routes);

  for v in
    select * from json_to_recordset(p_routes)
      as (handler text, topic text, formerly text[], alike text[], "keptSince" timestamptz)
  loop
    -- A handler that has become narrower has had its new route for as long as the wider one. For any other, a restore
    -- may have wiped out its first sight, and all that it did after the last sign of life.
    insert into "stripe_inbox"._routes (livemode, handler, topic, first_seen_at, added_at, unsure_since)
    select p_livemode, v.handler, v.topic, coalesce(min(first_seen_at), now()), coalesce(min(added_at), now()),
      case when count(*) = 0 then p_alive end
    from "stripe_inbox"._routes
    where livemode = p_livemode and handler = v.handler and v.topic ^@ topic
      and "stripe_inbox".is_remembered(absent_since)
    on conflict do nothing;

    update "stripe_inbox"._routes set first_seen_at = first_seen, unsure_since = unsure
    from "stripe_inbox".inherited_start(p_livemode, v.handler, v.formerly, v.topic, v.alike, v."keptSince")
    where livemode = p_livemode and handler = v.handler and topic = v.topic and first_seen < first_seen_at;
  end loop;
end $function$;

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
    select from "stripe_inbox"._credentials
    where livemode = p_livemode and (digest = any (p_digests) or account = p_account)
  ) then return v_owner; end if;

  insert into "stripe_inbox"._credentials as c (livemode, digest, account)
  select distinct p_livemode, unnest(p_digests), p_account
  on conflict (livemode, digest) do update set account = coalesce(c.account, excluded.account);
  return null;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.announce(p_livemode boolean, p_about text)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  -- It does not queue for the lock, or every worker would wait behind it for one that is frozen.
  for v_try in 1..50 loop
    exit when pg_try_advisory_xact_lock(hashtextextended('news "stripe_inbox"', 0));
    perform pg_sleep(0.01);
  end loop;
  insert into "stripe_inbox"._facts (livemode, name, value)
  values (p_livemode, 'news of ' || p_about, extract(epoch from clock_timestamp()))
  on conflict (livemode, name) do update set value = excluded.value;
  perform "stripe_inbox".wake_runs(p_livemode, array[p_about]);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.answer_first_sight(p_livemode boolean, p_handler text, p_topic text, p_since timestamp with time zone)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_runs bigint[] := array(
    select id from "stripe_inbox"._queue left join "stripe_inbox"._progress on run_id = id
    where livemode = p_livemode and handler = any ("stripe_inbox".names_of(p_livemode, p_handler)) and topic = p_topic
      and task ? 'unsure' and not coalesce(answers ? 'first_sight', false));
begin
  perform "stripe_inbox".skip_runs(array(
    select id from "stripe_inbox"._queue
    where id = any (v_runs) and (task -> 'paidAt')::float8 < floor(extract(epoch from p_since))),
    null, 'It was paid before the start that the option "since" states.');
  update "stripe_inbox"._queue set task = task - 'unsure' where id = any (v_runs);
  perform "stripe_inbox".reopen_runs(array(
    select id from "stripe_inbox"._unfinished where id = any (v_runs) and question = 'first_sight'));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.begin_wait(p_livemode boolean, p_run bigint, p_about text[], p_since timestamp with time zone)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  perform pg_advisory_xact_lock_shared(hashtextextended('news "stripe_inbox"', 0));
  insert into "stripe_inbox"._waits (about, run_id) select unnest(p_about), p_run on conflict do nothing;
  if exists (select from "stripe_inbox"._events where customer_id = any (p_about) and received_at > p_since)
    or exists (
      select from "stripe_inbox"._history where type <> 'event' and object_id = any (p_about) and finished_at > p_since)
    or (select max(to_timestamp(value::float8)) from "stripe_inbox"._facts
        where livemode = p_livemode and name = any (array(select 'news of ' || unnest(p_about)))) > p_since
  then
    update "stripe_inbox"._queue set blocked_by = null, due_at = now() where id = p_run;
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.choose_runs(p_livemode boolean, p_pool jsonb, p_handlers text[], p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[], p_only bigint[])
 RETURNS TABLE(run_id bigint, run_queue text, run_priority integer, run_place integer, run_ahead boolean)
 LANGUAGE plpgsql
AS $function$
declare
  v_free integer := p_pool -> 'free';
  v_reserved integer := p_pool -> 'reserved';
  v_spare integer := p_pool -> 'spare';
  v_queue record;
  v_limit integer;
  v_cursor bigint;
  v_found bigint[];
  v_lanes bigint[] := array(select lane from unnest(p_only) as lane where pg_try_advisory_xact_lock(lane));
  v_queues text[];
  v_priorities integer[] := array_fill(2, array[cardinality(v_lanes)]);
begin
  -- Chores go by how long each has been due. So a worker that starts anew every day reaches them all.
  if p_pool -> 'oldestFirst' = 'true' then
    return query
    select id, null::text, 0, 0, false from (
      select id, lane from "stripe_inbox"._queue q
      where id = any (array(
        select id from unnest(p_routes) as route, lateral (
          select id from "stripe_inbox"._queue c
          where type = 'chore' and blocked_by is null and livemode = p_livemode
            and handler = split_part(route, ': ', 1) collate "C" and topic = split_part(route, ': ', 2) collate "C"
            and (select true from "stripe_inbox"._held h where h.lane = c.lane) is null
          -- More than it needs, since another process may be claiming the first ones.
          order by due_at, id limit 4 * v_free) oldest
        where split_part(route, ': ', 1) = any (p_handlers) and p_only is null))
      order by due_at, id offset 0) due
    where pg_try_advisory_xact_lock(lane) limit v_free;
    return;
  end if;

  -- From the end, because the front of a queue is where finished runs lie until a vacuum.
  for v_queue in
    with recursive queue as (
      (select handler, kind, priority from "stripe_inbox"._queue
       where blocked_by is null and livemode = p_livemode and p_only is null
       order by 1 desc, 2 desc, 3 desc limit 1)
      union all
      select next.* from queue, lateral (
        select q.handler, q.kind, q.priority from "stripe_inbox"._queue q
        where q.blocked_by is null and q.livemode = p_livemode
          and (q.handler, q.kind, q.priority) < (queue.handler, queue.kind, queue.priority)
        order by 1 desc, 2 desc, 3 desc limit 1) next
    )
    select *, concat_ws(' ', handler, kind, priority) as name from queue
    where handler = any (p_handlers) and (p_suspects or priority <> 3)
  loop
    v_limit := v_free + case
      when v_spare is null then 0
      when v_queue.priority > 0 or v_queue.kind <> '' then 1
      else coalesce(nullif((p_pool #> array['handlers', v_queue.handler, 'ahead'])::integer, 0) + v_spare, 1) end;
    v_cursor := coalesce(p_cursors[array_position(p_turns, v_queue.name)], 0);
    v_found := "stripe_inbox".lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority,
      p_routes, p_suspects, v_cursor, 9223372036854775807, v_limit);
    if cardinality(v_found) < v_limit then
      v_found := v_found || "stripe_inbox".lock_lanes(p_livemode, v_queue.handler, v_queue.kind, v_queue.priority,
        p_routes, p_suspects, -9223372036854775807, v_cursor, v_limit - cardinality(v_found));
    end if;
    v_lanes := v_lanes || v_found;
    v_queues := v_queues || array_fill(v_queue.name, array[cardinality(v_found)]);
    v_priorities := v_priorities || array_fill(v_queue.priority::integer, array[cardinality(v_found)]);
  end loop;
  if v_lanes = '{}' then return; end if;

  -- A statement of its own, because only a snapshot taken after the lock shows every claim made before it.
  return query
  with locked as (
    select distinct on (lane) lane, queue, priority, row_number() over (partition by queue order by n)::integer place,
      coalesce(array_position(p_turns, queue), 0) as turn
    from unnest(v_lanes, v_queues, v_priorities) with ordinality as one (lane, queue, priority, n)
    order by lane, priority desc
  ), heads as (
    select locked.*, oldest.*, row_number() over (partition by oldest.suspect order by oldest.id) as nth_suspect
    from locked, lateral (
      select q.id, q.handler, q.priority = 3 as suspect, q.priority = 0 and q.type = 'event' as usual
      from "stripe_inbox"._queue q
      where q.blocked_by is null and q.lane = locked.lane and (q.livemode = p_livemode) is true
        and q.handler || '' = any (p_handlers) and q.handler || ': ' || q.topic ^@ any (p_routes)
        and (locked.priority <> 3 or q.priority = 3)
      order by q.id limit 1) oldest
    where (select true from "stripe_inbox"._held h where h.lane = locked.lane) is null
  ), counted as (
    select *, (p_pool #> array['handlers', handler, 'held'])::integer as held,
      (p_pool #> array['handlers', handler, 'room'])::integer as room,
      (p_pool #> array['handlers', handler, 'ahead'])::integer as ahead,
      row_number() over (partition by handler order by priority desc, place, turn) as nth
    from heads where not suspect or (p_suspects and nth_suspect = 1)
  ), ranked as (
    select *, row_number() over (order by held + nth > 1, priority desc, held + nth, turn) as slot
    from counted where nth <= coalesce(room, nth)
  ), placed as (
    select *, slot <= v_free - case
      when held + nth = 1 then 0
      when priority >= 2 then least(v_reserved, 1)
      when priority = 1 then (v_reserved + 1) / 2
      else v_reserved end as has_slot
    from ranked
  ), beyond as (
    select count(*) as lanes, bool_and(usual and priority = 0 and ahead is not null) as may_wait
    from placed where not has_slot and v_spare is not null
  )
  select id, queue, case when suspect then 3 else least(priority, 2) end, place, false from placed where has_slot
  union all (
    select id, queue, 0, place, true from (
      select *, row_number() over (partition by handler order by slot) as nth_ahead
      from placed where not has_slot and (select may_wait from beyond)) waiting
    where nth_ahead <= ahead order by slot limit (select greatest(lanes - v_spare, 0) from beyond))
  union all
  select null, null, null, null, null from beyond where not may_wait;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.erasure_key(p_livemode boolean, p_id text)
 RETURNS bytea
 LANGUAGE sql
 IMMUTABLE
AS $function$ select sha256(convert_to(p_livemode::text || p_id, 'UTF8')) $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.error_group(p_error text)
 RETURNS text
 LANGUAGE sql
 IMMUTABLE
AS $function$
  select md5(regexp_replace(left(coalesce(p_error, ''), 500),
      '(?<![\w.+-])(?![45]\d\d(?![\w@/-]|\.\w))[\w.+-]*[\d@][\w.@-]*|[a-z]+_[A-Za-z]{14,}\M|(?<=/)\d+|\d+(?=/)',
      '#', 'g')
    || array(select regexp_matches(p_error,
      '(?:constraint|relation|index|column) ["''\x60]\w+|(?:sqlstate|code|error)\W{1,4}\w{3}\d\d\M|^\w{3}\d\d:',
      'gi'))::text)
$function$;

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
    select id, p_name, p_result, p_code from "stripe_inbox"._queue where id = p_run and token = p_token for key share;
    if found then return; end if;
  end if;
  perform "stripe_inbox".finish_step(p_run, p_token, p_name, p_once, p_result, p_code);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.forget_events(p_events bigint[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  delete from "stripe_inbox"._bodies where event_seq = any (p_events);
  perform "stripe_inbox".forget_runs(array(select id from "stripe_inbox"._runs where event_seq = any (p_events)));
  update "stripe_inbox"._events
  set object_id = null, customer_id = null, payment_intent_id = null, email = null, reference = null
  where seq = any (p_events);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.forget_runs(p_runs bigint[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  update "stripe_inbox"._payments p set run_id = null, state = r.state, reason = r.last_error,
    skipped_by = r.skipped_by,
    user_id = (select user_id from "stripe_inbox"._run_users where run_id = r.id)
  from "stripe_inbox"._runs r where p.run_id = any (p_runs) and r.id = any (p_runs) and r.id = p.run_id;
  update "stripe_inbox"._once set name = null where run_id = any (p_runs);
  delete from "stripe_inbox"._queue where id = any (p_runs);
  delete from "stripe_inbox"._held where run_id = any (p_runs);
  delete from "stripe_inbox"._history where id = any (p_runs);
  delete from "stripe_inbox"._progress where run_id = any (p_runs);
  delete from "stripe_inbox"._listed where run_id = any (p_runs);
  delete from "stripe_inbox"._waits where run_id = any (p_runs);
  delete from "stripe_inbox"._run_users where run_id = any (p_runs);
  delete from "stripe_inbox"._attempts where run_id = any (p_runs);
  delete from "stripe_inbox"._steps where run_id = any (p_runs);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.has_disconnected(p_livemode boolean, p_account text)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$
  select coalesce((
    select type like '%.deauthorized' and not exists (
      select from "stripe_inbox"._events
      where livemode = p_livemode and account = p_account collate "C"
        and created_at > last.created_at + interval '1 minute')
    from (
      select type, created_at from "stripe_inbox"._events
      where livemode = p_livemode and account = p_account collate "C" and type in (
        'account.application.authorized', 'account.application.deauthorized',
        'v1.account.application.authorized', 'v1.account.application.deauthorized')
      order by created_at desc limit 1) last), false)
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.has_had_payment(p_livemode boolean, p_handler text, p_kind text, p_id text, p_intent text)
 RETURNS boolean
 LANGUAGE plpgsql
 STABLE
AS $function$
begin
  return exists (
    select from unnest("stripe_inbox".names_of(p_livemode, p_handler)) as names (one),
      unnest(array[p_id, case p_kind when 'checkout.session' then p_intent end]) as known (id)
    where known.id is not null
      and (select true from "stripe_inbox"._once
        where key = "stripe_inbox".payment_key(p_livemode, one, p_kind, known.id))
      and (one = p_handler or not exists (
        select from "stripe_inbox"._queue
        where type <> 'event' and object_id = p_id and (type = 'payment' and handler = one) is true))
  ) or exists (
    -- What a former name did before it stood for other work.
    select from "stripe_inbox"._renames
    where livemode = p_livemode and handler = p_handler and together_at > (
      select finished_at from "stripe_inbox"._once
      where key = "stripe_inbox".payment_key(p_livemode, former, p_kind, p_id)));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.hold_run(p_run bigint, p_token uuid)
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
AS $function$
begin
  perform from "stripe_inbox"._queue where id = p_run and token = p_token for key share;
  if not found then raise 'This attempt no longer holds its run.' using errcode = 'SI001'; end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.inherited_start(p_livemode boolean, p_handler text, p_formerly text[], p_topic text, p_alike text[], p_kept_since timestamp with time zone)
 RETURNS TABLE(first_seen timestamp with time zone, unsure timestamp with time zone)
 LANGUAGE sql
 STABLE
AS $function$
  select start, case when start = first_seen_at then unsure_since end
  from "stripe_inbox"._routes, greatest(first_seen_at, case when not p_topic ^@ topic then greatest(p_kept_since, (
    select to_timestamp(value::float8) from "stripe_inbox"._facts
    where livemode = p_livemode and name = 'pruned through')) end) as start
  where livemode = p_livemode and handler = any (p_formerly) and (handler, topic) <> (p_handler, p_topic)
    and exists (select from unnest(p_topic || p_alike) as one where one ^@ topic)
  order by 1 limit 1
$function$;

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

CREATE OR REPLACE FUNCTION stripe_inbox.is_remembered(p_absent_since timestamp with time zone)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$ select coalesce(p_absent_since, now()) >= now() - interval '7 days' $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.keep_user(p_run bigint, p_user text)
 RETURNS void
 LANGUAGE plpgsql
 STRICT
AS $function$
begin
  insert into "stripe_inbox"._run_users (run_id, user_id) values (p_run, p_user) on conflict do nothing;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.lane_of(p_livemode boolean, p_name text)
 RETURNS bigint
 LANGUAGE sql
 IMMUTABLE
AS $function$ select hashtextextended(p_name collate "C", p_livemode::integer) $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.lock_lanes(p_livemode boolean, p_handler text, p_kind text, p_priority smallint, p_routes text[], p_suspects boolean, p_after bigint, p_through bigint, p_limit integer)
 RETURNS bigint[]
 LANGUAGE plpgsql
 SET enable_sort TO 'off'
AS $function$
begin
  return array(
    with recursive hop (lane, is_start) as (
      select p_after, true
      union all
      select (
        select q.lane from "stripe_inbox"._queue q
        where q.blocked_by is null and q.livemode = p_livemode and q.handler = p_handler and q.kind = p_kind
          and q.priority = p_priority and q.lane > hop.lane and q.lane <= p_through
          and q.handler || ': ' || q.topic ^@ any (p_routes)
        order by q.lane limit 1), false
      from hop where hop.lane is not null
    )
    select lane from hop
    where case when not is_start and lane is not null
      and (select true from "stripe_inbox"._held h where h.lane = hop.lane) is null
      and (p_suspects or 3 is distinct from (
        select priority from "stripe_inbox"._queue q where q.blocked_by is null and q.lane = hop.lane
        order by id limit 1))
      then pg_try_advisory_xact_lock(lane) end
    limit p_limit
  );
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.made_by(p_data jsonb, p_time timestamp with time zone)
 RETURNS jsonb
 LANGUAGE sql
 STABLE
AS $function$
  select jsonb_build_object('subscriptions', jsonb_path_query_array(p_data,
    '$.subscriptions[*] ? (!(@.created > $time))', jsonb_build_object('time', extract(epoch from p_time))))
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.moved_at(p_livemode boolean, p_timing jsonb, p_after timestamp with time zone)
 RETURNS timestamp with time zone
 LANGUAGE plpgsql
 STABLE
AS $function$
declare
  v_earliest timestamptz := to_timestamp(floor((p_timing -> 'earliest')::float8));
  v_ids text[] := array(select jsonb_array_elements_text(p_timing -> 'ids'));
begin
  if p_timing ->> 'pace' = 'exact' then return v_earliest; end if;
  return coalesce(
    (select max(created_at) from "stripe_inbox"._events
     where object_id = any (v_ids) and (livemode = p_livemode and created_at > p_after) is true
       and p_timing -> 'types' ? regexp_replace(type, '^v1[.]', '')),
    greatest(v_earliest, case
      when exists (select from "stripe_inbox"._under_way where id = any (v_ids) and livemode = p_livemode)
        or (p_timing ->> 'pace' = 'slow' and exists (
          select from "stripe_inbox"._routes
          where livemode = p_livemode and topic like '%payment %' and not handler ^@ 'stripe-inbox:'
            and date_trunc('second', first_seen_at) <= v_earliest))
      then date_trunc('second', now()) end));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.names_of(p_livemode boolean, p_handler text, p_merged boolean DEFAULT false)
 RETURNS text[]
 LANGUAGE plpgsql
 STABLE
AS $function$
begin
  return array[p_handler collate "default"] || array(
    select case when handler = p_handler then former else handler end collate "default" from "stripe_inbox"._renames
    where livemode = p_livemode and p_handler in (handler, former) and handler <> former
      and (p_merged or together_at is null));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.note_alive(p_livemode boolean)
 RETURNS timestamp with time zone
 LANGUAGE plpgsql
AS $function$
declare
  v_last timestamptz := (
    select to_timestamp(value::float8) from "stripe_inbox"._facts where livemode = p_livemode and name = 'alive');
  v_ahead interval := v_last - now();
begin
  if v_ahead > interval '1 minute' then
    -- The clock was corrected at some time since that sign, which a daily schedule can leave a day or two behind.
    update "stripe_inbox"._routes set added_at = least(added_at - v_ahead, now()),
      unsure_since = case when first_seen_at > now() then first_seen_at - v_ahead - interval '2 days' end,
      first_seen_at = case when first_seen_at > now() then least(first_seen_at - v_ahead, now()) else first_seen_at end
    where livemode = p_livemode and added_at > now();
    update "stripe_inbox"._routes set absent_since = now() where livemode = p_livemode and absent_since > now();
    update "stripe_inbox"._progress set waiting_since = now(), queued_at = least(queued_at, now())
    where waiting_since > now() and run_id in (select id from "stripe_inbox"._queue where livemode = p_livemode);
    update "stripe_inbox"._queue
    set created_at = case when created_at > now() then created_at - v_ahead else created_at end,
      due_at = case when isfinite(due_at) then least(due_at, now()) else due_at end
    where livemode = p_livemode and greatest(created_at, due_at) > now();
    update "stripe_inbox"._held set lease_until = least(lease_until, now() + interval '1 minute');
    v_last := now();
  end if;
  if v_ahead between interval '-1 second' and interval '0' then return v_last; end if;
  insert into "stripe_inbox"._facts (livemode, name, value) values (p_livemode, 'alive', extract(epoch from now())::text)
  on conflict (livemode, name) do update set value = excluded.value;
  return v_last;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.note_quiet_accounts(p_livemode boolean, p_organisation boolean)
 RETURNS boolean
 LANGUAGE plpgsql
AS $function$
declare
  v_from timestamptz;
begin
  if not exists (select from "stripe_inbox"._accounts where livemode = p_livemode and account > '') then
    return false;
  end if;
  perform pg_advisory_xact_lock("stripe_inbox".lane_of(p_livemode, 'quiet accounts "stripe_inbox"'));

  -- An event that was received just before the last look may have committed after it.
  select coalesce(min(value::timestamptz) filter (where value::timestamptz <= clock_timestamp()) - interval '1 minute',
    now() - interval '90 days')
  into v_from from "stripe_inbox"._facts where livemode = p_livemode and name = 'accounts heard';
  insert into "stripe_inbox"._facts (livemode, name, value) values (p_livemode, 'accounts heard', now()::text)
  on conflict (livemode, name) do update set value = excluded.value;
  insert into "stripe_inbox"._accounts as a (livemode, account, heard_at)
  select p_livemode, account, max(received_at) from "stripe_inbox"._events
  where livemode = p_livemode and received_at > v_from and account is not null group by account
  on conflict (livemode, account) do update set heard_at = excluded.heard_at
  where a.heard_at is distinct from excluded.heard_at;

  update "stripe_inbox"._accounts a
  set quiet_since = case when quiet_since is null then date_trunc('second', now()) end,
    woke_at = case when quiet_since is null then woke_at else now() end
  where livemode = p_livemode and account > '' and (quiet_since is null) = (
    (account like '%/%' or not p_organisation)
    and coalesce(heard_at < coalesce(quiet_since, now()) - interval '7 days', true)
    and (select true from "stripe_inbox"._under_way
      where livemode = p_livemode and account = a.account
        and (kind <> 'invoice' or heard_at > now() - interval '90 days') limit 1) is null
    and (select true from "stripe_inbox"._subscribers
      where livemode = p_livemode and account = a.account and not ended limit 1) is null);
  return true;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.payment_key(p_livemode boolean, p_handler text, p_kind text, p_id text)
 RETURNS uuid
 LANGUAGE sql
 STABLE
AS $function$
  select left(encode(sha256(convert_to(format('[%s,%s,%s,%s]',
    to_json(case p_kind when 'checkout.session' then 'checkout' else p_kind end),
    to_json(p_livemode), to_json(p_handler), to_json(p_id)), 'UTF8')), 'hex'), 32)::uuid
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_change(p_copy stripe_inbox._objects, p_old stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_handler text := p_follower ->> 'handler';
  v_names text[] := "stripe_inbox".names_of(p_copy.livemode, v_handler);
  v_time float8 := p_follower -> 'time';
  -- Not the last copy's version, which a backfill may have moved.
  v_queued integer := (select max((p_copy.queued_versions ->> name)::integer) from unnest(v_names) as name);
  v_first float8 := (
    select floor(extract(epoch from first_seen_at)) from "stripe_inbox"._routes
    where livemode = p_copy.livemode and handler = v_handler and topic = p_follower ->> 'topic');
  v_earlier "stripe_inbox"._queue[] := array(
    select q from "stripe_inbox"._queue q
    where type <> 'event' and object_id = p_copy.id and type || '' = 'change' and kind || '' = p_copy.kind
      and (livemode = p_copy.livemode) is true and coalesce(account, '') = p_copy.account
      and handler || '' = any (v_names));
  v_late_from timestamptz := (
    select min(queued_at) from "stripe_inbox"._unfinished
    where id = any (array(select id from unnest(v_earlier) where token is null))
      and blocked_by is distinct from 'later');
  v_run bigint;
begin
  if v_queued >= p_copy.version and not p_follower @> '{"replayed": true}' then return; end if;
  if v_queued is null and p_follower @> '{"unlessHistory": true}'
    and greatest(v_time, extract(epoch from p_copy.changed_at)) < v_first then return; end if;

  update "stripe_inbox"._objects set queued_versions = queued_versions || jsonb_build_object(v_handler, version)
  where id = p_copy.id and kind = p_copy.kind and livemode = p_copy.livemode and account = p_copy.account;
  -- A copy that was made ahead of the event may already hold its change, and is then no earlier state.
  insert into "stripe_inbox"._finished_states (id, kind, livemode, account, handler, data)
  select p_copy.id, p_copy.kind, p_copy.livemode, p_copy.account, v_handler, case
    when p_old.version < p_copy.version or (v_time < v_first and not exists (
      select from "stripe_inbox"._events where seq = p_refresh.event_seq and created_at <= p_old.fetched_at))
    then p_old.data end
  where v_queued is null
  on conflict do nothing;

  perform "stripe_inbox".skip_runs(array(select id from unnest(v_earlier)), 'newer_run',
    'A newer run has taken its place.');
  -- An object can gain a customer, and with it another lane. Its runs stay in one lane while any is unfinished.
  v_run := "stripe_inbox".queue_follower(p_copy, p_refresh, p_follower || coalesce((
      select jsonb_build_object('sameLaneAs', lane, 'priority', case when token is null then priority end)
      from unnest(v_earlier) where blocked_by is distinct from 'person' order by id desc limit 1), '{}'),
    jsonb_build_object('version', p_copy.version, 'fingerprint', p_copy.fingerprint));
  insert into "stripe_inbox"._progress (run_id, queued_at) select v_run, v_late_from where v_late_from is not null;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_follower(p_copy stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb, p_task jsonb)
 RETURNS bigint
 LANGUAGE plpgsql
AS $function$
begin
  return ("stripe_inbox".queue_runs(p_copy.livemode, array[p_refresh.event_seq], array[json_build_array(
    p_follower || jsonb_build_object(
      'account', nullif(p_copy.account, ''), 'kind', p_copy.kind, 'objectId', p_copy.id,
      'customerId', p_copy.customer_id,
      'priority', least(greatest(p_refresh.priority, (p_follower ->> 'priority')::integer, 0), 2),
      'task', jsonb_strip_nulls(p_task || jsonb_build_object(
        'replayed', p_follower -> 'replayed', 'notRenamed', p_follower -> 'notRenamed',
        'forces', p_follower -> 'forces', 'sequence', p_follower -> 'sequence'))))]))[1];
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_missing_runs(p_livemode boolean, p_events bigint[], p_runs json[])
 RETURNS integer
 LANGUAGE plpgsql
AS $function$
begin
  perform pg_advisory_xact_lock("stripe_inbox".lane_of(p_livemode, 'missing runs "stripe_inbox"'));
  return cardinality("stripe_inbox".queue_runs(p_livemode, p_events, array(
    select (
      select json_agg(run) from json_array_elements(one.runs) as run
      where run ->> 'type' <> 'event' or not exists (
        select from "stripe_inbox"._runs
        where event_seq = one.event_seq and type = 'event' and handler = run ->> 'handler' collate "C"))
    from unnest(p_events, p_runs) with ordinality as one (event_seq, runs, n) order by n)));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_payment(p_copy stripe_inbox._objects, p_refresh stripe_inbox._queue, p_follower jsonb)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_handler text := p_follower ->> 'handler';
  v_intent text := p_follower ->> 'paymentIntentId';
  v_time float8 := p_follower -> 'time';
  v_other_kind text := p_follower #>> '{other,kind}';
  v_other_id text := p_follower #>> '{other,id}';
  v_standing text := 'owed';
begin
  p_copy.kind := coalesce(p_follower ->> 'kind', p_copy.kind);
  p_copy.id := coalesce(p_follower ->> 'objectId', p_copy.id);
  if p_follower @> '{"unlessHistory": true}' then
    select standing into v_standing
    from unnest(array[p_copy.kind, v_other_kind], array[p_copy.id, v_other_id]) as one (kind, id),
      "stripe_inbox".standing_of_payment(p_copy.livemode, v_handler, p_copy.account, kind, id, v_time) as standing
    where id is not null order by array_position(array['owed', 'unsure'], standing) limit 1;
  end if;
  if v_standing = 'history'
    or "stripe_inbox".has_had_payment(p_copy.livemode, v_handler, p_copy.kind, p_copy.id, v_intent)
  then return; end if;
  insert into "stripe_inbox"._once (key, finished_at)
  values ("stripe_inbox".payment_key(p_copy.livemode, v_handler, p_copy.kind, p_copy.id), now()) on conflict do nothing;
  if not found then return; end if;
  -- It may have been found missing under another name, or as its other object.
  delete from "stripe_inbox"._payments where id in (p_copy.id, v_other_id) and (livemode = p_copy.livemode
    and state = 'missing' and handler = any ("stripe_inbox".names_of(p_copy.livemode, v_handler))) is true;

  if v_other_id is not null then
    -- If another of its names took this kind, each had its own part. The run then finds out whether both were done.
    if "stripe_inbox".has_had_payment(p_copy.livemode, v_handler, v_other_kind, v_other_id, null) and not exists (
      select from "stripe_inbox"._routes
      where livemode = p_copy.livemode and handler <> v_handler and topic = p_follower ->> 'topic'
        and handler = any ("stripe_inbox".names_of(p_copy.livemode, v_handler, true)))
    then return; end if;
    insert into "stripe_inbox"._once (key, finished_at)
    values ("stripe_inbox".payment_key(p_copy.livemode, v_handler, v_other_kind, v_other_id), now())
    on conflict do nothing;
  end if;

  insert into "stripe_inbox"._payments (id, kind, livemode, account, handler, customer_id, payment_intent_id, payment_id,
    amount, currency, paid_at, run_id)
  values (p_copy.id, p_copy.kind, p_copy.livemode, p_copy.account, v_handler, p_copy.customer_id, v_intent,
    coalesce(p_follower ->> 'paymentId', case when p_copy.data ->> 'mode' = 'subscription'
      then coalesce(p_copy.data #>> '{invoice,id}', p_copy.data ->> 'invoice') end,
      case when p_copy.kind not in ('refund', 'dispute', 'credit_note') then p_copy.id end),
    (p_follower ->> 'amount')::numeric, p_follower ->> 'currency', to_timestamp(v_time),
    "stripe_inbox".queue_follower(p_copy, p_refresh, p_follower, jsonb_build_object(
      'paidAt', v_time, 'paymentId', p_follower -> 'paymentId', 'causeId', p_follower -> 'causeId',
      'unsure', nullif(v_standing = 'unsure', false))))
  on conflict (id, kind, livemode, account, handler) do update
  set run_id = excluded.run_id, state = null, passed_over = false, payment_id = excluded.payment_id,
    amount = excluded.amount, paid_at = excluded.paid_at;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_runs(p_livemode boolean, p_events bigint[], p_runs json[])
 RETURNS bigint[]
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_seqscan TO 'off'
AS $function$
declare
  v_ids bigint[];
  v_merged json;
begin
  with given as materialized (
    select one.event_seq, one.n, run.*
    from unnest(p_events, p_runs) with ordinality as one (event_seq, runs, n),
      json_to_recordset(one.runs) as run (
        type text, handler text, topic text, lane text, "sameLaneAs" bigint, priority smallint, account text, kind text,
        "objectId" text, "customerId" text, task jsonb, "mergeKey" uuid, "blockedBy" text, "delayMs" integer)
  ), queued as (
    insert into "stripe_inbox"._queue (livemode, event_seq, type, handler, topic, lane, priority, account, kind,
      object_id, customer_id, task, merge_key, blocked_by, due_at)
    select p_livemode, event_seq, type, handler, topic, coalesce("sameLaneAs", "stripe_inbox".lane_of(p_livemode, lane)),
      coalesce(priority, 0), account, coalesce(kind, ''), "objectId", "customerId", task, "mergeKey", "blockedBy",
      case "blockedBy" when 'pause' then 'infinity' else now() + coalesce("delayMs", 0) * interval '1 millisecond' end
    -- Sorted by the conflict key, so that two overlapping batches cannot deadlock.
    from given order by "mergeKey", n
    on conflict (merge_key, livemode) where merge_key is not null do nothing
    returning id
  )
  select array(select id from queued), (
    select json_agg(hurry) from (
      select "mergeKey" as key, max(priority) as priority, bool_or("blockedBy" is null) as at_once from given
      where type = 'refresh' and (priority > 0 or "blockedBy" is null) group by 1) hurry)
  into v_ids, v_merged;
  if v_merged is null then return v_ids; end if;

  with merged as materialized (
    select waiting.id, hurry.priority, hurry.at_once
    from json_to_recordset(v_merged) as hurry (key uuid, priority smallint, at_once boolean), lateral (
      select id from "stripe_inbox"._queue where merge_key = hurry.key and livemode = p_livemode and id <> all (v_ids)
      for no key update skip locked) waiting
  ), hurried as (
    update "stripe_inbox"._queue q set priority = greatest(q.priority, merged.priority),
      blocked_by = case when at_once and q.blocked_by = 'budget' then null else q.blocked_by end
    from merged where q.id = merged.id
    returning q.id
  )
  select v_ids || array(select id from hurried) into v_ids;
  return v_ids;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.queue_subscriber(p_has stripe_inbox._objects, p_run stripe_inbox._queue, p_follower jsonb)
 RETURNS void
 LANGUAGE sql
AS $function$
  select "stripe_inbox".queue_change(p_has, p_has, p_run, p_follower || jsonb_build_object(
    'type', 'change', 'time', 0, 'lane', concat_ws(' ', 'subscriber', p_has.account, p_has.id),
    'sequence', floor(1000 * extract(epoch from p_has.fetched_at))))
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.read_payment(p_livemode boolean, p_account text, p_id text)
 RETURNS json
 LANGUAGE plpgsql
AS $function$
begin
  return (
    select json_build_object('id', id, 'kind', kind, 'amount', amount, 'total', worth, 'currency', currency,
      'paidAt', extract(epoch from moved_at), 'revision', revision, 'fate', fate, 'data', data, 'movements', (
        select coalesce(json_agg(json_build_object('id', id, 'kind', kind, 'causeId', cause_id, 'worth', worth,
          'amount', amount, 'shared', shared, 'movedAt', extract(epoch from moved_at), 'cause', data)
          order by position), '[]')
        from "stripe_inbox"._money
        where payment_id = p_id and position > 0 and livemode = p_livemode and account = p_account))
    from "stripe_inbox"._money where id = p_id and livemode = p_livemode and account = p_account and position = 0);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.register_handlers(p_livemode boolean, p_set uuid, p_keys text[], p_routes json, p_working boolean)
 RETURNS TABLE(route stripe_inbox._routes, returned_from timestamp with time zone)
 LANGUAGE plpgsql
AS $function$
declare
  v_alive timestamptz;
  v_returned jsonb;
  v_is_new boolean;
  v record;
begin
  perform pg_advisory_xact_lock(hashtextextended('routes "stripe_inbox"', p_livemode::integer));
  v_alive := "stripe_inbox".note_alive(p_livemode);
  v_is_new := not exists (select from "stripe_inbox"._handler_sets where id = p_set and deployed);

  select jsonb_object_agg(handler || ': ' || topic, absent_since) into v_returned from "stripe_inbox"._routes
  where livemode = p_livemode and handler || ': ' || topic ^@ any (p_keys)
    and not "stripe_inbox".is_remembered(absent_since);
  -- What was under way when the last handler of its kind went away may have ended since, and is then history.
  delete from "stripe_inbox"._under_way
  where livemode = p_livemode and (v_returned is not null or v_is_new) and kind <> all (array(
    select substring(topic from 'payment (.*);$') from "stripe_inbox"._routes
    where livemode = p_livemode and topic ~ '^(account |nested )?payment '
      and "stripe_inbox".is_remembered(absent_since)));
  update "stripe_inbox"._routes set first_seen_at = now(), added_at = now(), unsure_since = v_alive
  where livemode = p_livemode and v_returned ? (handler || ': ' || topic);

  if v_returned is not null or v_is_new then
    perform "stripe_inbox".add_routes(p_livemode, p_set, p_keys, p_routes, v_alive);
  end if;

  -- The option "since" holds for as long as code that has it works. Other code does not wait for a start to come.
  for v in
    update "stripe_inbox"._routes r
    set first_seen_at = coalesce(since, now()), added_at = coalesce(since, least(added_at, now())), unsure_since = null
    from json_to_recordset(p_routes) as ours (handler text, topic text, since timestamptz)
    where r.livemode = p_livemode and r.handler = ours.handler and r.topic = ours.topic and case
      when since is null then first_seen_at > now() + interval '1 minute'
      else first_seen_at <> since or unsure_since is not null end
    returning ours.*
  loop
    continue when v.since is null;
    perform "stripe_inbox".answer_first_sight(p_livemode, v.handler, v.topic, v.since);
  end loop;

  update "stripe_inbox"._routes set absent_since = null
  where livemode = p_livemode and absent_since is not null and handler || ': ' || topic ^@ any (p_keys);
  update "stripe_inbox"._routes set absent_since = now()
  where p_working and livemode = p_livemode and absent_since is null and not handler || ': ' || topic ^@ any (p_keys);

  return query
  select r, (v_returned ->> (handler || ': ' || topic))::timestamptz from "stripe_inbox"._routes r
  where livemode = p_livemode and "stripe_inbox".is_remembered(absent_since);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.register_renames(p_livemode boolean, p_routes json)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v record;
  v_asked bigint[];
begin
  for v in
    with declared as (
      select distinct handler, unnest(formerly) as former
      from json_to_recordset(p_routes) as (handler text, formerly text[])
    )
    insert into "stripe_inbox"._renames (livemode, handler, former)
    select p_livemode, handler, former from declared
    union
    select p_livemode, declared.handler, earlier.former collate "default" from declared
    join "stripe_inbox"._renames earlier on earlier.livemode = p_livemode and earlier.handler = declared.former
    on conflict do nothing
    returning handler, former
  loop
    update "stripe_inbox"._handlers set paused = true where livemode = p_livemode and name = v.handler
      and (select paused from "stripe_inbox"._handlers where livemode = p_livemode and name = v.former);
    -- The runs that have asked whether this is a rename look again. That is no answer, so their question is removed.
    v_asked := array(
      select id from "stripe_inbox"._unfinished
      where livemode = p_livemode and handler in (v.handler, v.former) and question = 'renamed');
    update "stripe_inbox"._progress set question = null where run_id = any (v_asked);
    perform "stripe_inbox".reopen_runs(v_asked);
  end loop;

  update "stripe_inbox"._renames set together_at = now()
  where livemode = p_livemode and together_at is null and exists (
    select from "stripe_inbox"._handler_sets, unnest(route_keys) as one, unnest(route_keys) as other
    where livemode = p_livemode and deployed and one ^@ (handler || ': ') and other ^@ (former || ': '));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.reopen_runs(p_runs bigint[])
 RETURNS bigint[]
 LANGUAGE plpgsql
AS $function$
declare
  v_ids bigint[];
begin
  with finished as (
    delete from "stripe_inbox"._history where id = any (p_runs) returning *
  ), progress as (
    insert into "stripe_inbox"._progress (run_id, attempts, last_error, queued_at)
    select id, attempts, reason, now() from finished
    on conflict (run_id) do update
    set attempts = excluded.attempts, last_error = excluded.last_error, queued_at = now()
  )
  insert into "stripe_inbox"._queue
    (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id, customer_id, task, created_at)
  select id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id, customer_id, task, created_at
  from finished;

  -- It is no longer a suspect (3), which would pass older runs.
  with reopened as (
    update "stripe_inbox"._queue set blocked_by = null, due_at = now(), priority = least(priority, 2)
    where id = any (p_runs) and token is null
    returning id
  )
  select array(select id from reopened) into v_ids;
  update "stripe_inbox"._progress
  set attempts_before_retry = attempts, failures = 0, waits_for = null, waiting_since = now(), question = null,
    answers = case when question is null then answers
      else coalesce(answers, '{}') || jsonb_build_object(question, now()) end
  where run_id = any (v_ids);
  return v_ids;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.replay_runs(p_runs bigint[], p_not_renamed bigint[], p_redo text[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
declare
  v_ids bigint[] := "stripe_inbox".reopen_runs(p_runs);
begin
  update "stripe_inbox"._queue set task = coalesce(task, '{}') || '{"replayed": true}'
    || case when id = any (p_not_renamed) then '{"notRenamed": true}' else '{}' end::jsonb
  where id = any (v_ids);
  if p_redo = '{}' then return; end if;
  update "stripe_inbox"._progress set redone = coalesce(redone, '{}') || (
    select jsonb_object_agg(name, coalesce((redone ->> name)::integer, 0) + 1) from unnest(p_redo) as name)
  where run_id = any (v_ids);
  update "stripe_inbox"._once o set finished_at = null, result = null, token = null, redone = redone + 1
  where run_id = any (v_ids) and exists (
    select from unnest(p_redo) as asked
    where asked in ('once', o.name) or (asked like '%*' and o.name ^@ left(asked, -1)));
  delete from "stripe_inbox"._steps s where run_id = any (v_ids) and exists (
    select from unnest(p_redo) as asked
    where asked = s.name or (s.error is not null and s.name ^@ 'once:' and (asked in ('once', substr(s.name, 6))
      or (asked like '%*' and substr(s.name, 6) ^@ left(asked, -1)))));
  insert into "stripe_inbox"._attempts (run_id, number, started_at, outcome, error)
  select run_id, attempts, now(), 'replayed', 'With --redo ' || array_to_string(p_redo, ' ')
  from "stripe_inbox"._progress where run_id = any (v_ids);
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
  elsif exists (
    select from "stripe_inbox"._queue where id = v_once.run_id and token = v_once.token and token <> p_token) then
    return query select 'busy', null, v_once.redone;
  else
    update "stripe_inbox"._once
    set run_id = p_run, token = p_token, name = p_name, owner = (
      select "stripe_inbox".erasure_key(
        livemode, coalesce(customer_id, (select email from "stripe_inbox"._events where seq = event_seq), object_id))
      from "stripe_inbox"._queue where id = p_run)
    where key = p_key;
    return query select 'reserved', null, v_once.redone;
  end if;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.settle_and_claim(p_livemode boolean, p_outcomes json, p_pools jsonb, p_routes text[], p_suspects boolean, p_turns text[], p_cursors bigint[], p_lease_ms integer, p_only bigint[])
 RETURNS TABLE(run json, body text, due_in_ms double precision, others_wait boolean)
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET jit TO 'off'
 SET lock_timeout TO '5s'
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET enable_hashjoin TO 'off'
 SET enable_mergejoin TO 'off'
AS $function$
declare
  v_paused text[];
  v_pool jsonb;
  v_ids bigint[];
  v_queues text[];
  v_priorities integer[];
  v_places integer[];
  v_ahead boolean[];
  v_renames_until timestamptz;
begin
  if p_outcomes::text <> '[]' then perform "stripe_inbox".settle_runs(p_outcomes); end if;
  if p_pools = '[]' then return; end if;

  update "stripe_inbox"._queue set blocked_by = null where id = any (array(
    select id from "stripe_inbox"._queue where livemode = p_livemode and blocked_by is not null and due_at <= now()
    order by due_at limit 500 for no key update skip locked));

  -- The lock makes a resume wait, so that it sees every run that is blocked here.
  v_paused := array(select name from "stripe_inbox"._handlers where livemode = p_livemode and paused for share);
  if v_paused <> '{}' then
    update "stripe_inbox"._queue set blocked_by = 'pause', due_at = 'infinity' where id = any (array(
      select id from "stripe_inbox"._queue
      where blocked_by is null and token is null and livemode = p_livemode and handler = any (v_paused)
      limit 5000 for no key update skip locked));
  end if;

  for v_pool in select "stripe_inbox".with_room(p_livemode, value) from jsonb_array_elements(p_pools) loop
    select v_ids || array_agg(run_id), v_queues || array_agg(run_queue), v_priorities || array_agg(run_priority),
      v_places || array_agg(run_place), v_ahead || array_agg(run_ahead),
      p_suspects and coalesce(max(run_priority), 0) < 3
    into v_ids, v_queues, v_priorities, v_places, v_ahead, p_suspects
    from "stripe_inbox".choose_runs(p_livemode, v_pool,
      array(select key from jsonb_each(v_pool -> 'handlers')
        where key <> all (v_paused) and coalesce((value -> 'room')::integer > 0, true)),
      p_routes, p_suspects, p_turns, p_cursors, p_only);
  end loop;

  if array_position(v_ids, null) is not null then
    return query select null::json, null::text, null::float8, true;
  end if;
  if coalesce(array_remove(v_ids, null), '{}') = '{}' then
    return query
    select null::json, null::text, 1000 * extract(epoch from due_at - now())::float8, false from "stripe_inbox"._queue
    where livemode = p_livemode and blocked_by is not null and due_at < now() + interval '1 second'
    order by due_at limit 1;
    return;
  end if;

  -- While a route that this code lacks is remembered, one of ours may be its other name.
  select max(coalesce(absent_since, 'infinity')) + interval '7 days' into v_renames_until
  from "stripe_inbox"._routes where livemode = p_livemode and not handler || ': ' || topic ^@ any (p_routes);

  -- A refresh that has started may have missed a change, so nothing more merges into it.
  return query
  with claimed as (
    update "stripe_inbox"._queue q set token = gen_random_uuid(),
      merge_key = case when q.type = 'chore' then q.merge_key end,
      priority = greatest(q.priority, v_priorities[array_position(v_ids, q.id)])
    where q.id = any (v_ids) and num_nonnulls(q.blocked_by, q.token) = 0
    returning q.*, array_position(v_ids, q.id) as n
  ), held as (
    insert into "stripe_inbox"._held (lane, run_id, started_at, lease_until, ahead)
    select lane, id, clock_timestamp(), now() + p_lease_ms * interval '1 millisecond', v_ahead[n] from claimed
  )
  select
    json_build_object(
      'id', c.id::text, 'token', c.token, 'type', c.type, 'handler', c.handler, 'topic', c.topic, 'lane', c.lane::text,
      'queue', v_queues[c.n], 'priority', least(c.priority, 2), 'suspect', c.priority = 3, 'ahead', v_ahead[c.n],
      'account', c.account, 'kind', c.kind, 'objectId', c.object_id, 'customerId', c.customer_id, 'task', c.task,
      'eventSeq', c.event_seq::text, 'eventId', e.id, 'trace', e.trace,
      'inCustomerLane', c.lane = "stripe_inbox".lane_of(p_livemode, 'lane ' || c.customer_id),
      'ageMs', 1000 * extract(epoch from now() - c.created_at),
      'mayBeRenamed', coalesce(c.created_at < v_renames_until, false),
      'attempts', coalesce(p.attempts, 0) + 1, 'spent', coalesce(p.attempts - p.attempts_before_retry, 0) + 1,
      'failures', coalesce(p.failures, 0), 'redone', p.redone, 'answers', p.answers, 'keysOf', p.keys_of,
      'waitsFor', p.waits_for, 'waitedMs', 1000 * extract(epoch from now() - p.waiting_since),
      'question', p.question, 'stepsAccepted', coalesce(p.answers ? 'steps_changed', false),
      'userId', case when p.run_id is not null then (
        select user_id from "stripe_inbox"._run_users where run_id = c.id) end,
      -- A run with no progress has had no attempt.
      'steps', case when p.run_id is not null then (
        select json_agg(json_build_object('name', name, 'once', once, 'result', result, 'code', code,
          'accepted', finished_at <= (p.answers ->> 'steps_changed')::timestamptz))
        from (
          select name, null::uuid as once, result, code, finished_at from "stripe_inbox"._steps where run_id = c.id
          union all
          select name, key, null, code, finished_at from "stripe_inbox"._once
          where run_id = c.id and finished_at is not null) s) end,
      'stepsOfOthers', (
        select json_agg(json_build_object('handler', other.handler, 'name', s.name, 'code', s.code))
        from (
          select id, handler from "stripe_inbox"._queue where event_seq = c.event_seq
          union
          select id, handler from "stripe_inbox"._history where event_seq = c.event_seq
          union
          select run_id, handler from "stripe_inbox"._payments
          where c.type = 'payment' and id = c.object_id and (livemode = p_livemode) is true) other,
          lateral (select name, code from "stripe_inbox"._steps where run_id = other.id offset 0) s
        where other.handler <> c.handler)),
    (select b.body from "stripe_inbox"._bodies b where b.event_seq = c.event_seq),
    null::float8, false
  from claimed c
  left join lateral (select id, trace from "stripe_inbox"._events where seq = c.event_seq offset 0) e on true
  left join lateral (select * from "stripe_inbox"._progress where run_id = c.id offset 0) p on true
  order by v_places[c.n]; -- Each queue goes on after its last lane.
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.settle_runs(p_outcomes json)
 RETURNS void
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_seqscan TO 'off'
AS $function$
declare
  v record;
begin
  for v in
    with ended as materialized (
      select o.*, q.livemode, q.type, q.priority, q.customer_id, q.object_id, q.lane as held_lane,
        q.event_seq, q.handler, q.topic, q.account, q.kind, q.task, q.created_at,
        p.waits_for as waited_for, p.waiting_since, p.last_error, coalesce(p.failures, 0) as failures,
        coalesce(p.attempts, 0) + (o.token is not null)::integer as number,
        (select started_at from "stripe_inbox"._held where lane = q.lane and run_id = q.id)
          + coalesce(o.ahead_ms, 0) * interval '1 millisecond' as started_at,
        o.outcome in ('released', 'deferred') as interrupted
      from json_to_recordset(p_outcomes) as o (
        id bigint, token uuid, outcome text, state text, blocked_by text, delay_ms float8, error text, stack text,
        waits_for text, about text[], question text, skipped_by text, user_id text, lane text, names jsonb,
        cut_short boolean, ahead_ms float8)
      -- The strongest row lock, which waits for a commit that has already passed the fence.
      cross join lateral (
        select * from "stripe_inbox"._queue where id = o.id and token is not distinct from o.token for update) q
      left join lateral (select * from "stripe_inbox"._progress where run_id = q.id offset 0) p on true
    ), lanes as (
      delete from "stripe_inbox"._held where lane = any (array(select held_lane from ended where token is not null))
    ), recorded as (
      insert into "stripe_inbox"._attempts (run_id, number, started_at, outcome, error, stack)
      select id, number, coalesce(started_at, now()), outcome, error, stack from ended
      -- A wait is recorded when it begins, and not each time that the run looks again.
      where outcome not in ('deferred', 'replaced') and (outcome <> 'waiting' or waits_for is distinct from waited_for)
      on conflict do nothing
    ), users as (
      insert into "stripe_inbox"._run_users (run_id, user_id) select id, user_id from ended where user_id is not null
      on conflict do nothing
    ), finished as (
      delete from "stripe_inbox"._queue where id = any (array(select id from ended where state in ('done', 'skipped')))
    ), history as (
      insert into "stripe_inbox"._history (id, livemode, event_seq, type, handler, topic, lane, account, kind, object_id,
        customer_id, task, created_at, started_at, attempts, state, skipped_by, reason)
      select distinct on (id) id, livemode, event_seq, type, handler, topic, held_lane, account, kind, object_id,
        customer_id, case
          when names is not null then coalesce(task, '{}') || jsonb_build_object('names', names)
          when type not in ('refresh', 'chore') or state = 'skipped' then task end,
        created_at, started_at, number, state, skipped_by, error
      from ended where state in ('done', 'skipped')
    )
    -- Most runs have finished, and have nothing to do with a wait.
    select * from ended where state in ('pending', 'dead') or waited_for is not null
      or exists (select from "stripe_inbox"._waits w where w.about = any (array[customer_id, object_id]))
  loop
    if not v.interrupted then delete from "stripe_inbox"._waits where run_id = v.id; end if;
    if v.state in ('done', 'skipped') then
      perform "stripe_inbox".wake_runs(v.livemode, array[v.customer_id, v.object_id]);
      continue;
    end if;

    update "stripe_inbox"._queue set token = null, lane = coalesce("stripe_inbox".lane_of(livemode, v.lane), lane),
      blocked_by = v.blocked_by,
      due_at = case when v.blocked_by in ('person', 'pause') then 'infinity'
        else now() + v.delay_ms * interval '1 millisecond' end,
      priority = case
        when v.interrupted then priority
        when v.outcome <> 'crashed' then least(priority, 2)
        -- Suspects (3) start one at a time. A refresh is seldom the cause, so at first it is only urgent (1).
        when type = 'refresh' and v.failures = 0 then 1
        else 3 end
    where id = v.id;

    insert into "stripe_inbox"._progress (run_id) values (v.id) on conflict do nothing;
    update "stripe_inbox"._progress set
      attempts = v.number - (v.interrupted or v.outcome = 'waiting')::integer,
      failures = failures + (v.outcome in ('failed', 'crashed'))::integer,
      -- A crash counts only against a run that was already a suspect.
      attempts_before_retry = attempts_before_retry + (v.outcome = 'crashed' and v.priority <> 3)::integer,
      last_error = case when v.outcome = 'deferred' then last_error else v.error end,
      question = case when v.cut_short then question else v.question end,
      waits_for = case when v.interrupted then waits_for else v.waits_for end,
      waiting_since = case
        when v.blocked_by = 'schedule' then now() + v.delay_ms * interval '1 millisecond'
        when v.interrupted or v.type = 'chore' or v.waits_for = waits_for then waiting_since
        else now() end
    where run_id = v.id;
    if v.about is not null then perform "stripe_inbox".begin_wait(v.livemode, v.id, v.about, v.started_at); end if;
  end loop;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.skip_runs(p_runs bigint[], p_by text, p_reason text)
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  perform "stripe_inbox".settle_runs(json_agg(json_build_object(
    'id', id, 'state', 'skipped', 'skipped_by', p_by, 'error', p_reason,
    'outcome', case p_by when 'person' then 'dismissed' else 'replaced' end) order by id))
  from unnest(p_runs) as id having count(*) > 0;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.standing_of_payment(p_livemode boolean, p_handler text, p_account text, p_kind text, p_id text, p_paid_at double precision)
 RETURNS text
 LANGUAGE plpgsql
 STABLE
AS $function$
declare
  v_route "stripe_inbox"._routes;
begin
  select * into v_route from "stripe_inbox"._routes
  where livemode = p_livemode and handler = p_handler and topic = case
    when coalesce(p_account, '') = '' then '' when p_account like '%/%' then 'nested ' else 'account ' end
    || 'payment ' || p_kind || ';';
  if not found or p_paid_at >= floor(extract(epoch from v_route.first_seen_at)) then return 'owed'; end if;
  if v_route.unsure_since is null or p_paid_at < floor(extract(epoch from v_route.unsure_since)) then
    return 'history';
  end if;
  return case when exists (
    select from "stripe_inbox"._events e, "stripe_inbox"._handler_sets sets, "stripe_inbox"._routings r
    where e.object_id = p_id and e.created_at >= to_timestamp(p_paid_at) and e.received_at < v_route.added_at
      and sets.livemode = p_livemode and (r.handler_set, r.received_at, r.event_seq) = (sets.id, e.received_at, e.seq)
  ) then 'history' else 'unsure' end;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.statuses_between(p_livemode boolean, p_since timestamp with time zone, p_until timestamp with time zone)
 RETURNS TABLE(id text, kind text, currency text, amount bigint, total bigint, moved_at timestamp with time zone, status text)
 LANGUAGE sql
 STABLE
 SET jit TO 'off'
AS $function$
  with unhandled as (
    select unnest(array[id, payment_id]) as id from "stripe_inbox"._unhandled_payments where livemode = p_livemode
  ), stored as materialized (
    select id, kind, currency, amount, total, moved_at,
      not exists (select from unhandled where id = r.id) and not exists (select from unhandled where id = r.subject)
      and exists (
        select from "stripe_inbox"._payments p
        where id = r.id and livemode = p_livemode
          and coalesce((select state from "stripe_inbox"._history where id = p.run_id), state) = 'done' offset 0
      ) as is_handled
    from "stripe_inbox"._money_rows r where livemode = p_livemode and moved_at >= p_since and moved_at < p_until
  )
  select id, kind, currency, amount, total, moved_at, 'handled' from stored where is_handled
  union all
  select id, kind, currency, amount, total, moved_at, status from "stripe_inbox".money
  where id = any (array(select id from stored where not is_handled union select id from unhandled))
    and (livemode = p_livemode and moved_at >= p_since and moved_at < p_until) is true
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_copy(p_livemode boolean, p_run bigint, p_token uuid, p_copy jsonb, p_followers jsonb)
 RETURNS boolean
 LANGUAGE plpgsql
AS $function$
declare
  v_copy "stripe_inbox"._objects := jsonb_populate_record(null::"stripe_inbox"._objects, p_copy);
  v_old "stripe_inbox"._objects;
  v_refresh "stripe_inbox"._queue;
  v_follower jsonb;
  v_has_changed boolean;
begin
  if p_run is not null then
    perform "stripe_inbox".hold_run(p_run, p_token);
    select * into v_refresh from "stripe_inbox"._queue where id = p_run;
  -- A refresh that is still waiting will write something newer. With its lane locked, it cannot start before this ends.
  elsif exists (
    select from "stripe_inbox"._queue where type <> 'event' and object_id = v_copy.id
      and case when object_id = v_copy.id and livemode = p_livemode then not pg_try_advisory_xact_lock(lane) end
  ) then return false;
  elsif exists (
    select from "stripe_inbox"._runs
    where type <> 'event' and object_id = v_copy.id and (livemode = p_livemode and state <> 'pending') is true
  ) then return false;
  end if;
  -- Money that moves after an erasure is new data, and its order must not be lost.
  if "stripe_inbox".is_erased(p_livemode, v_copy.data) and not exists (
    select from jsonb_to_recordset(p_followers)
      as f (type text, handler text, kind text, "objectId" text, "time" float8, "unlessHistory" boolean)
    where f.type = 'payment' and not "stripe_inbox".has_had_payment(
        p_livemode, f.handler, coalesce(f.kind, v_copy.kind), coalesce(f."objectId", v_copy.id), null)
      and ((v_refresh.event_seq is not null and f."unlessHistory" is not true)
        or not "stripe_inbox".is_erased(p_livemode, v_copy.data || jsonb_build_object('created', f.time)))
  ) then return false; end if;

  select * into v_old from "stripe_inbox"._objects
  where id = v_copy.id and kind = v_copy.kind and livemode = p_livemode and account = v_copy.account;
  v_has_changed := v_old.fingerprint <> v_copy.fingerprint and not p_copy @> '{"onlyExpanded": true}';
  insert into "stripe_inbox"._objects as o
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
    if v_follower ->> 'type' = 'payment' then perform "stripe_inbox".queue_payment(v_copy, v_refresh, v_follower);
    else perform "stripe_inbox".queue_change(v_copy, v_old, v_refresh, v_follower);
    end if;
  end loop;

  -- A thin event names no customer, so it could not wake these.
  perform "stripe_inbox".wake_runs(p_livemode, array[v_copy.customer_id]);
  return true;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_events(p_livemode boolean, p_handler_set uuid, p_events json, p_bodies text)
 RETURNS TABLE(event_id text, stored text)
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET jit TO 'off'
 SET lock_timeout TO '5s'
 SET enable_seqscan TO 'off'
 SET enable_bitmapscan TO 'off'
 SET enable_hashjoin TO 'off'
 SET enable_mergejoin TO 'off'
AS $function$
declare
  v_bodies text[] := string_to_array(p_bodies collate "C", chr(30));
  v_ids text[];
  v_answers text[];
  v_events bigint[];
  v_runs json[];
begin
  -- A 2xx means stored, also on a server that is set to commit lazily.
  if current_setting('synchronous_commit') = 'off' then set local synchronous_commit = on; end if;

  with incoming as materialized (
    select * from json_to_recordset(p_events) as (
      n integer, id text, type text, created timestamptz, source text, deliveries integer, twin_key uuid,
      account text, object_id text, customer_id text, customer_account text, payment_intent_id text, email text,
      reference text, trace text, runs json)
  ), upserted as (
    -- Each insert is sorted by its own conflict key, so that two overlapping batches cannot deadlock.
    insert into "stripe_inbox"._events as e (livemode, id, type, created_at, source, deliveries, twin_key,
      account, object_id, customer_id, payment_intent_id, email, reference, trace)
    select p_livemode, id, type, created, source, deliveries, twin_key,
      account, object_id, customer_id, payment_intent_id, email, reference, trace
    from incoming order by id collate "C"
    on conflict (id, livemode) do update set deliveries = e.deliveries + excluded.deliveries,
      last_delivered_at = case when excluded.deliveries > 0 then now() else e.last_delivered_at end
    returning e.seq, e.id, e.type, e.object_id, e.xmax = 0 as inserted
  ), matched as materialized (
    select u.seq, u.inserted, u.type <> i.type or u.object_id <> i.object_id as clash, i.*
    from upserted u join incoming i on i.id = u.id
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
  )
  select array_agg(id), array_agg(answer), array_agg(seq), array_agg(case answer
    when 'new' then runs
    -- A twin gets no second run, but is still a reason to refresh.
    when 'twin' then (select json_agg(run) from json_array_elements(runs) as run where run ->> 'type' = 'refresh') end)
  into v_ids, v_answers, v_events, v_runs
  from (
    select id, seq, runs, case
      when not inserted then 'clash'
      when twin_key is not null and seq not in (select event_seq from originals) then 'twin'
      else 'new' end as answer
    from matched where inserted or clash order by n) judged;

  perform "stripe_inbox".queue_runs(p_livemode, v_events, v_runs);
  if exists (select from "stripe_inbox"._waits) then
    perform "stripe_inbox".wake_runs(p_livemode, array(
      select unnest(array[customer_id, object_id])
      from json_to_recordset(p_events) as (customer_id text, object_id text)));
  end if;
  return query select * from unnest(v_ids, v_answers);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_movements(p_livemode boolean, p_account text, p_payment text, p_revision integer, p_movements jsonb)
 RETURNS json
 LANGUAGE plpgsql
AS $function$
declare
  v_payment "stripe_inbox"._money;
  v record;
begin
  update "stripe_inbox"._money set revision = revision + 1
  where id = p_payment and livemode = p_livemode and account = p_account and revision = p_revision
  returning * into v_payment;
  if not found then return null; end if;

  for v in select * from jsonb_to_recordset(p_movements)
    as (id text, kind text, "causeId" text, worth bigint, amount bigint, shared boolean, cause jsonb, timing jsonb)
  loop
    insert into "stripe_inbox"._money (id, livemode, account, kind, payment_id, position, cause_id, cash, worth, amount,
      currency, moved_at, customer_id, shared, data)
    select v.id, p_livemode, p_account, v.kind, p_payment, max(position) + 1, v."causeId",
      case v.kind when 'credit_note' then 0 else -v.worth end, v.worth, v.amount, v_payment.currency,
      "stripe_inbox".moved_at(p_livemode, v.timing,
        coalesce(max(moved_at) filter (where cause_id = v."causeId"), '-infinity')),
      v_payment.customer_id, v.shared, case when v_payment.data is not null then v.cause end
    from "stripe_inbox"._money where payment_id = p_payment and livemode = p_livemode and account = p_account;
  end loop;
  return "stripe_inbox".read_payment(p_livemode, p_account, p_payment);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_payment(p_livemode boolean, p_account text, p_new jsonb)
 RETURNS json
 LANGUAGE plpgsql
AS $function$
declare
  v_time timestamptz := "stripe_inbox".moved_at(p_livemode, p_new -> 'timing', '-infinity');
begin
  if "stripe_inbox".is_erased(p_livemode, jsonb_build_object('id', p_new -> 'id', 'customer', p_new -> 'customerId',
    'created', extract(epoch from v_time))) then p_new := p_new - 'data' - 'customerId'; end if;
  insert into "stripe_inbox"._money as m
    (id, livemode, account, kind, payment_id, position, cash, worth, amount, currency, moved_at, customer_id, data)
  values (p_new ->> 'id', p_livemode, p_account, p_new ->> 'kind', p_new ->> 'id', 0, (p_new -> 'cash')::numeric,
    (p_new -> 'total')::numeric, (p_new -> 'amount')::numeric, p_new ->> 'currency', v_time, p_new ->> 'customerId',
    p_new -> 'data')
  on conflict (id, livemode, account) do update set data = excluded.data
  where m.fate is distinct from 'begun' and m.data <> excluded.data;
  -- A row from before the record may have taken an order's invoice for a payment of its own.
  if p_new ->> 'kind' = 'checkout.session' then
    update "stripe_inbox"._payments set payment_id = p_new ->> 'id'
    where id = p_new #>> '{data,invoice,id}' and livemode = p_livemode and payment_id <> p_new ->> 'id';
  end if;
  return "stripe_inbox".read_payment(p_livemode, p_account, p_new ->> 'id');
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.store_standing(p_livemode boolean, p_account text, p_new jsonb, p_run bigint, p_token uuid, p_topic text, p_followers jsonb)
 RETURNS boolean
 LANGUAGE plpgsql
AS $function$
declare
  v_id text := p_new ->> 'id';
  v_customer text := coalesce(p_new #>> '{data,customer,id}', p_new #>> '{data,customer}');
  v_run "stripe_inbox"._queue;
  v_old "stripe_inbox"._subscribers;
  v_user text;
  v_had "stripe_inbox"._objects;
  v_has "stripe_inbox"._objects;
  v_fingerprint uuid;
  v_route record;
  v_told text[];
  v_is_known boolean;
  v_missed text[];
begin
  if p_run is not null then
    perform "stripe_inbox".hold_run(p_run, p_token);
    select * into v_run from "stripe_inbox"._queue where id = p_run;
  end if;
  perform pg_advisory_xact_lock(hashtextextended('standing "stripe_inbox" ' || v_id, 0));
  -- With no copy it has been erased, unless a walk has come across it while its first refresh is under way.
  perform from "stripe_inbox"._objects
  where id = v_id and kind = 'subscription' and livemode = p_livemode and account = p_account for no key update;
  if not found and not p_new @> '{"onlyOver": null}' then return false; end if;
  select * into v_old from "stripe_inbox"._subscribers where id = v_id and livemode = p_livemode and account = p_account;
  if v_old.version > (p_new -> 'version')::integer
    or (p_new ? 'onlyOver' and v_old.version is distinct from (p_new ->> 'onlyOver')::integer)
  then return false; end if;

  insert into "stripe_inbox"._subscribers
    (id, livemode, account, customer_id, user_id, ours, access, ended, first_payment, version, fingerprint, created_at)
  values (v_id, p_livemode, p_account, v_customer, p_new ->> 'userId', (p_new -> 'ours')::boolean,
    (p_new -> 'access')::boolean, (p_new -> 'ended')::boolean, p_new ->> 'firstPayment', (p_new -> 'version')::integer,
    (p_new ->> 'fingerprint')::uuid, to_timestamp(coalesce((p_new #>> '{data,created}')::float8, 0)))
  on conflict (id, livemode, account) do update set
    user_id = excluded.user_id, ours = excluded.ours, access = excluded.access, ended = excluded.ended,
    first_payment = excluded.first_payment, version = excluded.version, fingerprint = excluded.fingerprint;

  v_told := array(
    select jsonb_object_keys(queued_versions) from "stripe_inbox"._objects
    where id in (v_old.user_id, p_new ->> 'userId') and kind = 'subscriber' and livemode = p_livemode
      and account = p_account);
  -- Sorted, so that two subscriptions which change hands cannot deadlock.
  for v_user in
    select distinct one from unnest(array[v_old.user_id, p_new ->> 'userId']) as one where one is not null order by 1
  loop
    insert into "stripe_inbox"._objects as o (id, kind, livemode, account, data, deleted, fingerprint, key_digest)
    values (v_user, 'subscriber', p_livemode, p_account, '{"subscriptions": []}', false,
      left(encode(sha256(''), 'hex'), 32)::uuid, '')
    on conflict (id, kind, livemode, account) do update set deleted = false
    returning * into v_had;
    select left(encode(sha256(convert_to(coalesce(string_agg(id || fingerprint, ' ' order by id), ''), 'UTF8')),
      'hex'), 32)::uuid into v_fingerprint
    from "stripe_inbox"._subscribers where user_id = v_user and livemode = p_livemode and account = p_account and access;
    update "stripe_inbox"._objects set fingerprint = v_fingerprint, customer_id = v_customer,
      -- This is its runs' sequence. A counter would go back in a restore, and a clock alone can be set back.
      fetched_at = greatest(clock_timestamp(), fetched_at + interval '1 millisecond'),
      data = "stripe_inbox".with_subscription(data, v_id,
        case when v_user = p_new ->> 'userId' and (p_new -> 'access')::boolean then p_new -> 'data' end),
      version = version + (fingerprint <> v_fingerprint)::integer,
      changed_at = case
        when fingerprint = v_fingerprint and not p_new @> '{"matters": true}' then changed_at
        when p_run is not null then now() end
    where id = v_user and kind = 'subscriber' and livemode = p_livemode and account = p_account
    returning * into v_has;

    -- In a deploy, other code can have handlers that this code lacks.
    for v_route in
      select handler, first_seen_at, "stripe_inbox".names_of(p_livemode, handler) as names, (
        select one from jsonb_array_elements(p_followers) as one where one ->> 'handler' = handler) as follower
      from "stripe_inbox"._routes
      where livemode = p_livemode and topic = p_topic and first_seen_at <= now()
        and "stripe_inbox".is_remembered(absent_since)
    loop
      v_is_known := v_has.queued_versions ?| v_route.names;
      continue when not (v_is_known or v_has.version > v_had.version or p_new @> '{"matters": true}');
      -- What a walk finds has been the user's all along.
      continue when p_run is null and v_old.user_id is distinct from v_user and not v_told && v_route.names;
      insert into "stripe_inbox"._finished_states (id, kind, livemode, account, handler, data)
      select v_user, 'subscriber', p_livemode, p_account, v_route.handler, "stripe_inbox".made_by(case
        when p_new ? 'before' and v_user = coalesce(v_old.user_id, v_user)
        then "stripe_inbox".with_subscription(v_had.data, v_id, p_new -> 'before') else v_had.data end,
        v_route.first_seen_at)
      where not v_is_known on conflict do nothing;
      if v_route.follower is not null and (p_run is not null or v_told && v_route.names) then
        perform "stripe_inbox".queue_subscriber(v_has, v_run, v_route.follower);
      elsif p_run is not null then v_missed := v_missed || v_route.handler::text;
      end if;
    end loop;
  end loop;

  insert into "stripe_inbox"._facts (livemode, name, value)
  select p_livemode, concat_ws(' ', 'missed by', one, p_account), gen_random_uuid()
  from unnest(v_missed) as one group by one order by one
  on conflict (livemode, name) do update set value = excluded.value;
  return true;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.take_over(p_run bigint, p_token uuid, p_other bigint, p_keys_of text[], p_reason text)
 RETURNS boolean
 LANGUAGE plpgsql
AS $function$
begin
  perform "stripe_inbox".hold_run(p_run, p_token);
  perform "stripe_inbox".skip_runs(array[p_other], 'other_name', p_reason);
  perform from "stripe_inbox"._history where id = p_other and skipped_by = 'other_name' for update;
  if not found then return false; end if;

  with moved as (delete from "stripe_inbox"._steps where run_id = p_other returning *)
  insert into "stripe_inbox"._steps (run_id, finished_at, name, result, code)
  select p_run, finished_at, name, result, code from moved on conflict do nothing;
  update "stripe_inbox"._once set run_id = p_run where run_id = p_other;
  insert into "stripe_inbox"._run_users (run_id, user_id)
  select p_run, user_id from "stripe_inbox"._run_users where run_id = p_other on conflict do nothing;
  insert into "stripe_inbox"._progress as p (run_id, keys_of, redone)
  values (p_run, p_keys_of, (select redone from "stripe_inbox"._progress where run_id = p_other))
  on conflict (run_id) do update
  set keys_of = coalesce(p.keys_of, excluded.keys_of), redone = coalesce(excluded.redone, p.redone);
  return true;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.take_read_turn(p_livemode boolean, p_name text, p_turn interval, p_ahead interval)
 RETURNS double precision
 LANGUAGE plpgsql
AS $function$
begin
  set local synchronous_commit = off;
  insert into "stripe_inbox"._read_turns as t (livemode, name, next_at)
  values (p_livemode, p_name, clock_timestamp() + p_turn)
  on conflict (livemode, name) do update
    set next_at = least(greatest(t.next_at, clock_timestamp()), clock_timestamp() + p_ahead) + p_turn
    -- A turn far in the future comes from a clock that has been set back.
    where t.next_at <= clock_timestamp() + p_ahead or t.next_at > clock_timestamp() + p_ahead + 100 * p_turn;
  if found then return 0; end if;
  return (select greatest(1, 1000 * extract(epoch from next_at - clock_timestamp() - p_ahead))
    from "stripe_inbox"._read_turns where livemode = p_livemode and name = p_name);
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.wake_runs(p_livemode boolean, p_about text[])
 RETURNS void
 LANGUAGE plpgsql
AS $function$
begin
  update "stripe_inbox"._queue set blocked_by = null, due_at = now() where id = any (array(
    select id from "stripe_inbox"._queue
    where id = any (array(select run_id from "stripe_inbox"._waits where about = any (p_about)))
      and livemode = p_livemode and (blocked_by in ('user', 'purchase', 'refresh')) is true
    for no key update skip locked));
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.were_together(p_livemode boolean, p_key text, p_names text[], p_topic text)
 RETURNS boolean
 LANGUAGE sql
 STABLE
AS $function$
  select exists (
    select from "stripe_inbox"._handler_sets, unnest(p_names) as name
    where livemode = p_livemode and deployed and p_key ^@ any (route_keys)
      and name || ': ' || p_topic ^@ any (route_keys))
$function$;

CREATE OR REPLACE FUNCTION stripe_inbox.with_room(p_livemode boolean, p_pool jsonb)
 RETURNS jsonb
 LANGUAGE plpgsql
AS $function$
declare
  v_handler record;
begin
  for v_handler in
    select key as name, (value -> 'max')::integer as max from jsonb_each(p_pool -> 'handlers')
    where value ? 'max' order by key
  loop
    perform pg_advisory_xact_lock("stripe_inbox".lane_of(p_livemode, 'room "stripe_inbox" ' || v_handler.name));
    p_pool := jsonb_set(p_pool, array['handlers', v_handler.name, 'room'], to_jsonb(v_handler.max - (
      select count(*) from "stripe_inbox"._held
      where (select livemode = p_livemode and handler = v_handler.name from "stripe_inbox"._queue where id = run_id))));
  end loop;
  return p_pool;
end $function$;

CREATE OR REPLACE FUNCTION stripe_inbox.with_subscription(p_data jsonb, p_id text, p_subscription jsonb)
 RETURNS jsonb
 LANGUAGE sql
 IMMUTABLE
AS $function$
  select jsonb_build_object('subscriptions', coalesce(jsonb_agg(one order by one -> 'created' desc, n desc), '[]'))
  from (
    select one, -n as n
    from jsonb_array_elements(p_data -> 'subscriptions') with ordinality as old (one, n) where one ->> 'id' <> p_id
    union all
    select p_subscription, coalesce((
      select -n from jsonb_array_elements(p_data -> 'subscriptions') with ordinality as old (one, n)
      where one ->> 'id' = p_id), 0)
    where jsonb_typeof(p_subscription) = 'object') kept
$function$;
