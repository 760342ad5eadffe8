import { onCheckoutPaid, onDisputeLost, onRefund } from "stripe-inbox";

export const createTables =
  "create table if not exists orders (id text primary key, total integer not null, returned integer not null default 0)";

/** The order's row is there, because money that goes back waits for its purchase. */
const takeBack = (db, purchase, amount) =>
  db.query("update orders set returned = returned + $2 where id = $1", [purchase.id, amount]);

export const createHandlers = (warehouse) => ({
  orders: onCheckoutPaid(async ({ session, lineItems, transaction, step }) => {
    await transaction("record", (db) =>
      db.query("insert into orders values ($1, $2)", [session.id, session.amount_total]),
    );
    await step("ship", ({ idempotencyKey }) => warehouse.ship(lineItems, { idempotencyKey }));
  }),

  refunds: onRefund(async ({ refund, purchase, transaction }) => {
    await transaction("record", (db) => takeBack(db, purchase, refund.amount));
  }),

  disputes: onDisputeLost(async ({ dispute, purchase, transaction }) => {
    await transaction("record", (db) => takeBack(db, purchase, dispute.amount));
  }),
});
