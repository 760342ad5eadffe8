import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { DAY, moveClock } from "../support/clock.js";
import { open } from "../support/inbox.js";

const startedAt = Date.now();

/** How many days ahead each clock is. */
async function daysAhead(t) {
  const [{ now }] = await t.sql("select now()");
  const program = execFileSync(process.execPath, ["--print", "Date.now()"], { encoding: "utf8" });
  return [Date.now(), new Date(), now, program].map((time) => Math.floor((Number(time) - startedAt) / DAY));
}

test("the tests' clock moves this process, the database and other programs, forward and back", async () => {
  const t = await open();
  await daysAhead(t);
  await moveClock(30 * DAY);
  expect(await daysAhead(t)).toEqual([30, 30, 30, 30]);
  await moveClock(-32 * DAY);
  expect(await daysAhead(t)).toEqual([-2, -2, -2, -2]);
});

test("the next test has the real time again", async () => {
  expect(await daysAhead(await open())).toEqual([0, 0, 0, 0]);
});
