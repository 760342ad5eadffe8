// A small shop. The demo serves this file with `stripe-inbox serve`.
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox, on, onChange, onPayment } from "stripe-inbox";

const inbox = createInbox({
  stripeConfig: JSON.parse(process.env.FAKE_STRIPE),
  leaseMs: 1500,
  retry: { delayMs: () => 200 },
  handlers: {
    orders: onPayment(async ({ payment, transaction, step, giveUp, attempt }) => {
      await transaction("record", async (db) => {
        await db.query("insert into orders values ($1, $2)", [payment.id, payment.total]);
      });
      if (payment.metadata.sold_out && attempt === 1)
        giveUp(`The warehouse has no stock of item ${payment.metadata.sold_out}.`);
      await step("ship", () => sleep(payment.metadata.slow_warehouse ? 1000 : 0));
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
