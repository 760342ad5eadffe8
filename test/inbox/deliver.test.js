import Stripe from "stripe";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { deliver, onPayment } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { doReplay } from "../../src/operate/replay.js";
import { application, receiver } from "../support/application.js";
import { HOUR, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";
import { backUp } from "../support/versions.js";

const secret = "whsec_of_the_application";
const once = { types: ["inbox.payment"], retry: { maxAttempts: 1 } };

async function business(url, options, inbox) {
  const handlers = deliver(url, { secret, ...options });
  const t = await openWithStripe({ worker: false, handlers, ...inbox }, { readsPerSecond: Infinity });
  await t.inbox.drain();
  await moveClock(MINUTE);
  return Object.assign(t, t.stripe.merchant(), { send: (faults) => t.stripe.deliver(faults) });
}

/** What is on record after the application has given this answer to an order. */
async function afterAnswer(answer, options = once, address = (host) => `http://${host}/hook`) {
  const app = await receiver(answer);
  const t = await business(address(app.host), options);
  t.order("ann");
  await t.send();
  const [run] = await t.runs();
  return {
    t,
    app,
    run,
    record: JSON.stringify([run, await t.sql("select * from $s.attempts"), t.log.lines, t.alerts]),
  };
}

test("a sign-up, its refund and its end are messages that Stripe's library verifies", async () => {
  const app = await application(secret);
  const t = await business(app.url, { secret: `whsec_rolled_away,${secret}` });
  const subscription = t.subscribe("ann", { price: t.price() });
  await t.send({ reorder: true, duplicate: 0.5 });
  expect(app.state()).toContainEqual({ user: "ann", plan: subscription.id });
  const refund = t.refund(subscription.first, 300);
  subscription.cancel();
  await t.send({ reorder: true });

  expect(app.state()).toEqual([
    { id: subscription.first.id, user: "ann", amount: 900, returned: 300 },
    { user: "ann", plan: null },
  ]);
  const ofType = (wanted) => app.messages().filter(({ type }) => type === wanted);
  const envelope = { object: "event", livemode: false, account: null, user: "ann", sequence: 0 };
  expect(ofType("inbox.payment")).toMatchObject([{ ...envelope, data: { object: { items: [{ months: 1 }] } } }]);
  expect(ofType("inbox.money_back")).toMatchObject([
    { ...envelope, data: { object: { id: refund.id, share: 1 / 3, history: false, cause: { object: "refund" } } } },
  ]);
  expect(ofType("inbox.subscriber").at(-1).data.object).toMatchObject({ items: [], previous: { id: subscription.id } });
  expect(await t.problems()).toEqual([]);
});

test("each message is the same in every attempt", async () => {
  const tried = new Set();
  const app = await receiver((response, _, { body }) =>
    response.writeHead(tried.has(body) ? 200 : (tried.add(body), 500)).end(),
  );
  const t = await business(app.url);
  const subscription = t.subscribe("ann", { price: t.price() });
  await t.send();
  t.refund(subscription.first, 300);
  await t.send();
  expect([app.requests.length, new Set(app.messages().map(({ id }) => id)).size, tried.size]).toEqual([6, 3, 3]);
});

test("an order whose answer was lost is not skipped for a full refund, since the application may have shipped", async () => {
  const app = await receiver((response, n) => (n === 1 ? response.destroy() : response.end()));
  const t = await business(app.url, { retry: { delayMs: () => MINUTE } });
  const order = t.order("ann");
  await t.send();
  t.refund(order);
  await t.send();
  await moveClock(2 * MINUTE);
  await t.inbox.drain();
  expect(app.messages().map(({ type }) => type)).toEqual(["inbox.payment", "inbox.payment", "inbox.money_back"]);
});

describe("the user", () => {
  test("is null for a guest, and for that guest's refund", async () => {
    const app = await receiver();
    const t = await business(app.url);
    const order = t.order(null);
    t.elements({});
    await t.send();
    t.refund(order, 100);
    await t.send();
    expect(app.messages().map(({ user }) => user)).toEqual([null, null, null]);
    expect(await t.problems()).toEqual([]);
  });

  test.each([
    ["knows the customer", "cus_1"],
    ["has no customer yet", null],
  ])("is not null while a Checkout Session that %s has yet to name the subscription", async (_, customer) => {
    const app = await receiver();
    const t = await business(app.url, { types: ["inbox.payment"] });
    const open = {
      mode: "subscription",
      status: "open",
      payment_status: "unpaid",
      client_reference_id: "ann",
      customer,
    };
    const session = t.stripe.create("checkout.session", open, { event: false });
    const { id, first } = t.subscribe("ann", { price: t.price(), customer: "cus_1" });
    t.stripe.pending.splice(0, Infinity, ...t.stripe.pending.filter(({ type }) => !type.startsWith("checkout.")));
    // The merchant's own session is set aside, and the open one takes its place.
    t.stripe.update(first.session, { mode: "setup", subscription: null, invoice: null }, { event: false });
    await moveClock(5 * MINUTE);
    await t.send();
    expect([app.messages(), await t.runs()]).toMatchObject([[], [{ waits_for: "user" }]]);

    const complete = {
      status: "complete",
      payment_status: "paid",
      customer: "cus_1",
      subscription: id,
      invoice: first.id,
    };
    t.stripe.update(session.id, complete, { event: "checkout.session.completed" });
    await t.send();
    expect(app.messages()).toMatchObject([{ user: "ann" }]);
  });

  test("is null for a sign-up that names nobody, whoever else is in Checkout", async () => {
    const app = await receiver();
    const t = await business(app.url, { types: ["inbox.payment"] });
    t.stripe.create(
      "checkout.session",
      { mode: "subscription", status: "open", client_reference_id: "bob" },
      { event: false },
    );
    t.subscribe(null, { price: t.price() });
    await t.send();
    expect(app.messages()).toMatchObject([{ user: null }]);
  });

  test("is looked for again after the application has refused a payment of nobody's", async () => {
    const app = await receiver((response, _, { body }) => response.writeHead(JSON.parse(body).user ? 200 : 422).end());
    const t = await business(app.url, once, { findUser: ["reference", "metadata.user_id"] });
    const payment = t.elements({});
    await t.send();
    t.stripe.update(payment.id, { metadata: { user_id: "42" } }, { event: false });
    await t.inbox.retry({ dead: true });
    await t.inbox.drain();
    expect(app.messages().map(({ user }) => user)).toEqual([null, "42"]);
  });

  test("of an order can be in its PaymentIntent's metadata", async () => {
    const app = await receiver();
    const t = await business(app.url, once, { findUser: ["reference", "metadata.user_id"] });
    t.stripe.update(t.order(null).intent, { metadata: { user_id: "42" } }, { event: false });
    await t.send();
    expect(app.messages()).toMatchObject([{ user: "42" }]);
  });

  test("is not null because the customer has opened another Checkout Session since", async () => {
    const app = await receiver();
    const t = await business(app.url, { types: ["inbox.payment"] }, { findUser: ["metadata.user"] });
    const { session } = t.subscribe(null, { price: t.price(), customer: "cus_1", metadata: { user: "ann" } });
    t.stripe.pending.splice(0, Infinity, ...t.stripe.pending.filter(({ type }) => !type.startsWith("checkout.")));
    t.stripe.update(session, { mode: "setup", subscription: null, invoice: null }, { event: false });
    await moveClock(2000);
    const addOn = { mode: "subscription", status: "open", client_reference_id: "ann", customer: "cus_1" };
    t.stripe.create("checkout.session", addOn, { event: false });
    await t.send();
    await moveClock(2 * MINUTE);
    await t.inbox.drain();
    expect(app.messages()).toMatchObject([{ user: "ann" }]);
  });

  test("can be optional in any handler", async () => {
    const users = [];
    const orders = onPayment(async ({ user }) => users.push(await user({ optional: true })));
    const t = await business("http://127.0.0.1:1", {}, { handlers: { orders } });
    for (const reference of [null, "ann"]) await t.send(void t.order(reference));
    expect(users).toEqual([null, "ann"]);
  });
});

describe("a subscriber's sequence", () => {
  test("rises, also while the clock is set back", async () => {
    const app = await application(secret);
    const t = await business(app.url, { types: ["inbox.subscriber"] });
    await moveClock(HOUR);
    const subscription = t.subscribe("ann", { price: t.price() });
    await t.send();
    await moveClock(-HOUR / 2);
    subscription.cancel();
    await t.send();
    expect(app.state()).toEqual([{ user: "ann", plan: null }]);
  });

  test("and its id are new after a restore, so the application learns of an end that the inbox was down for", async () => {
    const app = await application(secret);
    const t = await business(app.url);
    const first = t.subscribe("ann", { price: t.price() });
    await t.send();
    const restore = await backUp(t);
    first.cancel();
    await t.send();
    const again = ["ann", "bob"].map((user) => t.subscribe(user, { price: t.price() }));
    await t.send();
    expect(app.state()).toContainEqual({ user: "bob", plan: again[1].id });

    await restore();
    for (const subscription of again) subscription.cancel();
    await moveClock(MINUTE);
    await t.inbox.recover();
    await t.inbox.drain();
    const state = app.state();
    expect(state.filter(({ id }) => id)).toHaveLength(3);
    expect(state.filter(({ id }) => !id)).toEqual(["ann", "bob"].map((user) => ({ user, plan: null })));
  });
});

describe("after a restore of the inbox alone", () => {
  /** `delivered` happens after the backup, and `missed` between the restore and the recovery. */
  async function restored(delivered, missed, before = () => {}) {
    const app = await application(secret);
    const t = await business(app.url);
    const earlier = before(t);
    await t.send();
    const restore = await backUp(t);
    await moveClock(HOUR);
    const made = delivered(t, earlier);
    await t.send();
    await restore();
    await moveClock(HOUR);
    missed(t, made);
    await t.send();
    await t.inbox.recover();
    await t.inbox.drain();
    return { t, app };
  }

  test("the full refund of a forgotten order is a question, and a retry sends it", async () => {
    const { t, app } = await restored(
      ({ order }) => order("ann"),
      ({ refund }, order) => refund(order),
    );
    expect(await t.runs()).toContainEqual(expect.objectContaining({ handler: "inbox.payment", state: "dead" }));
    await t.inbox.retry({ dead: true });
    await t.inbox.drain();
    expect([app.state(), await t.problems()]).toMatchObject([[{ amount: 4200, returned: 4200 }], []]);
  });

  test.each([
    ["before", ({ refund }, order) => (refund(order).fail(), { order })],
    ["after", ({ refund }, order) => ({ order, first: refund(order) })],
  ])("a refund that failed %s the restore, and is made again, adds up", async (_, delivered) => {
    const { app } = await restored(
      delivered,
      ({ refund }, { order, first }) => (first?.fail(), refund(order)),
      ({ order }) => order("ann"),
    );
    expect(app.state()).toMatchObject([{ returned: 4200 }]);
  });

  test("a forgotten refund that has failed is reversed", async () => {
    const { t, app } = await restored(
      ({ refund }, order) => refund(order, 1000),
      (_, refund) => refund.fail(),
      ({ order }) => order("ann"),
    );
    expect([app.state(), await t.problems()]).toMatchObject([[{ returned: 0 }], []]);
  });
});

test("an order that has gone back in full before its first attempt is a question, and dismissing it sends nothing", async () => {
  const app = await receiver();
  const t = await business(app.url);
  const order = t.order("ann");
  t.refund(order);
  await t.send();
  expect(await t.runs()).toContainEqual(expect.objectContaining({ handler: "inbox.payment", state: "dead" }));
  await t.inbox.dismiss(order.id, { reason: "Nothing was restored." });
  await moveClock(MINUTE);
  expect([await t.problems(), app.requests]).toEqual([[], []]);
  expect((await t.runs()).map(({ state }) => state)).toEqual(["skipped", "skipped"]);
});

test("a subscription that came and went unseen does not take away the plan that replaced it", async () => {
  const app = await receiver();
  const t = await business(app.url, { types: ["inbox.subscriber"] });
  t.subscribe("ann", { price: t.price(), customer: "cus_1" }).cancel();
  const { id } = t.stripe.merchant({ raises: () => false }).subscribe("ann", { price: t.price(), customer: "cus_2" });
  await t.send();
  await moveClock(MINUTE);
  await t.inbox.drain();
  expect(new Set(app.messages().map(({ data }) => data.object.subscription?.id))).toEqual(new Set([id]));
});

test("after a restore of the application, a replay sends what a backlog had held up, and who has lost a plan", async () => {
  let isDown = true;
  const app = await receiver((response) => response.writeHead(isDown ? 500 : 200).end());
  const t = await business(app.url, { retry: { delayMs: () => HOUR } }, { findUser: ["metadata.user"] });
  const { id } = t.subscribe(null, { price: t.price(), metadata: { user: "ann" } });
  await t.send();
  await moveClock(2 * HOUR);
  const since = new Date();
  isDown = false;
  await moveClock(MINUTE);
  t.stripe.update(id, { metadata: { user: "bob" } });
  await t.send();

  app.requests.length = 0;
  for (const handler of ["inbox.payment", "inbox.subscriber"])
    await doReplay(servicesOf(t.inbox), { handler, since, until: new Date(Date.now() + MINUTE), redo: ["deliver"] });
  await t.inbox.drain();
  const sent = app.messages().map(({ type, user, data }) => `${type} ${user} ${data.object.subscriptions?.length}`);
  expect(sent.sort()).toEqual(["inbox.payment ann undefined", "inbox.subscriber ann 0", "inbox.subscriber bob 1"]);
});

describe("an answer", () => {
  test("with a Retry-After to a subscriber's message is a problem after an hour", async () => {
    const app = await receiver((response) => response.writeHead(503, { "retry-after": "18000" }).end());
    const t = await business(app.url, { types: ["inbox.subscriber"] });
    t.subscribe("ann", { price: t.price() });
    await t.send();
    await moveClock(HOUR + MINUTE);
    expect(await t.problems()).toEqual([expect.stringContaining('"inbox.subscriber" has 1 late run')]);
  });

  test("that is a failure has its start kept with the attempt", async () => {
    const page = `<!doctype html><style>${"p { color: red }".repeat(1000)}</style><h1>NoMethodError</h1>${"<p>trace</p>".repeat(500)}`;
    const { t } = await afterAnswer((response) => response.writeHead(500).end(page));
    const [{ error }] = await t.sql("select error from $s.attempts where outcome = 'failed'");
    expect(error).toMatch(/answered 500: NoMethodError trace( trace)+.{0,6}…$/);
    expect(error.length).toBeLessThan(600);
  });

  test("of 200 that lacks the message's id is a failure, where a receipt is asked for", async () => {
    const { t, app, run } = await afterAnswer(
      (response, n, { body }) => response.end(n === 1 ? "Starting up. Please wait" : JSON.parse(body).id),
      { types: ["inbox.payment"], receipt: true },
    );
    expect([run.state, app.requests.length]).toEqual(["done", 2]);
    expect(await t.sql("select error from $s.attempts where outcome = 'failed'")).toEqual([
      { error: expect.stringContaining("answered 200 without the message's id: Starting up.") },
    ]);
  });

  test("that is a redirect is not followed", async () => {
    const elsewhere = await receiver();
    const { run } = await afterAnswer((response) => response.writeHead(307, { location: elsewhere.url }).end());
    expect([elsewhere.requests, run.state, run.last_error]).toEqual([[], "dead", expect.stringContaining("redirects")]);
  });

  test.each([
    [500, "x".repeat(2 ** 16), "dead"],
    [500, "x", "dead"],
    [200, "x".repeat(2 ** 16), "done"],
  ])("with the status %i that never ends is cut off (%#)", async (status, chunk, state) => {
    let isClosed = false;
    const { run } = await afterAnswer((response) => {
      response.writeHead(status);
      const timer = setInterval(() => response.write(chunk), 20);
      response.on("close", () => (clearInterval(timer), (isClosed = true)));
    });
    expect([run.state, run.last_error?.length > 600]).toEqual([state, false]);
    await expect.poll(() => isClosed).toBe(true);
  });

  test("that repeats the request and the environment leaves no secret on record", async () => {
    vi.stubEnv("STRIPE_INBOX_TOKEN", "token-of-the-routes");
    onTestFinished(() => vi.unstubAllEnvs());
    const { app, record } = await afterAnswer(
      (response, _, { url, headers }) => {
        const { authorization, "stripe-signature": signature } = headers;
        const parts = [url, url.split(/[/?=]/), authorization, atob(authorization.slice(6)), signature];
        response.writeHead(500).end(`Oops ${parts.join(" ")} ${secret.slice(6)} token-of-the-routes sk_test_abc123`);
      },
      once,
      (host) => `http://me:pass%40word@${host}/webhook/path-with-a-token?key=hunter22`,
    );
    const { authorization, "stripe-signature": signature } = app.requests[0].headers;
    expect(Stripe.webhooks.constructEvent(app.requests[0].body, signature, secret).type).toBe("inbox.payment");
    expect(record).toContain("Oops");
    const secrets = ["pass@word", "path-with-a-token", "hunter22", "of_the_application", "of-the-routes", "abc123"];
    for (const one of [...secrets, authorization.slice(6), signature.slice(-64)]) expect(record).not.toContain(one);
  });

  test.each([
    ["in seconds", () => "600", 10 * MINUTE],
    ["as a date", () => new Date(Date.now() + 10 * MINUTE).toUTCString(), 10 * MINUTE],
    ["of a year", () => "31536000", 6 * HOUR],
  ])("with a Retry-After %s postpones, and is no failure", async (_, header, ms) => {
    const { t } = await afterAnswer(
      (response, n) => (n === 1 ? response.writeHead(503, { "retry-after": header() }) : response).end(),
      { types: ["inbox.payment"] },
    );
    for (const [step, state] of [
      [ms - 2 * MINUTE, "pending"],
      [3 * MINUTE, "done"],
    ]) {
      await moveClock(step);
      await t.inbox.drain();
      expect(await t.runs()).toMatchObject([{ state }]);
    }
    expect(await t.sql("select from $s.attempts where outcome = 'failed'")).toEqual([]);
  });

  test("with a Retry-After of 0 for ever uses up no attempts in a rush, and is a problem after an hour", async () => {
    const busy = (response) => response.writeHead(429, { "retry-after": "0" }).end();
    const { t } = await afterAnswer(busy, { types: ["inbox.payment"] });
    await moveClock(HOUR + MINUTE);
    expect(await t.problems()).toContainEqual(expect.stringContaining("no handler has finished 1 payment"));
    expect(await t.runs()).toMatchObject([{ state: "pending" }]);
  });
});

test("two applications have handlers of their own, and bad options are refused", () => {
  const url = "http://127.0.0.1:1";
  const both = { ...deliver(url), ...deliver(url, { name: "crm", types: ["inbox.subscriber"] }) };
  expect(Object.keys(both)).toEqual(["inbox.payment", "inbox.money_back", "inbox.subscriber", "crm.subscriber"]);
  expect(() => deliver("localhost:3000")).toThrow("starts with http://");
  expect(() => deliver(url, { types: ["invoice.paid"] })).toThrow("inbox.payment");
});
