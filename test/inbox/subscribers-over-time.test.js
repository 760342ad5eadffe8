import { describe, expect, onTestFinished, test } from "vitest";
import { onChange, onSubscriber } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { fakeStripe, rehearse, testInbox } from "../../src/testing/index.js";
import { backfill } from "../../src/walks/backfill.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { newId } from "../support/events.js";
import { engine, open, pool } from "../support/inbox.js";
import { cron } from "../support/versions.js";

/** A business at the fake Stripe. `deploy` starts a version of its application, which works only when it is asked to. */
async function business(fake) {
  const stripe = await fakeStripe({ readsPerSecond: Infinity, ...fake });
  onTestFinished(() => stripe.close());
  const schema = newId("test");
  const told = [];
  const calls = [];
  const plan = (options) =>
    onSubscriber(async ({ user, previous, subscription, subscriptions }) => {
      const news = previous ? (subscription ? "stays" : "goodbye") : subscription ? "welcome" : "nothing";
      told.push(`${await user()} ${news}`);
      calls.push(subscriptions.map(({ id }) => id).sort());
    }, options);
  const send = (version, faults) => ((stripe.endpoint = version.inbox), stripe.deliver(faults));
  async function deploy(options) {
    const usual = { schema, worker: false, readsPerSecond: Infinity, handlers: { plan: plan() } };
    const version = await open({ ...stripe.options, ...usual, ...options });
    await version.inbox.start();
    return Object.assign(version, {
      handle: async (faults) => void [await send(version, faults), await version.inbox.drain()],
      /** As between two calls of the cron route. */
      handleWithoutChores: async () =>
        void [await send(version), await lifecycleOf(version.inbox).worker.drain(30_000)],
      has: async (user) => (await version.inbox.subscriber(user)).subscriptions.map(({ id }) => id),
      unfinished: () =>
        version.sql("select handler, state, last_error from $s.runs where state not in ('done', 'skipped')"),
    });
  }
  /** What has happened so far is long past, and no inbox has heard of it. */
  const becomeOld = async () => void [await send({ inbox: { fetch: () => new Response() } }), await moveClock(3 * DAY)];
  const lose = () => send({ inbox: { fetch: () => new Response() } });
  return { stripe, m: stripe.merchant(), told, calls, plan, deploy, send, becomeOld, lose };
}

describe("before the first walk is through", () => {
  test("an add-on's renewal does not hide the same customer's plan", async () => {
    const { m, calls, told, deploy, becomeOld } = await business();
    const main = m.subscribe("ann");
    const addOn = m.subscribe("ann", { customer: main.customer });
    await becomeOld();
    const app = await deploy();
    addOn.renew();
    await app.handleWithoutChores();
    await app.handle();
    expect(calls).toEqual([[main.id, addOn.id].sort()]);
    expect(told).toEqual(["ann stays"]);
  });

  test("a handler that was told a part of what a user has is told the rest", async () => {
    const { m, calls, deploy, becomeOld } = await business();
    const main = m.subscribe("ann");
    await becomeOld();
    const app = await deploy();
    await moveClock(MINUTE);
    const addOn = m.subscribe("ann");
    await app.handleWithoutChores();
    await app.handle();
    expect(calls.at(-1)).toEqual([main.id, addOn.id].sort());
  });

  test("backfill --run welcomes no old subscriber", async () => {
    const { m, told, deploy, becomeOld } = await business();
    m.subscribe("ann");
    await becomeOld();
    const app = await deploy();
    for await (const _ of backfill(servicesOf(app.inbox), { kind: "subscription", account: null, run: ["plan"] }));
    await app.handleWithoutChores();
    await app.handle();
    expect(told).toEqual(["ann stays"]);
  });

  test.for(["snapshot", "thin"])("an old subscriber who cancels gets a goodbye (%s events)", async (format) => {
    const { m, told, deploy, becomeOld } = await business({ format });
    const old = m.subscribe("ann");
    await becomeOld();
    const app = await deploy();
    await moveClock(MINUTE);
    old.cancel();
    await app.handleWithoutChores();
    await app.handle();
    expect(told).toEqual(["ann goodbye"]);
  });

  test("a copy that onChange has kept tells what an old subscription was", async () => {
    const { stripe, m, told, deploy } = await business();
    const before = await deploy({ handlers: { copy: onChange("subscription", () => {}) } });
    const old = m.subscribe("ann");
    stripe.update(old.id, { status: "unpaid" }, { event: "customer.subscription.updated" });
    await before.handle();
    await moveClock(3 * DAY);
    const app = await deploy();
    await moveClock(MINUTE);
    old.cancel();
    await app.handleWithoutChores();
    await app.handle();
    expect(told).toEqual(["ann nothing"]);
  });

  test("inbox.subscriber does not say nothing inside a transaction either", async () => {
    const { m, deploy, becomeOld } = await business();
    m.subscribe("ann");
    await becomeOld();
    const answers = [];
    const look = onChange("subscription", ({ transaction }) =>
      transaction("look", async () => void answers.push(await app.has("ann").catch(({ code }) => code))),
    );
    const app = await deploy({ mirror: ["subscriber"], handlers: { look } });
    m.subscribe("bob");
    await app.handleWithoutChores();
    expect(answers).toEqual(["subscribers_not_ready"]);
  });
});

describe("a user who subscribes again", () => {
  test("is not told of nothing while the new subscription is still being read", async () => {
    const { stripe, m, told, deploy } = await business();
    const app = await deploy();
    const old = m.subscribe("ann");
    await app.handle();
    old.cancel();
    const next = m.subscribe("ann");
    stripe.intercept = ({ path }) => path.endsWith(next.id) && { delayMs: 3000 };
    await app.handle();
    // A run that has waited so long looks again later than `drain` waits.
    await expect.poll(() => app.inbox.drain().then(app.unfinished)).toEqual([]);
    expect(new Set(told)).toEqual(new Set(["ann welcome", "ann stays"]));
    expect(await app.has("ann")).toEqual([next.id]);
  });

  test("is not left with an add-on alone while the new plan's event is late", async () => {
    const { m, calls, deploy, lose } = await business();
    const app = await deploy();
    const [old, addOn] = [m.subscribe("ann"), m.subscribe("ann")];
    await app.handle();
    const next = m.subscribe("ann");
    await lose();
    old.cancel();
    await app.handle();
    expect(calls.at(-1)).toEqual([addOn.id, next.id].sort());
    expect(calls.slice(2)).not.toContainEqual([addOn.id]);
  });
});

describe("a sign-up that a list has shown ahead of its event", () => {
  test("is welcomed, also if it has changed since", async () => {
    const { stripe, m, told, deploy, lose } = await business();
    const app = await deploy();
    const other = m.subscribe("bob");
    await app.handle();
    await moveClock(MINUTE);
    const late = m.subscribe("ann");
    await lose();
    other.cancel();
    stripe.intercept = ({ path }) =>
      void (path.endsWith(late.id) && stripe.get(late.id).description === undefined && change());
    const change = () => stripe.update(late.id, { description: "Changed" }, { event: false });
    await app.handle();
    expect(told.filter((one) => one.startsWith("ann"))[0]).toBe("ann welcome");
  });
});

describe("deploys", () => {
  test("a new handler soon gets the sign-ups that older code has tracked, as sign-ups", async () => {
    const { m, told, deploy } = await business();
    const old = await deploy({ handlers: {}, mirror: ["subscriber"] });
    const leaver = m.subscribe("bob");
    await old.handle();
    await moveClock(DAY);
    const next = await deploy();
    await next.handle();
    await moveClock(MINUTE);
    m.subscribe("ann");
    leaver.cancel();
    await old.handle();
    await moveClock(2 * MINUTE);
    await cron(next);
    expect(told.sort()).toEqual(["ann welcome", "bob goodbye"]);
  });

  test("a rollback of givesAccess gives access back at once, and welcomes nobody", async () => {
    const { m, told, deploy, becomeOld } = await business();
    const trial = m.subscribe("ann", { trialDays: 14 });
    await becomeOld();
    await cron(await deploy());
    await moveClock(MINUTE);
    const bad = await deploy({ givesAccess: ({ status }) => status === "active" });
    await cron(bad);
    expect(await bad.has("ann")).toEqual([]);
    await moveClock(10 * MINUTE);
    const again = await deploy();
    await cron(again);
    expect(await again.has("ann")).toEqual([trial.id]);
    expect(told).toEqual(["ann stays"]);
  });

  test("a corrected findUser moves the subscriptions that the wrong one has placed", async () => {
    const { m, deploy, becomeOld } = await business();
    const old = m.subscribe(null, { metadata: { user_id: "ann" } });
    await becomeOld();
    const options = { handlers: {}, mirror: ["subscriber"] };
    await (await deploy({ ...options, findUser: ["customer"] })).handle();
    await moveClock(HOUR);
    const app = await deploy({ ...options, findUser: ["metadata.user_id"] });
    await app.handle();
    expect([await app.has("ann"), await app.has(old.customer)]).toEqual([[old.id], []]);
  });

  test("a bundle whose givesAccess has another text does not wait for a walk of its own", async () => {
    const { m, told, deploy } = await business();
    const cronRoute = await deploy({ givesAccess: (a) => a.status === "active" });
    const one = m.subscribe("ann");
    await cronRoute.handle();
    const webhookRoute = await deploy({ givesAccess: (b) => b.status === "active" });
    one.cancel();
    await webhookRoute.handleWithoutChores();
    expect(told).toEqual(["ann welcome", "ann goodbye"]);
  });
});

describe("a findUser that throws for one subscription", () => {
  const findUser = ({ reference }) => reference.trim();

  test("does not keep other users' plans from ending", async () => {
    const { m, told, deploy, send } = await business();
    const app = await deploy({ findUser, retry: { maxAttempts: 2, delayMs: () => 0 } });
    const one = m.subscribe("ann");
    await app.handle();
    await moveClock(MINUTE);
    m.subscribe(null);
    await app.handle();
    one.cancel();
    await send(app);
    await app.inbox.drain({ timeoutMs: 2000 });
    await moveClock(2 * MINUTE);
    await app.handle();
    expect(told).toEqual(["ann welcome", "ann goodbye"]);
  });
});

test("an old subscriber whose user is filled in later is not welcomed", async () => {
  const { stripe, m, told, deploy, becomeOld } = await business();
  const old = m.subscribe(null);
  await becomeOld();
  const app = await deploy({ findUser: ["metadata.user_id"] });
  await app.handle();
  stripe.update(old.id, { metadata: { user_id: "ann" } }, { event: "customer.subscription.updated" });
  await app.handle();
  expect(told).toEqual(["ann stays"]);
});

test("a handler does not run before its option since", async () => {
  const { m, told, plan, deploy } = await business();
  const app = await deploy({ handlers: { plan: plan({ since: new Date(Date.now() + DAY) }) } });
  const one = m.subscribe("ann");
  await app.handle();
  await moveClock(2 * DAY);
  one.renew();
  await app.handle();
  expect(told).toEqual(["ann stays"]);
});

describe("a connected account", () => {
  test("is walked by drain, so a plan there ends", async () => {
    const { stripe, told, plan, deploy, becomeOld } = await business();
    const old = stripe.merchant({ account: "acct_1" }).subscribe("ann");
    await becomeOld();
    const app = await deploy({ handlers: { plan: plan({ accounts: "all" }) } });
    old.cancel();
    await app.handle();
    expect(told).toEqual(["ann goodbye"]);
  });

  test("that has sent no event is walked once somebody asks about it", async () => {
    const { stripe, plan, deploy, becomeOld } = await business();
    const old = stripe.merchant({ account: "acct_1" }).subscribe("ann");
    await becomeOld();
    const app = await deploy({ handlers: { plan: plan({ accounts: "all" }) } });
    const ask = () => app.inbox.subscriber("ann", { account: "acct_1" });
    await expect(ask()).rejects.toMatchObject({ code: "subscribers_not_ready" });
    await cron(app);
    expect((await ask()).subscription.id).toBe(old.id);
  });
});

describe.runIf(engine === "postgres")("in an application's own tests", () => {
  test("a subscription's life ends, and only the handler's runs are shown", async () => {
    const t = await testInbox({ handlers: { plan: onSubscriber(() => {}) }, database: pool });
    onTestFinished(() => t.close());
    await t.stripe.play("subscription-lifecycle");
    expect(new Set((await t.runs()).map(({ handler, state }) => `${handler} ${state}`))).toEqual(
      new Set(["plan done"]),
    );
    expect((await t.inbox.subscriber("nobody")).subscription).toBe(null);
  });

  test("a sign-up is welcomed in a rehearsal, in any order of its events", async () => {
    const table = newId("mails");
    const plan = onSubscriber(async ({ previous, subscription, transaction }) => {
      if (!previous === !subscription) return;
      const values = [previous ? "goodbye" : "welcome"];
      await transaction("mail", (db) => db.query(`insert into ${table} (text) values ($1)`, values));
    });
    onTestFinished(() => pool.query(`drop table if exists ${table}`));
    const observe = async (db) => (await db.query(`select text from ${table} order by n`)).rows.map(({ text }) => text);
    await rehearse({
      handlers: { plan },
      findUser: ["metadata.user"],
      async scenario(stripe) {
        const fields = { status: "active", metadata: { user: "ann" } };
        const { id } = stripe.create("subscription", fields, { event: "customer.subscription.created" });
        await stripe.deliver();
        stripe.update(id, { description: "Changed" }, { event: "customer.subscription.updated" });
        await stripe.deliver();
      },
      database: pool,
      setup: (db) => db.query(`drop table if exists ${table}; create table ${table} (n serial, text text)`),
      observe,
    });
    expect(await observe(pool)).toEqual(["welcome"]);
  });
});
