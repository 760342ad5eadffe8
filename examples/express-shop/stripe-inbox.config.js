import { createInbox } from "stripe-inbox";
import { createHandlers, createTables } from "./handlers.js";

/** Empty, except where a test points it at a fake Stripe. */
export const stripeConfig = JSON.parse(process.env.STRIPE_CONFIG ?? "{}");

const warehouse = {
  ship: (items) => console.log(`Shipping ${items.map((item) => `${item.quantity} of ${item.product}`).join(", ")}`),
};

const inbox = createInbox({ stripeConfig, handlers: createHandlers(warehouse) });
await inbox.pool.query(createTables); // Stands in for your own migrations.

export default inbox;
