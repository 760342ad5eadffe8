import { onMoneyBack, onPayment, onSubscriber } from "stripe-inbox";

const INSERT = "insert into ledger (id, user_id, amount) values (?, ?, ?) on conflict (id) do nothing";

/** `db` is from better-sqlite3. */
export const createHandlers = (db) => ({
  paid: onPayment(async ({ payment, user, step }) => {
    const row = [payment.id, await user(), payment.total];
    await step("record", () => db.prepare(INSERT).run(row));
  }),

  back: onMoneyBack(async ({ id, amount, history, user, step, skip }) => {
    if (history) skip("The ledger does not have this payment.");
    const row = [id, await user(), -amount];
    await step("record", () => db.prepare(INSERT).run(row));
  }),

  plan: onSubscriber(async ({ items, user, step }) => {
    const values = [items.find((item) => !item.metered)?.lookupKey ?? null, await user()];
    await step("save", () => db.prepare("update users set plan = ? where id = ?").run(values));
  }),
});
