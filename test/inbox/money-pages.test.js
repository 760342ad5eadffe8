// The dashboard's pages about money, as a bookkeeper or a support person reads them.
import { describe, expect, test } from "vitest";
import { on, onCheckoutPaid, onInvoicePaid, onMoneyBack, onPayment, onRefund, onSubscriber } from "../../src/index.js";
import { DAY, HOUR, moveClock } from "../support/clock.js";
import { dashboardOf } from "../support/dashboard.js";
import { open, openWithStripe } from "../support/inbox.js";

const dayOf = (ms) => new Date(ms).toISOString().slice(0, 10);
const older = (handle) => ({ orders: onCheckoutPaid(handle), credits: onInvoicePaid(handle), back: onRefund(handle) });
const whole = (handle) => ({ credits: onPayment(handle), back: onMoneyBack(handle) });

/** Its handlers give up while `t.fails` says so. */
async function shop(handlersOf, options) {
  async function handle(context) {
    await context.user?.();
    if (t.fails(context)) context.giveUp("Sold out");
  }
  const findUser = ({ reference }) => reference;
  const t = await openWithStripe(
    { worker: false, handlers: handlersOf(handle), findUser, ...options },
    { readsPerSecond: Infinity },
  );
  await t.inbox.drain();
  return Object.assign(t, t.stripe.merchant(), dashboardOf(t.inbox), {
    fails: () => false,
    silently: t.stripe.merchant({ raises: () => false }),
    send: () => t.stripe.deliver(),
    customer: (email) => t.stripe.create("customer", { email }).id,
  });
}

describe("the totals", () => {
  test("have a sign-up and its refund once, also after the refund has failed and the customer is erased", async () => {
    const t = await shop(older);
    const { first, customer } = t.subscribe("ann");
    const refund = t.refund(first, 300);
    await t.send();
    expect((await t.csv()).map(({ amount }) => amount)).toEqual(["9.00", "-3.00"]);
    expect(await t.see("/payments")).toContain("USD $9.00 $3.00 2 of 2 None");

    refund.fail();
    await t.send();
    expect((await t.csv()).map(({ amount }) => amount)).toEqual(["9.00", "-3.00", "3.00"]);
    expect(await t.see("/")).toMatch(/Needs attention.*has been reversed.*\$3.00.*ann.*Dismiss….*USD \$9.00 \$0.00/);

    await t.inbox.erase(customer);
    expect(await t.see("/payments")).toMatch(/^(?!.*\bann\b).*USD \$9.00 \$0.00/);
    expect(await t.see(`/payments?id=${first.id}`)).toMatch(/^(?!.*(\bann\b|cus_)).*\$9.00/);
  });

  test("keep what is not handled apart by direction, and agree with the list after a dismissal", async () => {
    const t = await shop(older);
    const first = t.order("bob", { amount: 5000 });
    await t.send();
    t.fails = () => true;
    t.order("ann", { amount: 2000, customer: t.customer("ann@example.com") });
    t.refund(first, 1000);
    await t.send();
    expect(await t.see("/payments")).toContain("USD $70.00 $10.00 1 of 3 $20.00 in, $10.00 back");
    expect(await t.see("/")).toContain("1 payment of $20.00 plus 1 payment back of $10.00 could not be handled");

    for (const words of [/ann.*\$20.00|\$20.00.*ann/, /bob.*\$10.00|\$10.00.*bob/]) {
      await t.see("/payments");
      expect(await t.press("Dismiss…", { beside: words })).toMatch(words);
      await t.press("Continue", { reason: "By hand" });
      await t.press("Dismiss it");
    }
    const page = await t.see("/payments");
    expect(page).toContain("USD $70.00 $10.00 1 of 3, 2 skipped None");
    expect(t.headings()).not.toContain("Not handled");
    expect((await t.press("2 skipped")).match(/Dismissed: By hand/g)).toHaveLength(2);
  });

  test("say what they cannot know when Stripe refuses the key, or the key is gone", async () => {
    const t = await shop(whole, { retry: { delayMs: () => DAY } });
    t.order("ann");
    await t.send();
    expect(await t.see("/payments")).not.toContain("may be incomplete");

    const keyless = await open({ schema: t.schema, worker: false, handlers: whole(() => {}) });
    t.stripe.endpoint = keyless.inbox;
    t.order("bob");
    await t.send();
    for (const path of ["/", "/payments"])
      expect(await dashboardOf(keyless.inbox).see(path)).toMatch(/may be incomplete.*no API key.*1 of 1 None known/);

    t.stripe.endpoint = t.inbox;
    t.stripe.intercept = () => ({ status: 401 });
    t.order("cat");
    await t.send();
    expect(await t.see("/payments")).toMatch(/may be incomplete.*Reads from Stripe fail.*1 of 2 \$42.00 in/);
    expect(await t.press("Check with Stripe")).toContain("Stripe could not be asked");
  });

  test("are those of the dates that were typed, in the CSV and after a retry", async () => {
    const t = await shop(whole);
    t.fails = () => true;
    const old = t.order("ann", { amount: 1100 });
    await t.send();
    const dates = { from: dayOf(Date.now() - DAY), to: dayOf(Date.now() + DAY) };
    await moveClock(40 * DAY);
    t.fails = () => false;
    t.order("bob");
    await t.send();

    expect(await t.see("/payments")).toMatch(/1 of 1 None.*Not handled, from other days.*\$11.00/);
    expect((await t.press("Download CSV", dates)).match(/cs_\w+(?=,)/)[0]).toBe(old.id);
    await t.see("/payments");
    await t.press("Show", dates);
    expect(await t.press("Retry")).toMatch(new RegExp(`being retried.*${dates.from} to ${dates.to}`));
    expect(await t.csv(`?from=${dates.from}&to=${dayOf(Date.now() + 400 * DAY)}`)).toHaveLength(2);
  });
});

test("a lost dispute is named by its whole amount, also after a refund", async () => {
  const t = await shop(whole);
  const payment = t.order("ann", { amount: 2000 });
  t.refund(payment);
  const dispute = t.dispute(payment);
  dispute.lose();
  await t.send();
  dispute.win();
  await t.send();
  expect((await t.see(`/payments?id=${payment.id}`)).match(/Lost dispute of \S+( reversed)?/g)).toEqual([
    "Lost dispute of $20.00",
    "Lost dispute of $20.00, reversed",
  ]);
});

describe("an erasure", () => {
  test("says that it ends a payment that is missing", async () => {
    const t = await shop(older);
    const { customer } = t.silently.subscribe("ann");
    await moveClock(HOUR);
    await t.inbox.reconcile();
    expect(await t.inbox.erase(customer)).toMatchObject({ unfinished: 1 });
    expect(t.alerts.at(-1).message).toContain("erasure");
    expect((await t.csv()).map(({ status }) => status)).toEqual(["skipped"]);
  });

  test("by the address on a card takes that payment, and not the customer whom it has paid for", async () => {
    const t = await shop(whole);
    const customer = t.customer("ann@example.com");
    const { first } = t.subscribe("ann", { customer });
    const gift = t.order("ann", { customer });
    t.stripe.update(gift.intent, { receipt_email: "bob@example.com" }, { event: "payment_intent.succeeded" });
    await t.send();
    expect(await t.inbox.erase("bob@example.com")).toMatchObject({ customers: [] });
    const users = Object.fromEntries((await t.csv()).map(({ id, user }) => [id, user]));
    expect(users).toEqual({ [first.id]: "ann", [gift.id]: "" });
    expect(await t.inbox.erase("ann@example.com")).toMatchObject({ customers: [customer] });
  });

  test.each(["address", "customer"])("by %s finds the address that only a repaired payment has", async (by) => {
    const t = await shop(whole, { findUser: () => "someone" });
    const [email, customer] = ["ann@example.com", t.customer("ann@example.com")];
    t.invoice(customer, 100);
    await t.send();
    const { charge } = t.silently.elements();
    t.stripe.update(charge, { billing_details: { email } }, { event: false });
    await moveClock(HOUR);
    await t.inbox.reconcile({ repair: true });
    await t.inbox.drain();
    expect(await t.see(`/events?q=${email}`)).toContain("Payment of");
    await t.inbox.erase(by === "address" ? email : customer);
    expect(await t.see("/payments")).not.toContain(email);
  });
});

describe("a problem", () => {
  test("is dismissed or retried alone, though its run's number is also a user's id", async () => {
    const t = await shop(() => ({ access: onSubscriber(({ giveUp }) => giveUp("Down")) }));
    t.subscribe("ann");
    await t.send();
    const [{ id }] = await t.runs();
    t.subscribe(id);
    await t.send();
    expect(await t.inbox.retry(id)).toEqual({ retried: 1 });
    await t.inbox.drain();
    await t.see(`/dismiss?id=${id}&handler=access&reason=By+hand`);
    await t.press("Dismiss it");
    expect((await t.runs()).map(({ state }) => state)).toEqual(["skipped", "dead"]);
  });

  test("of a renamed handler is retried as its card says, and is not missing once the new name has it", async () => {
    const t = await shop((handle) => ({ orders: onPayment(handle) }));
    t.fails = () => true;
    t.order("ann");
    await t.send();
    const late = t.silently.order("bob");
    await moveClock(HOUR);
    await t.inbox.reconcile();

    const ship = onPayment(({ payment, giveUp }) => payment.id === late.id || giveUp("Sold out"), {
      formerly: ["orders"],
    });
    const { inbox } = await openWithStripe({ worker: false, schema: t.schema, handlers: { ship } }, t.stripe);
    const page = dashboardOf(inbox);
    await inbox.drain();
    t.order("cat");
    await t.send();
    await page.see("/failures");
    expect(await page.press("Retry 1 run")).toContain("1 run is being retried");

    await page.see(`/payments?id=${late.id}`);
    await page.press("Check with Stripe");
    await inbox.drain();
    expect((await page.csv()).find(({ id }) => id === late.id)).toMatchObject({ status: "handled" });
  });

  test("is one, of $9, for a sign-up whose events never came, and its buttons put it right", async () => {
    const t = await shop(older);
    t.silently.subscribe("ann", { customer: t.customer("ann@example.com") });
    await t.send();
    await moveClock(HOUR);
    await t.see("/payments");
    expect(await t.press("Check with Stripe")).toMatch(/1 payment never reached.*USD \$9.00 \$0.00 0 of 1 \$9.00 in/);
    const overview = await t.see("/");
    expect(overview).toContain("1 payment of $9.00 never reached a handler");
    expect(overview).toContain("Invoice of $9.00 ann@example.com");
    expect(overview.match(/Invoice of \$9.00|Checkout of/g)).toHaveLength(1);

    t.fails = () => true;
    await t.press("Repair");
    await t.inbox.drain();
    expect(await t.see("/")).toMatch(/^(?!.*has given up).*1 payment of \$9.00 could not be handled.*ann.*Sold out/);
    t.fails = () => false;
    expect(await t.press("Retry")).toContain("2 runs are being retried");
    await t.inbox.drain();
    expect(await t.see("/")).toMatch(/Nothing needs attention.*USD \$9.00 \$0.00 1 of 1 None/);
  });

  test("is repaired or dismissed alone, for all of its handlers", async () => {
    const t = await shop(older);
    const [ann, bob, cat] = ["ann", "bob", "cat"].map((name) => t.silently.subscribe(name).first.id);
    await moveClock(HOUR);
    await t.inbox.reconcile();
    await t.see(`/payments?id=${ann}`);
    await t.press("Repair");
    await t.see(`/payments?id=${bob}`);
    await t.press("Dismiss…");
    await t.press("Continue", { reason: "A test" });
    await t.press("Dismiss it");
    await t.inbox.drain();
    const statuses = Object.fromEntries((await t.csv()).map(({ payment, status }) => [payment, status]));
    expect(statuses).toEqual({ [ann]: "handled", [bob]: "skipped", [cat]: "missing" });
  });

  test("of any other run names its customer and amount, and so does the page that dismisses a run", async () => {
    const t = await shop((handle) => ({ ...whole(handle), mail: on("invoice.paid", ({ giveUp }) => giveUp("Full")) }));
    t.fails = () => true;
    t.subscribe("ann");
    await t.send();
    expect(await t.see("/")).toMatch(/"mail" has given up.*invoice.paid, \$9.00 \S+@example.com user ann.*Full/);
    for (const { id, handler } of await t.runs())
      expect(await t.see(`/dismiss?id=${id}&handler=${handler}`)).toMatch(/\$9.00 \S+@example.com user ann/);
  });
});

test.each(["order", "subscribe"])("a payment's page has its movements, and finds more at Stripe (%s)", async (act) => {
  const t = await shop(whole);
  const bought = t[act]("ann", act === "order" ? { amount: 900 } : {});
  const payment = bought.first ?? bought;
  const [failed, refund] = [t.refund(payment, 100), t.refund(payment, 200)];
  await t.send();
  for (const id of [payment.charge, payment.intent, bought.session, refund.id]) {
    await t.see(`/events?q=${id}`);
    expect(await t.press(/of \$9.00$/)).toMatch(/\+\$9.00(.*Refund.*-\$[12].00){2}.*Left \$6.00/);
  }

  t.stripe.update(failed.id, { status: "failed" }, { event: false });
  t.silently.refund(payment, 400);
  await t.press("Check with Stripe");
  await t.inbox.drain();
  expect(await t.see(`/payments?id=${payment.id}`)).toMatch(/Refund of \$1.00, reversed.*\+\$1.00.*Left \$3.00/);
  expect((await t.runs()).map(({ state }) => state)).toEqual(Array(5).fill("done"));
  expect(await t.see("/payments?id=%00")).toContain("No such payment");
});

test("the list of payments has each once, though they share one second", async () => {
  const t = await shop(whole, { findUser: () => "ann" });
  const ids = Array.from({ length: 51 }, () => t.silently.charge().id);
  await moveClock(HOUR);
  await t.inbox.reconcile();
  const listed = (text) => text.slice(text.indexOf("Newest first")).match(/ch_\w+/g);
  expect([...listed(await t.see("/payments")), ...listed(await t.press("Older"))].sort()).toEqual(ids.sort());
});

test("a subscriber's page says what they have and have paid, and finds a change that raised no event", async () => {
  const told = [];
  const access = onSubscriber(({ subscriptions }) => void told.push(subscriptions.length));
  const t = await shop((handle) => ({ ...whole(handle), access }));
  const user = "team/7 & <co>";
  const { id, customer } = t.subscribe(user);
  await t.send();
  await t.see("/subscribers");
  expect(await t.press(user)).toMatch(/has access.*\$9.00 a month.*access done.*Invoice of \$9.00/);
  const check = () => t.press("Check with Stripe").then(() => t.inbox.drain());
  await check();
  expect(told).toEqual([1]);

  t.stripe.update(id, { status: "canceled" }, { event: false });
  await check();
  await t.see(`/customers/${customer}`);
  expect([await t.press(user), told]).toEqual([expect.stringMatching(/no access.*canceled/), [1, 0]]);

  t.silently.subscribe(user, { customer });
  await check();
  expect(told).toEqual([1, 0, 1]);
  expect(await t.see("/subscribers?user=nobody")).toContain("No such subscriber");
});

test("the overview's buttons resume a forgotten handler, and look for the events that a stopped worker missed", async () => {
  const t = await shop(whole);
  await t.see("/");
  await t.press("Pause");
  t.order("ann");
  await t.send();
  await moveClock(2 * HOUR);
  t.order("bob");
  await t.stripe.deliver({ drop: 1 });
  await moveClock(2 * DAY);

  await t.see("/");
  await t.press("Resume");
  await t.inbox.drain();
  expect(await t.see("/payments")).toContain("1 of 1");

  await t.see("/");
  expect(await t.press("Check with Stripe")).toMatch(/Stripe had [1-9]\d* events? that the inbox lacked/);
  await t.inbox.drain();
  expect(await t.see("/payments")).toContain("2 of 2");
});
