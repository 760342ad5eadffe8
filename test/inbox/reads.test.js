import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { onMoneyBack, onPayment } from "../../src/index.js";
import { DAY } from "../support/clock.js";
import { engine, openWithStripe } from "../support/inbox.js";
import { merchant } from "../support/merchant.js";

const signUp = (m) => m.subscribe("ann", { price: m.price() });
const order = (m) => m.order("ann");
const nothing = () => {};

// docs/scheduling.md has these figures.
test.runIf(engine === "postgres").each([
  ["an order", 3, nothing, order],
  ["a payment with Elements", 4, nothing, (m) => m.elements({ metadata: { user: "ann" } })],
  ["a sign-up", 7, nothing, signUp],
  ["a renewal", 3, signUp, (m, subscription) => subscription.renew()],
  ["the refund of an order", 10, order, (m, paid) => m.refund(paid)],
  ["the refund of an invoice", 17, signUp, (m, { first }) => m.refund(first)],
  ["the lost dispute of an order", 9, order, (m, paid) => m.dispute(paid).lose()],
  ["the lost dispute of an invoice", 16, signUp, (m, { first }) => m.dispute(first).lose()],
  ["a credit note", 7, signUp, (m, { first }) => m.creditNote(first, 100)],
])("%s costs %i reads", async (_, reads, prepare, act) => {
  const handle = ({ payment, user }) => payment.items.length > 0 && user();
  const t = await openWithStripe({
    handlers: { paid: onPayment(handle), back: onMoneyBack(handle) },
    worker: false,
  });
  await t.inbox.drain();
  t.stripe.afterDelivery = nothing;
  const m = merchant(t.stripe);
  /** Checkout's event is handled first, since a race with the others can cost more. */
  async function send() {
    const all = t.stripe.pending.splice(0);
    for (const first of [true, false]) {
      t.stripe.pending.push(...all.filter(({ type }) => type.startsWith("checkout.") === first));
      await t.stripe.deliver();
      await t.inbox.drain();
    }
  }
  const earlier = prepare(m);
  await send();
  const [readsBefore, runsBefore] = [t.reads(), (await t.runs()).length];
  act(m, earlier);
  await send();
  expect([t.reads() - readsBefore, (await t.runs()).slice(runsBefore)]).toMatchObject([reads, [{ state: "done" }]]);
});

test.runIf(engine === "postgres")(
  "a burst of renewals is read in pages, with its PaymentIntents and users",
  async () => {
    const clock = { offset: -31 * DAY };
    const users = new Set();
    const t = await openWithStripe(
      { handlers: { paid: onPayment(async ({ user }) => users.add(await user())) }, worker: false },
      { now: () => Date.now() + clock.offset },
    );
    t.stripe.afterDelivery = nothing;
    const raises = (type) => clock.offset === 0 && /^(invoice.paid|(payment_intent|charge).succeeded)$/.test(type);
    const m = merchant(t.stripe, { raises });
    const price = m.price();
    const subscriptions = Array.from({ length: 250 }, (_, n) => m.subscribe(`user_${n}`, { price }));
    clock.offset = 0;
    await t.inbox.drain();
    t.stripe.requests.length = 0;
    for (const subscription of subscriptions) subscription.renew();
    await t.stripe.deliver();
    await sleep(350);
    await t.inbox.drain({ timeoutMs: 80_000 });
    expect([users.size, t.reads("/subscriptions"), t.reads("/payment_intents?")]).toEqual([250, 0, 3]);
    expect(t.reads("/payment_intents/")).toBeLessThanOrEqual(1);
  },
);
