/*
 * Moves the clock for one test:
 *
 *   await moveClock(2 * HOUR);    // forward
 *   await moveClock(-30 * DAY);   // back
 *
 * Moves add up, time keeps running after each, and the clock is put back when the test ends.
 *
 * These follow at once, also when they are already running: `Date` in this process (and so the fake Stripe and
 * signatures), the database on every engine, and Node programs that inherit this process's environment.
 * For the URL of the PostgreSQL that follows, call `postgresUrl()` from postgres.js.
 *
 * Timers and `performance.now()` do not follow. After a move, call `drain()` or the cron handler, or wait for a
 * started worker's next poll. A move while a handler runs can end its lease, as a frozen process does.
 *
 * While its clock is ahead, PostgreSQL's own timers never fire: it finds no deadlock, and ends no statement on a timeout.
 *
 * The clock belongs to the whole file, so a test that moves it cannot be `concurrent`. Where PostgreSQL's clock cannot
 * be moved, `moveClock` skips the test, and `leftOut` in available.js says so.
 */
import { writeFileSync } from "node:fs";
import { beforeEach, inject } from "vitest";
import { available } from "./available.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const canMove = inject("engine") === "embedded" || !available.postgres || available.postgresClock;

let offsetMs = 0;
let skipTest;

beforeEach(({ skip, onTestFinished }) => {
  skipTest = skip;
  // The first to be registered is the last to run, so the test's inboxes stop before the clock goes back.
  onTestFinished(() => setOffset(0));
});

export async function moveClock(ms) {
  if (!Number.isFinite(ms)) throw new TypeError(`moveClock takes milliseconds, and got ${ms}.`);
  if (!canMove) skipTest("PostgreSQL's clock cannot be moved here.");
  setOffset(offsetMs + ms);
}

/** In libfaketime's format. It is written in place and at one length, so that no reader finds the file empty. */
function setOffset(ms) {
  offsetMs = ms;
  const seconds = (Math.abs(ms) / 1000).toFixed(3).padStart(16, "0");
  writeFileSync(process.env.TEST_CLOCK_FILE, `${ms < 0 ? "-" : "+"}${seconds}`, { flag: "r+" });
}
