import { DEFINITIONS, REVISION } from "./definitions.js";
import { MIGRATIONS } from "./migrations/list.js";
import { privilegesSql } from "./privileges.sql.js";

/** Deliveries queue up behind a migration that waits for a lock, so it waits only this long, and then tries again. */
const LOCK_TIMEOUT = "300ms";

/** Any number of processes can migrate at once. They take turns. */
const BEGIN = `begin isolation level read committed;
set local statement_timeout = 0;
select pg_advisory_xact_lock(hashtextextended('migrate stripe_inbox', 0));
set local lock_timeout = '${LOCK_TIMEOUT}';`;

const CREATE_SCHEMA = `
do $$ begin
  if current_setting('server_encoding') not in ('UTF8', 'SQL_ASCII') then
    raise 'The database must be in UTF8 to hold Stripe''s events, and is in %.', current_setting('server_encoding');
  end if;
  -- Not "if not exists", which needs the right to create schemas even when this one is there.
  if not exists (select from pg_namespace where nspname = (parse_ident('stripe_inbox'))[1]) then
    create schema stripe_inbox;
  end if;
end $$;
create table if not exists stripe_inbox._migrations (
  version integer primary key, applied_at timestamptz not null default now());`;

/** One transaction that brings the tables, functions and views up to date from any version. */
export function migrationScript(): string {
  const migrations = MIGRATIONS.map(({ sql }, index) =>
    onlyIf(
      `not exists (select from stripe_inbox._migrations where version = ${index + 1})`,
      `${sql}insert into stripe_inbox._migrations (version) values (${index + 1});`,
    ),
  );
  const newest = "version = (select max(version) from stripe_inbox._migrations)";
  const created = [CREATE_SCHEMA, ...migrations, DEFINITIONS]
    .join("")
    .matchAll(/(?<=(?:create table(?: if not exists)?|replace view) stripe_inbox\.|rename to )\w+/g);
  const definitions = onlyIf(
    `(select revision from stripe_inbox._migrations where ${newest}) < ${REVISION}`,
    `${DEFINITIONS}${privilegesSql([...created].map(([name]) => name))}
update stripe_inbox._migrations set revision = ${REVISION} where ${newest};`,
  );
  const afterwards = MIGRATIONS.flatMap((migration) => migration.afterwards ?? []);
  return [BEGIN, CREATE_SCHEMA, ...migrations, definitions, ...afterwards, "commit;"].join("\n");
}

function onlyIf(condition: string, sql: string): string {
  return `
do $migration$ begin
if ${condition} then
${sql}
end if;
end $migration$;`;
}
