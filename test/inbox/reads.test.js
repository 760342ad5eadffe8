import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";
import { describe, expect, onTestFinished, test } from "vitest";
import { onCheckoutPaid, onMoneyBack, onPayment, onSubscriber } from "../../src/index.js";
import { fakeStripe } from "../../src/testing/index.js";
import { DAY } from "../support/clock.js";
import { engine, openWithStripe } from "../support/inbox.js";

const signUp = (m) => m.subscribe("ann", { price: m.price() });
const order = (m) => m.order("ann");
const nothing = () => {};

// docs/architecture.md has these figures.
test.runIf(engine === "postgres").each([
  ["an order", 1, nothing, order],
  ["a payment with Elements", 4, nothing, (m) => m.elements({ metadata: { user: "ann" } })],
  ["a sign-up", 4, nothing, signUp],
  ["a renewal", 3, signUp, (m, subscription) => subscription.renew()],
  ["the refund of an order", 7, order, (m, paid) => m.refund(paid)],
  ["the refund of an invoice", 10, signUp, (m, { first }) => m.refund(first)],
  ["the lost dispute of an order", 6, order, (m, paid) => m.dispute(paid).lose()],
  ["the lost dispute of an invoice", 9, signUp, (m, { first }) => m.dispute(first).lose()],
  ["a credit note", 7, signUp, (m, { first }) => m.creditNote(first, 100)],
])("%s costs %i reads", async (_, reads, prepare, act) => {
  const handle = ({ payment, user }) => payment.items.length > 0 && user();
  const t = await openWithStripe({
    handlers: { paid: onPayment(handle), back: onMoneyBack(handle) },
    worker: false,
  });
  await t.inbox.drain();
  t.stripe.afterDelivery = nothing;
  const m = t.stripe.merchant();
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
    const m = t.stripe.merchant({ raises });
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

/** A shop with the three handlers, to which Stripe gives each answer only when the test says so. */
async function shopThatHoldsAnswers() {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const [held, done] = [[], []];
  let holds = false;
  const httpClient = Stripe.createFetchHttpClient(async (url, request) => {
    const response = await fetch(url, request);
    if (holds) await new Promise((answer) => held.push({ url: response.url, answer }));
    return response;
  });
  const note = (name) => async (context) => void done.push([name, await context.user(), context.payment?.amount]);
  const handlers = { paid: onPayment(note("paid")), back: onMoneyBack(nothing), plan: onSubscriber(note("plan")) };
  const stripeConfig = { ...stripe.options.stripeConfig, httpClient, timeout: 60_000 };
  const { inbox } = await openWithStripe({ handlers, stripeConfig, readsPerSecond: Infinity, duties: true }, stripe);
  stripe.afterDelivery = nothing;
  await inbox.start();
  await expect.poll(() => inbox.subscriber("ann")).toMatchObject({ subscription: null });
  holds = true;
  onTestFinished(() => {
    holds = false;
    for (const { answer } of held) answer();
  });

  /** Waits until all of these have been asked. Resolves to a function for each that answers it. */
  async function asked(...parts) {
    const find = (part) => held.find(({ url }) => url.includes(part))?.answer;
    await expect.poll(() => parts.filter((part) => !find(part))).toEqual([]);
    return parts.map(find);
  }
  return { stripe, done, asked, m: stripe.merchant() };
}

describe.runIf(engine === "postgres")("a customer waits for one round of reads", () => {
  test.each([false, true])("for an order, with an invoice: %s", async (invoice) => {
    const t = await shopThatHoldsAnswers();
    const { session } = t.m.order("ann", { invoice });
    await t.stripe.deliver();
    for (const answer of await t.asked(`sessions/${session}`)) answer();
    await expect.poll(() => t.done).toEqual([["paid", "ann", 4200]]);
  });

  test("for a sign-up's credits and plan", async () => {
    const t = await shopThatHoldsAnswers();
    const { id, session, first } = signUp(t.m);
    // Checkout's event is enough for the credits.
    t.stripe.pending.splice(0, Infinity, ...t.stripe.pending.filter(({ type }) => !type.startsWith("invoice")));
    await t.stripe.deliver();
    const answers = await t.asked(`sessions/${session}`, `invoice=${first.id}`, `subscriptions/${id}`, "&customer=");
    for (const answer of answers.slice(0, 2)) answer();
    await expect.poll(() => t.done).toEqual([["paid", "ann", 900]]);
    for (const answer of answers.slice(2)) answer();
    await expect.poll(() => t.done[1]).toEqual(["plan", "ann", undefined]);
  });
});

describe("what is read together with a Checkout Session", () => {
  async function shop(options) {
    const seen = [];
    const t = await openWithStripe({ handlers: { paid: onPayment(({ payment }) => seen.push(payment)) }, ...options });
    return { ...t, seen, m: t.stripe.merchant() };
  }

  test("is not kept in its copy, which has just what the expand option names", async () => {
    const plain = await shop();
    const { session, intent, invoice } = plain.m.order("ann", { invoice: true });
    await plain.stripe.deliver();
    expect(await plain.inbox.objects.get("checkout.session", session)).toMatchObject({
      payment_intent: intent,
      invoice,
    });

    const t = await shop({ expand: { "checkout.session": ["payment_intent"], invoice: ["customer"] } });
    const { charge, customer } = t.m.order("ann", { invoice: true });
    await t.stripe.deliver();
    expect(t.seen).toMatchObject([
      { session: { payment_intent: { latest_charge: charge } }, invoice: { customer: { id: customer } } },
    ]);
  });

  test("is left out if the key may not read it", async () => {
    const seen = [];
    const t = await openWithStripe({ handlers: { orders: onCheckoutPaid(({ lineItems }) => seen.push(lineItems)) } });
    t.stripe.intercept = ({ path }) => /payment_intents|latest_charge/.test(path) && { status: 403 };
    order(t.stripe.merchant());
    await t.stripe.deliver();
    expect(seen).toMatchObject([[{ quantity: 1 }]]);
  });

  test("is read again if it is from before the invoice was paid", async () => {
    const t = await shop();
    const { first } = signUp(t.m);
    t.stripe.pending.splice(0, t.stripe.pending.length - 1);
    const payment = { type: "payment_intent", payment_intent: first.intent };
    const early = [{ object: "list", data: [{ status: "open", amount_paid: null, payment }] }];
    t.stripe.intercept = ({ path }) => path.includes("invoice_payments") && { body: early.pop() };
    await t.stripe.deliver();
    expect(t.seen).toMatchObject([{ amount: 900 }]);
  });
});
