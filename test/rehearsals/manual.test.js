// The examples of docs/testing.md, with the README's handlers.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import * as library from "../../src/index.js";
import * as testing from "../../src/testing/index.js";
import { blockOf, run } from "../support/manual.js";

const readme = /^```ts\n(.*?)^```/ms.exec(readFileSync("README.md", "utf8"))[1];
const { default: options } = await run(readme, { ...library, createInbox: (given) => given });
const runExample = (text, exports = "", given = {}) =>
  run(blockOf("testing", text) + exports, { ...testing, handlers: options.handlers, ...given });

test("the story gives the credits that it asserts", async () => {
  let asserted;
  await runExample("await testInbox(", "", { assert: { deepEqual: (...both) => (asserted = both) } });
  expect(asserted[0]).toEqual(asserted[1]);
});

test("the rehearsal passes", async () => {
  const { observed } = await runExample("await rehearse(", "export const observed = observed");
  expect(observed.map(({ amount }) => amount).sort()).toEqual([100, 100, 150]);
});

test("the fake delivers to an inbox", async () => {
  const { inbox, close } = await testing.testInbox();
  onTestFinished(close);
  const { stripe } = await runExample("await fakeStripe(", "export const stripe = stripe", {
    createInbox: () => inbox,
  });
  const { rows } = await inbox.pool.query("select distinct type from stripe_inbox.events order by 1");
  expect(rows.map(({ type }) => type)).toEqual(stripe.events.map(({ type }) => type));
});
