import { expect, onTestFinished, test } from "vitest";
import { onPayment } from "../../src/index.js";
import { fakeStripe } from "../../src/testing/index.js";
import { DAY, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";
import { blockOf, run } from "../support/manual.js";

test("with the guide's check, a debit that the old endpoint fulfilled early is not fulfilled again, and a new order is", async () => {
  const stripe = await fakeStripe();
  onTestFinished(() => stripe.close());
  const { order } = stripe.merchant();
  const debit = order("ann", { amount: 1000, debit: true });
  stripe.endpoint = { fetch: async () => new Response() };
  await stripe.deliver();

  const shipped = [];
  const warehouse = { ship: ([item]) => void shipped.push(item.amount) };
  const t = await openWithStripe(
    { handlers: await run(blockOf("moving-over", "const orders"), { onPayment, warehouse }) },
    stripe,
  );
  await t.sql("create table orders (id text primary key, user_id text)");
  onTestFinished(() => t.sql("drop table orders"));
  // The old endpoint wrote this when Checkout completed.
  await t.sql("insert into orders values ($1, 'ann')", [debit.intent]);
  await t.inbox.drain();

  await moveClock(5 * DAY);
  debit.succeed();
  const next = order("bob", { amount: 2000 });
  await stripe.deliver();

  expect(shipped).toEqual([2000]);
  expect(await t.sql("select * from orders order by user_id")).toEqual([
    { id: debit.intent, user_id: "ann" },
    { id: next.intent, user_id: "bob" },
  ]);
  expect((await t.runs()).map(({ state }) => state).sort()).toEqual(["done", "skipped"]);
});
