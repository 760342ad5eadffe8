// Stripe's real answers, end to end. The expected values come from the recordings, and not from the inbox's output.
import { describe, expect, test } from "vitest";
import { onMoneyBack, onPayment } from "../../src/index.js";
import { MINUTE, moveClock } from "../support/clock.js";
import { snapshot } from "../support/events.js";
import { open } from "../support/inbox.js";
import { published } from "../support/recordings.js";
import { objectsOf, replayStripe } from "../support/replay.js";

const DAY = 86_400;

/** Only two recordings have events. For the others, each object is reported in its last state. */
const EVENTS = {
  "invoice paid": "invoice.paid",
  "payment_intent succeeded": "payment_intent.succeeded",
  "payment_intent processing": "payment_intent.processing",
  "payment_intent requires_capture": "payment_intent.amount_capturable_updated",
  "charge succeeded": "charge.succeeded",
  "charge pending": "charge.pending",
  "refund succeeded": "refund.created",
  "credit_note issued": "credit_note.created",
  "dispute needs_response": "charge.dispute.created",
};

const eventsOf = (objects, account) =>
  [...objects.values()].flatMap((object) => {
    const type = EVENTS[`${object.object} ${object.status}`];
    return type ? snapshot(type, {}, { data: { object }, account }) : [];
  });

/** An id, by its prefix and its end. */
const id = (short) => expect.stringMatching(new RegExp(`^${short.replace("…", "\\w+")}$`));

/** By card, in dollars. */
const paid = (short, amount, paidAt, items = [], rest = {}) => ({
  id: id(short),
  amount,
  total: amount,
  currency: "usd",
  paidAt: new Date(paidAt * 1000),
  items,
  ...rest,
});

const month = (price, amount, quantity = 1) => ({ kind: "period", price, amount, quantity, months: 1 });
const SMALL = month("small-monthly", 2500);
const CONNECTED = month(id("price_…GwbM"), 1000);

/** The plan was changed four seconds into a month of 30 days, to a year that counts from the start of that month. */
const UPGRADE = [
  { kind: "proration", price: "small-monthly", amount: -2500, months: expect.closeTo(4 / (30 * DAY) - 1, 9) },
  { kind: "proration", price: "small-annual", amount: 25000, months: expect.closeTo(12 - 48 / (365 * DAY), 9) },
];

const back = (short, amount, returned, total) => ({ id: id(short), amount, returned, share: returned / total });

/** By recording: its payments, oldest first, and its movements. */
const EXPECTED = {
  "checkout-open-payment": [[]],
  "checkout-open-setup": [[]],
  "checkout-open-subscription": [[]],
  "error-404": [[]],
  "payment-ach-processing": [[]],
  "payment-sepa-processing": [[]],
  "checkout-payment": [
    [
      paid("cs_…r5lhG", 10000, 1713046154, [{ kind: "one_off", amount: 10000, months: 0 }], {
        customerId: id("cus_…rDZWN"),
        subscriptionId: null,
        paymentIntent: { id: id("pi_…TNa7R") },
        invoice: null,
      }),
    ],
  ],
  "checkout-subscription": [
    [
      paid("in_…5fIXq", 2500, 1713046275, [month(id("price_…UnC6"), 2500, 25)], {
        customerId: id("cus_…TVUsQ"),
        subscriptionId: id("sub_…kX0l3"),
        email: "jenny@example.com",
        session: { id: id("cs_…25qaC") },
        paymentIntent: { id: id("pi_…vI3kX") },
      }),
    ],
  ],
  "dispute-open": [[paid("pi_…z0NuH", 1000, 1557995177)]],
  "invoice-one-off": [[paid("in_…4IGKO", 950, 1762799457, [{ kind: "one_off", amount: 1900, months: 0 }])]],
  // The charge was made a second before its capture.
  "payment-manual-capture": [[paid("pi_…ggp99", 2900, 1762799274)]],
  "payment-two-refunds": [
    [paid("pi_…QNbvc", 3000, 1762799398)],
    [back("re_…48Fy5", 1000, 1000, 3000), back("re_…QfncF", 500, 1500, 3000)],
  ],
  "subscription-by-api": [[paid("in_…gnmrX", 2500, 1762799364, [SMALL], { subscriptionId: id("sub_…XUF1a") })]],
  "subscription-cancelled": [[paid("in_…UJ3df", 1000, 1762799293, [month("default", 1000)])]],
  "subscription-connect": [
    [paid("in_…kgLc1", 1000, 1669071406, [CONNECTED]), paid("in_…hpuoB", 1000, 1774905649, [CONNECTED])],
  ],
  "subscription-coupon": [[paid("in_…3WNsV", 2250, 1762799240, [SMALL])]],
  // All of the credit note is a refund, so the refund is the one movement.
  "subscription-credit-note": [[paid("in_…AQcOJ", 2500, 1762800067, [SMALL])], [back("re_…2QwG8", 500, 500, 2500)]],
  "subscription-paused": [[paid("in_…42Fbl", 2500, 1762799388, [SMALL])]],
  "subscription-upgrade": [
    [
      paid("in_…F1KCd", 2500, 1762799407, [SMALL]),
      paid("in_…ZtMPY", 22500, 1762799411, UPGRADE),
      paid("in_…fLRW7", 0, 1762799415),
    ],
  ],
};

/** An inbox whose handlers are older than the recording, a minute after the recording's end. */
async function openAfter(recording) {
  const account = recording.exchanges.find((one) => one.account)?.account;
  const objects = objectsOf(recording);
  const stripe = await replayStripe(objects, account);
  const times = [...objects.values()].flatMap(({ object, created }) => (object !== "price" && created * 1000) || []);
  const [payments, movements] = [[], []];
  const options = { accounts: "all", since: new Date(Math.min(...times)) };
  await moveClock(Math.max(...times) + MINUTE - Date.now());
  const t = await open({
    ...stripe.options,
    readsPerSecond: Infinity,
    handlers: {
      give: onPayment(({ payment }) => void payments.push(payment), options),
      takeBack: onMoneyBack((movement) => void movements.push(movement), options),
    },
  });
  const events = recording.events.length > 0 ? recording.events : eventsOf(objects, account);
  return { ...t, stripe, objects, events, payments, movements };
}

describe.skipIf(Object.keys(published).length === 0)("a published recording", () => {
  describe.each([
    ["in order", (events) => events],
    ["backwards and twice", (events) => [...events.toReversed(), ...events]],
  ])("with its events %s", (_, arrange) => {
    test.each(Object.keys(published))("%s gives its payments and movements", async (name) => {
      const [payments, movements = []] = EXPECTED[name];
      const t = await openAfter(published[name]);
      for (const event of arrange(t.events)) await t.handle(event);
      // No event announces an open session.
      for (const { id: sessionId, object, status } of t.objects.values())
        if (object === "checkout.session" && status === "open")
          expect(await t.inbox.sync(object, sessionId)).not.toBeNull();
      await t.handle();

      expect(t.payments.toSorted((a, b) => a.paidAt - b.paidAt)).toMatchObject(payments);
      expect(t.movements).toMatchObject(movements.map((one) => ({ ...one, payment: payments[0], history: false })));
      expect(await t.sql("select handler, state from $s.runs where state not in ('done', 'skipped')")).toEqual([]);
    });
  });

  test("a hold is no payment until it is captured", async () => {
    const recording = published["payment-manual-capture"];
    const t = await openAfter(recording);
    const capture = recording.exchanges.findIndex(({ path }) => path.endsWith("/capture"));
    t.stripe.objects = objectsOf({ ...recording, exchanges: recording.exchanges.slice(0, capture) });
    await t.handle(...eventsOf(t.stripe.objects));
    expect(t.payments).toEqual([]);

    t.stripe.objects = t.objects;
    await t.handle(...t.events);
    expect(t.payments).toMatchObject(EXPECTED["payment-manual-capture"][0]);
  });
});
