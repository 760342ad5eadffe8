// The only file that also runs on the oldest SDKs. It has what `src/stripe/versions.ts` must make up for.
import { expect, onTestFinished, test } from "vitest";
import { on, onChange, onMoneyBack, onPayment, onSubscriber } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { applyChange, planEndpoint } from "../../src/operate/endpoint.js";
import { neededTypes } from "../../src/operate/needed-events.js";
import { CHARGES_REPORT_REFUNDS, SDK_VERSION } from "../../src/stripe/versions.js";
import { fakeStripe } from "../../src/testing/index.js";
import { delivery, now, SECRET, sign, snapshot, textOf } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const nothing = () => {};

/** Stripe sends it only what its endpoint would be subscribed to, and what the SDK's API version has. */
async function shop() {
  const seen = { payments: [], movements: [], statuses: [], seats: [] };
  const t = await openWithStripe({
    findUser: ({ reference }) => reference,
    handlers: {
      paid: onPayment(async ({ payment: { amount, items }, user }) => {
        seen.payments.push([await user(), amount, items.map(({ kind }) => kind)]);
      }),
      back: onMoneyBack(async ({ amount, share, user }) => void seen.movements.push([await user(), amount, share])),
      plan: onChange("subscription", ({ object }) => void seen.statuses.push(object.status)),
      seats: onSubscriber(async ({ items, user }) => void seen.seats.push(`${await user()} ${items[0]?.quantity}`)),
    },
  });
  await t.inbox.drain();
  const types = neededTypes(servicesOf(t.inbox).registry, { format: "snapshot", connect: false });
  const raises = (type) => types.includes(type) && !(CHARGES_REPORT_REFUNDS && type.startsWith("refund."));
  async function after(result) {
    await t.stripe.deliver();
    return result;
  }
  return { ...t, ...t.stripe.merchant({ raises }), seen, after };
}

test("a subscription's life: a trial, a renewal, more seats, a refund and the end", async () => {
  const { after, seen, ...t } = await shop();
  const subscription = await after(t.subscribe("ann", { price: t.price({ amount: 900 }), trialDays: 14 }));
  const renewal = await after(subscription.renew());
  await after(subscription.change({ quantity: 3, left: 0.5 }));
  await after(t.refund(renewal, 450));
  await after(subscription.cancel());

  expect(seen.payments).toEqual([
    ["ann", 0, ["trial"]],
    ["ann", 900, ["period"]],
    ["ann", 900, ["proration", "proration"]],
  ]);
  expect(seen.movements).toEqual([["ann", 450, 0.5]]);
  expect([...new Set(seen.statuses)]).toEqual(["trialing", "active", "canceled"]);
  expect([...new Set(seen.seats)]).toEqual(["ann 1", "ann 3", "ann undefined"]);
  expect((await t.runs()).filter(({ state }) => state !== "done")).toEqual([]);
  expect(t.alerts).toEqual([]);
});

test("a refund that succeeds late, and then fails, is seen both times", async () => {
  const { after, seen, ...t } = await shop();
  const order = await after(t.order("ann", { amount: 4200 }));
  const refund = await after(t.refund(order, 4200, { pending: true }));
  expect(seen.movements).toEqual([]);
  await after(refund.succeed());
  await after(refund.fail());
  expect(seen.movements).toEqual([
    ["ann", 4200, 1],
    ["ann", -4200, 0],
  ]);
});

test("a stale signature and a wrong one are told apart", async () => {
  const t = await open({ handlers: { it: on("*", nothing) } });
  const reasonFor = async (secret, age) => {
    const event = snapshot();
    const response = await t.inbox.fetch(delivery(event, { signature: sign(textOf(event), secret, now() - age) }));
    return response.ok || (await response.json()).reason;
  };
  expect([await reasonFor(SECRET, 200), await reasonFor(SECRET, 400), await reasonFor("whsec_other", 400)]).toEqual([
    true,
    "signature_stale",
    "signature_mismatch",
  ]);
});

test("a handler's client names its API version, and gives each write an idempotency key", async () => {
  const versions = [];
  const it = on("customer.created", async ({ event, stripe }) => {
    stripe.on("request", (request) => request.method === "POST" && versions.push(request.api_version));
    await stripe.customers.update(event.data.object.id, { name: "Ann" });
  });
  const fake = await fakeStripe();
  onTestFinished(() => fake.close());
  const { maxNetworkRetries: _, ...stripeConfig } = fake.options.stripeConfig;
  const t = await openWithStripe({ handlers: { it }, stripeConfig }, fake);
  t.stripe.create("customer", {});
  await t.stripe.deliver();
  expect(versions).toEqual([SDK_VERSION]);
  expect(t.stripe.requests.filter(({ method }) => method === "POST")).toMatchObject([
    { idempotencyKey: expect.any(String) },
  ]);
});

test.each(["snapshot", "thin"])("a %s endpoint is made, and found again", async (format) => {
  const t = await openWithStripe({ handlers: { plan: onChange("subscription", nothing) } });
  const [services, url, channel] = [servicesOf(t.inbox), "https://shop.example/hook", { format, connect: false }];
  const [create] = (await planEndpoint(services, url, channel)).changes;
  expect(await applyChange(services, url, channel, create)).toMatchObject({ secret: expect.stringMatching(/^whsec_/) });
  expect(await planEndpoint(services, url, channel)).toMatchObject({ current: { format }, changes: [] });
});

test.each(["/v1/events", "/v2/core/events"])("%s is read as a connected account", async (path) => {
  const t = await openWithStripe();
  const account = t.stripe.create("account", {}, { event: false }).id;
  await servicesOf(t.inbox).reader.get(`${path}?limit=1`, { account, patienceMs: 10_000 });
  expect(t.stripe.requests).toContainEqual(expect.objectContaining({ path: `${path}?limit=1`, account, status: 200 }));
});
