// The application that the ledger judges. Each run adds a row. There is no constraint, so a repeat leaves a row to count.

export const createBooks = (table) => `
  create table ${table} (n bigint generated always as identity, id text, payment_id text, user_id text,
    cash integer, amount integer, share float8, credits float8)`;

export const findUser = ({ reference, metadata }) => reference ?? metadata.user;

/** The bodies of an `onPayment` and an `onMoneyBack` handler. */
export function bookkeepers(table) {
  async function book({ payment, user, transaction }, id, cash, amount, share) {
    const credits = payment.items.reduce((sum, { months, quantity }) => sum + 100 * months * quantity, 0);
    const row = [id, payment.id, await user(), cash, amount, share, credits * (1 - share)];
    await transaction("book", (db) =>
      db.query(
        `insert into ${table} (id, payment_id, user_id, cash, amount, share, credits) values ($1, $2, $3, $4, $5, $6, $7)`,
        row,
      ),
    );
  }
  return {
    paid: (context) => book(context, context.payment.id, context.payment.amount, context.payment.total, 0),
    back: (context) => book(context, context.id, 0, -context.amount, context.share),
  };
}
