// A small shop. The demo serves this file with `stripe-inbox serve`.
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, on } from "stripe-inbox";

const inbox = createInbox({
  leaseMs: 1500,
  retry: { delayMs: () => 200 },
  handlers: {
    orders: on("checkout.session.completed", async ({ event, transaction, step }) => {
      const session = event.data.object;
      await transaction("record", async (db) => {
        await db.query("insert into orders values ($1, $2)", [session.id, session.amount_total]);
      });
      await step("ship", () => sleep(session.metadata.slow_warehouse ? 1000 : 0));
    }),

    reminders: on("invoice.payment_failed", async ({ attempt, step }) => {
      await step("mail", () => {
        if (attempt === 1) throw new Error("The mail server is busy.");
      });
    }),
  },
});

// No primary key: a doubled order would show.
await inbox.pool.query("create table if not exists orders (session text, total integer)");

export default inbox;
