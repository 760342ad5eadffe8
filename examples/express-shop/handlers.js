import { onChange, onCheckoutPaid } from "stripe-inbox";

export const createTables = `
  create table if not exists orders (id text primary key, payment_intent text, total integer not null);
  create table if not exists refunded (payment_intent text primary key, amount integer not null)`;

export const createHandlers = (warehouse) => ({
  orders: onCheckoutPaid(async ({ session, lineItems, transaction, step }) => {
    await transaction("record", async (db) => {
      await db.query("insert into orders values ($1, $2, $3)", [
        session.id,
        session.payment_intent,
        session.amount_total,
      ]);
    });
    await step("ship", ({ idempotencyKey }) => warehouse.ship(lineItems, { idempotencyKey }));
  }),

  // A table of its own, because news of a refund can arrive before the order does.
  refunds: onChange("charge", async ({ object: charge, transaction }) => {
    if (charge.amount_refunded === 0 || !charge.payment_intent) return;
    await transaction("record", async (db) => {
      await db.query("insert into refunded values ($1, $2) on conflict (payment_intent) do update set amount = $2", [
        charge.payment_intent,
        charge.amount_refunded,
      ]);
    });
  }),
});
