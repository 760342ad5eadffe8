import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  on,
  onChange,
  onCheckoutPaid,
  onDisputeLost,
  onInvoicePaid,
  onPaymentSucceeded,
  onRefund,
} from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { erase } from "../../src/operate/erase.js";
import { findEvents } from "../../src/operate/events.sql.js";
import { findSubject } from "../../src/operate/subject.sql.js";
import { backfill } from "../../src/walks/backfill.js";
import { prune } from "../../src/walks/prune.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { retryRuns, setPaused } from "../../src/operate/retry.sql.js";
import { Random } from "../../src/testing/random.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { engine, gate, open, openWithStripe, pool, recordingLogger } from "../support/inbox.js";
import { importRelease } from "../support/releases.js";

const nothing = () => {};
const kinds = (t) => t.alerts.map(({ kind }) => kind);
const states = async (t) => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`);
const everything = (handler, more) => ({
  handler,
  since: new Date(0),
  until: new Date(Date.now() + DAY),
  redo: [],
  ...more,
});

/** A ledger with all five payment handlers. Each line is `user purchase amount`. */
async function shop(options, fake) {
  const clock = { offset: 0 };
  const lines = [];
  const book = (purchaseOf, amountOf) => async (context) => {
    const line = `${await context.user()} ${purchaseOf(context).id} ${amountOf(context)}`;
    await context.step("book", () => void lines.push(line));
  };
  const order = book(
    ({ session }) => session,
    ({ session }) => session.amount_total,
  );
  const handlers = {
    orders: onCheckoutPaid((context) => context.session.mode === "payment" && order(context)),
    invoices: onInvoicePaid(
      book(
        ({ invoice }) => invoice,
        ({ invoice }) => invoice.amount_paid,
      ),
    ),
    elements: onPaymentSucceeded(
      book(
        ({ paymentIntent }) => paymentIntent,
        ({ paymentIntent }) => paymentIntent.amount,
      ),
    ),
    refunds: onRefund(
      book(
        ({ purchase }) => purchase,
        ({ refund }) => -refund.amount,
      ),
    ),
    disputes: onDisputeLost(
      book(
        ({ purchase }) => purchase,
        ({ dispute }) => -dispute.amount,
      ),
    ),
    ...options?.handlers,
  };
  const all = {
    worker: false,
    findUser: ({ reference, metadata }) => reference ?? metadata.user,
    ...options,
    handlers,
  };
  const t = await openWithStripe(all, { now: () => Date.now() + clock.offset, readsPerSecond: Infinity, ...fake });
  await t.inbox.start();
  const ago = (ms, act) => {
    clock.offset = -ms;
    const result = act();
    clock.offset = 0;
    return result;
  };
  async function scheduleAfter(ms) {
    await moveClock(ms);
    await lifecycleOf(t.inbox).workOnSchedule();
  }
  return {
    ...t,
    lines,
    ago,
    scheduleAfter,
    ...business(t.stripe),
    silently: business(t.stripe, { raises: () => false }),
  };
}

/** A shop whose orders 0.1.0 has handled for `ms`, until the upgrade just now. */
async function shopUpgradedAfter(ms) {
  const old = await importRelease("0.1.0");
  const { schema, stripe } = await openWithStripe();
  const handlers = { orders: old.onCheckoutPaid(nothing) };
  const options = { ...stripe.options, mode: "test", worker: false, logger: recordingLogger() };
  const inbox = old.createInbox({ ...options, database: pool, schema, handlers });
  await inbox.start();
  await inbox.stop();
  await moveClock(ms);
  return shop({ schema });
}

test.each(engine === "postgres" ? [1, 2, 3, 4, 5, 6] : [1])(
  "every balance ends right, and no refund precedes its purchase, in random history %i",
  async (seed) => {
    const random = new Random(seed);
    const t = await shop({}, { seed, format: ["snapshot", "thin", "both"][seed % 3] });
    await moveClock(DAY);
    const acts = business(t.stripe, { raises: () => !random.chance(0.15) });
    const pick = (list) => list[Math.floor(random.next() * list.length)];
    const [expected, bought, subscriptions, later] = [[], [], [], []];
    const paid = (user, payment) => (
      expected.push(`${user} ${payment.id} ${payment.amount}`),
      bought.push({ user, payment })
    );
    const moves = [
      (user) => {
        const { subscription, invoice, complete } = acts.signUp(user, "cus_shared");
        later.push(() => (complete(), paid(user, invoice), subscriptions.push({ user, subscription })));
      },
      (user) => paid(user, acts.order(user, { customer: pick([null, `cus_${user}`]) })),
      (user) => {
        const order = acts.order(user, { later: true });
        later.push(() => (order.capture(), paid(user, order)));
      },
      (user) => paid(user, acts.charge({ customer: `cus_${user}`, metadata: { user } })),
      (_, { user, subscription } = pick(subscriptions) ?? {}) => user && paid(user, acts.bill(subscription, 900)),
      (_, { user, payment } = pick(bought) ?? {}) =>
        user && (acts.refund(payment, 100), expected.push(`${user} ${payment.id} -100`)),
      (_, { user, payment } = pick(bought) ?? {}) => {
        const [dispute, lost] = [user && acts.dispute(payment, 50), random.chance(0.7)];
        if (dispute)
          later.push(() => (dispute.close(lost ? "lost" : "won"), lost && expected.push(`${user} ${payment.id} -50`)));
      },
    ];
    for (let n = 0; n < 20; n++) {
      t.ago(600_000, () => {
        if (random.chance(0.5)) later.shift()?.();
        pick(moves)(pick(["ann", "bob", "cy"]));
      });
      if (random.chance(0.25)) await t.stripe.deliver({ reorder: true, duplicate: 0.2, twin: 0.2, drop: 0.3 });
    }
    t.ago(600_000, () => later.forEach((act) => act()));
    await t.stripe.deliver({ reorder: true, drop: 0.3 });
    await t.scheduleAfter(DAY);
    await moveClock(HOUR);
    await t.stripe.retry();

    expect(t.lines.toSorted()).toEqual(expected.toSorted());
    for (const [index, line] of t.lines.entries()) {
      const [, purchase, amount] = line.split(" ");
      if (amount < 0)
        expect(t.lines.slice(0, index).find((earlier) => earlier.includes(purchase))).not.toMatch(/ -|^$/);
    }
    const { ok, payments } = await t.inbox.reconcile();
    expect([ok, new Set(payments.map(({ status }) => status))]).toEqual([true, new Set(["handled"])]);
  },
);

describe("a payment", () => {
  test.each(["snapshot", "thin"])("that is captured later is one order (%s)", async (format) => {
    const t = await shop({}, { format });
    const order = t.order("ann", { later: true });
    await t.stripe.deliver();
    expect(t.lines).toEqual([]);
    order.capture();
    await t.stripe.deliver();
    expect(t.lines).toEqual([`ann ${order.id} 4200`]);
  });

  test("from before its handler is not handled when its object changes", async () => {
    const t = await shop();
    const { invoice, complete } = t.ago(DAY, () => t.silently.signUp("ann", "cus_1"));
    complete();
    const refund = t.ago(DAY, () => t.silently.refund(invoice, 100));
    for (const id of [invoice.id, refund.id]) t.stripe.update(id, { description: "new" });
    await t.stripe.deliver();
    expect(t.lines).toEqual([]);
    t.refund(invoice, 200);
    await t.stripe.deliver();
    expect(t.lines).toEqual([`ann ${invoice.id} -200`]);
  });

  test("costs the reads that the docs give", async () => {
    const t = await shop({
      findUser: undefined,
      handlers: { elements: on("a.b", nothing), access: onChange("subscription", ({ user }) => user()) },
    });
    await t.inbox.drain();
    const cost = async (act) => {
      const [before, result] = [t.reads(), act()];
      await t.stripe.deliver();
      return [t.reads() - before, result];
    };
    const [signUp, { subscription }] = await cost(() => ((one) => (one.complete(), one))(t.signUp("ann", "cus_1")));
    const [renewal, invoice] = await cost(
      () => (t.stripe.update(subscription.id, { n: 1 }), t.bill(subscription, 900)),
    );
    const [order, bought] = await cost(() => t.order("ann", { customer: "cus_1" }));
    const [[refund], [invoiceRefund]] = [await cost(() => t.refund(bought, 1)), await cost(() => t.refund(invoice, 1))];
    // The events of a sign-up or an order race, which can cost more.
    expect([signUp <= 12, order <= 4, invoiceRefund <= 7]).toEqual([true, true, true]);
    expect({ renewal, refund }).toEqual({ renewal: 3, refund: 4 });
  });
});

describe("a refund", () => {
  test("waits while its purchase's run is dead, and follows once that is done", async () => {
    let broken = true;
    const t = await shop({ handlers: { stock: onCheckoutPaid(({ giveUp }) => broken && giveUp("no")) } });
    const order = t.silently.order("ann");
    t.refund(order, 100);
    await t.stripe.deliver();
    expect((await t.runs())[0]).toMatchObject({
      handler: "refunds",
      state: "pending",
      attempts: 0,
      waits_for: "purchase",
    });
    broken = false;
    await retryRuns(servicesOf(t.inbox).db, { deadOnly: true });
    await t.inbox.drain();
    expect(t.lines).toEqual([`ann ${order.id} 4200`, `ann ${order.id} -100`]);
  });

  test("is skipped if it fails while its run waits", async () => {
    const t = await shop();
    await setPaused(servicesOf(t.inbox).db, "refunds", true);
    const { id } = t.refund(t.order("ann"), 100);
    await t.stripe.deliver();
    t.stripe.update(id, { status: "failed" });
    await t.stripe.deliver();
    await setPaused(servicesOf(t.inbox).db, "refunds", false);
    await t.inbox.drain();
    expect(await states(t)).toContain("refunds skipped");
  });

  test("of an order that 0.1.0 missed waits until a person has said what to do with that", async () => {
    const t = await shopUpgradedAfter(9 * DAY);
    await moveClock(DAY);
    const order = t.ago(2 * DAY, () => t.silently.order("ann"));
    t.refund(order, 100);
    await t.stripe.deliver();
    expect([t.lines, await states(t)]).toEqual([[], ["refunds pending", "orders dead"]]);
    await t.inbox.dismiss(order.id, { reason: "Sent by hand" });
    await t.inbox.drain();
    expect(t.lines).toEqual([`ann ${order.id} -100`]);
  });

  test("of an order from before its handler is handled, and a person is told if the order is handled later", async () => {
    const t = await shop();
    const order = t.ago(400 * DAY, () => t.silently.order("ann"));
    const refund = t.refund(order, 100);
    await t.stripe.deliver();
    for await (const _ of backfill(servicesOf(t.inbox), { kind: "checkout.session", account: null, run: ["orders"] }));
    await t.inbox.drain();
    expect(t.alerts).toMatchObject([{ kind: "refunded_first", message: expect.stringContaining(refund.id) }]);
  });

  test("has the right purchase after a reconciliation that failed halfway", async () => {
    const t = await shop();
    const {
      intent,
      charge,
      id: invoice,
    } = t.silently.bill({ id: "sub_1", customer: "cus_1", metadata: { user: "ann" } }, 900, "manual");
    const { id } = t.silently.order("ann", { payment_intent: intent, invoice });
    for (let n = 0; n < 12; n++) t.silently.charge({});
    t.stripe.intercept = ({ path }) =>
      /sessions.*status=complete/.test(path) && !path.includes("expand") && { status: 500 };
    await expect(t.inbox.reconcile({ until: new Date(Date.now() + 5000) })).rejects.toThrow("unknown error");
    t.stripe.intercept = nothing;
    t.refund({ intent, charge }, 100);
    await t.stripe.deliver();
    expect(t.lines).toContain(`ann ${id} -100`);
  });

  test("runs when it has succeeded, and has the charge for a purchase where there is nothing else", async () => {
    const t = await shop();
    const charge = t.stripe.create("charge", { metadata: { user: "ann" } }).id;
    const { id } = t.refund({ charge }, 100, "pending");
    await t.stripe.deliver();
    expect(t.lines).toEqual([]);
    t.stripe.update(id, { status: "succeeded" });
    await t.stripe.deliver();
    expect(t.lines).toEqual([`ann ${charge} -100`]);
  });

  test.each(["snapshot", "thin"])("that fails after all takes its charge's copy back (%s)", async (format) => {
    const t = await shop({ mirror: ["charge"] }, { format });
    const order = t.order("ann");
    const { id } = t.refund(order, 4200);
    t.stripe.update(order.charge, { refunded: true }, { event: "charge.refunded" });
    await t.stripe.deliver();
    t.stripe.update(order.charge, { refunded: false }, { event: false });
    t.stripe.update(id, { status: "failed" }, { event: "refund.failed" });
    await t.stripe.deliver();
    expect((await t.inbox.objects.get("charge", order.charge)).refunded).toBe(false);
  });
});

test.each([
  ["its stored charge", () => true],
  ["Stripe", (type) => type !== "charge.succeeded"],
])("a dispute goes into its payment's lane, and belongs to the customer that %s names", async (_, raises) => {
  const seen = [];
  const status = on(["charge.succeeded", "payment_intent.created", "charge.dispute.created"], async ({ event }) => {
    await sleep(event.type === "charge.dispute.created" ? 0 : 300);
    seen.push(event.type);
  });
  const t = await openWithStripe({ handlers: { status }, mirror: ["dispute"], worker: false });
  const acts = business(t.stripe, { raises: (type) => raises(type) && type !== "payment_intent.succeeded" });
  t.stripe.create("payment_intent", { customer: "cus_1" });
  const { id } = acts.dispute(acts.charge({ customer: "cus_1" }), 500);
  await t.stripe.deliver();
  expect(seen.at(-1)).toBe("charge.dispute.created");
  expect(await t.inbox.objects.list("dispute", { customer: "cus_1" })).toMatchObject([{ id }]);
  expect(await t.sql("select distinct customer_id from $s.events")).toEqual([{ customer_id: "cus_1" }]);
  expect(new Set(await t.attempts())).toEqual(new Set(["done"]));
});

describe("user()", () => {
  const granting = (granted) => ({
    credits: onInvoicePaid(({ invoice, user, transaction }) =>
      transaction({ once: `credits:${invoice.id}` }, async () => void granted.push(`credits ${await user()}`)),
    ),
    access: onChange("subscription", async ({ user }) => void granted.push(`access ${await user()}`)),
  });

  test("waits for the Checkout Session that names the user, and spends no attempt and no once key", async () => {
    const granted = [];
    const t = await openWithStripe({ handlers: granting(granted), retry: { maxAttempts: 1 } });
    const { complete } = business(t.stripe).signUp("ann", "cus_1");
    await t.stripe.deliver();
    expect(await t.runs()).toMatchObject(Array(2).fill({ state: "pending", attempts: 0, waits_for: "user" }));
    complete();
    await t.stripe.deliver();
    expect([granted.sort(), t.alerts]).toEqual([["access ann", "credits ann"], []]);
    expect(await t.runs()).toMatchObject(Array(2).fill({ state: "done", attempts: 1, user_id: "ann" }));
  });

  test("does not fall back on the customer while their Checkout Session is still open", async () => {
    const granted = [];
    const t = await openWithStripe({ handlers: granting(granted), findUser: ({ reference }) => reference ?? "team_a" });
    const { session, complete } = business(t.stripe).signUp("team_b", "cus_1");
    t.stripe.update(session, { customer: "cus_1" }, { event: false });
    await t.stripe.deliver();
    complete();
    await t.stripe.deliver();
    expect(granted.sort()).toEqual(["access team_b", "credits team_b"]);
  });

  test("rolls back a transaction whose callback caught the wait", async () => {
    const credits = onInvoicePaid(({ invoice, user, transaction }) =>
      transaction({ once: invoice.id }, async (db) => t.write(db, await user().catch(() => "nobody"))),
    );
    const t = await openWithStripe({ handlers: { credits } });
    const { complete } = business(t.stripe).signUp("ann", "cus_1");
    await t.stripe.deliver();
    complete();
    await t.stripe.deliver();
    expect(await t.effects()).toEqual(["ann"]);
  });

  test("gives each of a customer's subscriptions its own reference, and asks Stripe once", async () => {
    const granted = [];
    const t = await openWithStripe({ handlers: { credits: granting(granted).credits } });
    const acts = business(t.stripe);
    const [a] = ["team_a", "team_b"].map((team) => acts.signUp(team, "cus_1")).filter(({ complete }) => complete());
    await t.stripe.deliver();
    acts.bill(a.subscription, 900);
    acts.bill(t.stripe.create("subscription", { customer: "cus_1", created: 1 }), 900);
    await t.stripe.deliver();
    expect(granted.sort()).toEqual(["credits team_a", "credits team_a", "credits team_b"]);
    expect(t.reads(`subscription=${a.subscription.id}`)).toBe(1);
  });

  test("is woken when another of the customer's runs finishes", async () => {
    const [users, granted, held] = [new Map(), [], gate()];
    const link = on(
      "customer.updated",
      ({ event }) => held.pass().then(() => void users.set(event.data.object.id, 7)),
      { lane: false },
    );
    const t = await openWithStripe({
      findUser: ({ customerId }) => users.get(customerId),
      handlers: { link, access: granting(granted).access },
    });
    t.stripe.afterDelivery = nothing;
    t.stripe.create("customer", { id: "cus_1" }, { event: false });
    t.stripe.create("subscription", { customer: "cus_1", status: "active" });
    await t.stripe.deliver();
    await t.inbox.drain();
    // After so long a wait, the run looks again by itself only once an hour.
    await moveClock(HOUR);
    t.stripe.update("cus_1", {});
    await t.stripe.deliver();
    await held.reached;
    const waitingLong = "select from $s.runs where waits_for = 'user' and due_at > now() + interval '30 minutes'";
    await expect.poll(() => t.sql(waitingLong)).toHaveLength(1);
    held.open();
    await t.inbox.drain();
    expect(granted).toEqual(["access 7"]);
  });

  test("alerts after 15 minutes, is dead after three days, and can be retried", async () => {
    let found = null;
    const t = await open({
      findUser: () => found,
      handlers: { it: on("*", ({ user }) => user().catch(nothing)) },
      worker: false,
    });
    await t.handle(snapshot());
    for (const [later, alerts] of [
      [14 * MINUTE, []],
      [2 * MINUTE, ["user_unknown"]],
      [3 * DAY, ["user_unknown", "handler_failed", "run_dead"]],
    ]) {
      await moveClock(later);
      await lifecycleOf(t.inbox).workOnSchedule();
      expect(kinds(t)).toEqual(alerts);
    }
    found = "ann";
    await retryRuns(servicesOf(t.inbox).db, { deadOnly: true });
    await t.inbox.drain();
    expect([await states(t), await t.attempts()]).toEqual([["it done"], ["waiting", "failed", "done"]]);
  });

  test("gives findUser the object's metadata over its purchase's, and the email; false skips", async () => {
    const asked = [];
    const t = await openWithStripe({
      findUser: (clues) => (asked.push(clues), false),
      handlers: { it: onRefund(({ user }) => user()) },
    });
    t.stripe.create("customer", { id: "cus_1", email: "Ann@Example.com" });
    const acts = business(t.stripe);
    const { invoice, complete } = acts.signUp("ann", "cus_1", 900, { plan: "pro", note: "subscription's" });
    complete();
    t.stripe.update(acts.refund(invoice, 100).id, { metadata: { note: "refund's" } }, { event: false });
    await t.stripe.deliver();
    expect(asked).toEqual([
      {
        customerId: "cus_1",
        reference: "ann",
        metadata: { plan: "pro", note: "refund's" },
        email: "ann@example.com",
        account: null,
        prices: [],
        products: [],
      },
    ]);
    expect(await states(t)).toEqual(["it skipped"]);
  });

  test.each(["cus_1", null])("is found by search, and erased with the customer %s", async (customer) => {
    const t = await shop();
    const services = servicesOf(t.inbox);
    t.refund(t.order("user 42", { customer }), 100);
    await t.stripe.deliver();
    const events = await findEvents(services.db, { subject: await findSubject(services.db, "user 42"), limit: 10 });
    expect(events.map(({ type }) => type)).toEqual(
      expect.arrayContaining(["checkout.session.completed", "refund.created"]),
    );
    await erase(services, customer ?? "user 42", true);
    for (const { tablename } of await t.sql("select tablename from pg_tables where schemaname = $1", [t.schema]))
      expect(JSON.stringify(await t.sql(`select * from $s.${tablename}`)), tablename).not.toMatch(/user 42|cus_1/);
    expect(new Set((await t.inbox.reconcile()).payments.map(({ status }) => status))).toEqual(new Set(["handled"]));
  });
});

describe("accounts", () => {
  test("keeps a connected account's order from a handler that has not chosen, and alerts once", async () => {
    const handlers = Object.fromEntries(
      [undefined, "own", "connected", "all"].map((accounts) => [
        accounts ?? "orders",
        onCheckoutPaid(nothing, { accounts }),
      ]),
    );
    const t = await openWithStripe({ handlers });
    const acts = business(t.stripe, { account: "acct_1" });
    const [{ id }] = [acts.order("ann"), acts.order("bob")];
    await t.stripe.deliver();
    await t.inbox.sync("checkout.session", id, { account: "acct_1" });
    expect((await states(t)).sort()).toEqual(["all done", "all done", "connected done", "connected done"]);
    expect(t.alerts).toMatchObject([
      { kind: "connected_event_ignored", handler: "orders", message: expect.stringMatching(/accounts: .*replay/) },
    ]);

    const chosen = await open({
      ...t.stripe.options,
      schema: t.schema,
      handlers: { ...handlers, orders: handlers.all },
    });
    await doReplay(servicesOf(chosen.inbox), everything("orders"));
    await chosen.inbox.drain();
    expect((await states(t)).filter((state) => state === "orders done")).toHaveLength(2);
  });

  test("takes an organisation's members for its own, and sweeps and reconciles them", async () => {
    const first = await openWithStripe();
    first.stripe.options.apiKey = "sk_org_test_1";
    const t = await openWithStripe({ handlers: { orders: onCheckoutPaid(nothing) }, worker: false }, first.stripe);
    for (const account of ["acct_member", "acct_member/acct_connected"]) business(t.stripe, { account }).order("ann");
    await t.stripe.deliver();
    business(t.stripe, { account: "acct_member" }).order("bob");
    expect(await t.inbox.recover()).toEqual({ recovered: 1 });
    await t.inbox.drain();
    expect((await t.inbox.reconcile()).payments).toMatchObject(
      Array(2).fill({ account: "acct_member", status: "handled" }),
    );
  });
});

describe("sync", () => {
  test("is settled only when the subscription's, the invoice's and the stored events' handlers have finished", async () => {
    const held = gate();
    const t = await shop({
      handlers: { access: onChange("subscription", nothing), mail: on("invoice.paid", held.pass, { lane: false }) },
    });
    t.stripe.afterDelivery = nothing;
    const { session, invoice, complete } = t.signUp("ann", "cus_1");
    await t.stripe.deliver();
    complete();
    expect(await t.inbox.sync("checkout.session", session, { timeoutMs: 2500 })).toMatchObject({
      payment: "paid",
      settled: false,
    });
    held.open();
    const { settled, runs } = await t.inbox.sync("checkout.session", session);
    expect([settled, runs.map(({ handler }) => handler).sort(), t.lines]).toEqual([
      true,
      ["access", "invoices", "mail", "orders"],
      [`ann ${invoice.id} 900`],
    ]);
  });

  test("claims nothing where no handler follows, and remembers an order that has been pruned", async () => {
    const t = await shop();
    const { id } = t.order("ann");
    const bare = await open({ ...t.stripe.options, mirror: ["checkout.session"] });
    expect(await bare.inbox.sync("checkout.session", id)).toMatchObject({ payment: "paid", settled: false, runs: [] });
    await t.stripe.deliver();
    await prune(servicesOf(t.inbox).db, new Date(Date.now() + DAY));
    expect(await t.inbox.sync("checkout.session", id)).toMatchObject({
      settled: true,
      runs: [{ handler: "orders", state: "done" }],
    });
  });

  test.each([
    [{ status: "processing" }, "pending"],
    [{ status: "requires_payment_method" }, "failed"],
  ])("tells a bank debit that is %j", async (fields, payment) => {
    const t = await shop({ handlers: { log: on("checkout.session.completed", nothing) } });
    const order = t.order("ann", { later: true });
    t.stripe.update(order.intent, fields, { event: false });
    await t.stripe.deliver();
    expect(await t.inbox.sync("checkout.session", order.id)).toMatchObject({ payment, settled: false });
  });
});

describe("reconcile", () => {
  test("says what became of each payment, by when the money moved", async () => {
    const it = onInvoicePaid(({ invoice: { amount_paid }, skip, giveUp, retryLater }) =>
      [nothing, () => skip("not ours"), () => giveUp("no"), () => retryLater(DAY)][amount_paid - 1]?.(),
    );
    const t = await shop({ handlers: { invoices: it } });
    await moveClock(DAY);
    const subscription = t.stripe.create("subscription", { customer: "cus_1" });
    for (const amount of [1, 2, 3, 4]) t.bill(subscription, amount);
    await t.stripe.deliver();
    await prune(servicesOf(t.inbox).db, new Date(Date.now() + DAY));
    t.silently.bill(subscription, 5, "manual", { created: Math.floor(Date.now() / 1000) - 400 * 86_400 });
    t.ago(2 * DAY, () => t.silently.bill(subscription, 6));
    t.ago(31 * DAY, () => t.silently.bill(subscription, 7));

    const { ok, payments, totals } = await t.inbox.reconcile();
    expect(payments.toSorted((a, b) => a.amount - b.amount).map(({ status, reason }) => [status, reason])).toEqual([
      ["handled", null],
      ["skipped", "not ours"],
      ["dead", "no"],
      ["waiting", expect.any(String)],
      ["missing", null],
      ["before", null],
    ]);
    expect([ok, totals]).toMatchObject([false, [{ currency: "usd", kind: "invoice", count: 6, amount: 21 }]]);
    expect((await t.inbox.reconcile({ repair: true })).queued).toBe(1);
    await t.inbox.drain();
    expect((await t.sql("select status from $s.payments order by amount")).map(({ status }) => status)).toEqual([
      "handled",
      "skipped",
      "dead",
      "waiting",
      "handled",
    ]);
  });

  test("counts a capture on its own day, and finds many PaymentIntents' makers in few reads", async () => {
    const t = await shop();
    const order = t.ago(5 * DAY, () => t.silently.order("ann", { later: true }));
    order.capture();
    t.stripe.update(
      order.charge,
      { balance_transaction: { id: "txn_1", created: Math.floor(Date.now() / 1000) } },
      { event: false },
    );
    for (let n = 0; n < 30; n++) t.silently.bill({ id: "sub_1", customer: "cus_1" }, 900);
    const own = t.silently.charge({});
    const { payments } = await t.inbox.reconcile({ since: new Date(Date.now() - DAY) });
    expect(payments.filter(({ kind }) => kind !== "invoice")).toMatchObject([
      { id: order.id, status: "missing" },
      { id: own.id },
    ]);
    expect(t.reads()).toBeLessThan(10);
  });

  test("runs by itself once a day, goes on after a failure, and asks about what 0.1.0 missed", async () => {
    const t = await shopUpgradedAfter(5 * DAY);
    await moveClock(5 * DAY);
    const old = t.ago(6 * DAY, () => t.silently.order("old"));
    const missed = t.ago(DAY, () => t.silently.order("ann"));
    t.ago(DAY / 2, () => Array.from({ length: 150 }, () => t.silently.order("bob", { later: true })));
    t.stripe.intercept = ({ path }) => path.includes("starting_after") && { status: 500 };
    await t.scheduleAfter(0);
    t.stripe.intercept = nothing;
    await t.scheduleAfter(20 * MINUTE);
    expect([t.lines, t.reads("data.payment_intent")]).toEqual([[`ann ${missed.id} 4200`], 3]);
    expect(await t.runs()).toContainEqual(expect.objectContaining({ object_id: old.id, state: "dead" }));
    expect(t.alerts.filter(({ kind }) => ["chore_failed", "payment_missed"].includes(kind))).toMatchObject([
      { kind: "chore_failed" },
      { kind: "payment_missed", message: expect.stringContaining(missed.id) },
    ]);
    await t.scheduleAfter(HOUR);
    expect(t.reads("data.payment_intent")).toBe(3);
  });

  test("brings onChange a cancellation that raised no event", async () => {
    const seen = [];
    const t = await shop({
      handlers: { access: onChange("subscription", ({ object }) => void seen.push(`${object.id} ${object.status}`)) },
    });
    await moveClock(DAY);
    for (const id of ["sub_old", "sub_untouched"])
      t.stripe.create("subscription", { id, status: "active", created: 1 }, { event: false });
    t.stripe.create("subscription", { id: "sub_new", status: "active" });
    await t.stripe.deliver();
    for (const id of ["sub_old", "sub_new"]) t.stripe.delete(id, { event: false });
    await t.scheduleAfter(DAY);
    expect(seen.sort()).toEqual(["sub_new active", "sub_new canceled", "sub_old canceled"]);
  });
});

describe("replay", () => {
  test("counts the once keys that a bad deploy spent, and redoes those that are named, on record", async () => {
    const [done, keys] = [[], []];
    let fixed = false;
    const it = onInvoicePaid(async ({ invoice, transaction, step }) => {
      await step(
        { once: `credits:${invoice.id}` },
        ({ idempotencyKey }) => void (keys.push(idempotencyKey), fixed && done.push("credits")),
      );
      await transaction({ once: `mail:${invoice.id}` }, () => void done.push("mail"));
    });
    const t = await shop({ handlers: { invoices: it } });
    t.bill({ id: "sub_1", customer: "cus_1" }, 900);
    await t.stripe.deliver();
    fixed = true;
    const [services, replay] = [servicesOf(t.inbox), everything("invoices", { redo: ["credits:*"] })];
    expect((await planReplay(services, replay)).onceKeys).toEqual({
      "credits:*": { spent: 1, redone: 1 },
      "mail:*": { spent: 1, redone: 0 },
    });
    await doReplay(services, replay);
    await t.inbox.drain();
    expect([done, new Set(keys).size]).toEqual([["mail", "credits"], 2]);
    expect(await t.sql("select error from $s.attempts where outcome = 'replayed'")).toEqual([
      { error: "With --redo credits:*" },
    ]);
  });

  test("gives a step that has not finished a new key, and can leave the finished runs alone", async () => {
    const keys = [];
    const it = on("*", ({ event, step }) =>
      step("transfer", ({ idempotencyKey }) => {
        keys.push(idempotencyKey);
        if (event.type === "a.fails" && new Set(keys).size < 3) throw new Error("Stripe replays its error");
      }),
    );
    const t = await open({ handlers: { it }, retry: { maxAttempts: 2, delayMs: () => 0 } });
    await t.handle(snapshot("a.works"), snapshot("a.fails"));
    await doReplay(servicesOf(t.inbox), everything("it", { redo: ["transfer"], unfinished: true }));
    await t.inbox.drain();
    expect([await states(t), keys.length]).toEqual([["it done", "it done"], 4]);
  });
});

test("previous does not hide the second of two cancellations", async () => {
  const ended = [];
  const goodbye = onChange(
    "subscription",
    ({ object, previous }) => previous?.status !== "canceled" && ended.push(object.id),
  );
  const t = await shop({ handlers: { goodbye } });
  await moveClock(DAY);
  const both = t.ago(9 * DAY, () => [1, 2].map(() => t.silently.signUp("ann", "cus_1").subscription.id));
  for (const id of both) t.stripe.delete(id);
  for (const event of t.stripe.pending.splice(0)) {
    t.stripe.pending.push(event);
    await t.stripe.deliver();
  }
  expect(ended).toEqual(both);
});
