import { boolean, pgTable, text } from "drizzle-orm/pg-core";

export const members = pgTable("members", {
  customer: text().primaryKey(),
  userId: text("user_id"),
  paid: boolean().notNull().default(false),
});

/** Stands in for your own migrations. */
export const createTables =
  "create table if not exists members (customer text primary key, user_id text, paid boolean not null default false)";
