import type pg from "pg";

// For a database that belongs to one test.

/** Drops every schema but the inbox's. That one only loses its rows, which saves migrating again. */
export async function emptyDatabase(pool: pg.Pool): Promise<void> {
  await pool.query(`
    do $$ declare v_name text; begin
      for v_name in select nspname from pg_namespace where nspname !~ '^(pg_.*|information_schema|stripe_inbox)$' loop
        execute format('drop schema %I cascade', v_name);
      end loop;
      create schema public;
      for v_name in select tablename from pg_tables where schemaname = 'stripe_inbox' and tablename <> '_migrations' loop
        execute format('delete from stripe_inbox.%I', v_name);
      end loop;
    end $$`);
}

/** Changes whenever a transaction that wrote has ended. */
export async function commitSnapshot(pool: pg.Pool): Promise<string | undefined> {
  return (await pool.query<{ mark: string }>("select pg_current_snapshot()::text as mark")).rows[0]?.mark;
}

/** Makes the handlers as old as a scenario that plays in the past. Otherwise its payments would be history. */
export async function backdateHandlers(pool: pg.Pool, to: Date): Promise<void> {
  await pool.query("update stripe_inbox._routes set first_seen_at = $1", [to]);
}
