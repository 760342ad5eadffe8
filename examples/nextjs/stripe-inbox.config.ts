import { drizzle, type NodePgDatabase } from "drizzle-orm/node-postgres";
import { createInbox } from "stripe-inbox";
import { createHandlers, type SendMail } from "./lib/handlers";
import { createTables } from "./lib/schema";

/** Empty, except where a test points it at a fake Stripe. */
export const stripeConfig = JSON.parse(process.env.STRIPE_CONFIG ?? "{}");

/** Stands in for your mail service. Give that the idempotency key. */
const sendMail: SendMail = (userId, text) => console.log(`Mail to ${userId}: ${text}`);

const inbox = createInbox({ stripeConfig, handlers: createHandlers(database, sendMail) });
export default inbox;

let created = false;

/** Drizzle on the inbox's pool, which is PostgreSQL or the embedded database. */
export async function database(): Promise<NodePgDatabase> {
  if (!created) await inbox.pool.query(createTables);
  created = true;
  return drizzle(inbox.pool);
}
