import type { Database } from "../db/database.js";
import { storableJson } from "../util/text.js";

/** What is remembered of one object. `name` says which question it answers. */
export interface Link<Value = unknown> {
  id: string;
  name: "payer" | "owner" | "session" | "source";
  /** So that it is erased with them. */
  customerId: string | null;
  value: Value;
}

/** Those of these objects that have this link, by id. */
export async function readLinks<Value>(
  db: Database,
  account: string | null,
  name: Link["name"],
  ids: string[],
): Promise<Map<string, Value>> {
  const rows = await db.query<{ id: string; value: Value }>(
    "select id, value from stripe_inbox._links where livemode = $1 and account = $2 and name = $3 and id = any ($4)",
    [db.livemode, account ?? "", name, ids],
  );
  return new Map(rows.map((row) => [row.id, row.value]));
}

/** It keeps nothing of a customer who has been erased, and never forgets what has made an object. */
export async function writeLinks(db: Database, account: string | null, links: Link[]): Promise<void> {
  if (links.length === 0) return;
  await db.query(
    `insert into stripe_inbox._links as known (livemode, account, id, name, customer_id, value)
     select distinct on (id, name) $1::boolean, $2, id, name, "customerId", value
     from json_to_recordset($3) as (id text, name text, "customerId" text, value jsonb)
     where not stripe_inbox.is_erased($1, jsonb_build_object('id', id, 'customer', "customerId"))
     order by id, name
     on conflict (id, name, livemode, account) do update set value = excluded.value
     where excluded.value ->> 'sessionId' is not null
       or (known.value ->> 'sessionId' is null and excluded.value -> 'invoiceIds' is distinct from '[]')`,
    [db.livemode, account ?? "", storableJson(links)],
  );
}

/** The customer that stored events or copies name for a PaymentIntent or charge. */
export async function findStoredPayer(db: Database, account: string | null, ids: string[]): Promise<string | null> {
  const [found] = await db.query<{ id: string }>(
    `select customer_id as id from stripe_inbox._events
     where object_id = any ($3) and livemode = $1 and coalesce(account, '') = $2 and customer_id is not null
     union all
     select customer_id from stripe_inbox._objects
     where id = any ($3) and livemode = $1 and account = $2 and customer_id is not null
     union all
     select customer_id from stripe_inbox._links
     where id = any ($3) and livemode = $1 and account = $2 and customer_id is not null
     limit 1`,
    [db.livemode, account ?? "", ids],
  );
  return found?.id ?? null;
}

/** Gives a payment's events that name no customer, and their runs, to this one. Waiting runs change their lane. */
export async function givePaymentToCustomer(
  db: Database,
  payment: string,
  customer: string,
  lanes: { from: string; to: string },
): Promise<void> {
  await db.query(
    `with events as (
       update stripe_inbox._events set customer_id = $3
       where payment_intent_id = $2 and customer_id is null and livemode = $1 returning seq
     ), finished as (
       update stripe_inbox._history set customer_id = $3
       where event_seq = any (array(select seq from events)) and type = 'event'
     )
     update stripe_inbox._queue set customer_id = $3, lane = case
       when token is null and lane = stripe_inbox.lane_of($1, $4) then stripe_inbox.lane_of($1, $5) else lane end
     where event_seq = any (array(select seq from events)) and type = 'event'`,
    [db.livemode, payment, customer, lanes.from, lanes.to],
  );
}

export async function subscriptionsOwnedBy(db: Database, account: string | null, customer: string): Promise<string[]> {
  const rows = await db.query<{ id: string }>(
    "select id from stripe_inbox._links where customer_id = $3 and name = 'owner' and livemode = $1 and account = $2",
    [db.livemode, account ?? "", customer],
  );
  return rows.map(({ id }) => id);
}
