/** The versions of the shop. Each has the changes of those before it. */
export const VERSION = {
  first: 0,
  /** Adds `audits`, and widens `ledger`. */
  widened: 1,
  /** Renames `orders` and `vouchers`, with `formerly`. The second becomes a payment handler. */
  declared: 2,
  /** Renames `labels` to `stickers`, and does not say so. */
  undeclared: 3,
  /** Says so at last, as the questions advise, and adds the payment handler `points`. */
  points: 4,
};
