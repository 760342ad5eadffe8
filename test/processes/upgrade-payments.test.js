import { describe, expect, test } from "vitest";
import { DAY, HOUR, moveClock } from "../support/clock.js";
import { installation, TODAY } from "../support/upgrade.js";

/** Each piece of work is one step and one transaction. While `world.stuck` has its id, it stops between the two. */
const work =
  (world, id, { step, transaction }) =>
  async () => {
    await step("call", () => void world.calls.push(id));
    if (world.stuck.has(id)) throw new Error("Not now.");
    await transaction("book", (db) => world.write(db, id));
  };

/** The handlers of 0.2.0. `idOf` gives the id that `onPayment` has for the same payment. */
function older(release, world) {
  const run = (idOf) => (context) => work(world, idOf(context), context)();
  const orderOf = (invoice) => world.orders.get(invoice.id) ?? invoice.id;
  return {
    checkout: () => release.onCheckoutPaid(run(({ session }) => (session.subscription ? session.invoice : session.id))),
    invoice: () => release.onInvoicePaid(run(({ invoice }) => orderOf(invoice))),
    intent: () => release.onPaymentSucceeded(run(({ paymentIntent }) => paymentIntent.id)),
    refund: () => release.onRefund(run(({ refund }) => refund.id)),
    dispute: () => release.onDisputeLost(run(({ dispute }) => dispute.id)),
  };
}

const newer = (release, world, sort, options) =>
  ["refund", "dispute"].includes(sort)
    ? release.onMoneyBack((context) => work(world, context.id, context)(), options)
    : release.onPayment((context) => work(world, context.payment.id, context)(), options);

/** Each makes one thing that the older handler takes, and returns its id. */
const ACTS = {
  checkout: [(m) => m.subscribe("ann").first.id, (m) => m.order("ann", { invoice: true }).id],
  invoice: [
    (m) => m.subscribe("ann").first.id,
    (m, world) => {
      const { id, invoice } = m.order("ann", { invoice: true });
      return (world.orders.set(invoice, id), id);
    },
  ],
  intent: [(m) => m.elements().id],
  refund: [(m, world) => m.refund((world.refunded = m.order("ann")), 100).id],
  dispute: [
    (m, world) => {
      const dispute = m.dispute((world.refunded = m.subscribe("ann").first), 100);
      return (dispute.lose(), dispute.id);
    },
  ],
};

const CHANGES = {
  "the same handler": (release, world, sort) => ({ it: older(release, world)[sort]() }),
  "a new one of its name": (release, world, sort) => ({ it: newer(release, world, sort) }),
  "a new one with formerly": (release, world, sort) => ({ now: newer(release, world, sort, { formerly: ["it"] }) }),
};

const cases = [["0.1.0", "checkout"], ...Object.keys(ACTS).map((sort) => ["0.2.0", sort])];

describe.each(cases)("what %s has handled of the sort %s", (version, sort) => {
  test.each(Object.keys(CHANGES))("is not handled again by %s", async (change) => {
    const t = await installation("postgres", () => ({ retry: { delayMs: () => 2 * HOUR }, retentionDays: 31 }));
    const world = Object.assign(t.world, { stuck: new Set(), orders: new Map() });
    const m = t.stripe.merchant();
    const ids = [];
    const act = () => ACTS[sort].map((one) => ids[ids.push(one(m, world)) - 1]);
    const old = await t.start(version, (release) => ({ handlers: { it: older(release, world)[sort]() } }));
    const send = async ({ inbox }) => (await t.stripe.deliver(), inbox.drain());

    // Pruned, done, half-way through its steps, and not begun.
    await moveClock(HOUR);
    act();
    await send(old);
    await moveClock(32 * DAY);
    await old.cron(60_000);
    expect(await t.sql("select from stripe_inbox.runs where handler = 'it'")).toEqual([]);
    act();
    for (const id of act()) world.stuck.add(id);
    await send(old);
    act();
    await t.stripe.deliver();
    await old.inbox.stop();

    world.stuck.clear();
    await moveClock(3 * HOUR);
    const today = await t.start(TODAY, (release) => ({ handlers: CHANGES[change](release, world, sort) }));
    expect(await t.sql("select id from stripe_inbox.payments where payment_id is null and status = 'handled'")).toEqual(
      [],
    );
    await today.inbox.drain();
    await moveClock(HOUR);
    await today.cron(60_000);
    const since = new Date(Date.now() - 40 * DAY);
    expect(await today.inbox.reconcile({ since, repair: true })).toMatchObject({ ok: true, queued: 0 });

    // A late event for each, and more money back from a payment whose first went back before the upgrade.
    const late = { cs: "checkout.session.completed", in: "invoice.paid", pi: "payment_intent.succeeded" };
    for (const id of [...ids, ...world.orders.keys()])
      t.stripe.update(
        id,
        {},
        { event: late[id.slice(0, 2)] ?? (sort === "refund" ? "refund.created" : "charge.dispute.closed") },
      );
    const takesRefunds = sort === "refund" || (sort === "dispute" && change !== "the same handler");
    if (takesRefunds) ids.push(m.refund(world.refunded, 200).id);
    await send(today);
    await moveClock(DAY);
    await today.cron(60_000);

    ids.sort();
    expect({ calls: world.calls.sort(), effects: await t.effects(), unfinished: await t.unfinished() }).toEqual({
      calls: ids,
      effects: ids,
      unfinished: [],
    });
    expect(t.alerts.filter(({ kind }) => kind === "payment_missed")).toEqual([]);
    const { payments } = await today.inbox.reconcile({ since });
    expect(
      payments
        .filter(({ status }) => status !== "before")
        .map(({ id, paymentId, cash, status }) => `${cash < 0 ? id : paymentId} ${status}`)
        .sort(),
    ).toEqual(ids.map((id) => `${id} handled`));
  });
});

test("backfill runs onPayment and onMoneyBack once on each old payment and movement", async () => {
  const t = await installation("postgres", ({ onPayment, onMoneyBack }, { write }) => ({
    handlers: {
      paid: onPayment(({ payment, transaction }) => transaction("book", (db) => write(db, payment.id))),
      back: onMoneyBack(({ id, transaction }) => transaction("book", (db) => write(db, id))),
    },
  }));
  const m = t.stripe.merchant();
  const order = m.order("ann", { invoice: true });
  const all = [order, m.subscribe("bob").first, m.elements(), m.charge(), m.refund(order, 100)];
  await moveClock(HOUR);
  await (await t.start(TODAY)).inbox.stop();
  const plan = await t.command(TODAY, "backfill", "--run", "paid", "back");
  const counts = plan.match(/(?<=would run on )\d+/g).map(Number);
  expect([counts.reduce((sum, count) => sum + count), await t.effects()]).toEqual([5, []]);
  await t.command(TODAY, "backfill", "--run", "paid", "back", "--yes");
  expect(await t.effects()).toEqual(all.map(({ id }) => id).sort());
});
