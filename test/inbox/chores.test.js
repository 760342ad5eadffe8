import { describe, expect, test } from "vitest";
import { on, onCheckoutPaid, onInvoicePaid } from "../../src/index.js";
import { business } from "../support/business.js";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { cron, kinds, nothing, outcomes, versions } from "../support/versions.js";

const all = { accounts: "all" };

describe("a connected account that revokes access", () => {
  async function revoked() {
    const v = await versions({ orders: onCheckoutPaid(nothing, all), it: on("customer.created", nothing, all) });
    const [t] = v.all;
    v.stripe.create("customer", {}, { account: "acct_a" });
    await v.handleIn(t);
    v.stripe.revoke("acct_a");
    const reads = () => v.stripe.requests.filter(({ account }) => account === "acct_a").length;
    const days = async (count) => {
      for (let day = 0; day < count; day++) await moveClock(DAY).then(() => cron(t));
    };
    await days(1);
    return { v, t, reads, days };
  }

  test("is read no more, and that is said once", async () => {
    const { t, reads, days } = await revoked();
    const first = reads();
    await days(3);
    expect([first > 0, reads(), kinds(t), (await t.inbox.status()).ok]).toEqual([
      true,
      first,
      ["account_revoked"],
      true,
    ]);
  });

  test("is read again once it sends an event", async () => {
    const { v, t, reads, days } = await revoked();
    const first = reads();
    v.stripe.create("customer", {}, { account: "acct_a" });
    await v.handleIn(t);
    await days(1);
    expect(reads()).toBeGreaterThan(first);
  });
});

describe("a daily cron", () => {
  test("gives each of 100 connected accounts its turn, though no call has time for all", async () => {
    const handlers = { it: on("customer.created", nothing, all) };
    const v = await versions(handlers);
    const accounts = Array.from({ length: 100 }, (_, n) => `acct_${n}`);
    for (const account of accounts) v.stripe.create("customer", {}, { account });
    await v.handleIn(v.all[0]);
    for (const account of accounts) v.stripe.create("customer", {}, { account });
    v.stripe.intercept = ({ account }) => account && { delayMs: 80 };

    const recovered = async () => (await v.all[0].sql("select from $s.events where source = 'recovery'")).length;
    const counts = [];
    while (counts.length < 20 && counts.at(-1) !== 100) {
      await moveClock(DAY);
      await cron(await v.deploy(handlers), 2500);
      counts.push(await recovered());
    }
    expect([counts[0] < 100, counts.at(-1)]).toEqual([true, 100]);
  });

  test.each([MINUTE, 59 * MINUTE])("does the round when it fires %i ms early", async (early) => {
    const v = await versions({ orders: onCheckoutPaid(nothing) });
    await moveClock(HOUR);
    await cron(v.all[0]);
    v.order(false);
    await moveClock(DAY - early);
    await cron(v.all[0]);
    expect(await outcomes(v.all[0])).toEqual(["orders done"]);
  });
});

test("a list that fails holds up no other, and is read again by itself", async () => {
  const v = await versions({ orders: onCheckoutPaid(nothing), credits: onInvoicePaid(nothing) });
  const [t] = v.all;
  const silently = business(v.stripe, { raises: () => false });
  silently.order("ann");
  silently.bill({ id: "sub_1", customer: "cus_1" }, 900);
  await moveClock(HOUR);
  v.stripe.intercept = ({ path }) => path.startsWith("/v1/invoices?") && { status: 500 };
  await cron(t);
  expect([await outcomes(t), (await t.inbox.status()).ok]).toEqual([["orders done"], false]);
  v.stripe.intercept = nothing;
  await moveClock(MINUTE);
  await cron(t);
  expect([await outcomes(t), (await t.inbox.status()).ok]).toEqual([["credits done", "orders done"], true]);
});

test("a deploy that leaves a list's handlers alone does not start its round again", async () => {
  const orders = onCheckoutPaid(nothing);
  const v = await versions({ orders });
  await moveClock(HOUR);
  await cron(v.all[0]);
  const reads = v.all[0].reads("/checkout/sessions");
  await cron(await v.deploy({ orders, it: on("customer.created", nothing) }));
  expect([reads, v.all[0].reads("/checkout/sessions")]).toEqual([1, 1]);
});

describe("a payment whose refresh is dead", () => {
  async function stuck(make, more) {
    const shipped = [];
    const ship = (name) => onCheckoutPaid(() => void shipped.push(name));
    const v = await versions({});
    const t = await v.deploy(
      { orders: ship("orders"), ...(more && { mail: ship("mail") }) },
      { retry: { maxAttempts: 1 } },
    );
    v.stripe.intercept = ({ path }) => path.includes("/checkout/sessions") && { status: 403 };
    const ids = await make(business(v.stripe), () => v.handleIn(t));
    await v.handleIn(t);
    v.stripe.intercept = nothing;
    const everythingLater = async (session) => {
      await t.inbox.sync("checkout.session", session);
      await t.inbox.reconcile({ repair: true });
      await moveClock(DAY);
      await cron(t);
    };
    return { v, t, shipped, everythingLater, ...ids };
  }

  test("counts as a payment, and once dismissed is never fulfilled", async () => {
    const { t, id, shipped, everythingLater } = await stuck((acts) => acts.order("ann"));
    expect((await t.inbox.status()).stuckPayments).toEqual([
      { why: "dead", back: false, currency: "usd", count: 1, amount: 4200 },
    ]);
    expect(await t.inbox.dismiss(id, { reason: "Sent by hand" })).toEqual({ dismissed: 1 });
    await everythingLater(id);
    expect([shipped, await t.sql("select status, reason from $s.payments"), (await t.inbox.status()).ok]).toEqual([
      [],
      [{ status: "skipped", reason: "Dismissed: Sent by hand" }],
      true,
    ]);
  });

  test("can be dismissed for one handler, and still reaches the other", async () => {
    const { t, id, shipped } = await stuck((acts) => acts.order("ann"), true);
    await t.inbox.dismiss(id, { reason: "Sent by hand", handler: "orders" });
    await t.inbox.retry({ dead: true });
    await t.inbox.drain();
    expect(shipped).toEqual(["mail"]);
  });

  test("is not fulfilled after a dismissal if only its capture was reported", async () => {
    const { t, id, intent, shipped, everythingLater } = await stuck((acts) => {
      const order = acts.order("ann", { later: true });
      order.capture();
      return order;
    });
    await t.inbox.dismiss(intent, { reason: "Sent by hand" });
    await everythingLater(id);
    expect(shipped).toEqual([]);
  });

  test("is fulfilled after a dismissal if it was not paid then", async () => {
    const { v, t, id, capture, shipped } = await stuck((acts) => acts.order("ann", { later: true }));
    expect((await t.inbox.status()).stuckPayments).toEqual([]);
    await t.inbox.dismiss(id, { reason: "Nothing to do yet" });
    capture();
    await v.handleIn(t);
    expect(shipped).toEqual(["orders"]);
  });
});
