import { describe, expect, test } from "vitest";
import {
  onCheckoutPaid,
  onDisputeLost,
  onInvoicePaid,
  onMoneyBack,
  onPayment,
  onPaymentSucceeded,
  onRefund,
} from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { doReplay } from "../../src/operate/replay.js";
import { backfill } from "../../src/walks/backfill.js";
import { prune } from "../../src/walks/prune.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";

const creditsFor = ({ items }) => items.reduce((sum, { months, quantity }) => sum + 100 * months * quantity, 0);
const nothing = () => {};

/** An application that keeps credits by `share` and cash by adding up `amount`. `t.before` runs first in `paid`. */
async function shop({ handlers, beforeBasil, ...options } = {}, fake = {}) {
  const [payments, movements, credits, shares] = [[], [], new Map(), new Map()];
  const paid = async (context) => {
    await t.before(context);
    const { payment, user, step } = context;
    const userId = await user();
    await step("grant", () => {
      payments.push({ ...payment, userId });
      credits.set(payment.id, creditsFor(payment));
      shares.set(payment.id, 0);
    });
  };
  const back = async ({ payment, id, amount, returned, share, cause, history, user, step }) => {
    if (history && t.ignoresHistory) return;
    const userId = await user();
    await step("take", () => {
      movements.push({ id, amount, returned, share, history, userId, payment: payment.id, cause: cause.id });
      if (credits.has(payment.id)) shares.set(payment.id, share);
    });
  };
  const clock = { offset: 0 };
  const t = await openWithStripe(
    {
      handlers: handlers?.({ paid, back }) ?? { paid: onPayment(paid), back: onMoneyBack(back) },
      findUser: ({ reference, metadata, customerId }) => reference ?? metadata.user ?? customerId ?? "guest",
      retry: { maxAttempts: 1 },
      readsPerSecond: Infinity,
      ...options,
    },
    fake.options ? fake : { now: () => Date.now() + clock.offset, readsPerSecond: Infinity, ...fake },
  );
  await t.inbox.drain();
  const services = servicesOf(t.inbox);
  return Object.assign(t, t.stripe.merchant({ beforeBasil }), {
    services,
    payments,
    movements,
    before: nothing,
    silently: t.stripe.merchant({ raises: () => false, beforeBasil }),
    send: () => t.stripe.deliver(),
    ago(ms, act) {
      clock.offset = -ms;
      const result = act();
      clock.offset = 0;
      return result;
    },
    amounts: () => movements.map(({ amount }) => amount),
    balance: () => Math.round([...credits].reduce((sum, [id, all]) => sum + all * (1 - shares.get(id)), 0)),
    states: async () => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`),
    async retry() {
      await t.inbox.retry({ dead: true });
      await t.inbox.drain();
    },
    async backfill(kind, run) {
      for await (const _ of backfill(services, { kind, account: null, run })) await t.inbox.drain();
      await t.inbox.drain();
    },
  });
}

describe("credits at 100 a month", () => {
  test.each([
    ["a trial", 0, (t) => t.subscribe("ann", { price: t.price(), trialDays: 14 })],
    ["a yearly plan", 1200, (t) => t.subscribe("ann", { price: t.price({ amount: 9000, interval: "year" }) })],
    ["a coupon for all of it", 100, (t) => t.subscribe("ann", { price: t.price(), percentOff: 100 })],
    ["three seats", 300, (t) => t.subscribe("ann", { price: t.price(), quantity: 3 })],
    [
      "usage alone",
      0,
      (t) => t.subscribe("ann", { price: t.price({ amount: 5, metered: true }) }).renew({ usage: 70 }),
    ],
    ["a negative renewal", 200, (t) => t.subscribe("ann", { price: t.price() }).renew({ extra: -2000 })],
  ])("are right for %s", async (_, credits, act) => {
    const t = await shop();
    act(t);
    await t.send();
    expect([t.balance(), new Set(await t.states())]).toEqual([credits, new Set(["paid done"])]);
    expect(t.payments.every(({ total }) => total >= 0)).toBe(true);
  });

  test("are not given for an invoice that a credit note writes off", async () => {
    const t = await shop();
    t.creditNote(t.subscribe("ann", { price: t.price() }).renew({ open: true }), 900);
    await t.send();
    expect([t.balance(), (await t.states()).sort()]).toEqual([100, ["paid done", "paid skipped"]]);
  });

  test("follow the time that was bought when the billing cycle is restarted twice", async () => {
    const t = await shop();
    const subscription = t.subscribe("ann", { price: t.price() });
    for (const _ of [1, 2]) {
      await moveClock(DAY);
      subscription.restart();
    }
    await t.send();
    expect(Math.abs(t.balance() - 107)).toBeLessThanOrEqual(1);
  });

  test("all go back, and no more, when 40 cents were carried over", async () => {
    const t = await shop();
    const subscription = t.subscribe("ann", { price: t.price() });
    t.invoice(subscription.customer, 40);
    const renewal = subscription.renew();
    await t.send();
    t.refund(renewal);
    await t.send();
    expect([t.amounts(), t.movements[0].share, t.balance()]).toEqual([[940], 1, 100]);
  });
});

describe("a payment", () => {
  test("that is known not to be ours gets no step that was started beside user()", async () => {
    const done = [];
    const paid = ({ user, step, transaction }) =>
      Promise.all([user(), step("ship", () => done.push("ship")), transaction("save", () => done.push("save"))]);
    const t = await shop({ handlers: () => ({ paid: onPayment(paid) }), findUser: () => false });
    t.order("ann");
    await t.send();
    expect([done, await t.runs()]).toMatchObject([[], [{ state: "skipped" }]]);
  });

  test("is handled once, whichever of Checkout, an invoice, Elements or a bare charge took it", async () => {
    const t = await shop();
    const subscription = t.subscribe("ann", { price: t.price() });
    const all = [
      subscription.first,
      subscription.renew(),
      t.order("bob", { metadata: { sku: "tea" } }),
      t.order("cat", { invoice: true, customer: "cus_cat" }),
      t.order("dan", { invoice: true, amount: 0, customer: "cus_dan" }),
      t.elements({ metadata: { user: "eve" } }),
      t.charge({ metadata: { user: "fay" } }),
    ];
    await t.send();
    const byId = all.map(({ id }) => t.payments.filter((payment) => payment.id === id));
    expect([
      t.payments.length,
      byId.map((found) => found.map(({ userId, amount }) => `${userId} ${amount}`).join()),
    ]).toEqual([7, ["ann 900", "ann 900", "bob 4200", "cat 4200", "dan 0", "eve 500", "fay 500"]]);
    const [[signUp], [renewal], [order], [invoiced], , [elements]] = byId;
    expect(signUp).toMatchObject({ subscriptionId: subscription.id, session: { id: subscription.session } });
    expect(renewal).toMatchObject({ session: null, invoice: { status: "paid" }, paymentIntent: { id: all[1].intent } });
    expect(renewal.items).toMatchObject([{ kind: "period", months: 1, period: { end: expect.any(Date) } }]);
    expect(order).toMatchObject({ metadata: { sku: "tea" }, items: [{ kind: "one_off" }], paidAt: expect.any(Date) });
    expect(invoiced.invoice.id).toBe(all[3].invoice);
    expect(elements).toMatchObject({ items: [], session: null, invoice: null, total: 500, currency: "usd" });
  });

  test("is what was captured, once the last capture is made", async () => {
    const t = await shop();
    const order = t.order("ann", { amount: 1900, hold: true });
    order.capture(700, { final: false });
    t.refund(order, 100);
    await t.send();
    await moveClock(2 * HOUR);
    expect([await t.states(), await t.problems()]).toEqual([[], []]);
    order.capture(500);
    await t.send();
    expect([t.payments, t.amounts()]).toMatchObject([[{ amount: 1200, total: 1200 }], [100]]);
    expect(await t.sql("select amount::integer from $s.payments where handler = 'paid'")).toEqual([{ amount: 1200 }]);
  });

  test("counts as cash only what Stripe took", async () => {
    const t = await shop();
    t.invoice("cus_1", 900);
    for (const record of [true, false]) t.invoice("cus_1", 9000, { open: true }).payOutside({ record });
    await t.send();
    expect(t.payments.map(({ amount, total }) => `${amount} of ${total}`).sort()).toEqual([
      "0 of 9000",
      "0 of 9000",
      "900 of 900",
    ]);
  });

  test.each([
    ["onPayment", undefined],
    ["the older handlers", ({ paid }) => ({ paid: onInvoicePaid(paid), own: onPaymentSucceeded(paid) })],
  ])("whose invoice appears long after its money is one for %s", async (_, handlers) => {
    const t = await shop({ handlers, beforeBasil: false });
    const subscription = t.subscribe("ann", { price: t.price(), lag: true });
    await t.send();
    await moveClock(14 * MINUTE);
    await t.inbox.drain();
    subscription.complete();
    await t.send();
    await moveClock(2 * HOUR);
    await t.inbox.drain();
    expect([t.payments.map(({ id }) => id), await t.problems()]).toEqual([[subscription.first.id], []]);
  });

  test("of the application's own waits for an open sign-up only if it has no metadata", async () => {
    const t = await shop();
    const session = t.stripe.create("checkout.session", { mode: "subscription", status: "open" }, { event: false });
    const bare = t.elements({ setup_future_usage: "off_session", customer: "cus_1" });
    const marked = t.elements({ setup_future_usage: "off_session", metadata: { user: "ann" } });
    await t.send();
    expect(t.payments.map(({ id }) => id)).toEqual([marked.id]);
    t.stripe.update(session.id, { status: "expired" }, { event: false });
    await moveClock(MINUTE);
    await t.inbox.drain();
    expect(t.payments.map(({ id }) => id)).toEqual([marked.id, bare.id]);
  });

  test("is no order just because a session in subscription mode names its PaymentIntent", async () => {
    const t = await shop();
    const { session, first } = t.subscribe("ann", { price: t.price() });
    t.stripe.update(session, { payment_intent: first.intent }, { event: false });
    await t.send();
    t.refund(first, 450);
    await t.send();
    expect([t.payments, t.movements]).toMatchObject([[{ id: first.id }], [{ payment: first.id, share: 0.5 }]]);
  });

  test("that is attached to an invoice after it was handled is a question, and its refund is its own", async () => {
    const t = await shop();
    const own = t.elements({ customer: "cus_1", metadata: { user: "ann" } });
    await t.send();
    const invoice = t.invoice("cus_1", 500, { open: true });
    invoice.attach(own);
    await t.send();
    expect([t.payments.length, await t.states()]).toEqual([1, ["paid done", "paid dead"]]);
    await t.inbox.dismiss(invoice.id, { reason: "The same sale." });
    t.refund(own, 100);
    await t.send();
    expect(t.movements).toMatchObject([{ payment: own.id, amount: 100 }]);
  });

  test("that pays two invoices is counted once, and its refund is a question", async () => {
    const t = await shop();
    const transfer = t.silently.elements({ customer: "cus_1", amount: 1000 });
    for (const amount of [600, 400]) t.invoice("cus_1", amount, { open: true }).attach(transfer, amount);
    await t.send();
    t.refund(transfer, 700);
    await t.send();
    expect(t.payments.map(({ amount }) => amount).sort()).toEqual([400, 600]);
    expect([t.movements, (await t.states()).at(-1)]).toEqual([[], "back dead"]);
  });

  test("that comes after its subscription has ended is handled, and is a problem until it is dismissed", async () => {
    const t = await shop();
    const subscription = t.subscribe("ann", { price: t.price() });
    const renewal = subscription.renew({ open: true });
    renewal.markUncollectible();
    await moveClock(DAY);
    subscription.cancel();
    await moveClock(DAY);
    renewal.pay();
    await t.send();
    expect([t.payments.length, await t.problems()]).toEqual([2, [expect.stringContaining("has bought no access")]]);
    expect(t.alerts.map(({ kind }) => kind)).toEqual(["run_dead"]);
    await t.inbox.dismiss(renewal.id, { reason: "Refunded." });
    expect(await t.problems()).toEqual([]);
  });

  test("by bank debit is paid when it succeeds", async () => {
    const t = await shop();
    const order = t.order("ann", { debit: true });
    await t.send();
    await moveClock(4 * DAY);
    order.succeed();
    await t.send();
    expect(Date.now() - t.payments[0].paidAt).toBeLessThan(MINUTE);
  });

  test("has the same time whether the success page or its event comes first", async () => {
    const t = await shop();
    const session = t.ago(20 * HOUR, () => t.order("ann", { hold: true }));
    session.capture();
    const capturedAt = t.stripe.get(session.charge).balance_transaction.created;
    await moveClock(DAY);
    expect(await t.inbox.sync("checkout.session", session.id)).toMatchObject({ settled: true });
    await t.send();
    expect(t.payments).toMatchObject([{ paidAt: new Date(capturedAt * 1000) }]);
  });

  test("settles the success page of a sign-up and of Elements", async () => {
    const t = await shop();
    const [{ session }, own] = [t.subscribe("ann", { price: t.price() }), t.elements()];
    expect(await t.inbox.sync("checkout.session", session)).toMatchObject({ settled: true });
    expect(await t.inbox.sync("payment_intent", own.id)).toMatchObject({ settled: true });
    await t.send();
    expect(t.payments).toHaveLength(2);
  });

  test("still reads handled after its customer is erased, and a later refund finds it", async () => {
    const t = await shop();
    const order = t.order("ann", { customer: "cus_1" });
    await t.send();
    await t.inbox.erase("cus_1");
    expect(await t.sql("select status, user_id, customer_id from $s.payments")).toEqual([
      { status: "handled", user_id: null, customer_id: null },
    ]);
    await moveClock(MINUTE);
    t.refund(order, 2100);
    await t.send();
    expect([t.payments.length, t.movements]).toMatchObject([1, [{ share: 0.5, history: false, userId: "ann" }]]);
  });
});

describe("money that goes back", () => {
  async function paidSignUp(options) {
    const t = await shop(options);
    const { first } = t.subscribe("ann", { price: t.price() });
    await t.send();
    const after = async (act) => (act(), await t.send());
    return { t, first, after };
  }

  test("is never more than was paid, and comes again when a dispute is won or a refund fails", async () => {
    const { t, first, after } = await paidSignUp();
    const [refund, dispute] = [t.refund(first, 450), t.dispute(first, 900)];
    await t.send();
    await after(dispute.lose);
    expect([t.amounts(), t.balance()]).toEqual([[450, 450], 0]);
    await after(dispute.win);
    await after(refund.fail);
    expect([t.amounts(), t.balance(), await t.problems()]).toEqual([[450, 450, -450, -450], 100, []]);
    expect(t.movements.map(({ id, returned, userId }) => [id, returned, userId])).toEqual([
      [refund.id, 450, "ann"],
      [dispute.id, 900, "ann"],
      [`${dispute.id}-2`, 450, "ann"],
      [`${refund.id}-2`, 0, "ann"],
    ]);
  });

  test("is not taken again by a slow answer from before its refund failed", async () => {
    const { t, first } = await paidSignUp();
    const refund = t.refund(first, 450);
    await t.send();
    const slow = [];
    t.stripe.intercept = ({ path }) =>
      /^\/v1\/refunds\?.*payment_intent=/.test(path) && slow.length === 0 && slow.push(path) && { delayMs: 2000 };
    t.refund(first, 90);
    const sending = t.send();
    await expect.poll(() => slow).toHaveLength(1);
    refund.fail();
    await Promise.all([t.send(), sending]);
    expect(t.amounts()).toEqual([450, 90, -450]);
  });

  test.each([
    [{}, 900],
    [{ refund: true }, 900],
    [{ refund: true, amount: 500 }, 500],
    [{ block: true }, 0],
  ])("to prevent a dispute (%o) is taken back once", async (how, taken) => {
    const { t, first, after } = await paidSignUp();
    await after(() => t.preventDispute(first, how));
    expect(t.amounts()).toEqual(taken ? [taken] : []);
  });

  test("to prevent a dispute is not made less by another refund", async () => {
    const { t, first, after } = await paidSignUp();
    await after(() => t.preventDispute(first, { amount: 500 }));
    await after(() => t.refund(first, 100));
    expect(t.amounts()).toEqual([500, 100]);
  });

  test("by credit note is counted once, with or without a refund, and comes again when it is voided", async () => {
    const { t, first, after } = await paidSignUp();
    const note = t.creditNote(first, 100);
    await t.send();
    await after(() => t.creditNote(first, 500, { refund: 300 }));
    expect([t.amounts().sort(), t.movements.at(-1).returned]).toEqual([[100, 200, 300], 600]);
    await after(note.void);
    expect(t.movements.at(-1)).toMatchObject({ amount: -100, returned: 500, cause: note.id });
  });

  test.each([
    ["onMoneyBack", undefined],
    ["onRefund", ({ paid }) => ({ paid: onCheckoutPaid(paid), back: onRefund(nothing) })],
  ])("is not a released hold or the rest of a capture, for %s", async (_, handlers) => {
    const t = await shop({ handlers, beforeBasil: true });
    t.order("ann", { hold: true }).release();
    const order = t.order("bob", { amount: 1900, hold: true });
    order.capture(1200);
    await t.send();
    expect([t.payments, await t.states()]).toMatchObject([[{ amount: 1200 }], ["paid done"]]);
    const refund = t.refund(order, 700);
    await t.send();
    expect((await t.runs()).slice(1)).toMatchObject([{ object_id: refund.id, state: "done" }]);
  });

  test.each([onMoneyBack, onRefund])("from a cash balance is skipped by %o", async (on) => {
    const t = await shop({ handlers: ({ back }) => ({ back: on(back) }) });
    t.refundCashBalance("cus_1", 300);
    await t.send();
    expect(await t.states()).toEqual(["back skipped"]);
  });

  test.each([onMoneyBack, onRefund])("of a charge that Stripe cannot find is a problem for %o", async (on) => {
    const t = await shop({ handlers: ({ back }) => ({ back: on(back) }), retry: { maxAttempts: 1 } });
    t.stripe.create("refund", { amount: 300, currency: "usd", status: "succeeded", charge: "ch_unknown" });
    await t.send();
    expect(await t.states()).not.toContain("back skipped");
    expect(await t.problems()).not.toEqual([]);
  });

  test("finds an order that has an invoice", async () => {
    const t = await shop();
    const order = t.order("ann", { invoice: true, customer: "cus_1" });
    await t.send();
    t.refund(order, 2100);
    t.creditNote(order, 2100);
    await t.send();
    expect(t.movements).toMatchObject([{ payment: order.id }, { payment: order.id, share: 1, userId: "ann" }]);
  });

  test("from the first part of an invoice follows the payment", async () => {
    const t = await shop();
    const invoice = t.invoice("cus_1", 1000, { open: true });
    t.refund(invoice.payPart(400), 400);
    await t.send();
    expect(await t.states()).toEqual([]);
    invoice.pay();
    await t.send();
    expect([await t.states(), t.movements]).toMatchObject([["paid done", "back done"], [{ share: 0.4 }]]);
  });

  test("waits for the movement before it, and starts a payment whose events never come", async () => {
    let broken = true;
    const t = await shop({
      handlers: ({ paid, back }) => ({
        paid: onPayment(paid),
        back: onMoneyBack((context) => (broken && context.amount === 1 ? context.giveUp("Not now.") : back(context))),
      }),
    });
    const order = t.silently.order("ann");
    t.silently.refund(order, 1);
    t.refund(order, 2);
    await t.send();
    expect([t.payments.length, t.amounts()]).toEqual([1, []]);
    broken = false;
    await t.retry();
    expect(t.amounts()).toEqual([1, 2]);
  });

  test.each([
    ["refund", onRefund, (t, first) => t.refund(first).fail],
    ["dispute", onDisputeLost, (t, first) => ((one) => (one.lose(), one.win))(t.dispute(first))],
  ])("and comes again is a problem if only an older handler has had the %s", async (_, on, goBack) => {
    const { t, first, after } = await paidSignUp({ handlers: () => ({ back: on(nothing) }) });
    const comeAgain = goBack(t, first);
    await t.send();
    await after(comeAgain);
    expect(await t.problems()).toEqual([expect.stringContaining("has been reversed")]);
    await t.inbox.dismiss((await t.runs())[0].object_id, { reason: "Given back." });
    expect(await t.problems()).toEqual([]);
  });
});

describe("an order that is stuck, and is refunded in full", () => {
  async function stuckOrder(options, before = ({ giveUp }) => giveUp("Out of stock.")) {
    const t = await shop(options);
    t.before = before;
    const order = t.order("ann", { invoice: true, customer: "cus_1" });
    await t.send();
    t.before = nothing;
    return { t, order };
  }

  test.each([true, false])("does not ship when it is retried (the refund's event came: %s)", async (came) => {
    const { t, order } = await stuckOrder();
    (came ? t : t.silently).refund(order);
    await t.send();
    await t.retry();
    expect([t.payments, t.movements, await t.states()]).toEqual([[], [], ["paid skipped", "back skipped"]]);
  });

  test("goes on if a step had begun, and is then taken back", async () => {
    const { t, order } = await stuckOrder({}, ({ step }) => step("call", () => Promise.reject(new Error("Timeout."))));
    t.refund(order);
    await t.send();
    await t.retry();
    expect([t.payments.length, t.amounts()]).toEqual([1, [4200]]);
  });

  test.each([
    ["with onMoneyBack", undefined, [4200, -4200]],
    ["without it", ({ paid }) => ({ paid: onPayment(paid) }), []],
  ])("is a question if the money comes again, also after pruning, %s", async (_, handlers, amounts) => {
    const { t, order } = await stuckOrder({ handlers, retentionDays: 4 });
    const refund = t.refund(order);
    await t.send();
    await t.retry();
    await moveClock(10 * DAY);
    await prune(t.services.db, new Date());
    refund.fail();
    await t.send();
    expect([t.payments, await t.problems()]).toEqual([
      [],
      expect.arrayContaining([expect.stringContaining("come again")]),
    ]);
    await t.retry();
    expect([t.payments.length, t.amounts(), await t.problems()]).toEqual([1, amounts, []]);
  });

  test("still reaches the older handlers", async () => {
    const { t, order } = await stuckOrder({
      handlers: ({ paid }) => ({ paid: onCheckoutPaid(paid), back: onRefund(nothing) }),
    });
    t.refund(order);
    await t.send();
    await t.retry();
    expect(await t.states()).toEqual(["paid done", "back done"]);
  });
});

describe("a payment that is handled after its refund", () => {
  test.each([true, false])(
    "by a backfill ends with the right balance (history ignored: %s)",
    async (ignoresHistory) => {
      const t = Object.assign(await shop(), { ignoresHistory });
      const { first } = t.ago(DAY, () => t.silently.subscribe("ann", { price: t.price() }));
      t.ago(HOUR, () => t.silently.refund(first, 225));
      t.refund(first, 225);
      await t.send();
      expect([t.payments, t.movements.every(({ history }) => history)]).toEqual([[], true]);
      await t.backfill("invoice", ["paid"]);
      expect([t.balance(), t.amounts().reduce((a, b) => a + b), await t.problems()]).toEqual([50, 450, []]);
      expect(new Set(t.movements.map(({ id }) => id)).size).toBe(t.movements.length);
    },
  );

  test("by a replay ends with the right balance", async () => {
    const t = await shop();
    const { first } = t.subscribe("ann", { price: t.price() });
    await t.send();
    t.refund(first, 450);
    await t.send();
    await doReplay(t.services, {
      handler: "paid",
      since: new Date(0),
      until: new Date(Date.now() + DAY),
      redo: ["grant"],
    });
    await t.inbox.drain();
    expect([t.payments.length, t.balance(), t.amounts()]).toEqual([2, 50, [450, 0]]);
  });
});

describe("an older handler", () => {
  const older = { session: onCheckoutPaid, invoice: onInvoicePaid, intent: onPaymentSucceeded };
  const cases = Object.keys(older).flatMap((kind) =>
    ["old", "new"].flatMap((name) => [true, false].map((ends) => [kind, name, ends])),
  );

  test.each(cases)(
    "for a %s that becomes onPayment under the %s name repeats nothing (done: %s)",
    async (kind, name, ends) => {
      const t = await shop({ handlers: ({ paid }) => ({ old: older[kind](paid) }) });
      if (!ends) t.before = ({ retryLater }) => retryLater(10 * MINUTE);
      const all = [
        t.subscribe("ann", { price: t.price() }).first,
        t.order("bob", { invoice: true, customer: "cus_2" }),
        t.elements({ metadata: { user: "cat" } }),
      ];
      await t.send();
      await t.inbox.stop();
      await moveClock(MINUTE);

      const options = name === "new" ? { formerly: ["old"] } : {};
      const next = await shop(
        { schema: t.schema, handlers: ({ paid }) => ({ [name]: onPayment(paid, options) }) },
        t.stripe,
      );
      for (const one of ["checkout.session", "invoice", "payment_intent"]) await next.backfill(one, [name]);
      await moveClock(HOUR);
      await next.retry();
      expect([...t.payments, ...next.payments].map(({ id }) => id).sort()).toEqual(all.map(({ id }) => id).sort());
      expect(await next.problems()).toEqual([]);
    },
  );

  test("works with a key that cannot read the whole payment, and says so if it asks for it", async () => {
    const handlers = () => ({
      plain: onInvoicePaid(({ invoice }) => invoice.id),
      whole: onInvoicePaid(({ payment }) => payment),
    });
    const t = await shop({ handlers });
    t.stripe.intercept = ({ path }) => /prices|payment_intents|invoice_payments/.test(path) && { status: 403 };
    t.subscribe("ann", { price: t.price() });
    await t.send();
    expect(await t.runs()).toMatchObject([
      { state: "done" },
      { state: "dead", last_error: expect.stringContaining("cannot be read") },
    ]);
  });
});
