import pg from "pg";
import type { Database } from "../db/database.js";
import { codeOf } from "../util/errors.js";

// For the databases of tests.

/** Forgets the statements that an earlier test has prepared, and has each new one planned only once. */
export async function resetSession(pool: pg.Pool): Promise<void> {
  await pool.query("deallocate all; set plan_cache_mode = force_generic_plan");
}

/** Drops every schema but the inbox's. */
export async function dropOtherSchemas(pool: pg.Pool): Promise<void> {
  await pool.query(`
    do $$ declare v_name text; begin
      for v_name in select nspname from pg_namespace where nspname !~ '^(pg_.*|information_schema|stripe_inbox)$' loop
        execute format('drop schema %I cascade', v_name);
      end loop;
      create schema public;
    end $$`);
}

/**
 * Drops the tables in `public`, and resolves to whether that leaves nothing but the inbox's schema.
 * Dropping a schema makes PostgreSQL forget every plan, and planning again takes longer than a trial.
 */
export async function dropPublicTables(pool: pg.Pool): Promise<boolean> {
  await pool.query(`
    do $$ declare v_tables text; begin
      select string_agg(oid::regclass::text, ', ') into v_tables from pg_class
      where relnamespace = to_regnamespace('public') and relkind in ('r', 'p');
      if v_tables is not null then execute format('drop table %s cascade', v_tables); end if;
    end $$`);
  const { rowCount } = await pool.query(`
    select where not exists (
        select from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = to_regnamespace('public'))
      and array(select nspname::text from pg_namespace where nspname !~ '^(pg_.*|information_schema|stripe_inbox)$')
        = '{public}'`);
  return rowCount === 1;
}

/** The inbox's schema only loses its rows, which saves migrating again. */
export async function emptyInbox(pool: pg.Pool, schema: string): Promise<void> {
  await pool.query(`
    do $$ declare v_table record; begin
      for v_table in select * from pg_tables
        where schemaname = ${pg.escapeLiteral(schema)} and tablename <> '_migrations' loop
        execute format('delete from %I.%I', v_table.schemaname, v_table.tablename);
      end loop;
    end $$`);
}

/** Whether it has a table that is neither PostgreSQL's own nor an inbox's. */
export async function hasOtherTables(pool: pg.Pool): Promise<boolean> {
  const { rowCount } = await pool.query(
    "select from pg_tables where schemaname !~ '^(pg_|information_schema$|stripe_inbox)' limit 1",
  );
  return rowCount === 1;
}

export async function dropInbox(pool: pg.Pool, schema: string): Promise<void> {
  await pool.query(`drop schema if exists ${pg.escapeIdentifier(schema)} cascade`);
}

/** A schema that has a live inbox, in any format. One that this role may not read counts too. */
export async function findLiveInbox(pool: pg.Pool): Promise<string | undefined> {
  const { rows } = await pool.query<{ schema: string }>(
    `select schemaname as schema from pg_tables
      where tablename in ('_events', '_bodies', '_handlers') group by 1 having count(*) = 3`,
  );
  for (const { schema } of rows) {
    const live = (table: string): string =>
      `exists (select from ${pg.escapeIdentifier(schema)}.${table} where livemode)`;
    const found = await pool.query(`select where ${live("_handlers")} or ${live("_events")}`).then(
      ({ rowCount }) => rowCount === 1,
      // Another test may have dropped its own schema meanwhile.
      (error: unknown) => codeOf(error) !== "42P01",
    );
    if (found) return schema;
  }
  return undefined;
}

export async function backdateRoutes(db: Database, to: Date): Promise<void> {
  await db.query("update stripe_inbox._routes set first_seen_at = $1, added_at = $1 where added_at > $1", [to]);
}
