import { describe, expect, test } from "vitest";
import { onChange, onCheckoutPaid, onInvoicePaid, onMoneyBack, onPayment, onRefund } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { dismiss } from "../../src/operate/dismiss.js";
import { erase } from "../../src/operate/erase.js";
import { unhandledPayments } from "../../src/operate/reconcile.js";
import { fakeStripe } from "../../src/testing/index.js";
import { prune } from "../../src/walks/prune.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";

const nothing = () => {};
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const byId = (a, b) => (a.id < b.id ? -1 : 1);

/** `before` acts at Stripe an hour before the handlers are first seen. Each of `t.lines` is `id amount`. */
async function shop({ before, handlers, format, beforeBasil, ...options } = {}, stripe) {
  const lines = [];
  const book = (line) => async (context) => {
    await context.user();
    await t.before(context);
    await context.step("book", () => void lines.push(line(context)));
  };
  const both = {
    paid: onPayment(book(({ payment }) => `${payment.id} ${payment.amount}`)),
    back: onMoneyBack(book(({ id, amount }) => `${id} ${-amount}`)),
  };
  const t = await openWithStripe(
    {
      worker: false,
      handlers: handlers?.(both) ?? both,
      findUser: ({ reference, customerId }) => reference ?? customerId ?? "guest",
      retry: { maxAttempts: 1 },
      readsPerSecond: Infinity,
      ...options,
    },
    stripe ?? { readsPerSecond: Infinity, format },
  );
  const silently = t.stripe.merchant({ raises: () => false, beforeBasil });
  const earlier = before?.(silently);
  if (before) await moveClock(HOUR);
  await t.inbox.drain();
  const page = async (path) =>
    (await t.inbox.dashboard({ authorize: () => true })(new Request(`http://shop.example${path}`))).text();
  return Object.assign(t, t.stripe.merchant({ beforeBasil }), {
    earlier,
    lines,
    silently,
    before: nothing,
    services: servicesOf(t.inbox),
    send: () => t.stripe.deliver(),
    async roundAfter(ms = DAY) {
      await moveClock(ms);
      await lifecycleOf(t.inbox).workOnSchedule(120_000);
    },
    missed: () => t.alerts.filter(({ kind }) => kind === "payment_missed"),
    money: () =>
      t.sql(`select id, payment_id, amount::integer, total::integer, user_id, status, moved_at from $s.money
             order by id`),
    text: async (path) => (await page(path)).replace(/<style[^]*<\/style>|<[^>]+>/g, " ").replace(/\s+/g, " "),
    csv: async (query = "") =>
      (await page(`/payments.csv${query}`))
        .trim()
        .split("\r\n")
        .slice(1)
        .map((line) => line.split(",")),
  });
}

/** `reconcile` has the rows of the view, the Payments page counts the same, and its CSV adds up to the same. */
async function expectAgreement(t, cash) {
  const { payments, totals } = await t.inbox.reconcile();
  const money = await t.money();
  expect(payments.toSorted(byId).map(({ id, cash, status, paidAt }) => [id, cash, status, paidAt])).toEqual(
    money.map(({ id, amount, status, moved_at }) => [id, amount, status, moved_at]),
  );
  expect([
    sum(money.map(({ amount }) => amount)),
    sum(totals.map((total) => total.cash)),
    sum((await t.csv()).map((cells) => Math.round(100 * cells[6]))),
  ]).toEqual([cash, cash, cash]);
  const handled = money.filter(({ status }) => status === "handled").length;
  expect(await t.text("/payments")).toContain(` ${handled} of ${money.length} `);
}

/** One of each sort. It has 9 payments and 4 movements, and 7,400 of cash. */
function busyDay(m) {
  const order = m.order("ann", { invoice: true });
  m.order("bob", { amount: 1900, hold: true }).capture(1200);
  m.order("cat", { hold: true }).release();
  m.order("dan", { amount: 0 });
  const subscription = m.subscribe("eve");
  const renewal = subscription.renew();
  const [own, charge] = [m.elements({ amount: 600 }), m.charge({ amount: 700 })];
  m.invoice(subscription.customer, 9000, { open: true }).payOutside();
  m.invoice(subscription.customer, 9000, { open: true }).payOutside({ record: true });
  m.refund(order, 400);
  m.refund(charge, 200);
  m.dispute(own, 500).lose();
  m.creditNote(renewal, 300);
  return { order, subscription, renewal };
}

describe("the view money", () => {
  test.each([false, true])("has each payment and movement once (before basil: %s)", async (beforeBasil) => {
    const t = await shop({ beforeBasil });
    const { order } = busyDay(t);
    await t.send();
    await expectAgreement(t, 7400);
    const money = await t.money();
    expect(money.map(({ status }) => status)).toEqual(Array(13).fill("handled"));
    expect(money.filter(({ user_id }) => user_id === "ann")).toMatchObject([
      { payment_id: order.id, amount: 4200 },
      { payment_id: order.id, amount: -400 },
    ]);
    expect(await t.text("/payments")).toContain(
      "USD $85.00 and $180.00 not in cash $11.00 and $3.00 not in cash 13 of 13 None",
    );

    await prune(t.services.db, new Date(Date.now() + DAY));
    expect(await t.money()).toEqual(money);
  });

  test("has the worst status among a sign-up's two handlers, and the payments view has both", async () => {
    const handlers = () => ({ a: onCheckoutPaid(({ giveUp }) => giveUp("no")), b: onInvoicePaid(nothing) });
    const t = await shop({ handlers });
    const { first } = t.subscribe("ann");
    await t.send();
    expect(await t.money()).toMatchObject([{ id: first.id, amount: 900, status: "dead" }]);
    expect(await t.sql("select payment_id, status from $s.payments order by handler")).toEqual([
      { payment_id: first.id, status: "dead" },
      { payment_id: first.id, status: "handled" },
    ]);
    await expectAgreement(t, 900);
  });

  test("nets a refund that has failed to 0, and keeps an erased customer's money", async () => {
    const t = await shop();
    const subscription = t.subscribe("ann");
    const order = t.order("ann", { customer: subscription.customer, invoice: true });
    const refund = t.refund(order, 400);
    await t.send();
    refund.fail();
    await t.send();
    await expectAgreement(t, 5100);
    await erase(t.services, subscription.customer, true);
    await expectAgreement(t, 5100);
    expect((await t.money()).map(({ status, user_id }) => [status, user_id])).toEqual(Array(4).fill(["handled", null]));
    await t.roundAfter();
    expect([t.lines.length, t.missed(), (await t.inbox.status()).ok]).toEqual([4, [], true]);
  });

  test("counts what cannot be read yet once, and status keeps money back apart", async () => {
    const t = await shop();
    t.stripe.intercept = () => ({ status: 400 });
    const order = t.order("ann");
    t.subscribe("bob");
    t.refund(order, 400);
    await t.send();
    expect((await t.money()).map(({ amount, status }) => `${amount} ${status}`)).toEqual([
      "4200 dead",
      "900 dead",
      "-400 dead",
    ]);
    expect((await t.inbox.status()).stuckPayments).toEqual([
      { why: "dead", back: false, currency: "usd", count: 2, amount: 5100 },
      { why: "dead", back: true, currency: "usd", count: 1, amount: 400 },
    ]);
  });

  test("has a refund from a cash balance as skipped", async () => {
    const t = await shop();
    t.refundCashBalance("cus_1", 300);
    await t.send();
    expect(await t.money()).toMatchObject([{ payment_id: null, amount: -300, status: "skipped" }]);
    await expectAgreement(t, -300);
  });
});

describe("reconcile", () => {
  test.each([false, true])("reports each missing one once, and repairs it (before basil: %s)", async (beforeBasil) => {
    const t = await shop({ beforeBasil });
    busyDay(t.silently);
    await moveClock(HOUR);
    await expectAgreement(t, 7400);
    expect((await t.money()).map(({ status }) => status)).toEqual(Array(13).fill("missing"));
    expect(await t.inbox.reconcile({ repair: true })).toMatchObject({ ok: true, queued: 13 });
    await t.inbox.drain();
    await expectAgreement(t, 7400);
    expect([t.lines.length, new Set((await t.money()).map(({ status }) => status))]).toEqual([
      13,
      new Set(["handled"]),
    ]);
  });

  test("reports each once that is older than the handlers, and so does the plan of a backfill", async () => {
    const t = await shop({ before: busyDay });
    const { payments, ok } = await t.inbox.reconcile();
    expect([ok, payments.map(({ status }) => status)]).toEqual([true, Array(13).fill("before")]);
    expect(sum(payments.map(({ cash }) => cash))).toBe(7400);
    const kinds = ["checkout.session", "invoice", "payment_intent", "charge"];
    const plan = await unhandledPayments(t.services, { kinds, account: null, run: ["paid"] });
    expect([sum(plan.map(({ count }) => count)), sum(plan.map(({ amount }) => amount))]).toEqual([9, 8500]);
  });

  test("repairs what status reported 40 days ago, and recovers events", async () => {
    const t = await shop();
    const order = t.silently.order("ann");
    await moveClock(HOUR);
    await t.inbox.reconcile();
    await moveClock(40 * DAY);
    expect((await t.inbox.status()).stuckPayments).toMatchObject([{ why: "missing", amount: 4200 }]);
    const late = t.order("bob");
    await moveClock(HOUR);
    expect(await t.inbox.reconcile({ repair: true })).toMatchObject({
      queued: 2,
      recovered: expect.toSatisfy(Boolean),
    });
    await t.inbox.drain();
    expect(t.lines.sort()).toEqual([`${order.id} 4200`, `${late.id} 4200`].sort());
    expect((await t.inbox.status()).stuckPayments).toEqual([]);
  });

  test("never handles a missing payment or reversal that a person has dismissed", async () => {
    const t = await shop();
    const refund = t.refund(t.order("ann"), 400);
    await t.send();
    t.stripe.update(refund.id, { status: "failed" }, { event: false });
    const { first } = t.silently.subscribe("bob");
    await moveClock(HOUR);
    const missing = (await t.inbox.reconcile()).payments.filter(({ status }) => status === "missing");
    expect(missing.map(({ id, cash }) => [id, cash])).toEqual([
      [first.id, 900],
      [`${refund.id}-2`, 400],
    ]);
    for (const { id } of missing) expect(await dismiss(t.services, { id, reason: "By hand." })).toBe(1);
    expect(await t.inbox.reconcile({ repair: true })).toMatchObject({ ok: true, queued: 0 });
    await t.roundAfter();
    expect([t.lines.length, t.missed()]).toEqual([2, []]);
  });

  test("dismisses a sign-up that cannot be read under the id that the view gives it", async () => {
    const t = await shop();
    t.stripe.intercept = () => ({ status: 400 });
    const { first } = t.subscribe("bob");
    await t.send();
    await dismiss(t.services, { id: first.id, reason: "By hand." });
    t.stripe.intercept = nothing;
    await t.roundAfter();
    expect(await t.money()).toMatchObject([{ id: first.id, amount: 900, status: "skipped" }]);
    expect([t.lines, t.missed()]).toEqual([[], []]);
  });

  test.each(["its event", "the round"])("has a debit in the month of its success, told by %s", async (by) => {
    const lastDay = new Date();
    lastDay.setUTCMonth(lastDay.getUTCMonth() + 2, 0);
    await moveClock(lastDay.setUTCHours(12) - Date.now());
    const turn = new Date(lastDay.setUTCHours(24, 0, 0, 0));
    const t = await shop();
    const order = (by === "its event" ? t : t.silently).order("ann", { debit: true });
    await t.send();
    await moveClock(3 * DAY);
    order.succeed();
    const count = async (period) => (await t.inbox.reconcile(period)).payments.length;
    expect(await count({ until: turn })).toBe(0);
    await (by === "its event" ? t.send() : t.roundAfter(MINUTE));
    await moveClock(DAY);
    expect([await count({ until: turn }), await count({ since: turn })]).toEqual([0, 1]);
    expect((await t.csv())[0][0]).toMatch(/-03T/);
    expect((await t.sql("select paid_at from $s.payments"))[0].paid_at.getUTCDate()).toBe(3);
    await expectAgreement(t, 4200);
  });
});

describe("the daily round", () => {
  test.each([false, true])("finds all that raised no event (before basil: %s)", async (beforeBasil) => {
    const t = await shop({ beforeBasil });
    busyDay(t.silently);
    await t.roundAfter();
    expect(t.lines).toHaveLength(13);
    await expectAgreement(t, 7400);
    expect(t.missed()).not.toEqual([]);
    await t.roundAfter();
    expect([t.lines.length, (await t.inbox.status()).reconciliation.count]).toEqual([13, 0]);
  });

  test.each([false, true])("misses nothing where every event came (before basil: %s)", async (beforeBasil) => {
    const t = await shop({ beforeBasil });
    const { subscription } = busyDay(t);
    t.refund(t.invoice(subscription.customer, 900, { open: true }).payPart(400));
    t.preventDispute(t.elements(), { refund: true });
    t.preventDispute(t.elements(), { block: true });
    await t.send();
    await t.roundAfter();
    expect([t.missed(), (await t.inbox.reconcile()).ok]).toEqual([[], true]);
  });

  test("does not call a payment missed whose events are stored, while it waits to be read", async () => {
    const t = await shop({ retry: { delayMs: () => 2 * DAY } });
    t.order("ann");
    t.subscribe("bob");
    t.stripe.intercept = () => ({ status: 500 });
    await t.send();
    t.stripe.intercept = nothing;
    await t.roundAfter();
    expect([t.lines, t.missed(), (await t.inbox.status()).reconciliation.count]).toEqual([[], [], 0]);
    await t.roundAfter(2 * DAY);
    expect([t.lines.length, t.missed()]).toEqual([2, []]);
  });

  test("finds what was unfinished at the first sight, and leaves history alone", async () => {
    const t = await shop({
      before(m) {
        const old = m.elements();
        m.order("old", { debit: true }).succeed();
        m.dispute(m.elements()).lose();
        return {
          order: m.order("ann", { debit: true }),
          own: m.elements({ debit: true }),
          invoice: m.invoice("cus_1", 900, { open: true }),
          refund: m.refund(old, 100, { pending: true }),
          dispute: m.dispute(old, 400),
        };
      },
    });
    const { order, own, invoice, refund, dispute } = t.earlier;
    await moveClock(HOUR);
    for (const act of [order.succeed, own.succeed, invoice.pay, refund.succeed, dispute.lose]) act();
    await t.roundAfter();
    expect(t.lines.sort()).toEqual(
      [`${order.id} 4200`, `${own.id} 500`, `${invoice.id} 900`, `${refund.id} -100`, `${dispute.id} -400`].sort(),
    );
    await t.roundAfter();
    t.stripe.requests.length = 0;
    await t.roundAfter();
    expect(t.stripe.requests.filter(({ path }) => /\/(cs|pi|in|re|dp|du)_/.test(path))).toEqual([]);
  });

  test("lets a thin event bring a refund that was pending at the first sight", async () => {
    const t = await shop({ format: "thin", before: (m) => m.refund(m.elements(), 100, { pending: true }) });
    await moveClock(HOUR);
    t.stripe.update(t.earlier.id, { status: "succeeded" }, { event: "refund.updated" });
    await t.send();
    expect(t.lines).toEqual([`${t.earlier.id} -100`]);
  });

  test("follows an invoice and an abandoned PaymentIntent for weeks", async () => {
    const t = await shop();
    const invoice = t.silently.invoice("cus_1", 900, { open: true });
    const intents = Array.from({ length: 30 }, () => t.silently.elements({ debit: true }));
    await t.roundAfter();
    invoice.markUncollectible();
    await t.roundAfter(50 * DAY);
    invoice.pay();
    for (const intent of intents.slice(10)) intent.succeed();
    await t.roundAfter();
    expect(t.lines).toHaveLength(21);
  });

  test("finds a reversal that raised no event", async () => {
    const t = await shop();
    const refund = t.refund(t.elements(), 100);
    const dispute = t.dispute(t.elements(), 200);
    const note = t.creditNote(t.invoice("cus_1", 900), 300);
    dispute.lose();
    await t.send();
    await t.roundAfter(29 * DAY);
    t.stripe.update(refund.id, { status: "failed" }, { event: false });
    await t.roundAfter(100 * DAY);
    t.stripe.update(dispute.id, { status: "won" }, { event: false });
    t.stripe.update(note.id, { status: "void" }, { event: false });
    await t.roundAfter();
    expect(t.lines.slice(6).sort()).toEqual([`${refund.id}-2 100`, `${dispute.id}-2 200`, `${note.id}-2 300`].sort());
  });

  test("tells a person of a reversal that only onRefund would have needed", async () => {
    const t = await shop({ handlers: () => ({ refunds: onRefund(nothing) }) });
    const refund = t.refund(t.elements(), 100);
    await t.send();
    t.stripe.update(refund.id, { status: "failed" }, { event: false });
    await t.roundAfter();
    expect(await t.sql("select object_id from $s.runs where state = 'dead'")).toEqual([{ object_id: refund.id }]);
  });

  test("reads no more for old invoices, nor one for each renewal", async () => {
    async function readsOfRound(old, renewals) {
      const stripe = await fakeStripe({ readsPerSecond: Infinity });
      const created = stripe.now() - 100 * 86_400;
      const paid = { status: "paid", amount_paid: 900, created, status_transitions: { paid_at: created } };
      for (let n = 0; n < old; n++) stripe.create("invoice", paid, { event: false });
      const t = await shop({}, stripe);
      const subscription = t.subscribe("ann");
      for (let n = 0; n < renewals; n++) subscription.renew();
      await t.send();
      const before = t.reads() - t.reads("events");
      await t.roundAfter();
      await stripe.close();
      return [t.reads() - t.reads("events") - before, t.missed()];
    }
    expect([await readsOfRound(0, 1), await readsOfRound(1000, 20)]).toEqual([
      [14, []],
      [14, []],
    ]);
  });

  test("takes for history what ended while no handler of its kind was there", async () => {
    const t = await shop({ before: (m) => m.elements({ debit: true }) });
    const again = (handlers) => shop({ schema: t.schema, handlers }, t.stripe);
    await (await again(({ back }) => ({ back }))).roundAfter(HOUR);
    await moveClock(10 * DAY);
    t.earlier.succeed();
    await (await again(({ back }) => ({ back }))).roundAfter(HOUR);
    await moveClock(HOUR);
    const back = await again();
    await back.roundAfter();
    expect([back.lines, await back.runs()]).toEqual([[], []]);
  });

  test("gives a handler what ended during a rollback to code without it", async () => {
    const t = await shop({ handlers: ({ paid }) => ({ paid, other: onInvoicePaid(nothing) }) });
    const invoice = t.silently.invoice("cus_1", 900, { open: true });
    await t.roundAfter();
    await t.roundAfter();
    const old = await shop({ schema: t.schema, handlers: () => ({ other: onInvoicePaid(nothing) }) }, t.stripe);
    invoice.pay();
    await old.roundAfter();
    await old.roundAfter();
    await t.roundAfter(HOUR);
    expect(t.lines).toEqual([`${invoice.id} 900`]);
  });
});

test("reconcile with repair refreshes a subscription that has changed without an event", async () => {
  const seen = [];
  const access = onChange("subscription", ({ object }) => void seen.push(object.status));
  const t = await shop({ handlers: () => ({ access }) });
  const { id } = t.stripe.create("subscription", { status: "active" });
  await t.send();
  t.stripe.update(id, { status: "canceled" }, { event: false });
  expect(await t.inbox.reconcile({ repair: true })).toMatchObject({ ok: true, refreshed: 1 });
  await t.inbox.drain();
  expect(seen).toEqual(["active", "canceled"]);
});

test("the daily round finds the reversal of a refund that has no record", async () => {
  const t = await shop({ handlers: () => ({ refunds: onRefund(nothing) }) });
  t.stripe.intercept = ({ path }) => path.includes("/prices") && { status: 403 };
  const refund = t.refund(t.subscribe("ann").first, 100);
  await t.send();
  expect(await t.sql("select status from $s.payments")).toEqual([{ status: "handled" }]);
  t.stripe.update(refund.id, { status: "failed" }, { event: false });
  await t.roundAfter();
  expect(await t.sql("select object_id from $s.runs where state = 'dead'")).toEqual([{ object_id: refund.id }]);
});
