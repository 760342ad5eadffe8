import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { createInbox, on, onChange, onInvoicePaid, onPayment, onSubscriber } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { Random } from "../../src/testing/random.js";
import { backfill } from "../../src/walks/backfill.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { gate, oneConnection, openWithStripe, pool } from "../support/inbox.js";

/** An application with one plan for each user. `before` acts at Stripe a day before the inbox is first started. */
async function app({ before, handlers, start = true, raises, ...options } = {}, fake = {}) {
  const [calls, plans] = [[], new Map()];
  const plan = async ({ subscription, subscriptions, items, previous, customerId, user, step }) => {
    const userId = await user();
    await step("save", () => {
      plans.set(userId, subscription?.id ?? null);
      calls.push({ userId, subscription, subscriptions, items, previous, customerId });
    });
  };
  const clock = { offset: 0 };
  const t = await openWithStripe(
    { handlers: handlers?.(plan) ?? { plan: onSubscriber(plan) }, ...options },
    fake.options ? fake : { now: () => Date.now() + clock.offset, readsPerSecond: Infinity, ...fake },
  );
  Object.assign(t, t.stripe.merchant({ raises }), {
    calls,
    plans,
    silently: t.stripe.merchant({ raises: () => false }),
    send: () => t.stripe.deliver(),
    async nextDay() {
      await moveClock(DAY);
      await lifecycleOf(t.inbox).workOnSchedule();
    },
    async backfill(run) {
      for await (const _ of backfill(servicesOf(t.inbox), { kind: "subscription", account: null, run }));
      await t.inbox.drain();
    },
  });
  clock.offset = -DAY;
  t.old = before?.(t.silently, t);
  clock.offset = 0;
  if (start) await t.inbox.drain();
  return t;
}

const ids = (subscriptions) => subscriptions.map(({ id }) => id);

describe("a user", () => {
  test("gets a plan at sign-up, and loses it at the end", async () => {
    const t = await app();
    const { id, customer, cancel } = t.subscribe("ann", { quantity: 3 });
    await t.send();
    const items = [{ price: expect.any(String), quantity: 3, metered: false }];
    expect(t.calls).toMatchObject([
      { userId: "ann", subscription: { id }, previous: null, customerId: customer, items },
    ]);
    expect(await t.inbox.subscriber("ann")).toMatchObject({ subscription: { id }, subscriptions: [{ id }] });
    expect(await t.sql("select user_id, access from $s.subscriptions")).toEqual([{ user_id: "ann", access: true }]);
    cancel();
    await t.send();
    expect(t.calls.slice(1)).toMatchObject([{ subscription: null, subscriptions: [], items: [], previous: { id } }]);
    expect(await t.inbox.subscriber("ann")).toMatchObject({ subscription: null });
  });

  test.each([
    ["the same", true],
    ["the same", false],
    ["a new", true],
    ["a new", false],
  ])("who subscribes again as %s customer is never without a plan (its events come: %s)", async (which, come) => {
    const t = await app();
    const first = t.subscribe("ann");
    await t.send();
    await moveClock(HOUR);
    const next = (come ? t : t.silently).subscribe("ann", which === "a new" ? {} : { customer: first.customer });
    if (come) await t.send();
    first.cancel();
    await t.send();
    expect([t.plans.get("ann"), t.calls.filter(({ subscription }) => !subscription)]).toEqual([next.id, []]);
  });

  test("with two subscriptions has the items of both, and keeps one when the other ends", async () => {
    const t = await app();
    const base = t.subscribe("ann");
    await moveClock(MINUTE);
    const addOn = t.subscribe("ann", { price: t.price({ amount: 5, metered: true }) });
    await t.send();
    expect(ids(t.calls.at(-1).subscriptions)).toEqual([addOn.id, base.id]);
    expect(t.calls.at(-1).items).toMatchObject([{ metered: true, quantity: 0 }, { quantity: 1 }]);
    addOn.cancel();
    await t.send();
    expect(t.calls.at(-1)).toMatchObject({ subscription: { id: base.id }, previous: { id: addOn.id } });
  });

  test("loses access when the first bank debit fails, and has it again once something is paid", async () => {
    const t = await app();
    const { id, first, renew } = t.subscribe("ann", { debit: true });
    await t.send();
    expect(t.plans.get("ann")).toBe(id);
    first.fail();
    await t.send();
    expect([t.stripe.get(id).status, t.plans.get("ann")]).toEqual(["active", null]);
    const renewal = renew({ open: true });
    await t.send();
    expect(t.plans.get("ann")).toBe(null);
    renewal.pay();
    await t.send();
    expect(t.plans.get("ann")).toBe(id);
  });

  test("loses a subscription that moves to another user, or that is no longer ours", async () => {
    const t = await app({ findUser: ({ metadata }) => (metadata.user === "other" ? false : metadata.user) });
    const { id } = t.subscribe(null, { metadata: { user: "ann" } });
    await t.send();
    t.stripe.update(id, { metadata: { user: "bob" } });
    await t.send();
    expect(Object.fromEntries(t.plans)).toEqual({ ann: null, bob: id });
    t.stripe.update(id, { metadata: { user: "other" } });
    await t.send();
    expect([Object.fromEntries(t.plans), await t.problems()]).toEqual([{ ann: null, bob: null }, []]);
  });

  test("who is found by email, changes it and cancels, loses access", async () => {
    const t = await app({ findUser: ({ email }) => (email === "ann@example.com" ? "ann" : null) });
    const customer = t.stripe.create("customer", { email: "ann@example.com" }).id;
    const { id, renew, cancel } = t.subscribe(null, { customer });
    await t.send();
    t.stripe.update(customer, { email: "billing@example.com" });
    renew();
    await t.send();
    expect(t.plans.get("ann")).toBe(id);
    cancel();
    await t.send();
    expect([t.plans.get("ann"), await t.sql("select id from $s.runs where state <> 'done'")]).toEqual([null, []]);
  });

  test("has a plan when the success page says settled", async () => {
    const t = await app();
    const { id, session } = t.subscribe("ann");
    const synced = await t.inbox.sync("checkout.session", session, { timeoutMs: 30_000 });
    expect([synced.settled, synced.runs.map(({ handler }) => handler), t.plans.get("ann")]).toEqual([
      true,
      ["plan"],
      id,
    ]);
  });

  test("who is not known yet is waited for, and that becomes a problem", async () => {
    const users = new Map();
    const t = await app({ findUser: ({ customerId }) => users.get(customerId) });
    const { id, customer } = t.subscribe(null);
    await t.send();
    await moveClock(20 * MINUTE);
    await t.inbox.drain();
    expect(await t.problems()).toEqual([expect.stringContaining("No user is known")]);
    users.set(customer, 7);
    await moveClock(30 * MINUTE);
    await t.inbox.drain();
    expect([t.plans.get("7"), (await t.inbox.subscriber(7)).subscription.id, await t.problems()]).toEqual([id, id, []]);
  });
});

describe("subscribers from before the inbox", () => {
  const annAndBob = (m) => {
    const ended = m.subscribe("ann");
    ended.cancel();
    return { ended, ann: m.subscribe("ann", { customer: ended.customer }), bob: m.subscribe("bob") };
  };

  test("are found at first sight, which runs no handler, and backfill --run does", async () => {
    const t = await app({ before: annAndBob });
    expect([t.calls, (await t.inbox.subscriber("ann")).subscription.id]).toEqual([[], t.old.ann.id]);
    await t.backfill(["plan"]);
    expect(Object.fromEntries(t.plans)).toEqual({ ann: t.old.ann.id, bob: t.old.bob.id });
    expect(t.calls.map(({ subscription, previous }) => previous?.id === subscription.id)).toEqual([true, true]);
  });

  test.each([true, false])(
    "have what they had as `previous` at their first event (walked before: %s)",
    async (start) => {
      const t = await app({ before: annAndBob, start });
      t.stripe.update(t.old.ann.id, { cancel_at_period_end: true });
      await t.send();
      expect(t.calls).toMatchObject([{ subscription: { cancel_at_period_end: true }, previous: { id: t.old.ann.id } }]);
      expect(t.calls[0].previous.cancel_at_period_end).toBeFalsy();
    },
  );

  test("are told that they have nothing only once the walk is through", async () => {
    const t = await app({ before: (m) => [m.subscribe("ann"), m.subscribe("ann"), m.subscribe("bob")], start: false });
    t.stripe.intercept = ({ path }) => /^\/v1\/subscriptions\?(?!.*customer=)/.test(path) && { status: 400 };
    await t.inbox.drain();
    for (const { id } of [t.old[0], t.old[2]])
      t.stripe.update(id, { status: "canceled", ended_at: t.stripe.now() }, { event: "customer.subscription.deleted" });
    await t.send();
    expect(t.calls).toEqual([]);
    await expect(t.inbox.subscriber("ann")).rejects.toMatchObject({ code: "subscribers_not_ready" });
    t.stripe.intercept = () => {};
    await moveClock(20 * MINUTE);
    await t.inbox.drain();
    expect(Object.fromEntries(t.plans)).toEqual({ ann: t.old[1].id, bob: null });
  });

  test("are told at once if the walk gets through just as their run has decided to wait for it", async () => {
    const t = await app({ before: (m) => m.subscribe("bob"), start: false });
    t.stripe.intercept = ({ path }) => /^\/v1\/subscriptions\?(?!.*customer=)/.test(path) && { status: 400 };
    await t.inbox.drain();
    const ended = { status: "canceled", ended_at: t.stripe.now() };
    t.stripe.update(t.old.id, ended, { event: "customer.subscription.deleted" });
    await t.send();

    // The run has seen that the walk is not through, and is slow to go on.
    const [{ db }, slow] = [servicesOf(t.inbox), gate()];
    const [execute, query] = [db.execute, db.query.bind(db)];
    db.execute = async (text) => (text.includes("kind = 'subscriber'") && (await slow.pass()), execute(text));
    db.query = async (...args) => (/subscriptions listed .*,\d/.test(args[1]) && (await slow.reached), query(...args));
    t.stripe.intercept = () => {};
    await moveClock(20 * MINUTE);
    const drained = t.inbox.drain();
    await expect.poll(() => t.sql("select from $s._facts where name like 'subscribers walked%'")).toHaveLength(1);
    await sleep(200);
    slow.open();
    await drained;
    expect(Object.fromEntries(t.plans)).toEqual({ bob: null });
  });

  test.skipIf(oneConnection)("are walked beside a frozen process whose run has just begun to wait", async () => {
    const t = await app({ before: annAndBob, start: false });
    await servicesOf(t.inbox).ready();
    const frozen = await pool.connect();
    onTestFinished(() => frozen.release(true));
    await frozen.query(`begin; select "${t.schema}".begin_wait(false, -1, array['cus_1'], now())`);
    await t.inbox.drain();
    expect(t.log.lines.filter(({ level }) => ["warn", "error"].includes(level))).toEqual([]);
    expect((await t.inbox.subscriber("nobody")).subscription).toBe(null);
  });

  test("lose their plan if they cancelled during the deploy, and Stripe sends that again", async () => {
    const t = await app({ before: annAndBob, start: false });
    t.old.bob.cancel();
    await moveClock(14 * MINUTE);
    await t.inbox.drain();
    t.stripe.update(t.old.bob.id, {}, { event: "customer.subscription.deleted" });
    await t.send();
    expect(Object.fromEntries(t.plans)).toEqual({ bob: null });
  });

  test("whose first debit had failed have no access", async () => {
    const t = await app({ before: (m) => m.subscribe("ann", { debit: true }).first.fail() });
    expect(await t.inbox.subscriber("ann")).toMatchObject({ subscription: null });
  });

  test("can be asked for with no handler, and those with no user are a warning until findUser finds them", async () => {
    const options = { handlers: () => ({}), mirror: ["subscriber"] };
    const t = await app({ ...options, before: (m) => m.subscribe(null, { metadata: { user_id: "ann" } }) });
    expect((await t.inbox.status()).attention).toMatchObject([{ rule: "subscribers_unknown" }]);
    const next = await app({ ...options, schema: t.schema, findUser: ["reference", "metadata.user_id"] }, t.stripe);
    expect([(await next.inbox.subscriber("ann")).subscription.id, (await next.inbox.status()).attention]).toEqual([
      t.old.id,
      [],
    ]);
  });

  test("are judged again by a new givesAccess, which runs no handler", async () => {
    const t = await app({ before: annAndBob });
    t.stripe.update(t.old.bob.id, { status: "past_due" });
    await t.send();
    await t.inbox.stop();
    const next = await app({ schema: t.schema, givesAccess: ({ status }) => status === "active" }, t.stripe);
    await next.nextDay();
    expect([next.calls, (await next.inbox.subscriber("bob")).subscription]).toEqual([[], null]);
    await next.backfill(["plan"]);
    expect(Object.fromEntries(next.plans)).toEqual({ ann: t.old.ann.id, bob: null });
  });

  test("with `expand`, an ended subscription runs nothing in the daily round, and neither does a mere read", async () => {
    const changes = [];
    const t = await app({
      before: annAndBob,
      expand: { subscription: ["customer", "latest_invoice"] },
      handlers: (plan) => ({
        plan: onSubscriber(plan),
        each: onChange("subscription", ({ object }) => changes.push(object.id)),
      }),
    });
    const { id, first } = t.old.ann;
    t.stripe.update(id, { description: "new" });
    await t.send();
    t.stripe.update(first.id, { hosted_invoice_url: "https://example.com/2" }, { event: false });
    t.stripe.update(id, {}, { event: "customer.subscription.updated" });
    await t.send();
    await t.nextDay();
    await t.nextDay();
    expect([changes, t.calls.map(({ subscription }) => subscription.id)]).toEqual([[id], [id]]);
  });
});

describe("erasure", () => {
  async function everythingStored(t) {
    const tables = await t.sql("select tablename from pg_tables where schemaname = $1", [t.schema]);
    return JSON.stringify(await Promise.all(tables.map(({ tablename }) => t.sql(`select * from $s.${tablename}`))));
  }

  test.each(["before", "after"])(
    "of a user from %s the inbox, whose customer is then deleted, ends quietly",
    async (when) => {
      const signUp = (m, { stripe }) =>
        m.subscribe("user_ann", { customer: stripe.create("customer", { email: "ann@example.com" }).id });
      let isBroken = true;
      const handlers = (plan) => ({
        plan: onSubscriber(plan),
        gone: on("customer.deleted", ({ retryLater }) => isBroken && retryLater(10 * MINUTE)),
      });
      const t = await app({ handlers, before: when === "before" ? signUp : undefined });
      const { customer, cancel } = t.old ?? signUp(t, t);
      await t.send();
      await moveClock(MINUTE);
      await t.inbox.erase("user_ann");
      const calls = t.calls.length;
      cancel();
      t.stripe.update(customer, {}, { event: "customer.deleted" });
      await t.send();
      expect(await everythingStored(t)).toContain("ann@example.com");

      isBroken = false;
      await moveClock(HOUR);
      await t.inbox.drain();
      expect(await everythingStored(t)).not.toMatch(/ann@example.com|user_ann/);
      t.stripe.update(customer, { name: "Ann" });
      await t.send();
      expect(await everythingStored(t)).not.toMatch(/ann@example.com|user_ann/);
      expect([t.calls.length, await t.problems()]).toEqual([calls, []]);
    },
  );

  test("of one of two teams that a customer pays for leaves the other", async () => {
    const t = await app({ handlers: (plan) => ({ plan: onSubscriber(plan), paid: onPayment(({ user }) => user()) }) });
    const { customer } = t.subscribe("team_1");
    const second = t.subscribe("team_2", { customer });
    await t.send();
    await moveClock(MINUTE);
    expect(await t.inbox.erase("team_1")).toMatchObject({ customers: [], subscriptions: 1 });
    expect(await everythingStored(t)).not.toContain("team_1");
    expect((await t.inbox.subscriber("team_2")).subscription.id).toBe(second.id);
    second.cancel();
    await t.send();
    expect(t.plans.get("team_2")).toBe(null);
  });
});

describe("in a deploy", () => {
  test("a second handler gets the changes that the old code stored without it", async () => {
    const t = await app();
    const handlers = (plan) => ({ plan: onSubscriber(() => {}), second: onSubscriber(plan) });
    const next = await app({ schema: t.schema, handlers }, t.stripe);
    t.stripe.endpoint = t.inbox;
    t.stripe.afterDelivery = () => t.inbox.drain();
    const { id } = t.subscribe("ann");
    await t.send();
    await next.nextDay();
    expect(next.plans.get("ann")).toBe(id);
  });

  test("a waiting run of onChange goes to the onSubscriber that takes its place", async () => {
    const t = await app({
      handlers: () => ({ access: onChange("subscription", ({ retryLater }) => retryLater(MINUTE)) }),
    });
    const { id } = t.subscribe("ann");
    await t.send();
    await t.inbox.stop();
    await moveClock(2 * MINUTE);
    const handlers = (plan) => ({ plan: onSubscriber(plan, { formerly: ["access"] }) });
    const next = await app({ schema: t.schema, handlers }, t.stripe);
    expect([next.plans.get("ann"), await next.problems()]).toEqual([id, []]);
  });
});

describe("findUser", () => {
  const withUsers = async (options, make = onPayment) => {
    const users = [];
    const handlers = () => ({ paid: make(async ({ user }) => void users.push(await user())) });
    return Object.assign(await app({ handlers, ...options }), { users });
  };

  test("as a list takes the first place that has an id", async () => {
    const t = await withUsers({ findUser: ["reference", "metadata.user_id", "customer.metadata.user.id", "customer"] });
    const customerWith = (metadata) => t.stripe.create("customer", { metadata }).id;
    const bare = customerWith({});
    t.order("ann", { metadata: { user_id: "not this" } });
    t.order(null, { metadata: { user_id: "bob" }, customer: bare });
    t.order(null, { metadata: { user_id: "" }, customer: customerWith({ "user.id": "cat" }) });
    t.order(null, { customer: bare });
    await t.send();
    expect(t.users.sort()).toEqual(["ann", "bob", "cat", bare].sort());
  });

  test("refuses a place that does not exist", () => {
    expect(() => createInbox({ findUser: ["metdata.user"] })).toThrow('"metadata.<key>"');
  });

  test("gets the metadata of the Checkout Session, beneath the subscription's own", async () => {
    const t = await withUsers({ findUser: ({ metadata }) => `${metadata.user} ${metadata.plan}` }, onInvoicePaid);
    const { session, renew } = t.subscribe(null, { metadata: { plan: "own" } });
    t.stripe.update(session, { metadata: { user: "ann", plan: "session" } }, { event: false });
    renew();
    await t.send();
    expect(t.users).toEqual(["ann own", "ann own"]);
  });

  test("can tell another application's prices, for a payment, a subscriber and an event", async () => {
    const users = [];
    const note = async ({ user }) => void users.push(await user());
    const t = await app({
      handlers: () => ({
        paid: onPayment(note),
        plan: onSubscriber(note),
        done: on("checkout.session.completed", note),
      }),
      findUser: ({ reference, prices, products }) =>
        prices.includes(ours.id) && products.includes(ours.product) && reference,
    });
    const ours = t.price();
    t.subscribe("ann", { price: ours });
    t.subscribe(null);
    await t.send();
    await moveClock(2 * HOUR);
    expect([users, await t.problems()]).toEqual([["ann", "ann", "ann"], []]);
  });
});

const SEEDS = Array.from({ length: Number(process.env.SUBSCRIBER_SEEDS ?? 3) }, (_, n) => n + 1);

test.each(SEEDS)(
  "each plan ends as Stripe says, and a user who kept paying is never without one (seed %i)",
  async (seed) => {
    const random = new Random(String(seed));
    const pick = (list) => list[Math.floor(random.next() * list.length)];
    const USERS = ["ann", "bob", "cat"];
    const all = [];
    const subscribe = (m, user, options) => {
      const customer = pick([undefined, all.find((one) => one.user === user)?.customer]);
      all.push({ ...m.subscribe(null, { metadata: { user }, customer, ...options }), user, isDebit: options?.debit });
    };
    const t = await app(
      {
        findUser: ["metadata.user"],
        raises: () => random.next() > 0.15,
        before: (m) => USERS.slice(1).forEach((user) => subscribe(m, user)),
      },
      { seed },
    );
    const set = (one, fields, event = "customer.subscription.updated") =>
      t.stripe.update(one.id, fields, { event: random.next() > 0.15 && event });
    const hasAccess = (one) => !one.ended && !one.paused && !one.failed;
    const end = (one) => {
      set(one, { status: "canceled", ended_at: t.stripe.now() }, "customer.subscription.deleted");
      one.ended = true;
    };
    const acts = [
      () => subscribe(t, pick(USERS), { debit: random.next() < 0.4 }),
      (one) => (subscribe(t, one.user), end(one)),
      (one) => (subscribe(t, one.user), end(one)),
      end,
      (one) => {
        one.paused = !one.paused;
        set(one, { pause_collection: one.paused ? { behavior: "void" } : null });
      },
      (one) => {
        one.user = pick(USERS);
        // Nothing but its event can tell that a subscription has come to a user.
        moved.add(one.user);
        set(one, { metadata: { user: one.user } });
      },
      (one) => {
        if (!one.isDebit) return;
        [one.isDebit, one.failed] = [false, random.next() < 0.7];
        one.first[one.failed ? "fail" : "succeed"]();
      },
    ];
    const [lapsed, moved] = [new Set(), new Set()];
    for (let round = 0; round < 6; round++) {
      for (let n = 0; n < 3; n++) {
        const one = pick(all.filter(({ ended }) => !ended));
        (one ? pick(acts) : acts[0])(one);
        for (const user of USERS) if (!all.some((each) => each.user === user && hasAccess(each))) lapsed.add(user);
      }
      await t.stripe.deliver({ reorder: true, duplicate: 0.2 });
      await moveClock(10 * MINUTE);
    }
    await t.nextDay();
    await t.nextDay();

    for (const user of USERS) {
      const expected = all.filter((one) => one.user === user && hasAccess(one));
      const told = t.calls.filter(({ userId }) => userId === user);
      const stored = ids((await t.inbox.subscriber(user)).subscriptions).sort();
      const untouched = user === "ann" ? [] : [all[USERS.indexOf(user) - 1]];
      expect([stored, ids(told.at(-1)?.subscriptions ?? untouched).sort()], user).toEqual([
        ids(expected).sort(),
        stored,
      ]);
      if (!lapsed.has(user) && !moved.has(user))
        expect(
          told.filter(({ subscription }) => !subscription),
          user,
        ).toEqual([]);
    }
    expect(await t.problems()).toEqual([]);
  },
);
