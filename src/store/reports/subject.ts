import { storable } from "../../util/text.js";
import type { Database } from "../database.js";

/** Who or what a search is about. */
export interface Subject {
  /** As typed: the id of an event, an object or a customer, or an email address. */
  text: string;
  email: string | null;
  customerIds: string[];
}

export async function findSubject(db: Database, typed: string): Promise<Subject> {
  // Ids and addresses get pasted with the quotes and brackets around them.
  const text = storable(typed).replace(/^[\s"'`<\u200b]+|[\s"'`>,\u200b]+$/g, "");
  if (!text.includes("@")) return { text, email: null, customerIds: /^(g?cus|acct)_/.test(text) ? [text] : [] };

  const email = text.toLowerCase().replace(/^.*<|^mailto:/, "");
  const rows = await db.queryAside<{ id: string }>(
    `select customer_id as id from stripe_inbox._events where livemode = $1 and email = $2 and customer_id is not null
     union select customer_id from stripe_inbox._objects where livemode = $1 and email = $2 and customer_id is not null
     order by 1`,
    [db.livemode, email],
  );
  return { text, email, customerIds: rows.map((row) => row.id) };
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
export function copiesOf(db: Database, { text, email, customerIds }: Subject): Promise<CopySummary[]> {
  return db.queryAside<CopySummary>(
    `select kind, id, nullif(account, '') as account, deleted, fetched_at as "fetchedAt", data from stripe_inbox._objects
     where livemode = $1 and (id = $2 or email = $3 or customer_id = any ($4))
     order by kind <> 'customer', kind <> 'subscription', fetched_at desc limit 20`,
    [db.livemode, text, email, customerIds],
  );
}
