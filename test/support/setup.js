import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { PGlite } from "@electric-sql/pglite";
import { startPostgres } from "../../scripts/postgres.js";
import { available, leftOut } from "./available.js";
import { unpackReleases } from "./releases.js";

export default async function setup({ provide }) {
  const notice = leftOut.map((what) => `Left out: ${what}`).join("\n");
  if (notice && process.env.CI === "true") throw new Error(`CI must run every test.\n${notice}`);

  // Creating an embedded database takes seconds, and copying one does not.
  const scratch = mkdtempSync(join(tmpdir(), "inbox-test-"));
  const template = PGlite.create(join(scratch, "template")).then((database) => database.close());
  const cluster =
    available.postgres && !process.env.TEST_DATABASE_URL ? await startPostgres({ fsync: "off" }) : undefined;
  await template;
  unpackReleases();

  provide("scratch", scratch);
  provide("postgresUrl", process.env.TEST_DATABASE_URL ?? cluster?.url);
  return async () => {
    await cluster?.remove();
    rmSync(scratch, { recursive: true, force: true });
    if (notice) console.warn(notice);
  };
}
