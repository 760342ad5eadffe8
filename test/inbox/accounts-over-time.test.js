import { describe, expect, test, vi } from "vitest";
import { on, onChange, onCheckoutPaid, onPayment, onSubscriber } from "../../src/index.js";
import { doDuty } from "../../src/lifecycle/background.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { prune } from "../../src/walks/prune.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { cron, nothing, outcomes, versions } from "../support/versions.js";

const all = { accounts: "all" };
const orders = { orders: onCheckoutPaid(nothing, all) };
const account = "acct_0";
const [EVENTS, SESSIONS] = ["/v1/events", "/v1/checkout/sessions"];

/** With 36 connected accounts, a quiet one is swept every 6 hours, and has its round every 72. */
async function platform({ handlers = orders, count = 36, prepare = nothing, apiKey } = {}) {
  const v = await versions({});
  if (apiKey) v.stripe.options.apiKey = apiKey;
  const t = await v.deploy(handlers);
  const accounts = Array.from({ length: count }, (_, n) => `acct_${n}`);
  const hearFrom = (one) => v.stripe.create("product", {}, { account: one });
  accounts.forEach(hearFrom);
  prepare(v.stripe);
  await v.handleIn(t);

  /** Calls the cron route that much later. Resolves to a function that gives the accounts in which it read a list. */
  async function after(ms, version = t) {
    await moveClock(ms);
    const from = v.stripe.requests.length;
    while (!(await cron(version)));
    const reads = v.stripe.requests.slice(from);
    return (list) => [...new Set(reads.filter(({ path }) => path.startsWith(list)).map((one) => one.account ?? "own"))];
  }
  /** Afterwards each has just had a pass, and has a whole rest before it. */
  const becomeQuiet = async () => void [await after(8 * DAY), await after(3 * DAY + HOUR)];
  const send = async (one) => void [hearFrom(one), await v.handleIn(t)];
  return { v, t, after, becomeQuiet, send };
}

async function quietPlatform(options) {
  const made = await platform(options);
  await made.becomeQuiet();
  return made;
}

describe("a quiet connected account", () => {
  test("waits for its turn, in which a lost event and a payment with no event are found", async () => {
    const { v, t, after } = await quietPlatform();
    business(v.stripe, { account }).order("ann");
    await v.sendTo(t, { drop: 1 });
    business(v.stripe, { account: "acct_1", raises: () => false }).order("bob");

    expect((await after(5 * HOUR))(EVENTS)).toEqual(["own"]);
    expect((await after(HOUR))(EVENTS)).toHaveLength(37);
    expect(await outcomes(t)).toEqual(["orders done"]);
    expect(t.alerts).toMatchObject([{ kind: "events_recovered", message: expect.stringContaining("inbox recover") }]);

    expect((await after(65 * HOUR))(SESSIONS).sort()).toEqual([account, "own"]);
    await after(HOUR);
    expect(await outcomes(t)).toEqual(["orders done", "orders done"]);
  });

  test("gets a payment with no event handled after the longest rest, though older events are pruned", async () => {
    const { v, t, after, send } = await quietPlatform({ count: 1 });
    business(v.stripe, { account, raises: () => false }).order("ann");
    await moveClock(DAY);
    await send(undefined);
    await moveClock(179 * DAY);
    expect(await prune(servicesOf(t.inbox).db, new Date(Date.now() - 90 * DAY))).toBe(2);
    await after(0);
    expect(await outcomes(t)).toEqual(["orders done"]);
  });

  test("has its first turn on another day than the others", async () => {
    const { after } = await platform();
    await after(8 * DAY);
    const days = [];
    for (const _ of [1, 2, 3]) days.push((await after(DAY))(SESSIONS));
    expect(new Set(days.flat()).size).toBe(37);
    expect(Math.max(...days.map(({ length }) => length))).toBeLessThan(24);
  });

  test("is read as often as ever once any event of it arrives, also by a version that was away", async () => {
    const { v, after, send } = await quietPlatform();
    await moveClock(HOUR);
    await send(account);
    await after(0, await v.deploy({ it: on("customer.created", nothing) }));
    await after(0);
    for (const _ of [1, 2]) expect((await after(4 * HOUR))(EVENTS)).toContain(account);
    expect((await after(13 * HOUR))(SESSIONS).sort()).toEqual([account, "own"]);
    expect((await after(22 * HOUR))(SESSIONS).sort()).toEqual([account, "own"]);
  });

  test("keeps its turn through a deploy that adds a handler", async () => {
    const { v, after } = await quietPlatform();
    await moveClock(HOUR);
    const next = await v.deploy({ ...orders, added: on("customer.created", nothing, all) });
    business(v.stripe, { account }).order("ann");
    await v.sendTo(next, { drop: 1 });
    expect((await after(2 * MINUTE, next))(EVENTS)).toEqual(["own"]);
    expect((await next.inbox.status()).ok).toBe(true);
    expect((await after(5 * HOUR, next))(EVENTS)).toHaveLength(37);
    expect(await outcomes(next)).toEqual(["orders done"]);
  });

  test("may have an invoice that has stayed open through 90 days of silence", async () => {
    const prepare = (stripe) => stripe.merchant({ account }).invoice("cus_1", 900, { open: true });
    const { after } = await quietPlatform({ handlers: { paid: onPayment(nothing, all) }, prepare });
    expect((await after(4 * HOUR))(EVENTS).sort()).toEqual([account, "own"]);
    for (const days of [80, 1, 1]) await after(days * DAY);
    expect((await after(4 * HOUR))(EVENTS)).toEqual(["own"]);
  });

  test("is read at once by recover", async () => {
    const { v, t, after } = await quietPlatform();
    business(v.stripe, { account }).order("ann");
    await v.sendTo(t, { drop: 1 });
    expect((await t.inbox.recover()).recovered).toBeGreaterThan(0);
    expect((await after(4 * HOUR + MINUTE))(EVENTS).sort()).toEqual([account, "own"]);
  });

  test("is no problem while it rests or has just woken, and health says when it was checked", async () => {
    const { t, after, send } = await quietPlatform();
    const hoursAgo = (time) => Math.round((Date.now() - time) / HOUR);
    await after(70 * HOUR);
    await send(undefined);
    const { attention, reconciliation } = await t.inbox.status();
    expect([attention, hoursAgo(reconciliation.endedAt), hoursAgo(reconciliation.quietEndedAt)]).toEqual([[], 0, 70]);
    const page = await t.inbox.dashboard({ authorize: () => true })(new Request("http://shop.example/payments"));
    expect((await page.text()).replace(/<[^>]+>/g, "")).toMatch(/least recent was\s+[23] days ago/);

    await send(account);
    await doDuty(servicesOf(t.inbox), "schedule");
    expect((await t.inbox.status()).attention).toEqual([]);
  });

  test("is late if its turn has come, and no worker takes it", async () => {
    const { t } = await quietPlatform({ handlers: { orders: onCheckoutPaid(nothing, { accounts: "connected" }) } });
    async function isLateAfter(ms) {
      await moveClock(ms);
      await doDuty(servicesOf(t.inbox), "heartbeat");
      return (await t.inbox.status()).attention.some(({ rule }) => rule === "reconciliation_behind");
    }
    expect([await isLateAfter(71 * HOUR), await isLateAfter(3 * HOUR)]).toEqual([false, true]);
  });
});

describe("an account that has sent no event for a week is not slowed", () => {
  test("while a payment is under way in it", async () => {
    let order;
    const prepare = (stripe) => {
      let raises = true;
      order = business(stripe, { account, raises: () => raises }).order("ann", { later: true });
      raises = false;
    };
    const { t, after } = await quietPlatform({ prepare });
    order.capture();
    expect((await after(4 * HOUR))(EVENTS).sort()).toEqual([account, "own"]);
    await after(18 * HOUR);
    expect(await outcomes(t)).toEqual(["orders done"]);
  });

  test("while it has a live subscription", async () => {
    const prepare = (stripe) => stripe.merchant({ account }).subscribe("ann");
    const { after } = await quietPlatform({ handlers: { plan: onSubscriber(nothing, all) }, prepare });
    expect((await after(22 * HOUR))("/v1/subscriptions").sort()).toEqual([account, "own"]);
  });

  test("if it is a member of the key's organisation", async () => {
    const prepare = (stripe) => {
      for (let n = 0; n < 35; n++) stripe.create("product", {}, { account: `${account}/acct_${n}` });
    };
    const { after } = await quietPlatform({ count: 1, prepare, apiKey: "sk_org_test_1" });
    expect((await after(22 * HOUR))(SESSIONS)).toEqual([account]);
  });

  test("if the platform has few", async () => {
    const { after } = await quietPlatform({ count: 11 });
    expect((await after(4 * HOUR))(EVENTS)).toHaveLength(12);
    expect((await after(18 * HOUR))(SESSIONS)).toHaveLength(12);
  });
});

describe("an account that connects again", () => {
  /** It is known, and the delivery of an order in it is lost. */
  async function withLostOrder(options) {
    const announce = (stripe, what) =>
      stripe.announce({ id: "ca_1", object: "application" }, { account, event: `account.application.${what}` });
    const made = await platform({ count: 1, prepare: (stripe) => announce(stripe, "authorized"), ...options });
    const { v, t, after } = made;
    async function sell() {
      await moveClock(5 * MINUTE);
      business(v.stripe, { account }).order("ann");
      await v.sendTo(t, { drop: 1 });
      await moveClock(5 * MINUTE);
    }
    await after(2 * MINUTE);
    await sell();
    const refusal = { status: 403, body: { error: { type: "invalid_request_error", code: "account_invalid" } } };
    const refuse = (refuses) => (v.stripe.intercept = (request) => refuses && request.account === account && refusal);
    return { ...made, sell, refuse, tell: (what, faults) => (announce(v.stripe, what), v.sendTo(t, faults)) };
  }

  test("gets the order that was lost before it left", async () => {
    const { t, after, tell } = await withLostOrder();
    await tell("deauthorized");
    await after(5 * HOUR);
    await tell("authorized");
    await after(2 * MINUTE);
    expect(await outcomes(t)).toEqual(["orders done"]);
  });

  test.each([0, 1])("gets it too if its leaving is the first that is heard of it (dropped: %i)", async (drop) => {
    const { t, after, tell } = await withLostOrder({ count: 0, prepare: nothing });
    await tell("deauthorized", { drop });
    await moveClock(10 * MINUTE);
    await tell("authorized");
    await after(2 * MINUTE);
    expect(await outcomes(t)).toEqual(["orders done"]);
  });

  test("gets its orders from recover, though no event of it has come since it left", async () => {
    const { t, after, tell, sell } = await withLostOrder();
    await tell("deauthorized");
    await after(5 * HOUR);
    expect((await t.inbox.recover()).recovered).toBe(0);
    await tell("authorized", { drop: 1 });
    await sell();
    await t.inbox.recover();
    await t.inbox.drain();
    expect(await outcomes(t)).toEqual(["orders done", "orders done"]);
  });

  test("has the changes handled that could not be read when it left", async () => {
    const handlers = { it: onChange("customer", nothing, all) };
    const { v, t, after, tell, refuse } = await withLostOrder({ handlers });
    await after(5 * HOUR);
    const before = await outcomes(t);
    v.stripe.create("customer", {}, { account });
    refuse(true);
    await tell("deauthorized");
    await after(MINUTE);
    expect(await outcomes(t)).toEqual(before);
    refuse(false);
    await moveClock(MINUTE);
    await tell("authorized");
    await after(2 * MINUTE);
    expect(await outcomes(t)).toEqual([...before, "it done"]);
  });

  test("gets no sale from before it first connected, however long its key was refused", async () => {
    const { v, after, tell, send, refuse } = await withLostOrder({ count: 0, prepare: nothing });
    await tell("authorized");
    await after(2 * MINUTE);
    refuse(true);
    await after(5 * HOUR);
    refuse(false);
    for (const days of [16, 16]) await after(days * DAY);
    await send(account);
    await after(2 * MINUTE);
    const next = await v.deploy({ ...orders, added: onCheckoutPaid(() => {}, all) });
    for (const ms of [5 * MINUTE, 25 * HOUR]) await after(ms, next);
    expect(await outcomes(next)).toEqual([]);
  });

  test("without having left gets it from recover", async () => {
    const { t, tell } = await withLostOrder();
    await tell("authorized");
    await t.inbox.recover();
    await t.inbox.drain();
    expect(await outcomes(t)).toEqual(["orders done"]);
  });

  test("is read again once it sends any event, though the one that says so is lost", async () => {
    const { t, after, tell, sell, send } = await withLostOrder();
    await tell("deauthorized");
    await after(5 * HOUR);
    await tell("authorized", { drop: 1 });
    await sell();
    await send(account);
    await after(2 * MINUTE);
    expect(await outcomes(t)).toEqual(["orders done", "orders done"]);
  });

  test("after more than 30 days starts afresh, and says so", async () => {
    const { t, after, tell, sell } = await withLostOrder();
    await tell("deauthorized");
    await after(5 * HOUR);
    await after(20 * DAY);
    await sell();
    await after(11 * DAY);
    await tell("authorized");
    await sell();
    await after(2 * MINUTE);
    expect(await outcomes(t)).toEqual(["orders done"]);
    expect(t.alerts).toContainEqual(
      expect.objectContaining({ kind: "recovery_gap", message: expect.stringContaining(`${account} is back`) }),
    );
  });

  test("says so too if its leaving was the first that was heard of it", async () => {
    const { t, after, tell } = await withLostOrder({ count: 0, prepare: nothing });
    await tell("deauthorized");
    for (const days of [1, 16, 16]) await after(days * DAY);
    await tell("authorized");
    await after(2 * MINUTE);
    expect(t.alerts.filter(({ message }) => message.includes(`${account} is back`))).toHaveLength(1);
  });

  test("says so too if recover is the first to reach it", async () => {
    const { t, after, tell, sell, refuse } = await withLostOrder();
    refuse(true);
    await after(5 * HOUR);
    await after(31 * DAY);
    refuse(false);
    await tell("authorized", { drop: 1 });
    await sell();
    await t.inbox.recover();
    await t.inbox.drain();
    expect(await outcomes(t)).toEqual(["orders done"]);
    expect(t.alerts.filter(({ message }) => message.includes(`${account} is back`))).toHaveLength(1);
  });
});

test("the duties and status send as many statements for 30 connected accounts as for 2", async () => {
  async function statements(count) {
    const { t, after } = await platform({ count });
    await after(8 * DAY);
    const services = servicesOf(t.inbox);
    const sent = vi.spyOn(services.db, "sql");
    for (const duty of ["catch-up", "schedule", "cron route's health check"]) await doDuty(services, duty);
    await t.inbox.status();
    return sent.mock.calls.length;
  }
  const few = await statements(2);
  expect([few > 10, await statements(30)]).toEqual([true, few]);
});
