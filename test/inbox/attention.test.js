import { describe, expect, test } from "vitest";
import { on, onChange, onCheckoutPaid, onInvoicePaid, onRefund } from "../../src/index.js";
import { lifecycleOf, servicesOf } from "../../src/lifecycle/internals.js";
import { doReplay, planReplay } from "../../src/operate/replay.js";
import { business } from "../support/business.js";
import { DAY, MINUTE, moveClock } from "../support/clock.js";
import { sign, snapshot, textOf } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const handlers = { it: on("*", () => {}) };
const rulesOf = async ({ inbox }, wanted = "problem") =>
  (await inbox.status()).attention.flatMap(({ level, rule }) => (level === wanted ? rule : []));
const pageOf = async ({ inbox }, path = "") =>
  (await inbox.dashboard({ authorize: () => true })(new Request(`http://shop.example${path}`))).text();
const times = async (count, work) => {
  for (let n = 0; n < count; n++) await work();
};

describe("deliveries", () => {
  const good = (t) => t.deliver(snapshot());
  const wrong = (t) => t.deliver("{}", { signature: sign("{}", "whsec_rolled") });

  test("that are all refused after many good ones are a problem everywhere, until one verifies again", async () => {
    const t = await open({ handlers });
    await times(41, () => good(t));
    await times(9, () => wrong(t));
    const other = await open({ handlers, schema: t.schema });
    expect(await t.inbox.status()).toMatchObject({
      ok: false,
      attention: [
        { message: expect.stringMatching(/^9 deliveries.*the last (just now|\d+ seconds ago).*signing secret/) },
      ],
    });
    expect(await pageOf(other)).toContain("9 deliveries in a row");
    expect(await pageOf(other, "/metrics")).toContain(
      'stripe_inbox_attention{mode="test",rule="deliveries_refused"} 2',
    );
    await lifecycleOf(other.inbox).workOnSchedule();
    expect(other.alerts).toMatchObject([{ kind: "needs_attention" }]);

    await good(other);
    expect(await other.inbox.status()).toMatchObject({ ok: true, attention: [{ rule: "refusals_not_recovered" }] });
    await moveClock(3 * DAY);
    expect(await rulesOf(other, "warning")).not.toContain("refusals_not_recovered");
  });

  test.each([1, 4])("are a problem after %i refused, unless recovery can look for their events", async (count) => {
    const [keyless, withKey] = [await open({ handlers }), await openWithStripe({ handlers })];
    for (const t of [keyless, withKey]) await times(count, () => wrong(t));
    expect([await rulesOf(keyless), await rulesOf(withKey)]).toEqual([["deliveries_refused"], []]);
    await lifecycleOf(keyless.inbox).workOnSchedule();
    expect(keyless.alerts.map(({ kind }) => kind)).toEqual(["signature_rejected", "needs_attention"]);
  });

  test.each([true, false])(
    "of a second endpoint whose secret is missing are a problem among good ones (saved each time: %s)",
    async (saving) => {
      const t = await open({ handlers });
      const send = async (how) => [await how(t), saving && (await t.inbox.status())];
      await times(4, async () => [await send(good), await send(wrong)]);
      await good(t);
      expect(await rulesOf(t)).toEqual(["deliveries_refused"]);
    },
  );

  test.each([
    ["a stranger's", {}, []],
    ["Stripe's, behind a proxy that drops the signature", { "user-agent": "Stripe/1.0" }, ["deliveries_refused"]],
  ])("with no signature that are %s", async (_, headers, rules) => {
    const t = await open({ handlers });
    await good(t);
    await times(20, () =>
      t.inbox.fetch(new Request("http://shop.example", { method: "POST", headers, body: textOf(snapshot()) })),
    );
    expect([await rulesOf(t), t.alerts.length]).toEqual([rules, rules.length]);
  });
});

test("refusals that have ended are a warning until recovery has looked for their events", async () => {
  const t = await openWithStripe({ handlers, worker: false }, { readsPerSecond: Infinity });
  await times(6, () => t.deliver("{}", { signature: sign("{}", "whsec_rolled") }));
  t.stripe.create("customer");
  await t.stripe.deliver();
  expect([await rulesOf(t), await rulesOf(t, "warning")]).toEqual([[], ["refusals_not_recovered"]]);
  await moveClock(MINUTE);
  await t.inbox.recover();
  expect(await rulesOf(t, "warning")).toEqual([]);
});

describe("days without", () => {
  test.each([
    [40, ["no_events"]],
    [2, []],
  ])("an event, after %i in a week", async (events, rules) => {
    const t = await open({ handlers });
    await t.handle(...Array.from({ length: events }, () => snapshot()));
    await moveClock(4 * DAY);
    expect(await rulesOf(t, "warning")).toEqual(rules);
  });

  test("a worker or recovery are problems, which the schedule ends", async () => {
    const t = await openWithStripe(
      { handlers: { orders: onCheckoutPaid(() => {}) }, worker: false },
      { readsPerSecond: Infinity },
    );
    await t.inbox.start();
    expect(await rulesOf(t)).toEqual([]);
    await moveClock(4 * DAY);
    expect(await rulesOf(t)).toEqual(["no_worker", "recovery_behind"]);

    const again = await openWithStripe(
      { handlers: { orders: onCheckoutPaid(() => {}) }, worker: false, schema: t.schema },
      t.stripe,
    );
    await lifecycleOf(again.inbox).workOnSchedule();
    expect([await rulesOf(again), again.alerts]).toEqual([[], []]);
  });
});

describe("a payment", () => {
  async function shop(orders, more) {
    let ageMs = 0;
    const t = await openWithStripe(
      { handlers: { orders: onCheckoutPaid(orders), ...more }, worker: false },
      { readsPerSecond: Infinity, now: () => Date.now() - ageMs },
    );
    await t.inbox.start();
    await moveClock(60 * MINUTE);
    await t.inbox.drain();
    const silently = () => {
      ageMs = 600_000;
      return business(t.stripe, { raises: () => false }).order("user_1", { amount: 1500 });
    };
    const messages = async () => (await t.inbox.status()).attention.map(({ message }) => message);
    const reconciled = async () =>
      (await t.inbox.reconcile()).payments.map(({ status, reason }) => `${status} ${reason}`);
    return { ...t, silently, messages, reconciled, ...business(t.stripe) };
  }

  test("that waits for its user is a problem with its amount, until it is dismissed", async () => {
    const t = await shop(({ user }) => user());
    const { id } = t.order(null);
    await t.stripe.deliver();
    expect(await t.messages()).toEqual(["No user is known yet for 1 payment of $42.00."]);
    expect(await t.inbox.dismiss(id, { reason: "A test by our own team" })).toEqual({ dismissed: 1 });
    expect(await t.messages()).toEqual([]);
  });

  test("that is missing is a problem with its amount, and once dismissed is never handled", async () => {
    const t = await shop(() => expect.unreachable());
    const { id } = t.silently();
    await t.inbox.reconcile();
    expect(await t.messages()).toEqual([expect.stringMatching(/^1 payment of \$15.00 never reached/)]);

    await t.inbox.dismiss(id, { reason: "Sent by hand" });
    await t.inbox.sync("checkout.session", id);
    await t.inbox.reconcile({ repair: true });
    await t.inbox.drain();
    expect([await t.messages(), await t.reconciled(), await t.runs()]).toEqual([
      [],
      ["skipped Dismissed: Sent by hand"],
      [],
    ]);
  });

  test("that is dead can be retried and dismissed from code, which lets its refund go on", async () => {
    const t = await shop(({ giveUp }) => giveUp("Sold out"), { refunds: onRefund(() => {}) });
    const order = t.order("user_1");
    t.refund(order, 4200);
    await t.stripe.deliver();
    expect(await t.messages()).toContain("1 payment of $42.00 could not be handled.");
    expect(await t.inbox.retry({ dead: true })).toEqual({ retried: 1 });
    await t.inbox.drain();

    await expect(t.inbox.dismiss(order.id, { reason: " " })).rejects.toThrow("Give a reason");
    await t.inbox.dismiss(order.id, { reason: "Refunded" });
    await t.inbox.drain();
    expect([await t.messages(), await t.reconciled()]).toEqual([[], ["skipped Dismissed: Refunded", "handled null"]]);
    expect([await t.attempts(), await t.inbox.dismiss(order.id, { reason: "Again" })]).toEqual([
      expect.arrayContaining(["dismissed"]),
      { dismissed: 0 },
    ]);
  });

  test("that was dismissed is replayed only when that is asked for", async () => {
    let attempts = 0;
    const t = await shop(({ giveUp }) => ++attempts === 1 && giveUp("A bug"));
    const { id } = t.order("user_1");
    await t.stripe.deliver();
    await t.inbox.dismiss(id, { reason: "Sent by hand" });
    const replay = { handler: "orders", since: new Date(0), until: new Date(Date.now() + 60_000), redo: [] };
    expect(await planReplay(servicesOf(t.inbox), replay)).toMatchObject({ first: 0, again: 0, dismissed: 1 });
    expect(await doReplay(servicesOf(t.inbox), replay)).toBe(0);
    await doReplay(servicesOf(t.inbox), { ...replay, dismissed: true });
    await t.inbox.drain();
    expect([attempts, await t.reconciled()]).toEqual([2, ["handled null"]]);
  });

  test("that is erased before it is handled alerts", async () => {
    const t = await shop(({ retryLater }) => retryLater(60_000));
    t.order("user_1", { customer: "cus_1" });
    await t.stripe.deliver();
    expect(await t.inbox.erase("cus_1")).toMatchObject({ unfinished: 1 });
    expect(t.alerts).toMatchObject([{ kind: "needs_attention", message: expect.stringContaining("erasure") }]);
  });

  test("that went to a handler's old name is named in the plan of a replay", async () => {
    const t = await shop(() => {});
    t.order("user_1");
    await t.stripe.deliver();
    const renamed = { handlers: { ship: onCheckoutPaid(() => {}) }, worker: false, schema: t.schema };
    const { inbox } = await openWithStripe(renamed, t.stripe);
    await inbox.start();
    const replay = { handler: "ship", since: new Date(0), until: new Date(Date.now() + 60_000), redo: [] };
    expect((await planReplay(servicesOf(inbox), replay)).takenBy).toEqual({ orders: 1 });
  });

  test("of a sign-up counts once on the Payments page, though two handlers take it", async () => {
    const t = await shop(() => {}, { credits: onInvoicePaid(() => {}), refunds: onRefund(() => {}) });
    const { invoice, complete } = t.signUp("=user", "cus_1", 900);
    complete();
    t.refund(invoice, 400);
    await t.stripe.deliver();
    expect((await pageOf(t, "/payments")).replace(/<[^>]+>|\s+/g, " ").replace(/ +/g, " ")).toContain(
      "USD $9.00 $4.00 2 of 2 None",
    );
    expect((await pageOf(t, "/payments.csv")).trim().split("\r\n")).toHaveLength(3);
  });
});

test("erase, from code, takes the application's user id, and nobody else's reference or address", async () => {
  const t = await openWithStripe({
    handlers: { access: onChange("subscription", ({ user }) => user()) },
    findUser: ({ customerId }) => customerId.slice(4),
  });
  const { signUp } = business(t.stripe);
  signUp("8", "cus_7").complete();
  signUp("7", "cus_8").complete();
  await t.stripe.deliver();
  expect(await t.inbox.erase(7)).toMatchObject({ customers: ["cus_7"], subscriptions: 1 });
  expect(await t.inbox.erase("nobody")).toMatchObject({ events: 0 });
  expect(await t.sql("select distinct customer_id from $s.events where customer_id is not null")).toEqual([
    { customer_id: "cus_8" },
  ]);
  await expect(t.inbox.erase(undefined)).rejects.toThrow("expected a customer id");
});
