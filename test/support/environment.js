import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { inject } from "vitest";

// A developer's own settings must not reach the inboxes under test.
for (const name of Object.keys(process.env))
  if (/^(STRIPE_|DATABASE_URL$|POSTGRES_URL$|SUPABASE_DB_URL$|CRON_SECRET$)/.test(name)) delete process.env[name];

// This process, its threads and the programs that it starts all read one clock: see clock.js.
const shiftedDate = join(import.meta.dirname, "shifted-date.cjs");
process.env.TEST_CLOCK_FILE = join(inject("scratch"), `clock-${randomUUID()}`);
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} --require ${JSON.stringify(shiftedDate)}`;
writeFileSync(process.env.TEST_CLOCK_FILE, "+0");
createRequire(import.meta.url)(shiftedDate);
