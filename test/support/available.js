import { existsSync, readdirSync } from "node:fs";
import { findProgram } from "../../scripts/postgres.js";

const cluster = Boolean(findProgram("initdb"));
const postgres = cluster || Boolean(process.env.TEST_DATABASE_URL);
const pgbouncer = postgres && Boolean(findProgram("pgbouncer"));

const chromium = findProgram("chromium");

const libraries = existsSync("/usr/lib") ? readdirSync("/usr/lib").map((name) => `/usr/lib/${name}`) : [];
const faketime = [...libraries, "/usr/lib", "/usr/lib64", "/usr/local/lib"]
  .map((folder) => `${folder}/faketime/libfaketime.so.1`)
  .find(existsSync);
const postgresClock = Boolean(faketime) && !process.env.TEST_DATABASE_URL;

export const available = { postgres, cluster, pgbouncer, chromium, faketime, postgresClock };

export const leftOut = [
  !postgres && "every test on PostgreSQL (install it, or set TEST_DATABASE_URL)",
  !cluster && "the tests that restart PostgreSQL (install its server programs)",
  postgres &&
    !postgresClock &&
    "the tests that move PostgreSQL's clock (install libfaketime, and do not set TEST_DATABASE_URL)",
  !pgbouncer && "the suite through PgBouncer (install it)",
  !chromium && "the dashboard in a browser (install chromium)",
].filter(Boolean);
