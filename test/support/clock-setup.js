import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { inject } from "vitest";

// This process, its threads and the programs that it starts all read one clock: see clock.js.
const shiftedDate = join(import.meta.dirname, "shifted-date.cjs");
process.env.TEST_CLOCK_FILE = join(inject("scratch"), `clock-${randomUUID()}`);
process.env.NODE_OPTIONS = `${process.env.NODE_OPTIONS ?? ""} --require ${JSON.stringify(shiftedDate)}`;
writeFileSync(process.env.TEST_CLOCK_FILE, "+0");
createRequire(import.meta.url)(shiftedDate);
