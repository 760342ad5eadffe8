import { afterAll, inject } from "vitest";
import { startPostgres } from "../../scripts/postgres.js";
import { available } from "./available.js";

const followClock = {
  LD_PRELOAD: available.faketime,
  FAKETIME_TIMESTAMP_FILE: process.env.TEST_CLOCK_FILE,
  FAKETIME_NO_CACHE: "1",
  FAKETIME_DONT_FAKE_MONOTONIC: "1",
  NO_FAKE_STAT: "1",
};

let server;
afterAll(async () => (await server)?.remove());

/** Files run at the same time and each has its own clock, so each has its own server. It starts on first use. */
export async function postgresUrl() {
  if (process.env.TEST_DATABASE_URL) return process.env.TEST_DATABASE_URL;
  server ??= startPostgres(
    { fsync: "off" },
    { template: inject("postgresTemplate"), parent: inject("scratch"), env: available.faketime && followClock },
  );
  return (await server).url;
}
