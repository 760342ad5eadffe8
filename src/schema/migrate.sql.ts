import { setTimeout as sleep } from "node:timers/promises";
import type { Database } from "../db/database.js";
import { codeOf, InboxError } from "../util/errors.js";
import { REVISION } from "./definitions.js";
import { MIGRATIONS } from "./migrations/list.js";
import { migrationScript } from "./script.sql.js";

const UNDEFINED_TABLE = "42P01";
const BLOCKED = new Set(["55P03", "40P01"]);
const SCRIPT_TIMEOUT_MS = 3600_000;
const BLOCKED_FOR_MS = 60_000;

export interface SchemaState {
  version: number;
  /** "newer" is past a breaking migration that this code does not know. Past a compatible one, it is "current". */
  status: "missing" | "older" | "current" | "newer";
}

export async function readSchemaState(db: Database): Promise<SchemaState> {
  // As JSON, since format 1 lacks most of the columns.
  const rows = await db
    .query<{ row: { version: number; breaking?: boolean; revision?: number } }>(
      "select to_json(m) as row from stripe_inbox._migrations m order by version",
    )
    .catch((error: unknown) => (codeOf(error) === UNDEFINED_TABLE ? [] : Promise.reject(error)));
  const applied = rows.map(({ row }) => row);
  const { version = 0, revision = 0 } = applied.at(-1) ?? {};

  if (applied.some((row) => row.version > MIGRATIONS.length && row.breaking)) return { version, status: "newer" };
  const behind = version < MIGRATIONS.length || (version === MIGRATIONS.length && revision < REVISION);
  return { version, status: version === 0 ? "missing" : behind ? "older" : "current" };
}

/** Why this code cannot use the schema as it is, if there is a reason. */
export function schemaProblem({ schema }: Database, { version, status }: SchemaState): InboxError | undefined {
  const at = `The schema "${schema}" is at version ${version}`;
  switch (status) {
    case "missing":
      return new InboxError(
        "schema_missing",
        `There is no inbox in the schema "${schema}" yet. Start the inbox, or run \`stripe-inbox migrate\`.`,
      );
    case "older":
      return new InboxError(
        "schema_too_old",
        `${at}, from an older release of stripe-inbox. ` +
          "Use the release that is deployed, or deploy this one, which upgrades it.",
      );
    case "newer":
      return new InboxError(
        "schema_too_new",
        `${at}, newer than this release of stripe-inbox knows (${MIGRATIONS.length}). Upgrade the package.`,
      );
    case "current":
      return undefined;
  }
}

/** Resolves to the state that it found. A current schema is only read, so it needs no right to change it. */
export async function migrate(db: Database): Promise<SchemaState> {
  const found = await readSchemaState(db);
  if (found.status === "newer") throw schemaProblem(db, found);
  if (found.status === "current") return found;
  await runScript(db, migrationScript());
  return found;
}

/** A script that is safe to apply at any version. */
export function migrationSql(db: Database): string {
  return db.sql(`${migrationScript()}\n`);
}

export async function dropSchema(db: Database): Promise<void> {
  await db.open();
  await db.query("drop schema if exists stripe_inbox cascade");
}

async function runScript(db: Database, sql: string): Promise<void> {
  const script = { text: db.sql(sql), query_timeout: SCRIPT_TIMEOUT_MS };
  for (const deadline = performance.now() + BLOCKED_FOR_MS; ;) {
    try {
      await db.withClient((client) => client.query(script));
      return;
    } catch (cause) {
      if (!BLOCKED.has(codeOf(cause) ?? "")) throw cause;
      if (performance.now() > deadline) {
        throw new InboxError(
          "migration_blocked",
          `The schema "${db.schema}" cannot be upgraded while another transaction, such as a backup, ` +
            "is using its tables. Try again when that has ended.",
        );
      }
      await sleep(500 + 500 * Math.random());
    }
  }
}
