import { createInbox, on, onChange, onCheckoutPaid, onDisputeLost, onInvoicePaid, onRefund } from "../../dist/index.js";
import * as shop from "./shop.js";

const { leaseMs, timeoutMs, stripeConfig, version } = JSON.parse(process.env.SHOP);

const credits = on(
  "invoice.paid",
  async ({ event, attempt, transaction, step }) => {
    const invoice = event.data.object;
    shop.note("start", { id: invoice.id });
    try {
      await transaction("credit", (db) => shop.credit(db, event, attempt));
      await step("mail", ({ idempotencyKey }) => shop.mail(invoice, idempotencyKey));
      shop.failAfterwards(invoice, attempt);
    } finally {
      shop.note("end", { id: invoice.id });
    }
  },
  { timeoutMs },
);

/** Books a payment, a refund or a dispute for its user. */
const moving = (name, amountOf) => async (context) => {
  const { [name]: object, purchase = object, user, transaction } = context;
  if (!amountOf(object)) return;
  const member = await user();
  await transaction("move", (db) => shop.move(db, object.id, purchase.id, member, amountOf(object)));
};

// Version 1 adds `audits` and widens `ledger`. Version 2 renames `orders` too.
export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig,
  leaseMs,
  readsPerSecond: 70,
  retry: { delayMs: () => shop.RETRY_DELAY_MS },
  onAlert: ({ kind, handler, count }) => shop.note("alert", { kind, handler, count }),
  handlers: {
    credits,
    plans: onChange(
      "subscription",
      ({ object, transaction }) => transaction("save", (db) => shop.savePlan(db, object)),
      { timeoutMs },
    ),
    [version >= 2 ? "fulfil" : "orders"]: onCheckoutPaid(
      ({ session, transaction }) => transaction("record", (db) => shop.fulfil(db, session)),
      {
        timeoutMs,
      },
    ),
    bought: onCheckoutPaid(
      moving("session", ({ mode, amount_total }) => mode === "payment" && amount_total),
      { timeoutMs },
    ),
    billed: onInvoicePaid(
      moving("invoice", ({ amount_paid }) => amount_paid),
      { timeoutMs },
    ),
    refunded: onRefund(
      moving("refund", ({ amount }) => -amount),
      { timeoutMs },
    ),
    disputed: onDisputeLost(
      moving("dispute", ({ amount }) => -amount),
      { timeoutMs },
    ),
    poison: on("customer.created", ({ event }) => shop.poison(event.data.object), {
      timeoutMs: 2000,
      retry: { maxAttempts: shop.POISON_ATTEMPTS },
    }),
    ledger: on(
      version >= 1 ? ["charge.succeeded", "charge.refunded"] : "charge.succeeded",
      // The first version takes whatever it gets for a payment.
      ({ event, transaction }) =>
        transaction("book", (db) => shop.book(db, event, version >= 1 && event.type === "charge.refunded")),
      { timeoutMs },
    ),
    ...(version >= 1 && {
      audits: on(
        "invoice.paid",
        ({ event, transaction }) => transaction("audit", (db) => shop.audit(db, event.data.object)),
        { timeoutMs },
      ),
    }),
  },
});
