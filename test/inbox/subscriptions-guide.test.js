import { expect, onTestFinished, test } from "vitest";
import { on, onSubscriber } from "../../src/index.js";
import { SDK_VERSION } from "../../src/stripe/versions.js";
import { openWithStripe } from "../support/inbox.js";
import { blockOf, run } from "../support/manual.js";

const code = [
  blockOf("subscriptions", "const plan"),
  blockOf("subscriptions", "const goodbye"),
  blockOf("handlers", "const reminder"),
]
  .join("")
  .replace(/invoice\.parent.*before stripe 18: (.*)/, (line, older) => (SDK_VERSION < "2025-03-31" ? older : line));

/** The guide's handlers for plans and mail, on its own table. */
async function app() {
  const mails = [];
  const handlers = await run(code, { on, onSubscriber, mailer: { send: (to) => void mails.push(to) } });
  const t = await openWithStripe({ handlers });
  await t.sql(blockOf("subscriptions", "create table"));
  onTestFinished(() => t.sql("drop table users"));
  await t.inbox.drain();
  const after = async (act) => (act(), await t.stripe.deliver());
  return { ...t, ...t.stripe.merchant(), mails, after, users: () => t.sql("select * from users") };
}

test("the guide keeps the plan behind a metered add-on, and says goodbye only after the last subscription", async () => {
  const t = await app();
  const price = t.price();
  const [base, addOn] = [t.subscribe("ann", { price }), t.subscribe("ann", { price: t.price({ metered: true }) })];
  await t.stripe.deliver();
  expect(await t.users()).toEqual([{ id: "ann", plan: price.id }]);
  await t.after(addOn.cancel);
  expect(t.mails).toEqual([]);
  await t.after(base.cancel);
  expect([await t.users(), t.mails]).toEqual([[{ id: "ann", plan: null }], ["ann"]]);
});

test("the guide reminds of a failed renewal, and not of a first payment or after the cancellation", async () => {
  const t = await app();
  const fail = ({ id }, attempt_count) =>
    t.stripe.update(id, { status: "open", attempt_count, customer_email: "to" }, { event: "invoice.payment_failed" });
  const reminders = () => t.mails.filter((to) => to === "to").length;
  const { first, renew, cancel } = t.subscribe("ann");
  await t.after(() => fail(first, 1));
  expect(reminders()).toBe(0);
  const renewal = renew({ open: true });
  await t.after(() => fail(renewal, 1));
  expect(reminders()).toBe(1);
  await t.after(() => (fail(renewal, 2), cancel()));
  expect(reminders()).toBe(1);
});
