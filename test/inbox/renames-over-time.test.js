import { describe, expect, test, vi } from "vitest";
import { on, onChange, onCheckoutPaid, onInvoicePaid, onPaymentSucceeded } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { gate } from "../support/inbox.js";
import { cron, nothing, outcomes, versions } from "../support/versions.js";

const COMPLETED = "checkout.session.completed";
const SUCCEEDED = "checkout.session.async_payment_succeeded";
const formerly = ["orders"];
const later = { retry: { delayMs: () => HOUR } };
const fail = () => Promise.reject(new Error("down"));

/** `note(tag)` is a handler that adds its tag to `done`, in a step. */
function ledger() {
  const done = [];
  return { done, note: (tag) => (context) => context.step("do", () => void done.push(tag)) };
}

/** Long enough for a new version's first daily round. */
async function round(t) {
  await cron(t);
  await moveClock(2 * MINUTE);
  await cron(t);
}

const dead = async (t) => (await outcomes(t)).filter((one) => one.endsWith("dead"));
const ifPaid = (handle) => (context) => context.event.data.object.payment_status === "paid" && handle(context);

describe("two types of one handler are two pieces of work", () => {
  test.each([0, 1])("in a deploy that adds one, when version %i works first", async (first) => {
    const { done, note } = ledger();
    const v = await versions(
      { billing: on(COMPLETED, note("one")) },
      { billing: on([COMPLETED, "invoice.paid"], note("one")) },
    );
    business(v.stripe).signUp("ann", "cus_1").complete();
    await v.sendTo(v.all[1]);
    await v.all[first].inbox.drain();
    await v.drainAll();
    expect([done.length, await outcomes(v.all[1])]).toEqual([2, ["billing done", "billing done"]]);
  });

  test("in a deploy that drops one", async () => {
    const v = await versions({ billing: on([COMPLETED, "invoice.paid"], fail, later) });
    business(v.stripe).signUp("ann", "cus_1").complete();
    await v.handleIn(v.all[0]);
    await moveClock(2 * HOUR);
    const next = await v.deploy({ billing: on("invoice.paid", nothing) });
    await next.inbox.drain();
    expect(await outcomes(next)).toEqual(["billing done", "billing pending"]);
  });
});

describe.each([
  ["payment", onCheckoutPaid],
  ["on", (handle, options) => on(COMPLETED, handle, options)],
  ["onChange", (handle, options) => onChange("checkout.session", handle, options)],
])("two %s handlers that have become one", (_, make) => {
  async function merged() {
    const { done, note } = ledger();
    const two = { ship: make(note("ship")), mail: make(note("mail")) };
    const v = await versions({ gone: on("customer.created", nothing) }, two);
    return { done, two, v, one: { ship: make(note("both"), { formerly: ["mail"] }) } };
  }

  test("are two again after a rollback", async () => {
    const { done, two, one, v } = await merged();
    await (await v.deploy(one)).inbox.drain();
    const back = await v.deploy(two);
    await moveClock(DAY);
    v.order();
    await v.handleIn(back);
    expect(done.sort()).toEqual(["mail", "ship"]);
  });

  test("do nothing twice in a rollback, and once with what was waiting", async () => {
    const { done, one, v } = await merged();
    v.order();
    await v.sendTo(v.all[1]);
    const next = await v.deploy(one);
    await next.inbox.drain();
    v.order();
    await v.handleIn(next);
    await v.all[1].inbox.drain();
    expect([done, await dead(next)]).toEqual([["both", "both"], []]);
  });
});

test("a former name that is used again is a handler of its own, and the old orders stay done", async () => {
  const { done, note } = ledger();
  const v = await versions({ orders: onCheckoutPaid(nothing) });
  v.order();
  await v.handleIn(v.all[0]);
  await round(await v.deploy({ fulfil: onCheckoutPaid(note("fulfil"), { formerly }) }));
  await moveClock(DAY);
  const both = await v.deploy({ fulfil: onCheckoutPaid(note("fulfil")), orders: onCheckoutPaid(note("orders")) });
  v.order();
  await v.handleIn(both);
  await round(both);
  expect([done.sort(), await dead(both)]).toEqual([["fulfil", "orders"], []]);
});

describe("a declared rename does not go back over what the old name did", () => {
  const signUp = (stripe) => business(stripe).signUp("ann", "cus_1").complete();
  test.each([
    ["onChange", (handle) => onChange("invoice", handle), onInvoicePaid],
    ["another event", (handle) => on("customer.subscription.created", handle), onCheckoutPaid],
    ["another kind of payment", onCheckoutPaid, onInvoicePaid],
    ["a thin event of the session", (handle) => on(`v1.${COMPLETED}`, handle), onCheckoutPaid],
    ["a thin event of the charge", (handle) => on("v1.charge.succeeded", handle), onCheckoutPaid],
    ["an event of the invoice's payment", (handle) => on("charge.succeeded", handle), onInvoicePaid],
  ])("as %s", async (what, before, after) => {
    const { done, note } = ledger();
    const v = await versions({ orders: before(note("old")) });
    if (what.includes("thin")) v.stripe.format = "thin";
    signUp(v.stripe);
    await v.handleIn(v.all[0]);
    await moveClock(DAY);
    await cron(v.all[0]);
    const next = await v.deploy({ fulfil: after(note("new"), { formerly }) });
    await round(next);
    expect([done, await dead(next)]).toEqual([["old"], []]);
  });

  test("nor over an account that it did not take", async () => {
    const v = await versions({ orders: onCheckoutPaid(nothing, { accounts: "own" }) });
    business(v.stripe, { account: "acct_a" }).order("ann");
    await v.handleIn(v.all[0]);
    await moveClock(DAY);
    await cron(v.all[0]);
    const next = await v.deploy({ fulfil: onCheckoutPaid(nothing, { accounts: "all", formerly }) });
    await round(next);
    expect(await outcomes(next)).toEqual([]);
  });

  test.each([100 * DAY, 90 * DAY - HOUR])("nor asks about what is pruned by then or soon (%i ms)", async (age) => {
    const { done, note } = ledger();
    const v = await versions({});
    await moveClock(MINUTE);
    const old = await v.deploy({ orders: on(COMPLETED, note("old")) });
    v.order();
    await v.handleIn(old);
    await moveClock(age);
    await cron(old);
    await moveClock(4 * HOUR);
    const next = await v.deploy({ fulfil: onCheckoutPaid(note("new"), { formerly }) });
    await round(next);
    expect([done, await dead(next)]).toEqual([["old"], []]);
  });
});

describe("in a rolling deploy, a payment handler does not repeat", () => {
  test.each([
    ["what onChange made of the paid object", onChange.bind(null, "checkout.session"), "snapshot"],
    ["a thin event of the order's charge", on.bind(null, "v1.charge.succeeded"), "thin"],
  ])("%s", async (_, before, format) => {
    const { done, note } = ledger();
    const v = await versions({ orders: before(note("old")) }, { fulfil: onCheckoutPaid(note("new"), { formerly }) });
    v.stripe.format = format;
    business(v.stripe).order("ann");
    await v.handleIn(v.all[0]);
    await v.drainAll();
    expect([done, await dead(v.all[1])]).toEqual([["old"], ["fulfil dead"]]);
  });

  test("what the old name is doing in another lane, though its own first attempt has failed", async () => {
    const [{ done, note }, held] = [ledger(), gate()];
    const slowly = (context) => held.pass().then(() => note("old")(context));
    const v = await versions(
      { orders: on("v1.payment_intent.succeeded", slowly) },
      { fulfil: onInvoicePaid(note("new"), { formerly }) },
    );
    v.stripe.format = "thin";
    business(v.stripe).bill({ id: "sub_1", customer: "cus_1" }, 900);
    await v.sendTo(v.all[0]);
    v.all[0].drainAside();
    await held.reached;
    let reads = 0;
    v.stripe.intercept = ({ path }) => path.includes("invoice_payments") && ++reads === 1 && { status: 500 };
    v.all[1].drainAside();
    await expect.poll(() => reads).toBeGreaterThan(2);
    held.open();
    await expect.poll(() => outcomes(v.all[1])).toEqual(["fulfil skipped", "orders done"]);
    expect(done).toEqual(["old"]);
  });
});

test("a run that has done a step, and starts again as its first attempt, does not give way to the new name", async () => {
  const [{ done, note }, afterStep] = [ledger(), gate()];
  const old = { orders: on(COMPLETED, (context) => note("old")(context).then(afterStep.pass), { lane: false }) };
  const v = await versions(old, old);
  const renamed = await v.deploy({ fulfil: on(COMPLETED, note("new"), { lane: false, formerly }) }, { concurrency: 1 });
  /** Lets the version work until it is about to look for the other name's run. */
  async function holdBeforeGuard(t) {
    const [held, { db }] = [gate(), servicesOf(t.inbox)];
    const query = db.query.bind(db);
    vi.spyOn(db, "query").mockImplementation(async (text, ...rest) => {
      if (text.includes("givesWay")) await held.pass();
      return query(text, ...rest).finally(() => (held.isAnswered ||= text.includes("givesWay")));
    });
    t.drainAside();
    await held.reached;
    return held;
  }
  v.order();
  await v.sendTo(v.all[0]);
  v.all[0].drainAside();
  await afterStep.reached;
  const newName = await holdBeforeGuard(renamed);
  await v.all[0].inbox.stop({ timeoutMs: 0 });
  const oldName = await holdBeforeGuard(v.all[1]);
  newName.open();
  await expect.poll(() => newName.isAnswered).toBe(true);
  for (const held of [oldName, afterStep]) held.open();
  await renamed.inbox.drain();
  expect([done, await dead(renamed)]).toEqual([["old"], []]);
});

describe("after a rollback from a payment handler to an on handler", () => {
  test.each([
    ["ignores its unpaid snapshot", ifPaid(nothing)],
    ["skips", ({ skip }) => skip("Not mine")],
  ])("that %s, the waiting payment is not lost", async (_, old) => {
    const { done, note } = ledger();
    const handle = (context) => (context.attempt === 1 ? fail() : note("new")(context));
    const v = await versions(
      { orders: on(COMPLETED, old) },
      { fulfil: onCheckoutPaid(handle, { ...later, formerly }) },
    );
    business(v.stripe).order("ann", { later: true }).capture();
    await v.handleIn(v.all[1]);
    await v.all[0].inbox.drain({ timeoutMs: 1000 });
    await moveClock(2 * HOUR);
    await v.all[1].inbox.drain();
    expect(done).toEqual(["new"]);
  });

  test("a run that waits for the payment's run asks after half an hour", async () => {
    const v = await versions(
      { orders: on(COMPLETED, nothing) },
      { fulfil: onCheckoutPaid(fail, { ...later, formerly }) },
    );
    v.order();
    await v.handleIn(v.all[1]);
    await v.all[0].inbox.drain({ timeoutMs: 1000 });
    await moveClock(HOUR / 2);
    await v.all[0].inbox.drain();
    expect(await outcomes(v.all[0])).toEqual(["fulfil pending", "orders dead"]);
  });

  test("an order whose question a person has dismissed is not shipped", async () => {
    const { done, note } = ledger();
    const v = await versions({ orders: on([COMPLETED, SUCCEEDED], ifPaid(note("old"))) });
    const { id } = business(v.stripe).order("ann", { later: true });
    await v.handleIn(v.all[0]);
    const next = await v.deploy({ fulfil: onCheckoutPaid(note("new"), { formerly }) });
    v.stripe.update(id, { payment_status: "paid" }, { event: SUCCEEDED });
    await v.handleIn(next);
    expect(await next.inbox.dismiss(id, { reason: "Sent by hand" })).toEqual({ dismissed: 1 });
    await v.all[0].inbox.drain();
    expect(done).toEqual([]);
  });
});

describe("a waiting run that is handed over", () => {
  async function waiting(type, deployed) {
    const v = await versions({ orders: on(type, fail, later) });
    business(v.stripe).order("ann");
    await v.handleIn(v.all[0]);
    await moveClock(2 * HOUR);
    const next = await v.deploy({ fulfil: deployed() });
    await next.inbox.drain();
    return outcomes(next);
  }

  test("is dead if the handler turns out not to take its payment", async () => {
    const elements = () => onPaymentSucceeded(nothing, { formerly });
    expect(await waiting("payment_intent.succeeded", elements)).toEqual(["orders dead"]);
  });

  test("is handled though it is older than since", async () => {
    const stated = () => onCheckoutPaid(nothing, { formerly, since: new Date() });
    expect(await waiting(COMPLETED, stated)).toEqual(["fulfil done", "orders skipped"]);
  });
});

test("a start that was stated by mistake ends with the rollback", async () => {
  const v = await versions({ orders: onCheckoutPaid(nothing) });
  await v.deploy({ orders: onCheckoutPaid(nothing, { since: new Date(Date.now() + 30 * DAY) }) });
  await v.all[0].inbox.drain();
  await moveClock(HOUR);
  v.order(false);
  await moveClock(DAY);
  await round(v.all[0]);
  expect(await outcomes(v.all[0])).toEqual(["orders done"]);
});

test("an order of a seller who disconnects before it is read is a problem", async () => {
  const account = "acct_a";
  const v = await versions({ orders: onCheckoutPaid(nothing, { accounts: "connected" }) });
  business(v.stripe, { account }).order("ann");
  await v.sendTo(v.all[0]);
  v.stripe.revoke(account);
  await v.all[0].handle(snapshot("account.application.deauthorized", { object: "application" }, { account }));
  expect(await v.all[0].inbox.status()).toMatchObject({ ok: false, stuckPayments: [{ why: "dead", amount: 4200 }] });
});

test("an event that a renamed handler missed goes to its new name, and not to a handler that is added beside it", async () => {
  const { done, note } = ledger();
  const v = await versions({ orders: on(COMPLETED, note("old")) });
  await moveClock(MINUTE);
  v.order();
  await v.sendTo(v.all[0], { drop: 1 });
  await moveClock(5 * MINUTE);
  const next = await v.deploy({
    fulfil: on(COMPLETED, note("fulfil"), { formerly }),
    added: on(COMPLETED, note("added")),
  });
  await round(next);
  expect(done).toEqual(["fulfil"]);
});

test("retry takes the id of one payment or of one run, also where no event came", async () => {
  let down = true;
  const v = await versions({ orders: onCheckoutPaid(({ giveUp }) => down && giveUp("down")) });
  const [t] = v.all;
  await moveClock(MINUTE);
  const [first, second] = [v.order(false), v.order(false), v.order(false)];
  await moveClock(DAY + HOUR);
  await round(t);
  expect(await dead(t)).toHaveLength(3);
  down = false;
  const [run] = await t.sql("select id::text from $s.runs where handler = 'orders' and object_id = $1", [second]);
  expect([await t.inbox.retry(first), await t.inbox.retry(run.id)]).toEqual([{ retried: 1 }, { retried: 1 }]);
  await t.inbox.drain();
  expect(await outcomes(t)).toEqual(["orders dead", "orders done", "orders done"]);
});
