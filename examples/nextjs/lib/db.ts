import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import { createInbox } from "stripe-inbox";
import { createTables } from "./schema";

const connectionString = process.env.DATABASE_URL || process.env.POSTGRES_URL;

/** With no database set, it joins the inbox's embedded one, so that the example runs anywhere. */
const pool = connectionString ? new pg.Pool({ connectionString }) : createInbox().pool;
export const db = drizzle(pool);

let created = false;

/** Stands in for your own migrations, which would run before the application starts. */
export async function database(): Promise<typeof db> {
  if (!created) await pool.query(createTables);
  created = true;
  return db;
}
