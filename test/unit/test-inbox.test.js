import { expect, onTestFinished, test } from "vitest";
import { on, onChange } from "../../src/index.js";
import { testInbox } from "../../src/testing/index.js";

async function open(handlers) {
  const t = await testInbox({ handlers });
  onTestFinished(() => t.close());
  return t;
}

test.each([1, 2])("a bare event reaches on, current() and onChange, in a database that starts empty (%i)", async () => {
  const save = (transaction, value) => transaction("save", (db) => db.query("insert into seen values ($1)", [value]));
  const { db, deliver } = await open({
    paid: on("invoice.paid", async ({ current, transaction }) => save(transaction, (await current()).total)),
    copy: onChange("invoice", ({ object, transaction }) => save(transaction, object.total + 1)),
  });
  await db.query("create table seen (total integer)");
  const runs = await deliver({ type: "invoice.paid", data: { object: { object: "invoice", total: 900 } } });
  expect(runs).toMatchObject([
    { handler: "paid", state: "done" },
    { handler: "copy", state: "done" },
  ]);
  expect((await db.query("select total from seen order by 1")).rows).toEqual([{ total: 900 }, { total: 901 }]);
});

test("a run that throws is dead at once, whatever its delays", async () => {
  const broken = () => Promise.reject(new Error("No stock"));
  const { deliver } = await open({ it: on("*", broken, { retry: { maxAttempts: 3, delayMs: () => 3600_000 } }) });
  expect(await deliver({ type: "payout.paid" })).toMatchObject([{ state: "dead", attempts: 3, error: "No stock" }]);
});

test("a run that calls retryLater waits for the next delivery", async () => {
  let parent = false;
  const { deliver, stripe, runs } = await open({
    child: on("invoice.paid", ({ retryLater }) => parent || retryLater(1)),
    parent: on("customer.created", () => (parent = true)),
  });
  expect(await deliver({ type: "invoice.paid" })).toMatchObject([{ state: "pending", attempts: 1 }]);
  stripe.create("customer");
  await stripe.deliver();
  expect(await runs()).toMatchObject([{ state: "done", attempts: 2 }, { state: "done" }]);
});

test("a live event is refused by name", async () => {
  await expect((await open({})).deliver({ type: "invoice.paid", livemode: true })).rejects.toThrow("test-mode");
});
