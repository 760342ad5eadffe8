import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { DAY, MINUTE, moveClock } from "../support/clock.js";
import { openWithStripe } from "../support/inbox.js";

const startedAt = Date.now() - MINUTE;

/** How many days ahead each clock is. */
async function daysAhead(t) {
  const [{ now }] = await t.sql("select now()");
  const program = execFileSync(process.execPath, ["--print", "Date.now()"], { encoding: "utf8" });
  const stripe = new Date((await fetch(`http://127.0.0.1:${t.stripe.options.stripeConfig.port}`)).headers.get("date"));
  return [Date.now(), new Date(), now, program, stripe].map((time) => Math.floor((Number(time) - startedAt) / DAY));
}

test("the tests' clock moves this process, the database, Stripe and other programs, forward and back", async () => {
  const t = await openWithStripe();
  await daysAhead(t);
  await moveClock(30 * DAY);
  expect(await daysAhead(t)).toEqual(Array(5).fill(30));
  await moveClock(-32 * DAY);
  expect(await daysAhead(t)).toEqual(Array(5).fill(-2));
});

test("the next test has the real time again", async () => {
  expect(await daysAhead(await openWithStripe())).toEqual(Array(5).fill(0));
});
