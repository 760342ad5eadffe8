import { findProgram } from "../../scripts/postgres.js";

const cluster = Boolean(findProgram("initdb"));
const postgres = cluster || Boolean(process.env.TEST_DATABASE_URL);
const pgbouncer = postgres && Boolean(findProgram("pgbouncer"));

const chromium = findProgram("chromium");

export const available = { postgres, cluster, pgbouncer, chromium };

export const leftOut = [
  !postgres && "every test on PostgreSQL (install it, or set TEST_DATABASE_URL)",
  !cluster && "the tests that restart PostgreSQL (install its server programs)",
  !pgbouncer && "the suite through PgBouncer (install it)",
  !chromium && "the dashboard in a browser (install chromium)",
].filter(Boolean);
