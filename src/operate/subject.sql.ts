import type { Database } from "../db/database.js";
import { InboxError } from "../util/errors.js";
import { storable } from "../util/text.js";

const MIN_START = 3;
/** No id, address or type that is stored is longer than 512. */
const MAX_TYPED = 1000;

export function checkLength(typed: string): void {
  if (typed.length > MAX_TYPED)
    throw new InboxError("invalid_option", `An id or a search can have at most ${MAX_TYPED} characters.`);
}

/** Who or what a search is about. */
export interface Subject {
  /** As typed: the id of an event, an object, a customer or a user, or an email address. */
  text: string;
  email: string | null;
  customerIds: string[];
  /** What a user has bought as a guest, with no customer. */
  objectIds: string[];
  /** The text in lower case, if it has been taken as the start of an email address. */
  emailStart?: string;
}

/** Without `byAddress`, an email address finds only what is stored under it as a user's id. */
export async function findSubject(db: Database, typed: string, byAddress = true): Promise<Subject> {
  checkLength(typed);
  // Ids and addresses get pasted with the quotes and brackets around them.
  const text = storable(typed).replace(/^[\s"'`<\u200b]+|[\s"'`>,\u200b]+$/g, "");
  const email = text.includes("@") ? text.toLowerCase().replace(/^.*<|^mailto:/, "") : null;
  const [found] = await db.queryAside<{ customerIds: string[]; objectIds: string[] }>(
    `with of_user as (
       select customer_id, object_id from stripe_inbox._runs
       where id = any (array(select run_id from stripe_inbox._run_users where user_id = $2)) and livemode = $1
       union select customer_id, id from stripe_inbox._payments where user_id = $2 and livemode = $1
       union select customer_id, id from stripe_inbox._subscribers where user_id = $2 and livemode = $1
       -- A payment that no event has brought may have its address only here.
       union select customer_id, id from stripe_inbox._money
         where data ->> 'email' = $3::text collate "default" and (livemode = $1) is true
     ), customers (id) as (
       (select customer_id from stripe_inbox._events where livemode = $1 and customer_id = $2 limit 1)
       union (select customer_id from stripe_inbox._objects where livemode = $1 and customer_id = $2 limit 1)
       union select customer_id from stripe_inbox._events where livemode = $1 and email = $3
       union select customer_id from stripe_inbox._objects where livemode = $1 and email = $3
       union select customer_id from of_user
       -- A customer that is modelled as an account has two ids.
       union select customer_id from stripe_inbox._objects
         where livemode = $1 and data ->> 'customer_account' = $2 collate "default"
       union select unnest(array[customer_id, id]) from stripe_inbox._links
         where livemode = $1 and name = 'customer' and $2 in (id, customer_id)
     )
     select array(select id from customers where id is not null order by id) as "customerIds",
       array(select distinct object_id from of_user where customer_id is null and object_id is not null)
         as "objectIds"`,
    [db.livemode, text, byAddress ? email : null],
  );
  const { customerIds = [], objectIds = [] } = found ?? {};
  // Nothing may have arrived yet for this customer, and Stripe can still be asked.
  const looksLikeCustomer = !email && customerIds.length === 0 && /^(g?cus|acct)_/.test(text);
  return { text, email, objectIds, customerIds: looksLikeCustomer ? [text] : customerIds };
}

/**
 * For a search, and never for an erasure: it also takes a `client_reference_id` and, if nothing else is found, the
 * start of an email address. Either can belong to several people.
 */
export async function searchSubject(db: Database, typed: string): Promise<Subject> {
  const subject = await findSubject(db, typed);
  const start = subject.email ?? subject.text.toLowerCase();
  const isStart =
    start.length >= MIN_START &&
    subject.customerIds.length + subject.objectIds.length === 0 &&
    (await eventsAbout(db, subject)) === "{}";
  const found = await db.queryAside<{ customer: string | null; object: string | null }>(
    `(select customer_id as customer, object_id as object from stripe_inbox._events
       where livemode = $1 and reference = $2 limit 200)
     union (select customer_id, id from stripe_inbox._objects
       where livemode = $1 and data ->> 'client_reference_id' = $2 collate "default" limit 200)
     union (select customer_id, object_id from stripe_inbox._events
       where livemode = $1 and email >= $3 and email < $3 || chr(1114111) limit 200)
     union (select customer_id, id from stripe_inbox._objects
       where livemode = $1 and email >= $3 and email < $3 || chr(1114111) limit 200)`,
    [db.livemode, subject.text, isStart ? start : null],
  );
  return {
    ...subject,
    ...(isStart && { emailStart: start }),
    customerIds: [...new Set([...subject.customerIds, ...found.flatMap(({ customer }) => customer ?? [])])],
    objectIds: [
      ...new Set([...subject.objectIds, ...found.flatMap(({ customer, object }) => (!customer && object) || [])]),
    ],
  };
}

/**
 * The `seq` of each of the subject's events, as PostgreSQL writes an array. A thin event names no customer, but an
 * object. A refund's or dispute's names a payment. Those are found through all that is known to be the subject's.
 */
export async function eventsAbout(db: Database, { text, email, customerIds, objectIds }: Subject): Promise<string> {
  const [found] = await db.queryAside<{ seqs: string }>(
    `with own as materialized (
       select seq, object_id, payment_intent_id from stripe_inbox._events
       where livemode = $1 and (email = $3 or customer_id = any ($4) or object_id = any ($5))
     ), ids as materialized (
       select array(
         select unnest($5::text[] || $2::text) collate "C"
         union select unnest(array[object_id, payment_intent_id]) from own
         union select id from stripe_inbox._objects where livemode = $1 and (email = $3 or customer_id = any ($4))
         union select id from stripe_inbox._links where livemode = $1 and customer_id = any ($4)
         union select id from stripe_inbox._money where livemode = $1 and customer_id = any ($4)
         union select payment_intent_id from stripe_inbox._payments
           where livemode = $1 and (customer_id = any ($4) or id = any ($5))) as ids
     )
     select array(
       select seq from own
       union select seq from stripe_inbox._events where livemode = $1 and (id = $2 or object_id = $2)
       union select seq from stripe_inbox._events
         where object_id = any ((select ids from ids)::text[]) and (livemode = $1 and customer_id is null) is true
       union select seq from stripe_inbox._events
         where payment_intent_id = any ((select ids from ids)::text[]) and customer_id is null
           and (livemode = $1) is true
     )::text as seqs`,
    [db.livemode, text, email, customerIds, objectIds],
  );
  return found?.seqs ?? "{}";
}

/** The payments and the connected accounts that the subject's stored events name. */
export async function namedByEventsOf(
  db: Database,
  subject: Subject,
): Promise<{ paymentId: string | null; account: string | null }[]> {
  return db.queryAside(
    `select distinct payment_intent_id as "paymentId", account from stripe_inbox._events where seq = any ($1)`,
    [await eventsAbout(db, subject)],
  );
}

export interface CopySummary {
  kind: string;
  id: string;
  account: string | null;
  deleted: boolean;
  fetchedAt: Date;
  data: unknown;
}

/** The copies that belong to the subject: the customer and subscriptions first, then the newest. */
export function copiesOf(db: Database, { text, email, customerIds, objectIds }: Subject): Promise<CopySummary[]> {
  return db.queryAside<CopySummary>(
    `select kind, id, nullif(account, '') as account, deleted, fetched_at as "fetchedAt", data
      from stripe_inbox._objects
     where livemode = $1 and (id = any ($2) or email = $3 or customer_id = any ($4)) and kind <> 'subscriber'
     order by kind <> 'customer', kind <> 'subscription', fetched_at desc limit 20`,
    [db.livemode, [text, ...objectIds], email, customerIds],
  );
}
