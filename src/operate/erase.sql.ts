import type { Database } from "../db/database.js";
import type { Subject } from "./subject.sql.js";

/** All that is stored about someone. */
interface Traces {
  /** Of the customers and their objects. */
  ids: string[];
  events: string[];
  runs: string[];
  unfinished: number;
  copies: number;
  /** Those that have not ended. */
  subscriptions: number;
  /** A guest's once results are kept under their address. */
  emails: string[];
}

/**
 * A customer can pay for several users, such as two teams. If the subject is one of those, this gives it without such
 * customers, and with what is the user's own among their objects.
 */
export async function withoutSharedCustomers(db: Database, subject: Subject): Promise<Subject> {
  const [found] = await db.queryAside<{ shared: string[]; own: string[] }>(
    `with uses (customer_id, id, user_id) as materialized (
       select customer_id, id, user_id from stripe_inbox._subscribers where livemode = $1 and id = any (array(
         select id from stripe_inbox._objects where livemode = $1 and customer_id = any ($3)))
       union select customer_id, id, user_id from stripe_inbox._payments where livemode = $1 and customer_id = any ($3)
       union select r.customer_id, r.object_id, u.user_id
         from stripe_inbox._runs r join stripe_inbox._run_users u on u.run_id = r.id
         where r.event_seq = any (array(
           select seq from stripe_inbox._events where livemode = $1 and customer_id = any ($3)))
     ), shared as (
       select customer_id from uses where customer_id <> $2 group by 1
       having bool_or(user_id = $2) and bool_or(user_id <> $2)
     ), own as (
       select id from uses where customer_id in (select * from shared) and id <> customer_id
       group by id having bool_and(user_id = $2)
     )
     select array(select * from shared) as shared, array(
       select id from own
       union select id from stripe_inbox._objects
         where livemode = $1 and customer_id in (select * from shared) and (data ->> 'client_reference_id' = $2
           or coalesce(data #>> '{parent,subscription_details,subscription}', data ->> 'subscription')
             in (select id from own))
       union select object_id from stripe_inbox._events
         where livemode = $1 and customer_id in (select * from shared) and reference = $2
       union select id from stripe_inbox._links
         where livemode = $1 and customer_id in (select * from shared) and value ->> 'reference' = $2) as own`,
    [db.livemode, subject.text, subject.customerIds],
  );
  const { shared = [], own = [] } = found ?? {};
  if (shared.length === 0) return subject;
  const customerIds = subject.customerIds.filter((id) => !shared.includes(id));
  return { ...subject, email: null, customerIds, objectIds: [...subject.objectIds, ...own] };
}

interface Address {
  customerId: string;
  email: string;
  account: string;
}

/**
 * A customer's addresses are those on itself, its invoices and its Checkout Sessions. One on a payment may be another
 * person's, who has paid for it, so those count only if there is no other.
 */
export function findAddresses(db: Database, customerIds: string[]): Promise<Address[]> {
  return db.queryAside<Address>(
    `with seen as (
       select customer_id, email, coalesce(account, '') as account,
         object_id = customer_id or type ~ '^(invoice|checkout[.]session)[.]' as is_own
       from stripe_inbox._events where livemode = $1 and customer_id = any ($2) and email is not null
       union select customer_id, email, account, kind in ('customer', 'invoice', 'checkout.session')
       from stripe_inbox._objects where livemode = $1 and customer_id = any ($2) and email is not null
       union select customer_id, data ->> 'email', account, false
       from stripe_inbox._money where livemode = $1 and customer_id = any ($2) and data ->> 'email' <> ''
     )
     select distinct customer_id as "customerId", email, account from (
       select *, bool_or(is_own) over (partition by customer_id) as has_own from seen) seen
     where is_own or not has_own`,
    [db.livemode, customerIds],
  );
}

/** What was bought with no customer, under a customer's address. */
interface GuestPurchases {
  emails: string[];
  objectIds: string[];
  count: number;
}

/** Each account has its own guests. */
export async function findGuestPurchases(db: Database, addresses: Address[]): Promise<GuestPurchases> {
  const [found] = await db.queryAside<GuestPurchases>(
    `with addresses as materialized (
       select distinct email, account from json_to_recordset($2) as given (email text, account text)
     ), bought as (
       select one.* from addresses a, lateral (
         select object_id as id, payment_intent_id as payment from stripe_inbox._events
         where email = a.email and (livemode = $1 and customer_id is null and coalesce(account, '') = a.account
           and type ~ '^(checkout[.]session|payment_intent|charge)[.][^.]+$') is true
         union select id, data ->> 'payment_intent' from stripe_inbox._objects
         where email = a.email and (livemode = $1 and customer_id is null and account = a.account
           and kind in ('checkout.session', 'payment_intent', 'charge')) is true
         union select id, data #>> '{paymentIntent,id}' from stripe_inbox._money
         where data ->> 'email' = a.email
           and (livemode = $1 and customer_id is null and account = a.account) is true) one
       -- A customer can be named later than the object is made.
       where not exists (
           select from stripe_inbox._events
           where object_id in (one.id, one.payment) and (customer_id is not null) is true offset 0)
         and not exists (
           select from stripe_inbox._objects
           where id in (one.id, one.payment) and (customer_id is not null) is true offset 0)
     ), objects as (
       select id, coalesce(max(payment), id) as purchase from bought where id is not null group by id
     )
     select array(select distinct email from addresses) as emails,
       array(select id from objects) as "objectIds", (select count(distinct purchase)::integer from objects)`,
    [db.livemode, JSON.stringify(addresses)],
  );
  return found ?? { emails: [], objectIds: [], count: 0 };
}

export async function findTraces(
  db: Database,
  { customerIds, objectIds, email }: Subject,
  guest?: GuestPurchases,
): Promise<Traces | undefined> {
  const [traces] = await db.queryAside<Traces>(
    `with own (id) as (
       select unnest($2::text[] || $4::text[]) collate "C"
       union select unnest(array[object_id, payment_intent_id]) from stripe_inbox._events
         where livemode = $1 and (customer_id = any ($2) or email = $3 or object_id = any ($4))
       union select id from stripe_inbox._links where livemode = $1 and customer_id = any ($2)
       union select unnest(array[id, data ->> 'payment_intent']) from stripe_inbox._objects
         where livemode = $1 and (customer_id = any ($2) or email = $3 or id = any ($4))
       union select id from stripe_inbox._money where livemode = $1 and customer_id = any ($2)
       union select id from stripe_inbox._money
         where data ->> 'email' = $3::text collate "default" and (livemode = $1) is true
     ), ids (id) as (
       -- Refunds and disputes name no customer, but a payment.
       select id from own where id is not null
       union select object_id from stripe_inbox._events
         where livemode = $1 and customer_id is null and object_id is not null
           and payment_intent_id = any (array(select id from own))
       union select id from stripe_inbox._objects
         where livemode = $1 and kind in ('refund', 'dispute') and data ->> 'payment_intent' in (select id from own)
       -- What a user has is stored under the user's id.
       union select user_id from stripe_inbox._subscribers
         where livemode = $1 and user_id is not null and id = any (array(select id from own))
       union select id from stripe_inbox._money where livemode = $1 and payment_id = any (array(
         select id from own
         union select payment_id from stripe_inbox._payments
           where id = any (array(select id from own)) or payment_intent_id = any (array(select id from own))))
     ), events as (
       select seq from stripe_inbox._events
       where livemode = $1 and (customer_id = any ($2) or email = $3 or object_id = any (array(select id from ids)))
     ), runs as (
       select id, state from stripe_inbox._runs where event_seq = any (array(select seq from events))
       union
       select id, state from stripe_inbox._runs
       where type <> 'event' and livemode = $1 and object_id = any (array(select id from ids))
     )
     select array(select id from ids) as ids, array(select seq::text from events) as events,
       array(select id::text from runs) as runs,
       (select count(*)::integer from runs where state not in ('done', 'skipped')) + (
         select count(distinct case when kind in ('refund', 'dispute', 'credit_note') then id
           else coalesce(payment_id, id) end)::integer
         from stripe_inbox._payments where livemode = $1 and state = 'missing'
           and (id in (select id from ids) or customer_id in (select id from ids))) as unfinished,
       (select count(*)::integer from stripe_inbox._objects where livemode = $1 and id in (select id from ids))
         as copies,
       (select count(*)::integer from stripe_inbox.subscriptions
        where livemode = $1 and (customer_id = any ($2) or id = any ($4))
          and status not in ('canceled', 'incomplete_expired')) as subscriptions,
       $5::text[] as emails`,
    [
      db.livemode,
      customerIds,
      email,
      [...objectIds, ...(guest?.objectIds ?? [])],
      [email ?? [], guest?.emails ?? []].flat(),
    ],
  );
  return traces;
}

/** In this order: first no refresh may write, then those under way have ended, and only then do the copies go. */
export async function eraseTraces(db: Database, { ids, events, runs, emails }: Traces): Promise<void> {
  await db.queryAside(
    `insert into stripe_inbox._erased (key) select stripe_inbox.erasure_key($1, id) from unnest($2::text[]) as id
     on conflict (key) do update set erased_at = now()`,
    [db.livemode, ids],
  );
  await db.queryAside("select stripe_inbox.forget_runs($1), stripe_inbox.forget_events($2)", [runs, events]);
  await db.queryAside(
    `with results as (
       update stripe_inbox._once set result = null, owner = null, name = null
       where run_id = any ($3) or owner = any (array(
         select stripe_inbox.erasure_key($1, name) from unnest($2::text[] || $4::text[]) as name))
     ), payments as (
       update stripe_inbox._payments set customer_id = null, user_id = null, payment_intent_id = null,
         state = case state when 'done' then state else 'skipped' end,
         reason = case when state <> 'done' then 'Its customer has been erased.' end
       where livemode = $1 and (id = any ($2) or customer_id = any ($2))
     ), money as (
       update stripe_inbox._money set customer_id = null, data = null where livemode = $1 and id = any ($2)
     ), subscribers as (
       delete from stripe_inbox._subscribers where livemode = $1 and id = any ($2)
     ), links as (
       delete from stripe_inbox._links where livemode = $1 and (id = any ($2) or customer_id = any ($2))
     ), states as (
       delete from stripe_inbox._finished_states where livemode = $1 and id = any ($2)
     )
     delete from stripe_inbox._objects where livemode = $1 and id = any ($2)`,
    [db.livemode, ids, runs, emails],
  );
}
