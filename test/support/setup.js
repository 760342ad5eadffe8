import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PGlite } from "@electric-sql/pglite";
import { createTemplate } from "../../scripts/postgres.js";
import { available, leftOut } from "./available.js";
import { unpackReleases } from "./releases.js";

export default async function setup({ provide }) {
  const notice = leftOut.map((what) => `Left out: ${what}`).join("\n");
  if (notice && process.env.CI === "true") throw new Error(`CI must run every test.\n${notice}`);

  const scratch = mkdtempSync(join(tmpdir(), "inbox-test-"));
  // PostgreSQL may run as another user.
  chmodSync(scratch, 0o711);

  // Creating a database takes seconds, and copying one does not.
  const template = PGlite.create(join(scratch, "template")).then((database) => database.close());
  if (available.cluster && !process.env.TEST_DATABASE_URL) provide("postgresTemplate", await createTemplate(scratch));
  await template;
  unpackReleases();

  provide("scratch", scratch);
  return () => {
    rmSync(scratch, { recursive: true, force: true });
    if (notice) console.warn(notice);
  };
}
