import { codeOf, InboxError } from "../util/errors.js";
import type { Database } from "./database.js";
import { migrations } from "./schema/migrations.js";

const UNDEFINED_TABLE = "42P01";
const MIGRATION_TIMEOUT_MS = 600_000;

/** A script that brings the schema up to date from any version. Any number of processes can run it at once. */
export function migrationSql(db: Database): string {
  const steps = migrations.map(
    (migration, index) => `
do $migration$ begin
if not exists (select from stripe_inbox._migrations where version = ${index + 1}) then
${migration}
insert into stripe_inbox._migrations (version) values (${index + 1});
end if;
end $migration$;`,
  );
  return db.sql(`select pg_advisory_xact_lock(hashtextextended('migrate stripe_inbox', 0));
do $$ begin
  if current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII') then
    raise 'The database must be in UTF8 to hold Stripe''s events, and is in %.', current_setting('server_encoding');
  end if;
  -- Not "if not exists", which needs the right to create schemas even when this one is there.
  if not exists (select from pg_namespace where nspname = (parse_ident('stripe_inbox'))[1]) then create schema stripe_inbox; end if;
end $$;
create table if not exists stripe_inbox._migrations (version integer primary key, applied_at timestamptz not null default now());
${steps.join("\n")}`);
}

/** Returns how many migrations were missing. An up-to-date schema is only read, so it needs no right to change it. */
export async function migrate(db: Database): Promise<number> {
  const version = await schemaVersion(db);
  if (version > migrations.length) {
    throw new InboxError(
      "schema_too_new",
      `The schema "${db.schema}" is at version ${version}, newer than this release of stripe-inbox knows (${migrations.length}). Upgrade the package.`,
    );
  }
  if (version < migrations.length) {
    const text = `begin isolation level read committed; ${migrationSql(db)} commit`;
    const script = { text, query_timeout: MIGRATION_TIMEOUT_MS };
    await db.withClient((client) => client.query(script));
  }
  return migrations.length - version;
}

export async function dropSchema(db: Database): Promise<void> {
  await db.open();
  await db.query("drop schema if exists stripe_inbox cascade");
}

export async function schemaVersion(db: Database): Promise<number> {
  try {
    const { version } = await db.one<{ version: number }>(
      "select coalesce(max(version), 0) as version from stripe_inbox._migrations",
    );
    return version;
  } catch (error) {
    if (codeOf(error) === UNDEFINED_TABLE) return 0;
    throw error;
  }
}
