import { DEFINITIONS, REVISION } from "./definitions.js";
import { MIGRATIONS } from "./migrations/list.js";
import { privilegesSql } from "./privileges.sql.js";

/** Deliveries queue up behind a migration that waits for a lock, so it waits only this long, and then tries again. */
const LOCK_TIMEOUT = "300ms";

/** Any number of processes can migrate at once. They take turns. */
const BEGIN = `begin isolation level read committed;
set local statement_timeout = 0;
select pg_advisory_xact_lock(hashtextextended('migrate stripe_inbox', 0));
set local lock_timeout = '3s';`;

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
  const relations =
    [CREATE_SCHEMA, ...migrations, DEFINITIONS]
      .join("")
      .match(/(?<=(?:create table(?: if not exists)?|replace view) stripe_inbox\.|rename to )\w+/g) ?? [];
  const definitions = onlyIf(
    `(select revision from stripe_inbox._migrations where ${newest}) < ${REVISION}`,
    `${DEFINITIONS}${privilegesSql(relations)}
update stripe_inbox._migrations set revision = ${REVISION} where ${newest};`,
  );
  const afterwards = MIGRATIONS.flatMap((migration) => migration.afterwards ?? []);
  const prepare = [CREATE_SCHEMA, stopAutovacuum(relations), `set local lock_timeout = '${LOCK_TIMEOUT}';`];
  return [BEGIN, ...prepare, ...migrations, definitions, ...afterwards, "commit;"].join("\n");
}

/** Autovacuum gives way only to whoever has waited a second for it. No delivery queues up behind this kind of lock. */
function stopAutovacuum(relations: string[]): string {
  return onlyIf(
    `not exists (select from stripe_inbox._migrations where version = ${MIGRATIONS.length})`,
    `execute (
  select 'lock table ' || string_agg(oid::regclass::text, ', ') || ' in share update exclusive mode' from pg_class
  where relkind = 'r' and relname = any ('{${relations.join(",")}}')
    and relnamespace = (select relnamespace from pg_class where oid = 'stripe_inbox._migrations'::regclass));`,
  );
}

function onlyIf(condition: string, sql: string): string {
  return `
do $migration$ begin
if ${condition} then
${sql}
end if;
end $migration$;`;
}
