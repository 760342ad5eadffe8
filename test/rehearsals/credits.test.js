import { expect, onTestFinished, test } from "vitest";
import { onMoneyBack, onPayment, onSubscriber } from "../../src/index.js";
import { rehearse, testInbox } from "../../src/testing/index.js";

/** 100 for each month, and 100 for anything that is bought once. */
const creditsFor = ({ items }) =>
  items.reduce((sum, { kind, months, quantity }) => sum + 100 * quantity * (kind === "one_off" ? 1 : months), 0);

const grant = onPayment(async ({ payment, user, transaction }) => {
  const row = [payment.id, await user(), Math.round(creditsFor(payment))];
  await transaction("grant", (db) => db.query("insert into credits values ($1, $2, $3)", row));
});

const setAmount = (db, { id }, amount) => db.query("update credits set amount = $2 where id = $1", [id, amount]);
const takeBack = onMoneyBack(({ payment, share, transaction }) =>
  transaction("take back", (db) => setAmount(db, payment, Math.round(creditsFor(payment) * (1 - share)))),
);

let pool;

const setup = (db) => (pool = db).query("create table credits (id text primary key, user_id text, amount integer)");
const observe = async (db) => (await db.query("select amount from credits order by 1")).rows.map((row) => row.amount);
const play = (scenario, handlers) => rehearse({ scenario, handlers: { grant, takeBack, ...handlers }, setup, observe });

test.each([
  ["subscription-trial", {}, [0, 100, 100, 150]],
  ["subscription-lifecycle", { price: { interval: "year" } }, [1200, 1200]],
  ["checkout-delayed-payment", {}, [100]],
  ["checkout-manual-capture", {}, [100]],
])("%s gives the right credits in a test inbox", async (scenario, values, expected) => {
  const { db, stripe, close } = await testInbox({ handlers: { grant, takeBack } });
  onTestFinished(close);
  await setup(db);
  await stripe.play(scenario, values);
  expect(await observe(db)).toEqual(expected);
});

test.each([
  ["refund-and-dispute", [0]],
  ["money-back-reversed", [67]],
])(
  "credits that follow the share pass a rehearsal of %s",
  async (scenario, expected) => expect((await play(scenario)).observed).toEqual(expected),
  900_000,
);

test("a rehearsal catches credits that are taken back outside a transaction", async () => {
  const takeBack = onMoneyBack(({ amount }) => pool.query("update credits set amount = amount - $1", [amount]));
  await expect(play("refund-and-dispute", { takeBack })).rejects.toMatchObject({
    schedule: [expect.stringMatching(/crashes in "takeBack", on the movement \w+, after it returns/)],
  });
});

test("a rehearsal catches a handler that does not give back what has come again", async () => {
  const takeBack = onMoneyBack(({ amount, transaction }) =>
    transaction("take back", (db) => db.query("update credits set amount = amount - $1", [Math.max(0, amount)])),
  );
  await expect(play("money-back-reversed", { takeBack })).rejects.toMatchObject({
    fix: expect.stringContaining("Add up amount"),
  });
}, 900_000);

test("all three handlers pass a rehearsal of a story of one's own", async () => {
  const plans = new Map();
  const plan = onSubscriber(({ user, items, step }) =>
    step(
      "save",
      async () =>
        void plans.set(
          await user(),
          items.map(({ quantity }) => quantity),
        ),
    ),
  );
  async function scenario(stripe) {
    const shop = stripe.merchant();
    const ann = shop.subscribe("ann");
    await stripe.deliver();
    shop.refund(ann.first, 450);
    ann.cancel();
    await stripe.deliver();
    shop.subscribe("ann", { customer: ann.customer, quantity: 2 });
  }
  const { observed } = await rehearse({
    scenario,
    handlers: { grant, takeBack, plan },
    setup: (db) => (plans.clear(), setup(db)),
    observe: async (db) => [await observe(db), plans.get("ann")],
  });
  expect(observed).toEqual([[50, 200], [2]]);
});

test("a rehearsal catches an onSubscriber handler that adds up what it is told", async () => {
  const plan = onSubscriber(({ transaction }) =>
    transaction("add", (db) => db.query("insert into credits values (gen_random_uuid(), null, 1)")),
  );
  await expect(play("subscription-lifecycle", { plan })).rejects.toMatchObject({
    schedule: [expect.stringMatching(/arrives after|never arrives/)],
  });
});

test("a rehearsal catches an onPayment handler that needs onSubscriber to have come first", async () => {
  const plan = onSubscriber(({ transaction }) =>
    transaction("add", (db) => db.query("insert into credits values ('ann', 'ann', 0) on conflict do nothing")),
  );
  const grant = onPayment(({ transaction }) =>
    transaction("grant", (db) => db.query("update credits set amount = amount + 100")),
  );
  await expect(play("subscription-lifecycle", { plan, grant })).rejects.toMatchObject({ code: "rehearsal_failed" });
});
