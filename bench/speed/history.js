// The last 90 days of a subscription business, written straight into the tables of an inbox that has started once.
import { invoicePaid, MIX } from "../support/events.js";

/** Each invoice raises five events, and one in 50 is refunded. A customer has three, but `cus_big` has one in 100. */
const INVOICES = (events) => `
  create temporary table invoices as
  select n, 'in_' || md5(n::text) as id, 'cus_' || who as customer_id, 'user_' || who as user_id, 'sub_' || who as sub,
    stripe_inbox.lane_of(false, 'lane cus_' || who) as lane, n % 50 = 0 as refunded, n % 200 = 1 as dead,
    date_trunc('second', now() - interval '2 hours' - interval '89 days' * (1 - n / ${events / 5}.0)) as at
  from generate_series(1, ${events / 5}) n, lateral (
    select case when n % 100 = 7 then 'big' else (n % ${Math.ceil(events / 15)})::text end as who) customer;
  create temporary table customers as select distinct on (customer_id) * from invoices order by customer_id, n`;

function bodyOfEvent() {
  const event = JSON.parse(invoicePaid("CUSTOMER", "TYPE"));
  return JSON.stringify({ ...event, id: "EVENT", created: "CREATED" }, null, 2)
    .replaceAll(event.data.object.id, "INVOICE")
    .replace('"CREATED"', "CREATED");
}

const EVENTS = (body) => `
  insert into stripe_inbox._events
    (livemode, id, type, created_at, received_at, source, deliveries, twin_key, object_id, customer_id, email)
  select false, 'evt_' || md5(n || type), type, at, at, 'webhook', 1, md5(n || type)::uuid, id, customer_id,
    customer_id || '@example.com'
  from invoices, unnest('{${MIX}}'::text[]) as type order by n;
  insert into stripe_inbox._bodies
  select seq, replace(replace(replace(replace(replace('${body}', 'EVENT', id), 'TYPE', type), 'INVOICE', object_id),
    'CUSTOMER', customer_id), 'CREATED', extract(epoch from created_at)::bigint::text)
  from stripe_inbox._events;
  insert into stripe_inbox._originals select twin_key, seq, false from stripe_inbox._events`;

/** Each event has a run of `paid`, each invoice one of `credits`, and each refund one of `back`. */
const RUNS = `
  create temporary table runs as
  select nextval(pg_get_serial_sequence('stripe_inbox._queue', 'id')) as run_id, * from (
    select seq, run.*, lane, i.id as payment_id, i.customer_id, user_id, at
    from stripe_inbox._events e join invoices i on i.id = e.object_id, lateral (
      select 'event' as type, 'paid' as handler, 'snapshot ' || e.type || ';' as topic, '' as kind, i.id,
        dead and e.type = 'invoice.paid' as dead
      union all select 'payment', 'credits', 'payment invoice;', 'invoice', i.id, n % 2000 = 2
        where e.type = 'invoice.paid'
      union all select 'payment', 'back', 'payment refund;', 'refund', 're_' || n, false
        where e.type = 'invoice.paid' and refunded) run
    order by seq) all_runs;
  insert into stripe_inbox._history (id, livemode, event_seq, type, handler, topic, kind, lane, object_id, customer_id,
    created_at, started_at, finished_at, attempts, state)
  select run_id, false, seq, type, handler, topic, kind, lane, id, customer_id, at, at, at, 1, 'done'
  from runs where not dead;
  insert into stripe_inbox._queue (id, livemode, event_seq, type, handler, topic, kind, lane, object_id, customer_id,
    created_at, blocked_by, due_at) overriding system value
  select run_id, false, seq, type, handler, topic, kind, lane, id, customer_id, at, 'person', 'infinity'
  from runs where dead;
  insert into stripe_inbox._progress (run_id, waiting_since, attempts, failures, last_error)
  select run_id, at, 1, 1, 'No mailbox for ' || customer_id from runs where dead;
  insert into stripe_inbox._attempts (run_id, started_at, finished_at, number, outcome)
  select run_id, at, at, 1, case when dead then 'failed' else 'done' end from runs;
  insert into stripe_inbox._steps (run_id, name) select run_id, 'record' from runs where not dead`;

const PAYMENTS = `
  create temporary view paid as select * from runs where type = 'payment';
  insert into stripe_inbox._run_users select run_id, user_id from paid;
  insert into stripe_inbox._once (key, finished_at) select stripe_inbox.payment_key(false, handler, kind, id), at from paid;
  insert into stripe_inbox._payments
    (id, kind, livemode, account, handler, run_id, amount, paid_at, currency, customer_id, payment_intent_id, payment_id)
  select id, kind, false, '', handler, run_id, 2900, at, 'usd', customer_id, 'pi_' || payment_id, payment_id from paid;
  insert into stripe_inbox._money
    (id, livemode, account, kind, payment_id, position, cause_id, cash, worth, amount, currency, moved_at, customer_id, data)
  select id, false, '', kind, payment_id, (kind = 'refund')::integer, nullif(id, payment_id),
    case kind when 'refund' then -2900 else 2900 end, 2900, 2900, 'usd', at, customer_id,
    jsonb_build_object('id', id, 'items', '[]'::jsonb, 'note', repeat(md5(id), 40))
  from paid`;

const COPIES = `
  create temporary view subscriptions as
  select *, jsonb_build_object('id', sub, 'object', 'subscription', 'customer', customer_id, 'status', 'active',
    'created', extract(epoch from at)::bigint, 'metadata', '{}'::jsonb,
    'items', '{"data": [{"quantity": 1, "price": {"id": "price_pro", "product": "prod_pro"}}]}'::jsonb) as data
  from customers;
  insert into stripe_inbox._objects (id, kind, livemode, account, fingerprint, deleted, key_digest, customer_id, email, data)
  select id, kind, false, '', md5(id)::uuid, false, '', customer_id, email, data from (
    select object_id as id, 'invoice' as kind, customer_id, email, body::jsonb #> '{data,object}' as data
    from stripe_inbox._events join stripe_inbox._bodies on event_seq = seq where type = 'invoice.paid'
    union all select sub, 'subscription', customer_id, null, data from subscriptions
    union all select user_id, 'subscriber', customer_id, null, jsonb_build_object('subscriptions', jsonb_build_array(data))
    from subscriptions) copies;
  insert into stripe_inbox._links select 'pi_' || id, 'source', false, '', customer_id,
    jsonb_build_object('invoiceIds', jsonb_build_array(id)) from invoices;
  insert into stripe_inbox._subscribers
    (id, livemode, account, customer_id, user_id, ours, access, ended, first_payment, version, fingerprint, created_at)
  select sub, false, '', customer_id, user_id, true, true, false, 'paid', 1, md5(sub)::uuid, at from customers`;

export async function writeHistory(database, events) {
  const statements = [INVOICES(events), EVENTS(bodyOfEvent()), RUNS, PAYMENTS, COPIES];
  await database.sql(`set work_mem = '256MB'; set jit = off; ${statements.join(";")}; reset all; discard temp`);
  await database.sql("vacuum analyze");
}
