import { describe, expect, test } from "vitest";
import { backfill } from "../../src/walks/backfill.js";
import { verify } from "../../src/copy/verify.js";
import { on, onChange, onCheckoutPaid } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { lookUpSubject } from "../../src/operate/lookup.js";
import { findNeverArrived } from "../../src/operate/never-arrived.js";
import { prune } from "../../src/walks/prune.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { readStatus } from "../../src/health/status.js";
import { eraseTraces, findTraces } from "../../src/operate/erase.sql.js";
import { retryRuns, setPaused } from "../../src/operate/retry.sql.js";
import { findEvents } from "../../src/operate/events.sql.js";
import { failureGroups } from "../../src/operate/failures.sql.js";
import { findSubject } from "../../src/operate/subject.sql.js";
import { DAY, HOUR, moveClock } from "../support/clock.js";
import { newId, SECRET, snapshot } from "../support/events.js";
import { gate, open, openWithStripe } from "../support/inbox.js";

const db = (t) => servicesOf(t.inbox).db;
const states = async (t) => (await t.runs()).map(({ state }) => state);
const tomorrow = () => new Date(Date.now() + 86_400_000);

describe("search", () => {
  const find = async (t, text, filter) =>
    (await findEvents(db(t), { subject: text && (await findSubject(db(t), text)), limit: 100, ...filter }))
      .map(({ type }) => type)
      .reverse();

  test("by email in any letter case finds all of the customer's events, refunds too, and a guest's", async () => {
    const t = await open();
    await t.handle(
      snapshot("charge.succeeded", {
        customer: "cus_1",
        payment_intent: "pi_1",
        billing_details: { email: "Zoë@Example.com" },
      }),
      snapshot("customer.subscription.updated", { customer: "cus_1" }),
      snapshot("refund.created", { customer: undefined, payment_intent: "pi_1" }),
      snapshot("checkout.session.completed", { customer: null, customer_details: { email: "zoë@example.com" } }),
      snapshot("someone.else"),
    );
    const all = ["charge.succeeded", "customer.subscription.updated", "refund.created", "checkout.session.completed"];
    for (const typed of ["ZOË@EXAMPLE.COM", ' "Zoë" <zoë@example.com> ']) expect(await find(t, typed)).toEqual(all);
    expect(await find(t, "cus_1", { type: "c*" })).toEqual(all.slice(0, 2));
    for (const typed of ["%", "' or 1=1 --", "\0"])
      expect([await find(t, typed), await find(t, undefined, { type: typed })]).toEqual([[], []]);
  });

  test("tells why a handler skipped one of the customer's events", async () => {
    const t = await open({
      handlers: { mail: on("*", () => {}), access: on("*", ({ skip }) => skip("no such user")) },
    });
    await t.handle(snapshot("invoice.paid", { customer: "cus_1" }));
    const { runs } = await lookUpSubject(db(t), await findSubject(db(t), "cus_1"), 10);
    expect(runs).toContainEqual(expect.objectContaining({ handler: "access", error: "no such user" }));
  });

  test("pages through events that were stored in one instant", async () => {
    const t = await open();
    await Promise.all(Array.from({ length: 25 }, () => t.deliver(snapshot())));
    const seen = [];
    for (let page; (page = await findEvents(db(t), { before: seen.at(-1), limit: 7 })).length > 0;)
      seen.push(...page.map(({ id }) => id));
    expect([seen.length, new Set(seen).size]).toEqual([25, 25]);
  });

  test.each(["snapshot", "thin"])("names what never arrived (%s), even when nothing did", async (format) => {
    const t = await openWithStripe(
      { worker: false, handlers: { access: onChange("subscription", () => {}) } },
      { format },
    );
    const customer = t.stripe.create("customer", { email: "Jo@example.com" }).id;
    t.stripe.create("subscription", { customer });
    t.stripe.create("subscription", { customer: "cus_other" });
    await t.inbox.start();
    const missing = async (text) =>
      (await findNeverArrived(servicesOf(t.inbox), await findSubject(db(t), text))).events.map(({ type, needed }) => [
        type,
        needed,
      ]);
    expect(await missing("jo@example.com")).toEqual([
      ["customer.subscription.created", true],
      ["customer.created", false],
    ]);
    expect(await missing(t.stripe.events[1].id)).toHaveLength(1);
    await t.stripe.deliver();
    expect(await missing(customer)).toEqual([]);
  });
});

test("failures are grouped by error, and a retry of one group repeats no finished step", async () => {
  let [broken, mails] = [true, 0];
  const it = on("*", async ({ event, step }) => {
    await step("mail", () => ++mails);
    if (broken)
      throw new Error(
        event.type === "a.b" ? `No user for ${event.data.object.customer} after ${mails} ms` : "Disk full",
      );
  });
  const t = await open({ handlers: { it }, retry: { maxAttempts: 2, delayMs: () => 0 } });
  await t.handle(snapshot("a.b"), snapshot("a.b"), snapshot("c.d"));
  const groups = await failureGroups(db(t));
  expect(groups).toMatchObject([
    { dead: 2, error: expect.stringContaining("No user") },
    { dead: 1, error: "Disk full" },
  ]);
  expect(await readStatus(servicesOf(t.inbox))).toMatchObject({
    events: 3,
    attention: [{ level: "problem" }],
    handlers: [{ failed: 6, dead: 3 }],
  });

  expect(await retryRuns(db(t), { group: groups[1].group })).toBe(1);
  await t.inbox.drain();
  expect((await t.runs())[2]).toMatchObject({ state: "dead", attempts: 4 });
  broken = false;
  await retryRuns(db(t), { handler: "it", group: groups[0].group });
  await t.inbox.drain();
  expect([await states(t), mails]).toEqual([["done", "done", "dead"], 3]);
});

describe("replay", () => {
  const replay = async (t, handler, redo = [], since = new Date(0)) => {
    await doReplay(servicesOf(t.inbox), { handler, since, until: tomorrow(), redo });
    await t.inbox.drain();
  };

  test("keeps finished steps finished, and gives a redone one a new key", async () => {
    const keys = [];
    const it = on("*", async ({ transaction, step }) => {
      await transaction("record", (tx) => t.write(tx, "x"));
      await step("mail", ({ idempotencyKey }) => void keys.push(idempotencyKey));
    });
    const t = await open({ handlers: { it } });
    await t.handle(snapshot());
    await replay(t, "it");
    expect(keys).toHaveLength(1);
    await replay(t, "it", ["mail"]);
    await replay(t, "it", ["mail"]);
    expect([new Set(keys).size, await t.effects(), await t.attempts()]).toEqual([
      3,
      ["x"],
      ["done", "done", "replayed", "done", "replayed", "done"],
    ]);
  });

  test("leaves out the types that the handler no longer takes", async () => {
    const seen = [];
    const before = await open({ handlers: { it: on("invoice.*", () => {}) } });
    await before.handle(snapshot("invoice.paid"), snapshot("invoice.payment_failed"));
    await before.inbox.stop();
    await replay(
      await open({ schema: before.schema, handlers: { it: on("invoice.paid", ({ event }) => seen.push(event.type)) } }),
      "it",
    );
    expect(seen).toEqual(["invoice.paid"]);
  });

  test("leaves out a twin whose original has been pruned away", async () => {
    const t = await open({ handlers: { it: on("*", () => {}) } });
    const original = snapshot();
    await t.handle(original);
    await moveClock(91 * DAY);
    await t.handle({ ...original, id: "evt_twin" });
    for (const _ of [1, 2]) await prune(db(t), new Date(Date.now() - 86_400_000));
    await replay(t, "it");
    expect(await t.runs()).toEqual([]);
  });

  test("gives a new handler the events of the period, twins aside, and its plan changes nothing", async () => {
    const before = await open();
    await before.handle(snapshot("charge.succeeded", { id: "ch_old" }));
    await moveClock(DAY);
    const since = new Date(Date.now() - HOUR);
    const charge = snapshot("charge.succeeded", { id: "ch_1" });
    await before.handle(charge, { ...charge, id: "evt_twin" }, snapshot("other.type"));
    const t = await open({ schema: before.schema, handlers: { added: on("charge.*", () => {}) } });
    expect(
      await planReplay(servicesOf(t.inbox), { handler: "added", since, until: tomorrow(), redo: [] }),
    ).toMatchObject({ first: 1, again: 0 });
    expect(await t.runs()).toEqual([]);
    await replay(t, "added", [], since);
    expect(await t.runs()).toMatchObject([{ object_id: "ch_1", state: "done" }]);
  });

  test("brings no old state back to onChange", async () => {
    const seen = [];
    const t = await openWithStripe({
      handlers: { it: onChange("subscription", ({ object }) => void seen.push(object.status)) },
    });
    const { id } = t.stripe.create("subscription", { status: "active" });
    await t.stripe.deliver();
    t.stripe.delete(id);
    await t.stripe.deliver();
    await replay(t, "it");
    expect(seen).toEqual(["active", "canceled", "canceled"]);
  });
});

test("a paused handler's runs wait, and hold up no other handler", async () => {
  const t = await open({ worker: false, handlers: { a: on("*", () => {}), b: on("*", () => {}) } });
  const count = () => t.sql("select handler, count(*)::int from $s.runs where state = 'done' group by 1 order by 1");
  await t.deliver(snapshot());
  await setPaused(db(t), "a", true);
  await t.handle(...Array.from({ length: 30 }, () => snapshot()));
  expect(await count()).toEqual([{ handler: "b", count: 31 }]);
  await setPaused(db(t), "a", false);
  await t.inbox.drain();
  expect(await count()).toEqual([
    { handler: "a", count: 31 },
    { handler: "b", count: 31 },
  ]);
});

describe("pruning", () => {
  test("leaves dead and unfinished runs, and makes no effect repeat", async () => {
    let effects = 0;
    const it = on("*", async ({ event, step, giveUp, retryLater }) => {
      if (event.type === "is.dead") giveUp("no");
      if (event.type === "is.waiting") retryLater(60_000);
      await step("count", () => ++effects);
      await step({ once: "ever" }, () => ++effects);
    });
    const t = await open({ handlers: { it } });
    const event = snapshot("charge.succeeded");
    await t.handle(event, snapshot("is.dead"), snapshot("is.waiting"));
    expect(await prune(db(t), tomorrow())).toBe(1);
    expect([await states(t), await t.sql("select from $s._steps")]).toEqual([["dead", "pending"], []]);

    expect([(await t.deliver(event)).reason, (await t.deliver({ ...event, id: newId("evt") })).reason]).toEqual([
      "duplicate",
      "twin",
    ]);
    await t.handle(snapshot());
    expect(effects).toBe(3);
  });

  test("is automatic after 90 days, in batches, and at last drops the ids too", async () => {
    const t = await open({ worker: false });
    const [old, recent] = [1100, 100].map((length) =>
      Array.from({ length }, () => snapshot("charge.succeeded", { id: newId("ch") })),
    );
    const deliverAll = (events) => Promise.all(events.map(async (event) => (await t.deliver(event)).reason));
    await deliverAll(old);
    await moveClock(2 * DAY);
    await deliverAll(recent);
    await moveClock(89 * DAY);
    await lifecycleOf(t.inbox).workOnSchedule();
    expect(await t.sql("select from $s.events")).toHaveLength(100);
    await prune(db(t), new Date(Date.now() - 90 * DAY));
    expect([new Set(await deliverAll(old)), new Set(await deliverAll(recent))]).toEqual([
      new Set(["stored"]),
      new Set(["duplicate"]),
    ]);
  });

  test("does not let an old success URL fulfil again", async () => {
    let orders = 0;
    const t = await openWithStripe({ handlers: { it: onCheckoutPaid(() => void orders++) } });
    await t.inbox.start();
    await t.stripe.play("checkout-card");
    await prune(db(t), tomorrow());
    await t.inbox.sync("checkout.session", t.stripe.events.at(-1).data.object.id);
    expect([orders, await t.runs()]).toEqual([1, []]);
  });
});

describe("erase", () => {
  const erase = async (t, text) => eraseTraces(db(t), await findTraces(db(t), await findSubject(db(t), text)));
  const everything = async (t) => {
    const tables = await t.sql("select tablename from pg_tables where schemaname = $1", [t.schema]);
    return JSON.stringify(await Promise.all(tables.map(({ tablename }) => t.sql(`select * from $s.${tablename}`))));
  };

  test("leaves nothing in any table, nothing brings it back, and no effect repeats", async () => {
    let [orders, now] = [0, Date.now()];
    const handlers = {
      orders: onCheckoutPaid(({ session, step }) =>
        step({ once: session.id }, () => (orders++, session.customer_details)),
      ),
      leaky: on("*", async ({ event, step }) =>
        Promise.reject(new Error(JSON.stringify(await step("copy", () => event.data)))),
      ),
    };
    const t = await openWithStripe(
      { handlers, mirror: ["customer", "charge", "dispute"], retry: { maxAttempts: 1 } },
      { now: () => now },
    );
    await t.inbox.start();
    now = Date.now();
    t.stripe.afterDelivery = () => {};
    await t.stripe.play("refund-and-dispute");
    t.stripe.create("customer", { email: "stays@example.com" });
    await t.stripe.deliver();
    await t.inbox.drain();
    const [customer, session] = ["customer", "checkout.session"].map(
      (kind) => t.stripe.events.find(({ data }) => data.object.object === kind).data.object.id,
    );
    const personal = new RegExp(`jenny|product_not_received|${customer}`, "i");
    expect(await everything(t)).toMatch(personal);

    await erase(t, "Jenny.Rosen@example.com");
    t.stripe.pending.push(...t.stripe.events);
    await t.stripe.deliver();
    await t.inbox.recover({ since: new Date(0) });
    await t.inbox.sync("checkout.session", session);
    for await (const _ of backfill(servicesOf(t.inbox), { kind: "customer", account: null, run: [] }));
    await t.inbox.drain();
    expect(await everything(t)).not.toMatch(personal);
    expect(await everything(t)).toContain("stays@example.com");
    expect([orders, (await verify(servicesOf(t.inbox), "dispute", null)).drift]).toEqual([1, []]);

    now += 5000;
    t.stripe.create(
      "checkout.session",
      { customer, status: "complete", payment_status: "paid" },
      { event: "checkout.session.completed" },
    );
    await t.stripe.deliver();
    await t.inbox.drain();
    expect(orders, "a new payment is still fulfilled").toBe(2);
  });

  test.each(["snapshot", "thin"])("takes what a customer bought as a guest, and no one else's (%s)", async (format) => {
    const orders = onCheckoutPaid(({ session, step }) => step({ once: session.id }, () => session.customer_details));
    const t = await openWithStripe(
      { handlers: { orders }, secret: [SECRET, "whsec_fake"] },
      { format, readsPerSecond: Infinity },
    );
    await t.inbox.drain();
    const buy = (customer, name, email) => {
      const paid = { customer, customer_details: { name, email }, status: "complete", payment_status: "paid" };
      t.stripe.create("checkout.session", paid, { event: "checkout.session.completed" });
      return t.stripe.deliver();
    };
    await buy(null, "Pruned guest", "jenny@example.com");
    await prune(db(t), tomorrow());
    await buy("cus_1", "Customer", "jenny@example.com");
    await buy(null, "Later guest", "Jenny@example.com");
    await buy("cus_2", "Her firm", "jenny@example.com");
    await buy(null, "Colleague", "bob@example.com");
    await t.handle(
      snapshot("charge.succeeded", { customer: "cus_1", billing_details: { email: "bob@example.com" } }),
      snapshot("account.updated", { customer: undefined, name: "Her shop", email: "jenny@example.com" }),
      snapshot(
        "charge.succeeded",
        { customer: null, name: "Elsewhere", receipt_email: "jenny@example.com" },
        { account: "acct_other" },
      ),
    );
    const names = async () =>
      [...new Set((await everything(t)).match(/\w+ guest|Customer\b|Her \w+|Colleague|Elsewhere/g))].sort();
    expect(await names()).toHaveLength(7);
    const erased = await t.inbox.erase("cus_1");
    expect(await names()).toEqual(["Colleague", "Elsewhere", "Her firm", "Her shop"]);
    expect(erased).toMatchObject({ customers: ["cus_1"], guestPurchases: 2 });
  });

  test("does not lose the order of a bank debit that settles afterwards", async () => {
    const t = await openWithStripe({ handlers: { orders: onCheckoutPaid(() => {}) } });
    const unpaid = { customer: "cus_1", status: "complete", payment_status: "unpaid" };
    const { id } = t.stripe.create("checkout.session", unpaid, { event: "checkout.session.completed" });
    await t.stripe.deliver();
    await erase(t, "cus_1");
    t.stripe.update(id, { payment_status: "paid" }, { event: "checkout.session.async_payment_succeeded" });
    await t.stripe.deliver();
    expect(await states(t)).toEqual(["done"]);
  });

  test("is not undone by recovery in the other format", async () => {
    const handlers = { old: on("invoice.paid", () => {}), new: on("v1.invoice.paid", () => {}) };
    const t = await openWithStripe({ handlers, mirror: ["invoice"] }, { format: "thin" });
    await t.inbox.start();
    t.stripe.create("invoice", { customer: "cus_1", customer_name: "Jenny" }, { event: "invoice.paid" });
    await t.stripe.deliver();
    await erase(t, "cus_1");
    expect(await t.inbox.recover()).toEqual({ recovered: 0 });
  });

  test("finds a guest's once result after pruning, and a card that was detached", async () => {
    const t = await open({ handlers: { it: on("charge.*", ({ step }) => step({ once: "key" }, () => "Jenny")) } });
    await t.handle(snapshot("charge.succeeded", { customer: null, receipt_email: "guest@example.com" }));
    await prune(db(t), tomorrow());
    const data = { object: { id: "pm_1", customer: null, name: "Jenny" }, previous_attributes: { customer: "cus_1" } };
    await t.handle(snapshot("payment_method.detached", {}, { data }));
    for (const who of ["guest@example.com", "cus_1"]) {
      expect(await everything(t)).toContain("Jenny");
      await erase(t, who);
    }
    expect(await everything(t)).not.toContain("Jenny");
  });

  test("keeps a run that is under way from storing anything", async () => {
    const held = gate();
    const t = await open({
      handlers: { it: on("*", ({ step }) => step("read", () => held.pass().then(() => "Jenny"))) },
    });
    await t.deliver(snapshot("a.b", { customer: "cus_1" }));
    await held.reached;
    await erase(t, "cus_1");
    held.open();
    await t.inbox.drain();
    expect(await everything(t)).not.toContain("Jenny");
  });
});
