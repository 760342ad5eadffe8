import { onMoneyBack, onPayment, onSubscriber } from "stripe-inbox";

// Not `insert ignore`, which also hides other errors.
const INSERT = "insert into ledger (id, user_id, amount) values (?, ?, ?) on duplicate key update id = id";

/** `pool` is from mysql2/promise. */
export const createHandlers = (pool) => ({
  paid: onPayment(async ({ payment, user, step }) => {
    const row = [payment.id, await user(), payment.total];
    await step("record", () => pool.execute(INSERT, row));
  }),

  back: onMoneyBack(async ({ id, amount, history, user, step, skip }) => {
    if (history) skip("The ledger does not have this payment.");
    const row = [id, await user(), -amount];
    await step("record", () => pool.execute(INSERT, row));
  }),

  plan: onSubscriber(async ({ items, user, step }) => {
    const values = [items.find((item) => !item.metered)?.lookupKey ?? null, await user()];
    await step("save", () => pool.execute("update users set plan = ? where id = ?", values));
  }),
});
