import { execFile } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { findProgram } from "../../scripts/postgres.js";
import { scratch } from "../support/stage.js";
import { VERSION } from "./versions.js";

const run = (program, ...args) => promisify(execFile)(findProgram(program), args);

/**
 * Takes a backup in the middle of a burst, deploys a new payment handler, and lets it work. Then the database, with the
 * shop's tables, is dropped and restored. Stripe has had its 2xx for all that is lost, and sends none of it again.
 */
export async function restoreToBeforeDeploy({ database, fleet, traffic, operator, record, settle, events }) {
  const file = join(scratch, `backup-${database.port}`);
  const server = ["--host=127.0.0.1", `--port=${database.port}`, "--username=postgres"];

  // These are history for the new handler. The backup knows only of the first.
  traffic.topUp(events / 10);
  await traffic.burst(events);
  await run("pg_dump", ...server, "--format=custom", "--compress=0", `--file=${file}`, "postgres");
  traffic.topUp(events / 10);
  await traffic.allAnswered();

  await sleep(1000); // Stripe's times are in seconds.
  operator.pointsSince = Math.floor(Date.now() / 1000);
  await fleet.deploy(VERSION.points);
  traffic.owed.points = new Set(traffic.topUp(events / 5));
  await traffic.burst(events);
  await traffic.allAnswered();
  await settle();

  const from = Date.now();
  await fleet.whileDown(async () => {
    await run("dropdb", ...server, "--force", "postgres");
    await run("pg_restore", ...server, "--create", "--exit-on-error", "--dbname=template1", file);
    await run("vacuumdb", ...server, "--analyze-only", "postgres");
    record.restoredAt = Date.now();
  });
  record.outages.push({ from, until: Date.now() });
}
