import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startPostgres } from "../../scripts/postgres.js";

export default async function setup({ provide }) {
  const postgres = await startPostgres({ fsync: "off" });
  // For projects that must install everything themselves.
  const outside = mkdtempSync(join(tmpdir(), "inbox-projects-"));
  const packed = join(outside, "stripe-inbox.tgz");
  execFileSync("tar", ["-czf", packed, "-C", "node_modules", "--exclude=stripe-inbox/node_modules", "stripe-inbox"]);

  provide("postgresUrl", postgres.url);
  provide("outside", outside);
  provide("packed", `file:${packed}`);
  return async () => {
    await postgres.remove();
    rmSync(outside, { recursive: true, force: true });
  };
}
