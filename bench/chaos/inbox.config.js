import {
  createInbox,
  on,
  onChange,
  onCheckoutPaid,
  onDisputeLost,
  onInvoicePaid,
  onMoneyBack,
  onPayment,
  onPaymentSucceeded,
  onRefund,
} from "../../dist/index.js";
import { bookkeepers, findUser } from "../../test/support/books.js";
import * as shop from "./shop.js";
import { VERSION } from "./versions.js";

const { leaseMs, timeoutMs, stripeConfig, version } = JSON.parse(process.env.SHOP);

const credits = on(
  ["invoice.paid", "payment_method.attached"],
  async ({ event, attempt, transaction, step }) => {
    const invoice = event.data.object;
    shop.note("start", { id: invoice.id });
    try {
      await transaction("credit", (db) => shop.credit(db, event, attempt));
      await step("mail", ({ idempotencyKey }) => shop.mail(event, idempotencyKey));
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

/** Writes a row for each paid Checkout Session. */
const giving = (table, options) =>
  onCheckoutPaid(({ session, transaction }) => transaction("record", (db) => shop.give(db, table, session)), {
    timeoutMs,
    ...options,
  });

/** It misses an order that is captured later. It says so with `skip`, or its successor would have to ask. */
const vouchersByEvent = on(
  "checkout.session.completed",
  async ({ event, transaction, skip }) => {
    if (event.data.object.payment_status !== "paid") skip("It is not paid.");
    await transaction("record", (db) => shop.give(db, "vouchers", event.data.object));
  },
  { timeoutMs },
);

const books = bookkeepers("books");

export default createInbox({
  apiKey: "sk_test_fake",
  stripeConfig,
  leaseMs,
  findUser,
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
    ...(version < VERSION.declared
      ? { orders: giving("orders"), vouchers: vouchersByEvent }
      : {
          fulfil: giving("orders", { formerly: ["orders"] }),
          gifts: giving("vouchers", { formerly: ["vouchers"] }),
        }),
    [version < VERSION.undeclared ? "labels" : "stickers"]: giving(
      "labels",
      version >= VERSION.points && { formerly: ["labels"] },
    ),
    ...(version >= VERSION.points && {
      points: onPaymentSucceeded(
        ({ paymentIntent, transaction }) => transaction("record", (db) => shop.give(db, "points", paymentIntent)),
        { timeoutMs },
      ),
    }),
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
    paid: onPayment(books.paid, { timeoutMs, accounts: "connected" }),
    back: onMoneyBack(books.back, { timeoutMs, accounts: "connected" }),
    poison: on("customer.created", ({ event }) => shop.poison(event.data.object), {
      timeoutMs: 2000,
      retry: { maxAttempts: shop.POISON_ATTEMPTS },
    }),
    ledger: on(
      version >= VERSION.widened ? ["charge.succeeded", "charge.refunded"] : "charge.succeeded",
      // The first version takes whatever it gets for a payment.
      ({ event, transaction }) =>
        transaction("book", (db) =>
          shop.book(db, event, version >= VERSION.widened && event.type === "charge.refunded"),
        ),
      { timeoutMs },
    ),
    ...(version >= VERSION.widened && {
      audits: on(
        "invoice.paid",
        ({ event, transaction }) => transaction("audit", (db) => shop.audit(db, event.data.object)),
        { timeoutMs },
      ),
    }),
  },
});
