import { describe, expect, onTestFinished, test } from "vitest";
import { backfill } from "../../src/walks/backfill.js";
import { on, onChange, onCheckoutPaid, onInvoicePaid } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { prune } from "../../src/walks/prune.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { readStatus } from "../../src/health/status.js";
import { fakeStripe } from "../../src/testing/index.js";
import { business } from "../support/business.js";
import { SECRET, snapshot } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

/** Versions of one application, on one schema and one Stripe account. None works until it is drained. */
async function versions(...handlerSets) {
  const clock = { offset: 0 };
  const secret = [SECRET, "whsec_fake"];
  const first = await openWithStripe(
    { worker: false, secret, handlers: handlerSets[0] },
    { now: () => Date.now() + clock.offset, readsPerSecond: Infinity },
  );
  const { stripe, schema } = first;
  stripe.afterDelivery = () => {};
  const deploy = async (handlers, options) => {
    const next = await open({ ...stripe.options, schema, secret, worker: false, handlers, ...options });
    await next.inbox.start();
    return next;
  };
  await first.inbox.start();
  const all = [first];
  for (const handlers of handlerSets.slice(1)) all.push(await deploy(handlers));
  return {
    all,
    stripe,
    deploy,
    clock,
    sendTo: (version, faults) => ((stripe.endpoint = version.inbox), stripe.deliver(faults)),
    order: () =>
      stripe.create(
        "checkout.session",
        { mode: "payment", status: "complete", payment_status: "paid" },
        { event: "checkout.session.completed" },
      ).id,
    drainAll: async () => {
      for (const { inbox } of [...all, ...all]) await inbox.drain();
    },
  };
}

const kinds = (t) => t.alerts.map(({ kind }) => kind);
const outcomes = async (t) => (await t.runs()).map(({ handler, state }) => `${handler} ${state}`).sort();
const replay = (handler) => ({ handler, since: new Date(0), until: new Date(Date.now() + 60_000), redo: [] });
const nothing = () => {};

describe("a run", () => {
  test("of a type that only new code takes is not executed by old code", async () => {
    let balance = 0;
    const {
      all: [old, next],
      stripe,
      sendTo,
      drainAll,
    } = await versions(
      { credits: on("charge.succeeded", () => void balance++) },
      {
        credits: on(
          ["charge.succeeded", "charge.refunded"],
          ({ event }) => void (balance += event.type === "charge.refunded" ? -1 : 1),
        ),
      },
    );
    for (const version of [next, old]) {
      for (let n = 0; n < 20; n++)
        stripe.update(stripe.create("charge", {}, { event: "charge.succeeded" }).id, {}, { event: "charge.refunded" });
      await sendTo(version);
    }
    expect(await old.inbox.drain()).toEqual({ drained: true });
    expect(balance).toBe(40);
    await drainAll();
    expect(balance).toBe(0);
  });

  test.each([
    ["kind", onChange("product", nothing)],
    ["format", on("v1.*", nothing)],
    ["trigger", on("*", nothing)],
  ])("waits for its own code when the name has gone to another %s, and says so", async (_, other) => {
    const {
      all: [old, next],
      stripe,
      sendTo,
      deploy,
    } = await versions({ it: onChange("customer", nothing) }, { it: other });
    stripe.create("customer");
    await sendTo(old);
    await next.inbox.drain();
    expect(await next.runs()).toContainEqual(expect.objectContaining({ state: "pending", attempts: 0 }));
    await next.sql("update $s._runs set created_at = now() - interval '1 hour'");
    const later = await deploy({ it: other });
    await lifecycleOf(later.inbox).chores.doAll();
    expect(kinds(later)).toEqual(["unknown_handler"]);
  });
});

describe("catch-up", () => {
  test("gives new handlers what an old instance took, once, in the background", async () => {
    const seen = [];
    const handlers = {
      orders: onCheckoutPaid(() => void seen.push("order")),
      dunning: on("invoice.payment_failed", () => void seen.push("dunning")),
      access: onChange("subscription", ({ object }) => void seen.push(object.status)),
    };
    const {
      all: [old, next],
      stripe,
      sendTo,
      order,
      deploy,
      drainAll,
    } = await versions({}, handlers);
    const { id } = stripe.create("subscription", { status: "active" });
    await sendTo(next);
    await next.inbox.drain();

    order();
    stripe.create("invoice", {}, { event: "invoice.payment_failed" });
    stripe.delete(id);
    await sendTo(old, { twin: 1, duplicate: 1 });
    await Promise.all([deploy(handlers, { worker: true }), deploy(handlers, { worker: true })]);
    await expect.poll(() => seen).toHaveLength(4);
    await drainAll();
    expect(seen.sort()).toEqual(["active", "canceled", "dunning", "order"]);
    expect(await next.inbox.objects.get("subscription", id)).toMatchObject({ status: "canceled" });
  });

  test("goes through a long rollback in batches, and through two newer versions", async () => {
    const kept = on("*", nothing);
    const {
      all: [old, ...newer],
    } = await versions({ kept }, { kept, a: kept }, { kept, a: kept, b: kept });
    await Promise.all(Array.from({ length: 450 }, () => old.deliver(snapshot())));
    await Promise.all(newer.map(({ inbox }) => inbox.drain()));
    await newer[1].inbox.drain();
    expect(
      await old.sql("select handler, count(*)::int from $s.runs where state = 'done' group by 1 order by 1"),
    ).toEqual(["a", "b", "kept"].map((handler) => ({ handler, count: 450 })));
  });

  test("keeps pruning away from what an absent handler has missed", async () => {
    const {
      all: [old, next],
    } = await versions({}, { added: on("*", nothing) });
    await old.handle(snapshot());
    const pruneAll = () => prune(servicesOf(old.inbox).db, new Date(Date.now() + 60_000));
    expect(await pruneAll()).toBe(0);
    await next.inbox.drain();
    expect([await outcomes(next), await pruneAll()]).toEqual([["added done"], 1]);
    expect(await old.sql("select from $s._routings")).toEqual([]);
  });

  test.each([
    [6, ["added done"], []],
    [8, [], ["handler_returned"]],
  ])("after an absence of %i days", async (days, runs, alerts) => {
    const handlers = { added: on("*", nothing) };
    const {
      all: [old],
      deploy,
    } = await versions({}, handlers);
    await old.handle(snapshot());
    await old.sql("update $s._routes set absent_since = absent_since - $1 * interval '1 day'", [days]);
    const back = await deploy(handlers);
    await back.inbox.drain();
    expect([await outcomes(back), kinds(back)]).toEqual([runs, alerts]);
    for (const { message } of back.alerts) expect(message).toContain("replay --handler added --since");
  });

  test("is done after a delivery where the process freezes", async () => {
    const handlers = { added: on("*", nothing) };
    const {
      all: [old],
      deploy,
    } = await versions({}, handlers);
    await old.deliver(snapshot());
    const next = await deploy(handlers, { serverless: true, worker: true });
    await next.deliver(snapshot());
    expect(await outcomes(next)).toEqual(["added done", "added done"]);
  });
});

describe("a possible rename", () => {
  const styles = {
    payment: (ship) => onCheckoutPaid(ship),
    event: (ship) => on("checkout.session.completed", ship),
  };

  describe.each([
    ["orders", "payment", "fulfil", "payment"],
    ["orders", "event", "fulfil", "event"],
    ["orders", "event", "orders", "payment"],
    ["orders", "event", "fulfil", "payment"],
  ])("of %s (%s) to %s (%s)", (oldName, oldStyle, newName, newStyle) => {
    test.each([
      ["the webhook reaches old code, and then the success page new code", 0, false],
      ["the success page reaches new code, and then the webhook old code", 0, true],
      ["the webhook reaches new code, and then the success page old code", 1, false],
    ])("ships once when %s", async (_, receiver, pageFirst) => {
      let shipments = 0;
      const ship = () => void shipments++;
      const { all, sendTo, order, drainAll } = await versions(
        { [oldName]: styles[oldStyle](ship) },
        { [newName]: styles[newStyle](ship) },
      );
      const id = order();
      const acts = [
        () => sendTo(all[receiver]),
        () => all[1 - receiver].inbox.sync("checkout.session", id, { timeoutMs: 500 }),
      ];
      for (const act of pageFirst ? acts.toReversed() : acts) await act();
      await Promise.all(all.map(({ inbox }) => inbox.drain()));
      await drainAll();
      expect([shipments, (await all[0].runs()).map(({ state }) => state).sort()]).toEqual([1, ["done", "skipped"]]);
      expect(all.flatMap(kinds)).toEqual(["handler_replaced"]);
    });
  });

  test.each([
    ["on", (handle) => on("customer.created", handle)],
    ["onChange", (handle) => onChange("customer", handle)],
  ])("of an %s handler says so, and replay overrides it", async (_, make) => {
    const {
      all: [old, next],
      stripe,
      sendTo,
      drainAll,
    } = await versions({ before: make(nothing) }, { after: make(nothing) });
    stripe.create("customer");
    await sendTo(old);
    await drainAll();
    expect((await next.runs())[1]).toMatchObject({
      handler: "after",
      state: "skipped",
      last_error: expect.stringContaining('"before"'),
    });
    const services = servicesOf(next.inbox);
    expect((await readStatus(services)).attention).toMatchObject([{ message: expect.stringContaining("renamed") }]);
    expect(await planReplay(services, replay("after"))).toMatchObject({ again: 1, takenBy: { before: 1 } });
    await doReplay(services, replay("after"));
    await drainAll();
    expect(await outcomes(next)).toEqual(["after done", "before done"]);
  });

  test.each([
    ["payment_intent.succeeded", (ship) => onCheckoutPaid(ship), "checkout-card", 1],
    ["charge.succeeded", (ship) => onInvoicePaid(ship), "subscription-lifecycle", 2],
    ["invoice.payment_succeeded", (ship) => on("invoice.paid", ship), "subscription-lifecycle", 2],
    ["customer.created", (ship) => on("v1.customer.created", ship), "checkout-card", 1],
  ])(
    "is seen when a handler moves from %s to another event of the same thing",
    async (type, moved, scenario, expected) => {
      let shipments = 0;
      const ship = () => void shipments++;
      const {
        all: [old, next],
        stripe,
        drainAll,
      } = await versions({ orders: on(type, ship) }, { orders: moved(ship) });
      stripe.format = "both";
      stripe.endpoint = next.inbox;
      await stripe.play(scenario);
      await next.inbox.drain();
      await drainAll();
      expect([shipments, kinds(old)]).toEqual([expected, ["handler_replaced"]]);
    },
  );

  test("keeps an old snapshot from overwriting what onChange saved before a rollback", async () => {
    const saved = [];
    const {
      all: [, next],
      stripe,
      sendTo,
      drainAll,
    } = await versions(
      { plans: on("customer.subscription.*", ({ event }) => void saved.push(event.data.object.status)) },
      { plans: onChange("subscription", ({ object }) => void saved.push(object.status)) },
    );
    const { id } = stripe.create("subscription", { status: "incomplete" });
    stripe.update(id, { status: "active" });
    stripe.delete(id);
    await sendTo(next);
    await next.inbox.drain();
    await drainAll();
    expect(saved).toEqual(["canceled"]);
  });

  test("is not seen in a handler that is removed from beside one that stays", async () => {
    const orders = onCheckoutPaid(nothing);
    const {
      all: [old, next],
      sendTo,
      order,
      drainAll,
    } = await versions({ orders, log: on("*", nothing) }, { orders });
    const id = order();
    await sendTo(old);
    await next.inbox.sync("checkout.session", id);
    await drainAll();
    expect(await outcomes(next)).toEqual(["log done", "orders done"]);
  });

  test("lets replay give a new payment handler the orders from before its time", async () => {
    const {
      all: [old],
      sendTo,
      order,
      deploy,
    } = await versions({});
    order();
    await sendTo(old);
    const next = await deploy({ orders: onCheckoutPaid(nothing) });
    expect([
      await doReplay(servicesOf(next.inbox), replay("orders")),
      await next.inbox.drain(),
      await outcomes(next),
    ]).toEqual([1, { drained: true }, ["orders done"]]);
  });
});

describe("recovery", () => {
  const installedADayAgo = (t) => t.sql("update $s._routes set first_seen_at = now() - interval '1 day'");

  test.each([
    ["a handler", { disputes: on("charge.dispute.created", nothing) }],
    ["a type", { kept: on(["customer.created", "charge.dispute.created"], nothing) }],
  ])("keeps its place for %s that rolled-back code sweeps past", async (_, added) => {
    const kept = { kept: on("customer.created", nothing) };
    const {
      all: [old],
      stripe,
      clock,
      deploy,
    } = await versions(kept, { ...kept, ...added });
    await installedADayAgo(old);
    clock.offset = -5 * 3600_000;
    stripe.create("dispute");
    await lifecycleOf((await deploy(kept)).inbox).chores.doAll();
    await old.sql("update $s._chores set ended_at = now() - interval '2 minutes'");

    const next = await deploy({ ...kept, ...added });
    await lifecycleOf(next.inbox).chores.doAll();
    await next.inbox.drain();
    expect(await outcomes(next)).toEqual([`${Object.keys(added)[0]} done`]);
    expect(await next.sql("select routes_behind from $s._accounts")).toEqual([{ routes_behind: {} }]);
  });

  test("gives a handler's new name the order that was dropped just before the deploy", async () => {
    const {
      all: [old],
      clock,
      order,
      deploy,
    } = await versions({ orders: onCheckoutPaid(nothing) });
    await installedADayAgo(old);
    clock.offset = -300_000;
    order();
    const next = await deploy({ fulfil: onCheckoutPaid(nothing) });
    await next.inbox.recover();
    await next.inbox.drain();
    expect(await outcomes(next)).toEqual(["fulfil done"]);
  });
});

describe("a schema", () => {
  async function account(apiKey, secret, seed) {
    const stripe = await fakeStripe({ seed });
    onTestFinished(() => stripe.close());
    Object.assign(stripe.options, { apiKey, secret });
    return stripe;
  }
  const restricted = (stripe, id) => {
    const message = `The provided key does not have the required permissions for this endpoint on account '${id}'.`;
    stripe.intercept = ({ path }) => path === "/v1/account" && { status: 403, body: { error: { message } } };
  };

  test.each([
    ["secret keys", nothing],
    ["restricted keys", restricted],
  ])("refuses a second Stripe account, with %s", async (_, prepare) => {
    const [one, two] = [await account("sk_test_one", "whsec_one", 1), await account("sk_test_two", "whsec_two", 2)];
    prepare(one, "acct_one");
    prepare(two, "acct_two");
    const first = await open(one.options);
    await first.inbox.start();
    const second = await open({ ...two.options, schema: first.schema });
    await expect(second.inbox.start()).rejects.toMatchObject({
      code: "wrong_account",
      message: expect.stringContaining("schema option"),
    });
    two.endpoint = second.inbox;
    two.create("customer");
    expect(await two.deliver()).toMatchObject([{ status: 500 }]);
  });

  test.each([
    ["with a new secret too", "whsec_new", false],
    ["while Stripe is down", "whsec_one", true],
  ])("takes a rolled key, %s", async (_, secret, down) => {
    const first = await open((await account("sk_test_one", "whsec_one", 1)).options);
    await first.inbox.start();
    const rolled = await account("sk_test_rolled", secret, 1);
    rolled.intercept = () => down && { status: 500 };
    await expect(
      (await open({ ...rolled.options, schema: first.schema, worker: false })).inbox.start(),
    ).resolves.toBeUndefined();
  });
});

test("each chore fails on its own, under its own name", async () => {
  const {
    all: [old],
    stripe,
    clock,
    deploy,
  } = await versions({ it: on("*", nothing) });
  await old.sql(`update $s._routes set first_seen_at = now() - interval '1 day';
    drop function $s.forget_events; alter table $s._runs rename lease_until to broken`);
  clock.offset = -300_000;
  stripe.create("customer");
  const t = await deploy({ it: on("*", nothing) });
  await lifecycleOf(t.inbox).chores.doAll();
  expect(t.alerts.map(({ kind, message }) => `${kind}: ${message.split(/ \(|\./)[0]}`).sort()).toEqual([
    "chore_failed: The backlog check failed",
    "chore_failed: The pruning failed",
    "events_recovered: Recovered 1 event that never arrived",
  ]);
});

describe("moving from on() to a payment handler", () => {
  test("ships a bank debit that was pending at the deploy", async () => {
    const shipped = [];
    const types = ["checkout.session.completed", "checkout.session.async_payment_succeeded"];
    const old = on(types, ({ event: { data } }) => data.object.payment_status === "paid" && shipped.push("old"));
    const v = await versions({ orders: old }, { orders: onCheckoutPaid(() => shipped.push("new")) });
    const { id } = business(v.stripe).order("ann", { later: true });
    await v.sendTo(v.all[0]);
    await v.all[0].inbox.drain();
    v.stripe.update(id, { payment_status: "paid" }, { event: types[1] });
    await v.sendTo(v.all[1]);
    await v.all[1].inbox.drain();
    expect(shipped).toEqual(["new"]);
  });

  test("is warned of by replay, and respected by backfill after pruning", async () => {
    const granted = [];
    const v = await versions({ credits: on("invoice.paid", () => granted.push("old")) });
    business(v.stripe).bill({ id: "sub_1", customer: "cus_1" }, 900);
    await v.sendTo(v.all[0]);
    await v.drainAll();
    const { inbox } = await v.deploy({ credits: onInvoicePaid(() => granted.push("new")) });
    const [services, until] = [servicesOf(inbox), new Date(Date.now() + 5000)];
    const plan = await planReplay(services, { handler: "credits", since: new Date(0), until, redo: [] });
    await prune(services.db, until);
    for await (const page of backfill(services, { kind: "invoice", account: null, run: ["credits"] }))
      expect(page).toHaveLength(1);
    await inbox.drain();
    expect([plan.takenBy, granted]).toEqual([{ credits: 1 }, ["old"]]);
  });
});

test("an invoice and an order of one customer in the same minute are one payment only if the session names the invoice", async () => {
  const seen = [];
  const v = await versions(
    { audits: on("invoice.paid", () => {}) },
    { orders: onCheckoutPaid(({ session }) => void seen.push(session.client_reference_id)) },
  );
  const acts = business(v.stripe, { raises: (type) => /^(invoice|checkout)/.test(type) });
  const [, own] = ["cus_1", "cus_2"].map((customer) => acts.bill({ id: "sub_1", customer }, 900));
  await v.sendTo(v.all[0]);
  await v.all[0].inbox.drain();
  acts.order("apart", { customer: "cus_1" });
  acts.order("same", { customer: "cus_2", invoice: own.id, payment_intent: own.intent });
  await v.sendTo(v.all[1]);
  await v.all[1].inbox.drain();
  expect(seen).toEqual(["apart"]);
});
