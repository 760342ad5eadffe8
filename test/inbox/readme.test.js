import { readFileSync } from "node:fs";
import { compileFunction } from "node:vm";
import { expect, onTestFinished, test } from "vitest";
import { onMoneyBack, onPayment } from "../../src/index.js";
import { servicesOf } from "../../src/lifecycle/internals.js";
import { backfill } from "../../src/walks/backfill.js";
import { DAY, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";

const readme = readFileSync("README.md", "utf8");
const createTable = /stripe-inbox sql "(create table.*)"/.exec(readme)[1];
const example = /^```ts\n(.*?)^```/ms
  .exec(readme)[1]
  .replace(/^import .*/m, "")
  .replace("export default", "return");
const configure = compileFunction(example, ["createInbox", "onPayment", "onMoneyBack"]);

/** The README's first example on its own table, and a merchant with a plan of $9 a month. */
async function shop() {
  // A proration is exact only with a billing day that every month has.
  if (new Date().getUTCDate() > 26) await moveClock(6 * DAY);
  const clock = { offset: 0 };
  const options = configure((given) => given, onPayment, onMoneyBack);
  const t = await openWithStripe(options, { now: () => Date.now() + clock.offset, readsPerSecond: Infinity });
  await t.sql(createTable);
  onTestFinished(() => t.sql("drop table credits"));
  await t.inbox.drain();
  const [m, silently] = [t.stripe.merchant(), t.stripe.merchant({ raises: () => false })];
  return {
    ...t,
    ...m,
    clock,
    silently,
    signUp: (fields, by = m) => by.subscribe("ann", { price: by.price(), ...fields }),
    send: () => t.stripe.deliver(),
    /** Delivers after each act. */
    async inTurn(...acts) {
      for (const act of acts) await t.stripe.deliver().then(act);
    },
  };
}

test.each([
  ["a trial", 0, (t) => t.signUp({ trialDays: 14 })],
  ["a yearly plan", 1200, (t) => t.signUp({ price: t.price({ amount: 9000, interval: "year" }) })],
  ["a coupon for all of it", 100, (t) => t.signUp({ percentOff: 100 })],
  ["usage alone", 0, (t) => t.signUp({ price: t.price({ amount: 5, metered: true }) }).renew({ usage: 70 })],
  ["a negative renewal", 200, (t) => t.signUp().renew({ extra: -2000 })],
  ["a renewal that is written off", 100, (t) => t.creditNote(t.signUp().renew({ open: true }), 900)],
  ["two more seats for half a month", 200, (t) => t.signUp().change({ quantity: 3, left: 0.5 })],
  ["two seats fewer for half a month", 200, (t) => t.signUp({ quantity: 3 }).change({ quantity: 1, left: 0.5 })],
  ["a renewal that is paid outside Stripe", 200, (t) => t.signUp().renew({ open: true }).payOutside()],
  [
    "an order and a payment of nobody's",
    0,
    (t) => [t.refund(t.order("ann", { invoice: true, customer: "cus_1" })), t.elements()],
  ],
  ["a refund from a cash balance", 100, (t) => t.refundCashBalance(t.signUp().customer, 300)],
  [
    "a cycle that is restarted twice, each time after a thirtieth of it",
    100 + 3 + 3,
    (t) => {
      const subscription = t.signUp();
      for (const _ of [1, 2]) subscription.restart({ left: 29 / 30 });
    },
  ],
  [
    "a sign-up whose invoice appears long after its money",
    100,
    (t) => t.inTurn(() => moveClock(MINUTE), t.signUp({ lag: true }).complete),
  ],
  [
    "half a refund, and then a lost dispute for the whole",
    0,
    (t, { first } = t.signUp()) =>
      t.inTurn(
        () => t.refund(first, 450),
        () => t.dispute(first, 900).lose(),
      ),
  ],
  [
    "a lost dispute that is won after all",
    100,
    (t, { lose, win } = t.dispute(t.signUp().first)) => t.inTurn(lose, win),
  ],
  [
    "a refund that fails after it has succeeded",
    100,
    async (t, { first } = t.signUp()) => t.send().then(() => t.inTurn(t.refund(first).fail)),
  ],
  [
    "a dispute for half that is prevented by a refund",
    50,
    (t, { first } = t.signUp()) => t.inTurn(() => t.preventDispute(first, { amount: 450, refund: true })),
  ],
  ["a credit note that is partly a refund", 50, (t) => t.creditNote(t.signUp().first, 450, { refund: 300 })],
  ["a credit note that is voided", 100, (t) => t.inTurn(t.creditNote(t.signUp().first, 450).void)],
  [
    "a renewal whose first part is refunded before the last is paid",
    150,
    (t, renewal = t.signUp().renew({ open: true })) => t.inTurn(() => t.refund(renewal.payPart(450)), renewal.pay),
  ],
  [
    "the refund of a renewal that took 40 cents which were carried over",
    100,
    (t, subscription = t.signUp()) => {
      t.invoice(subscription.customer, 40);
      const renewal = subscription.renew();
      return t.inTurn(() => t.refund(renewal, 940));
    },
  ],
  [
    "a payment that is backfilled after its refund",
    50,
    async (t) => {
      t.clock.offset = -DAY;
      const { first } = t.signUp({}, t.silently);
      t.clock.offset = 0;
      t.refund(first, 450);
      await t.send();
      const all = backfill(servicesOf(t.inbox), { kind: "invoice", account: null, run: ["credits"] });
      for await (const _ of all) await t.inbox.drain();
    },
  ],
])("the README's first example gives for %s %i credits", async (_, credits, act) => {
  const t = await shop();
  await act(t);
  await t.send();
  await t.inbox.drain();
  const runs = await t.runs();
  expect(runs.length).toBeGreaterThan(0);
  expect(runs.filter(({ state }) => state !== "done" && state !== "skipped")).toEqual([]);
  expect(
    await t.sql("select user_id, sum(amount)::integer as credits from credits group by 1 having sum(amount) <> 0"),
  ).toEqual(credits === 0 ? [] : [{ user_id: "ann", credits }]);
});
