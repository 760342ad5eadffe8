// A small shop. The demo serves this file with `stripe-inbox serve`.
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, on, onChange, onCheckoutPaid } from "stripe-inbox";

const inbox = createInbox({
  stripeConfig: JSON.parse(process.env.FAKE_STRIPE),
  leaseMs: 1500,
  retry: { delayMs: () => 200 },
  handlers: {
    orders: onCheckoutPaid(async ({ session, transaction, step, giveUp, attempt }) => {
      await transaction("record", async (db) => {
        await db.query("insert into orders values ($1, $2)", [session.id, session.amount_total]);
      });
      if (session.metadata.sold_out && attempt === 1)
        giveUp(`The warehouse has no stock of item ${session.metadata.sold_out}.`);
      await step("ship", () => sleep(session.metadata.slow_warehouse ? 1000 : 0));
    }),

    access: onChange("subscription", async ({ object, transaction }) => {
      await transaction("save", async (db) => {
        await db.query("insert into plans values ($1, $2) on conflict (id) do update set status = $2", [
          object.id,
          object.status,
        ]);
      });
    }),

    reminders: on("invoice.payment_failed", async ({ attempt, step }) => {
      await step("mail", () => {
        if (attempt === 1) throw new Error("The mail server is busy.");
      });
    }),
  },
});

await inbox.pool.query("create table if not exists plans (id text primary key, status text)");
// No primary key: a doubled order would show.
await inbox.pool.query("create table if not exists orders (session text, total integer)");

export default inbox;
