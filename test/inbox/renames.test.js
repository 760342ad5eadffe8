import { describe, expect, test } from "vitest";
import { createInbox, on, onChange, onCheckoutPaid, onInvoicePaid, onRefund } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { pause } from "../../src/operate/pause.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { backfill } from "../../src/walks/backfill.js";
import { prune } from "../../src/walks/prune.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { cron, kinds, nothing, outcomes, replay, versions } from "../support/versions.js";

const COMPLETED = "checkout.session.completed";
const SUCCEEDED = "checkout.session.async_payment_succeeded";
const formerly = { formerly: ["orders"] };
const later = { retry: { delayMs: () => HOUR } };
const styles = {
  payment: (handle, options) => onCheckoutPaid(handle, options),
  event: (handle, options) => on(COMPLETED, handle, options),
};

function counter() {
  const count = () => void count.times++;
  return Object.assign(count, { times: 0 });
}

describe.each([
  ["payment", "fulfil", "payment", true],
  ["event", "fulfil", "event", true],
  ["event", "fulfil", "payment", true],
  ["payment", "fulfil", "event", true],
  ["event", "orders", "payment", false],
  ["payment", "fulfil", "payment", false],
  ["event", "fulfil", "event", false],
  ["event", "fulfil", "payment", false],
])("a rolling deploy from orders (%s) to %s (%s), declared: %s,", (oldStyle, name, newStyle, declared) => {
  test.each([
    ["the webhook reaches old code, and then the success page new code", 0, false],
    ["the success page reaches new code, and then the webhook old code", 0, true],
    ["the webhook reaches new code, and then the success page old code", 1, false],
  ])("ships once when %s", async (_, receiver, pageFirst) => {
    const ship = counter();
    const v = await versions(
      { orders: styles[oldStyle](ship) },
      { [name]: styles[newStyle](ship, declared ? formerly : {}) },
    );
    const id = v.order();
    const acts = [
      () => v.sendTo(v.all[receiver]),
      () => v.all[1 - receiver].inbox.sync("checkout.session", id, { timeoutMs: 500 }),
    ];
    for (const act of pageFirst ? acts.toReversed() : acts) await act();
    await Promise.all(v.all.map(({ inbox }) => inbox.drain()));
    const readStates = async () => (await v.drainAll(), await v.all[0].runs()).map(({ state }) => state);
    // On a slow machine, a run that has given way to the other looks again later than `drain` waits.
    await expect.poll(readStates).not.toContain("pending");
    const states = await readStates();
    const isKnown = declared || name === "orders";
    expect([ship.times, states.filter((state) => !isKnown || state !== "skipped").sort()]).toEqual([
      1,
      isKnown ? ["done"] : ["dead", "done"],
    ]);
  });
});

describe("a declared rename", () => {
  /** It ships, and then mails, which fails while `down` is set. */
  function shop() {
    const world = { down: true, shipped: 0, keys: [] };
    const handle = async ({ step }) => {
      await step("ship", () => void world.shipped++);
      await step("mail", ({ idempotencyKey }) => {
        world.keys.push(idempotencyKey);
        if (world.down) throw new Error("down");
      });
    };
    return { world, handle };
  }

  test.each([
    ["payment", "fulfil", "payment"],
    ["event", "fulfil", "event"],
    ["event", "fulfil", "payment"],
    ["payment", "fulfil", "event"],
    ["event", "orders", "payment"],
  ])("from %s to %s (%s) goes on with a waiting run, its steps and its keys", async (from, name, to) => {
    const { world, handle } = shop();
    const v = await versions({ orders: styles[from](handle, later) });
    v.order();
    await v.handleIn(v.all[0]);
    world.down = false;
    await moveClock(2 * HOUR);
    const next = await v.deploy({ [name]: styles[to](handle, formerly) });
    await next.inbox.drain();
    expect([world.shipped, world.keys.length, new Set(world.keys).size]).toEqual([1, 2, 1]);
    expect((await next.inbox.status()).attention).toEqual([]);
  });

  test.each([
    ["payment", "payment"],
    ["event", "event"],
    ["event", "payment"],
  ])("from %s to %s holds in a rollback, and forward again", async (from, to) => {
    const { world, handle } = shop();
    const v = await versions(
      { orders: styles[from](handle, later) },
      { fulfil: styles[to](handle, { ...later, ...formerly }) },
    );
    v.order();
    await v.handleIn(v.all[1]);
    await v.all[0].inbox.drain();
    // An `on` handler does not take a payment's place, since it may do nothing with its event.
    expect(world.keys).toHaveLength(from === to ? 2 : 1);
    world.down = false;
    await moveClock(2 * HOUR);
    await v.all[1].inbox.drain();
    await v.drainAll();
    expect([world.shipped, world.keys.length, new Set(world.keys).size]).toEqual([1, from === to ? 3 : 2, 1]);
    expect((await v.all[1].inbox.status()).attention).toEqual([]);
  });

  test.each(["payment", "event"])("from %s finds a payment that raised no event, and repeats none", async (from) => {
    const shipped = [];
    const ship = ({ session, event }) => void shipped.push((session ?? event.data.object).id);
    const v = await versions({ orders: styles[from](ship) });
    const [handled, silent] = [v.order(), v.order(false)];
    await v.handleIn(v.all[0]);
    await moveClock(HOUR);
    await v.all[0].inbox.drain();
    await moveClock(MINUTE);
    const next = await v.deploy({ fulfil: onCheckoutPaid(ship, formerly) });
    await moveClock(2 * MINUTE);
    await cron(next);
    expect(shipped).toEqual([handled, silent]);
    expect(await next.inbox.reconcile()).toMatchObject({ ok: true });
  });

  test("leaves a dead run dead, until a person retries it under the new name", async () => {
    const ship = counter();
    const v = await versions({ orders: on(COMPLETED, ({ giveUp }) => giveUp("Sold out")) });
    const id = v.order();
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ fulfil: onCheckoutPaid(ship, formerly) });
    await next.inbox.sync("checkout.session", id);
    await next.inbox.drain();
    expect([ship.times, await outcomes(next)]).toEqual([0, ["fulfil dead", "orders skipped"]]);
    await next.inbox.retry({ dead: true, handler: "fulfil" });
    await next.inbox.drain();
    expect(ship.times).toBe(1);
  });

  test("keeps a pause", async () => {
    const ship = counter();
    const v = await versions({ orders: onCheckoutPaid(ship) });
    await pause(servicesOf(v.all[0].inbox), "orders", true);
    v.order();
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ fulfil: onCheckoutPaid(ship, formerly) });
    v.order();
    await v.handleIn(next);
    expect(ship.times).toBe(0);
    await pause(servicesOf(next.inbox), "fulfil", false);
    await next.inbox.drain();
    expect(ship.times).toBe(2);
  });

  test("of onChange keeps what it last finished with, and does not run for an unchanged object", async () => {
    const seen = [];
    const handle = ({ object, previous }) => void seen.push(`${previous?.name} ${object.name}`);
    const v = await versions({ orders: onChange("customer", handle) });
    const { id } = v.stripe.create("customer", { name: "a" });
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ names: onChange("customer", handle, formerly) });
    await next.inbox.sync("customer", id);
    v.stripe.update(id, { name: "b" });
    await v.handleIn(next);
    expect(seen).toEqual(["undefined a", "a b"]);
  });

  test("of two handlers into one asks where only one of them has done its part", async () => {
    const ship = counter();
    const fail = () => Promise.reject(new Error("down"));
    const v = await versions({ orders: onCheckoutPaid(nothing), mail: onCheckoutPaid(fail, later) });
    v.order();
    await v.handleIn(v.all[0]);
    await moveClock(2 * HOUR);
    const next = await v.deploy({ fulfil: onCheckoutPaid(ship, { formerly: ["orders", "mail"] }) });
    await next.inbox.drain();
    expect([ship.times, await outcomes(next)]).toEqual([0, ["mail dead", "orders done"]]);
  });

  test("says so where the handler no longer takes what waits under its old name", async () => {
    const v = await versions({ orders: on("customer.created", nothing) });
    v.stripe.create("customer");
    await v.sendTo(v.all[0]);
    const next = await v.deploy({ fulfil: onCheckoutPaid(nothing, formerly) });
    await next.inbox.drain();
    expect(await next.runs()).toMatchObject([{ state: "dead", last_error: expect.stringContaining("does not take") }]);
  });

  test.each([
    [{ a: onCheckoutPaid(nothing, { formerly: ["b"] }), b: onCheckoutPaid(nothing) }, 'belongs to "b"'],
    [{ a: onCheckoutPaid(nothing, formerly), b: onCheckoutPaid(nothing, formerly) }, 'belongs to "a"'],
  ])("is refused where a name has two owners", (handlers, message) => {
    expect(() => createInbox({ handlers })).toThrow(message);
  });
});

describe("a rename that nobody declared", () => {
  test.each([
    ["on", (handle) => on("customer.created", handle)],
    ["onChange", (handle) => onChange("customer", handle)],
  ])("of an %s handler is a question, which a retry answers", async (_, make) => {
    const v = await versions({ before: make(nothing) }, { after: make(nothing) });
    const next = v.all[1];
    v.stripe.create("customer");
    await v.sendTo(v.all[0]);
    await v.drainAll();
    expect((await next.runs())[1]).toMatchObject({
      handler: "after",
      state: "dead",
      last_error: expect.stringMatching(/formerly: \["before"\].*retry/),
    });
    await expect.poll(() => v.all.flatMap(kinds)).toContain("handler_replaced");
    expect(await planReplay(servicesOf(next.inbox), replay("after"))).toMatchObject({ takenBy: { before: 1 } });
    await next.inbox.retry({ dead: true });
    await v.drainAll();
    expect(await outcomes(next)).toEqual(["after done", "before done"]);
  });

  test.each(["event", "payment"])(
    "from %s is settled by declaring it, and a retry then repeats nothing",
    async (from) => {
      const ship = counter();
      const v = await versions({ orders: styles[from](ship) }, { fulfil: onCheckoutPaid(ship) });
      v.order();
      await v.handleIn(v.all[0]);
      await v.drainAll();
      expect(await outcomes(v.all[1])).toEqual(["fulfil dead", "orders done"]);
      const next = await v.deploy({ fulfil: onCheckoutPaid(ship, formerly) });
      await next.inbox.retry({ dead: true });
      await next.inbox.drain();
      expect([ship.times, await outcomes(next)]).toEqual([1, ["fulfil skipped", "orders done"]]);
    },
  );

  test("asks while the old name still holds the order, and dismissing the question lets that go on", async () => {
    const ship = counter();
    const v = await versions({ orders: on(COMPLETED, ship) }, { fulfil: onCheckoutPaid(ship) });
    const id = v.order();
    await v.sendTo(v.all[0]);
    await v.all[1].inbox.drain();
    expect(await outcomes(v.all[1])).toEqual(["fulfil dead", "orders pending"]);
    await v.all[1].inbox.dismiss(id, { reason: "The old code does it" });
    await v.drainAll();
    expect([ship.times, await outcomes(v.all[1])]).toEqual([1, ["fulfil skipped", "orders done"]]);
  });

  test("is not seen in a handler that is removed from beside one that stays", async () => {
    const orders = onCheckoutPaid(nothing);
    const v = await versions({ orders, log: on("*", nothing) }, { orders });
    const id = v.order();
    await v.sendTo(v.all[0]);
    await v.all[1].inbox.sync("checkout.session", id);
    await v.drainAll();
    expect(await outcomes(v.all[1])).toEqual(["log done", "orders done"]);
  });

  test.each([
    ["skipped", ({ skip }) => skip("Not ours")],
    ["handled", nothing],
  ])("is not seen where a removed handler has %s another payment of the same customer", async (_, handle) => {
    const v = await versions({ tips: on("payment_intent.succeeded", handle) });
    const acts = business(v.stripe);
    acts.charge({ customer: "cus_1", amount: 111 });
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ credits: onInvoicePaid(nothing) });
    acts.bill({ id: "sub_1", customer: "cus_1" }, 9900);
    await v.handleIn(next);
    expect(await outcomes(next)).toContain("credits done");
  });

  test("is not seen between a payment and its refund", async () => {
    const v = await versions({ orders: on("charge.succeeded", nothing) });
    const acts = business(v.stripe);
    const order = acts.order("ann");
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ refunds: onRefund(nothing) });
    acts.refund(order, 100);
    await v.handleIn(next);
    expect(await outcomes(next)).toEqual(["orders done", "refunds done"]);
  });

  test("takes an invoice and an order for one payment only if the session names the invoice", async () => {
    const v = await versions({ audits: on("invoice.paid", nothing) }, { orders: onCheckoutPaid(nothing) });
    const acts = business(v.stripe, { raises: (type) => /^(invoice|checkout)/.test(type) });
    const [, own] = ["cus_1", "cus_2"].map((customer) => acts.bill({ id: "sub_1", customer }, 900));
    await v.handleIn(v.all[0]);
    acts.order("apart", { customer: "cus_1" });
    acts.order("same", { customer: "cus_2", invoice: own.id, payment_intent: own.intent });
    await v.handleIn(v.all[1]);
    const orders = (await v.all[1].runs()).filter(({ handler }) => handler === "orders");
    expect(orders.map(({ customer_id, state }) => `${customer_id} ${state}`).sort()).toEqual([
      "cus_1 done",
      "cus_2 dead",
    ]);
  });
});

describe.each([
  ["under its name", "orders", {}],
  ["under formerly", "fulfil", formerly],
  ["undeclared", "fulfil", {}],
])("an on handler that becomes a payment handler %s", (how, name, options) => {
  const moves = {
    debit: {
      types: [COMPLETED, SUCCEEDED],
      make: onCheckoutPaid,
      begin: (acts) => acts.order("ann", { later: true }).id,
      end: (stripe, id) => stripe.update(id, { payment_status: "paid" }, { event: SUCCEEDED }),
    },
    refund: {
      types: ["refund.created"],
      make: onRefund,
      begin: (acts) => acts.refund(acts.order("ann"), 100, "pending").id,
      end: (stripe, id) => stripe.update(id, { status: "succeeded" }, { event: "refund.updated" }),
    },
  };

  test.each([
    ["debit", "skipped", "done"],
    ["refund", "skipped", "done"],
    ["debit", "done", "dead"],
    ["refund", "done", "dead"],
  ])("ends a %s, which it had %s before the money moved, as %s", async (what, before, after) => {
    const { types, make, begin, end } = moves[what];
    const v = await versions({ orders: on(types, ({ skip }) => before === "skipped" && skip("Not yet")) });
    const id = begin(business(v.stripe));
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ [name]: make(nothing, options) });
    end(v.stripe, id);
    await v.handleIn(next);
    expect((await next.runs()).map(({ state }) => state)).toEqual([before, after]);
  });

  test("does not repeat an invoice whose event has been pruned", async () => {
    const grant = counter();
    const v = await versions({ orders: on("invoice.paid", grant) });
    business(v.stripe).bill({ id: "sub_1", customer: "cus_1" }, 900);
    await v.handleIn(v.all[0]);
    await moveClock(100 * DAY);
    await prune(servicesOf(v.all[0].inbox).db, new Date(Date.now() - 90 * DAY));
    const next = await v.deploy({ [name]: onInvoicePaid(grant, options) });
    for await (const page of backfill(servicesOf(next.inbox), { kind: "invoice", account: null, run: [name] }))
      expect(page).toHaveLength(1);
    await next.inbox.drain();
    expect([grant.times, await outcomes(next)]).toEqual([1, [`${name} dead`]]);
  });
});

describe("a handler that keeps its name", () => {
  test.each([
    ["payment_intent.succeeded", (ship) => onCheckoutPaid(ship), "checkout-card", 1],
    ["charge.succeeded", (ship) => onInvoicePaid(ship), "subscription-lifecycle", 2],
    ["invoice.payment_succeeded", (ship) => on("invoice.paid", ship), "subscription-lifecycle", 2],
    ["customer.created", (ship) => on("v1.customer.created", ship), "checkout-card", 1],
    ["charge.refunded", (ship) => onRefund(ship), "refund-and-dispute", 2],
  ])("and moves from %s to another report of the same thing acts once", async (type, moved, scenario, expected) => {
    const ship = counter();
    const v = await versions({ orders: on(type, ship) }, { orders: moved(ship) });
    v.stripe.format = "both";
    v.stripe.endpoint = v.all[1].inbox;
    await v.stripe.play(scenario);
    await v.all[1].inbox.drain();
    await v.drainAll();
    expect([ship.times, (await outcomes(v.all[0])).filter((one) => !/done|skipped/.test(one))]).toEqual([expected, []]);
  });

  test("keeps an old snapshot from overwriting what onChange saved before a rollback", async () => {
    const saved = [];
    const v = await versions(
      { plans: on("customer.subscription.*", ({ event }) => void saved.push(event.data.object.status)) },
      { plans: onChange("subscription", ({ object }) => void saved.push(object.status)) },
    );
    const { id } = v.stripe.create("subscription", { status: "incomplete" });
    v.stripe.update(id, { status: "active" });
    v.stripe.delete(id);
    await v.handleIn(v.all[1]);
    await v.drainAll();
    expect(saved).toEqual(["canceled"]);
  });

  test("is warned of by replay, which then does as it is told", async () => {
    const grant = counter();
    const v = await versions({ credits: on("invoice.paid", grant) });
    business(v.stripe).bill({ id: "sub_1", customer: "cus_1" }, 900);
    await v.handleIn(v.all[0]);
    const { inbox } = await v.deploy({ credits: onInvoicePaid(grant) });
    expect((await planReplay(servicesOf(inbox), replay("credits"))).takenBy).toEqual({ credits: 1 });
    await doReplay(servicesOf(inbox), replay("credits"));
    await inbox.drain();
    expect(grant.times).toBe(2);
  });
});
