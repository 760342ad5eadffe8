import { onMoneyBack, onPayment } from "stripe-inbox";

export const createTables =
  "create table if not exists orders (id text primary key, total integer not null, returned integer not null default 0)";

export const createHandlers = (warehouse) => ({
  orders: onPayment(async ({ payment, transaction, step, skip }) => {
    if (payment.session?.mode !== "payment") return skip("It is no order from Checkout.");
    await transaction("record", (db) => db.query("insert into orders values ($1, $2)", [payment.id, payment.total]));
    await step("ship", ({ idempotencyKey }) => warehouse.ship(payment.items, { idempotencyKey }));
  }),

  // The order's row is there, because money that goes back waits for its payment.
  refunds: onMoneyBack(async ({ payment, returned, transaction }) => {
    await transaction("record", (db) =>
      db.query("update orders set returned = $2 where id = $1", [payment.id, returned]),
    );
  }),
});
