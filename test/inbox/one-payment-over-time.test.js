import { describe, expect, test } from "vitest";
import { on, onCheckoutPaid, onDisputeLost, onInvoicePaid, onMoneyBack, onPayment, onRefund } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause } from "../../src/operate/pause.js";
import { planReplay } from "../../src/operate/replay.js";
import { backfill } from "../../src/walks/backfill.js";
import { HOUR, MINUTE, moveClock } from "../support/clock.js";
import { nothing, replay, versions } from "../support/versions.js";

/** An application that books what comes in and what goes back. `fails` makes its payment handlers throw. */
function books() {
  const app = { booked: [], fails: null };
  const book = (amountOf) => async (context) => {
    const amount = amountOf(context);
    if (app.fails === "early" && context.cause === undefined) context.giveUp("The shop is closed.");
    if (context.history) return;
    await context.step("book", () => {
      if (app.fails === "in its step" && context.cause === undefined) throw new Error("The warehouse is closed.");
      app.booked.push(amount);
    });
  };
  const [give, take] = [book(({ payment }) => payment.total), book(({ amount }) => -amount)];
  const takeObject = book(({ refund, dispute }) => -(refund ?? dispute).amount);
  return Object.assign(app, {
    whole: { give: onPayment(give), take: onMoneyBack(take) },
    checkout: onCheckoutPaid(give),
    invoice: onInvoicePaid(give),
    refund: onRefund(takeObject),
    dispute: onDisputeLost(takeObject),
  });
}

async function shop(...handlerSets) {
  const v = await versions(...handlerSets);
  const [first] = v.all;
  const lost = new Set();
  return {
    ...v,
    lost,
    m: v.stripe.merchant({ raises: (type) => !lost.has(type) && !lost.has("*") }),
    /** Works until nothing is left, also of what looks again by itself. */
    async settle(...inOrder) {
      await v.sendTo(inOrder[0]);
      for (let round = 0; round < 3; round++) {
        for (const { inbox } of inOrder) await inbox.drain();
        await moveClock(MINUTE);
      }
    },
    unfinished: async () =>
      (await first.sql("select handler, state from $s.runs where state not in ('done', 'skipped') order by id"))
        .filter(({ handler }) => !/recovery|reconciliation|pruning/.test(handler))
        .map(({ handler, state }) => `${handler} ${state}`),
  };
}

describe("onRefund or onDisputeLost becomes onMoneyBack under its name", () => {
  async function refunded() {
    const app = books();
    const older = { ...app.whole, take: app.refund };
    const t = await shop(older);
    const [old] = t.all;
    const order = t.m.order("ann", { amount: 1000 });
    await t.settle(old);
    const refund = t.m.refund(order, 300);
    await t.settle(old);
    return { ...t, app, old, order, refund };
  }

  test.each([
    ["old", "new"],
    ["old", "old"],
    ["new", "old"],
  ])("a failed refund is given back once, if %s code receives it and %s code works first", async (receiver, worker) => {
    const t = await refunded();
    const code = { old: t.old, new: await t.deploy(t.app.whole) };
    t.refund.fail();
    await t.sendTo(code[receiver]);
    await t.settle(code[worker]);
    await t.settle(code.new);
    expect(t.app.booked).toEqual([1000, -300, 300]);
    expect(await t.unfinished()).toEqual([]);
  });

  test("what a person has given back by hand is not given again", async () => {
    const t = await refunded();
    t.refund.fail();
    await t.settle(t.old);
    expect(await t.old.inbox.dismiss(t.refund.id, { reason: "Given back by hand" })).toEqual({ dismissed: 1 });
    const next = await t.deploy(t.app.whole);
    t.m.refund(t.order, 100);
    await t.settle(next);
    expect(t.app.booked).toEqual([1000, -300, -100]);
    expect(await t.unfinished()).toEqual([]);
  });

  test("after a rollback, nobody is told to give back what has been given", async () => {
    const t = await refunded();
    t.refund.fail();
    await t.settle(await t.deploy(t.app.whole));
    t.stripe.update(t.refund.id, { metadata: { seen: "yes" } }, { event: "refund.updated" });
    await t.settle(t.old);
    expect(t.app.booked).toEqual([1000, -300, 300]);
    expect(await t.unfinished()).toEqual([]);
  });

  test("a refund that failed before onRefund had taken it adds up to nothing", async () => {
    const app = books();
    const t = await shop({ ...app.whole, take: app.refund });
    const [old] = t.all;
    app.fails = "early";
    const order = t.m.order("ann", { amount: 1000 });
    const refund = t.m.refund(order, 300);
    await t.settle(old);
    refund.fail();
    await t.settle(old);
    app.fails = null;
    await old.inbox.retry({ dead: true });
    await t.settle(old);
    t.m.refund(order, 100);
    await t.settle(await t.deploy(app.whole));
    expect(app.booked).toEqual([1000, -300, 300, -100]);
  });

  test.each(["old", "new"])("a prevented dispute that %s code receives is left to the new code", async (receiver) => {
    const app = books();
    const t = await shop({ ...app.whole, take: app.dispute }, app.whole);
    const [old, next] = t.all;
    const order = t.m.order("ann", { amount: 1000 });
    await t.settle(old);
    t.m.preventDispute(order);
    await t.sendTo({ old, new: next }[receiver]);
    await t.settle(old);
    await t.settle(next);
    expect(app.booked).toEqual([1000, -1000]);
    expect(await t.unfinished()).toEqual([]);
  });
});

describe("onCheckoutPaid becomes onPayment under its name", () => {
  test("a sign-up is handled once, if old code receives a session that completes late", async () => {
    const app = books();
    const t = await shop({ give: app.checkout }, app.whole);
    const [old, next] = t.all;
    t.lost.add("checkout.session.completed");
    const { session, id, first } = t.m.subscribe("ann");
    t.stripe.update(session, { status: "open", subscription: null, invoice: null }, { event: false });
    await t.settle(next);
    const complete = { status: "complete", subscription: id, invoice: first.id };
    t.stripe.update(session, complete, { event: "checkout.session.completed" });
    await t.sendTo(old);
    await t.settle(next, old);
    expect(app.booked).toEqual([900]);
    expect(await t.unfinished()).toEqual([]);
  });

  test("a sign-up that old code had queued, and that went back in full, asks when its money comes again", async () => {
    const app = books();
    const t = await shop({ give: app.checkout });
    const [old] = t.all;
    app.fails = "early";
    const { first } = t.m.subscribe("ann");
    await t.settle(old);
    const next = await t.deploy(app.whole);
    const refund = t.m.refund(first);
    await t.settle(next);
    app.fails = null;
    await next.inbox.retry({ dead: true });
    await t.settle(next);
    refund.fail();
    await t.settle(next);
    expect(await t.unfinished()).toContain("give dead");
    await next.inbox.retry({ dead: true });
    await t.settle(next);
    expect(app.booked).toEqual([900, -900, 900]);
    expect(await t.unfinished()).toEqual([]);
  });
});

describe("a stuck order that is refunded in full", () => {
  async function stuck() {
    const app = books();
    const t = await shop(app.whole);
    const [code] = t.all;
    app.fails = "early";
    const order = t.m.order("ann", { amount: 1000 });
    await t.settle(code);
    return { ...t, app, code, order };
  }

  test("has nothing taken back when it is dismissed afterwards", async () => {
    const t = await stuck();
    t.m.refund(t.order);
    await t.settle(t.code);
    await t.code.inbox.dismiss(t.order.id, { reason: "Refunded" });
    await t.settle(t.code);
    expect(t.app.booked).toEqual([]);
    expect(await t.unfinished()).toEqual([]);
  });

  test("is taken back if a person had done it by hand before", async () => {
    const t = await stuck();
    await t.code.inbox.dismiss(t.order.id, { reason: "Booked by hand" });
    t.m.refund(t.order);
    await t.settle(t.code);
    expect(t.app.booked).toEqual([-1000]);
  });

  test("is not given twice when the refund fails, and a person finishes it by hand", async () => {
    const t = await stuck();
    const refund = t.m.refund(t.order);
    await t.settle(t.code);
    await t.code.inbox.retry({ dead: true });
    await t.settle(t.code);
    refund.fail();
    await t.settle(t.code);
    t.app.fails = "in its step";
    await t.code.inbox.retry({ dead: true });
    await t.settle(t.code);
    expect(await t.code.inbox.dismiss(t.order.id, { reason: "Booked by hand" })).toEqual({ dismissed: 1 });
    await t.settle(t.code);
    expect(t.app.booked).toEqual([-1000, 1000]);
    expect(await t.unfinished()).toEqual([]);
  });
});

test("an early part's refund follows its invoice, though Stripe fails just after that was recorded", async () => {
  const app = books();
  const t = await shop(app.whole);
  const [code] = t.all;
  const invoice = t.m.invoice(t.stripe.create("customer", {}).id, 1000, { open: true });
  t.m.refund(invoice.payPart(400));
  await t.settle(code);
  invoice.pay();
  t.stripe.intercept = ({ path }) => path.startsWith("/v1/disputes") && { status: 500 };
  await t.sendTo(code);
  await code.inbox.drain();
  t.stripe.intercept = () => {};
  await code.inbox.retry({ dead: true });
  await moveClock(HOUR);
  await t.settle(code);
  expect(app.booked).toEqual([1000, -400]);
});

describe("a payment that has gone back in full before onPayment began", () => {
  test("has its refund asked about, if an older handler has had it", async () => {
    const app = books();
    const t = await shop({ give: app.invoice, mail: onPayment(nothing), take: app.whole.take });
    const [code] = t.all;
    t.m.refund(t.m.subscribe("ann").first);
    await t.settle(code);
    expect(await t.unfinished()).toEqual(["take dead"]);
    await code.inbox.retry({ dead: true });
    await t.settle(code);
    expect([app.booked, await t.unfinished()]).toEqual([[900, -900], []]);
  });

  test("is asked about in a backfill, if its refund has been taken back", async () => {
    const app = books();
    const t = await shop({});
    const order = t.m.order("ann", { amount: 1000 });
    await t.settle(t.all[0]);
    const take = onMoneyBack(({ amount, step }) => step("book", () => amount && app.booked.push(-amount)));
    const code = await t.deploy({ ...app.whole, take });
    t.m.refund(order);
    await t.settle(code);
    for await (const _ of backfill(servicesOf(code.inbox), { kind: "checkout.session", account: null, run: ["give"] }));
    await t.settle(code);
    expect(await t.unfinished()).toEqual(["give dead"]);
    await code.inbox.retry({ dead: true });
    await t.settle(code);
    expect([app.booked, await t.unfinished()]).toEqual([[-1000, 1000], []]);
  });
});

test("onMoneyBack knows which refund a charge.refunded handler has had, when another comes later", async () => {
  const app = books();
  const t = await shop({ give: app.whole.give, older: on("charge.refunded", () => app.booked.push(-100)) });
  const order = t.m.order("ann", { amount: 1000 });
  await t.settle(t.all[0]);
  t.m.refund(order, 100);
  await t.settle(t.all[0]);
  const next = await t.deploy({ ...app.whole, take: { ...app.whole.take, formerly: ["older"] } });
  t.m.refund(order, 200);
  await t.settle(next);
  expect([app.booked, await t.unfinished()]).toEqual([[1000, -100, -200], []]);
});

describe("the other objects of a payment", () => {
  test("are nothing new to a replay", async () => {
    const t = await shop(books().whole);
    const [code] = t.all;
    t.m.subscribe("ann").renew();
    t.m.order("bob", { invoice: true });
    await t.settle(code);
    const { first, again, takenBy } = await planReplay(servicesOf(code.inbox), replay("give"));
    expect({ first, again, takenBy }).toEqual({ first: 0, again: 3, takenBy: {} });
  });

  test("are not settled for sync while its run is dead", async () => {
    const app = books();
    const t = await shop(app.whole);
    app.fails = "early";
    const order = t.m.order("ann", { invoice: true });
    await t.settle(t.all[0]);
    expect(await t.all[0].inbox.sync("invoice", order.invoice)).toMatchObject({ settled: false });
  });

  test("do not take its refund when one was dismissed before it had been read", async () => {
    const paymentsOfRefunds = [];
    const t = await shop({ ...books().whole, take: onMoneyBack(({ payment }) => paymentsOfRefunds.push(payment.id)) });
    const [code] = t.all;
    const invoice = t.m.invoice(t.stripe.create("customer", {}).id, 1000);
    t.stripe.intercept = () => ({ status: 400 });
    await t.settle(code);
    await moveClock(HOUR);
    await t.settle(code);
    t.stripe.intercept = nothing;
    expect(await code.inbox.dismiss(invoice.intent, { reason: "It is the invoice's" })).toEqual({ dismissed: 1 });
    t.m.refund(invoice, 100);
    for (let tries = 0; tries < 2; tries++) {
      await code.inbox.retry({ dead: true });
      await t.settle(code);
    }
    expect(paymentsOfRefunds).toEqual([invoice.id]);
  });
});

test.each(["onMoneyBack", "onDisputeLost"])("a new %s gets a dispute that older code has read", async (sort) => {
  const app = books();
  const take = sort === "onMoneyBack" ? app.whole.take : app.dispute;
  const t = await shop({ give: app.checkout }, { give: app.checkout, take });
  const [old, next] = t.all;
  const order = t.m.order("ann", { amount: 1000 });
  await t.settle(old);
  t.m.dispute(order).lose();
  await t.sendTo(next);
  await t.settle(old);
  await t.settle(next);
  expect(app.booked).toEqual([1000, -1000]);
});

describe("what onMoneyBack passed over before it was renamed", () => {
  test("runs after a backfill of its payment", async () => {
    const app = books();
    const t = await shop({});
    const order = t.m.order("ann", { amount: 1000 });
    await t.settle(t.all[0]);
    const old = await t.deploy(app.whole);
    t.m.refund(order, 300);
    await t.settle(old);
    const next = await t.deploy({ give: app.whole.give, back: { ...app.whole.take, formerly: ["take"] } });
    for await (const _ of backfill(servicesOf(next.inbox), { kind: "checkout.session", account: null, run: ["give"] }));
    await t.settle(next);
    expect([app.booked, await t.unfinished()]).toEqual([[1000, -300], []]);
  });

  test("runs when the money comes again, though both names had a run for it", async () => {
    const app = books();
    const renamed = { give: app.whole.give, back: { ...app.whole.take, formerly: ["take"] } };
    const t = await shop(app.whole, renamed);
    const [old, next] = t.all;
    await pause(servicesOf(old.inbox), "give", true);
    const refund = t.m.refund(t.m.order("ann", { amount: 1000 }));
    await t.settle(old);
    await t.settle(next);
    await t.settle(old);
    await pause(servicesOf(old.inbox), "give", false);
    await t.settle(next);
    refund.fail();
    await t.settle(next);
    await next.inbox.retry({ dead: true });
    await t.settle(next);
    expect([app.booked, await t.unfinished()]).toEqual([[1000, -1000, 1000], []]);
  });
});
