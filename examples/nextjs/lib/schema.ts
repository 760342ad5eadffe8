import { boolean, integer, pgTable, text } from "drizzle-orm/pg-core";

/** One row for each customer. A user who signs up twice can be two customers, and neither may overwrite the other. */
export const members = pgTable("members", {
  customer: text().primaryKey(),
  userId: text("user_id").notNull(),
  trial: boolean().notNull().default(false),
  /** Zero without access. */
  seats: integer().notNull().default(0),
});

/** A member's balance is the sum. Each row is what is left of one payment's credits. */
export const credits = pgTable("credits", {
  id: text().primaryKey(),
  userId: text("user_id").notNull(),
  amount: integer().notNull(),
});

/** Stands in for your own migrations. */
export const createTables = `
  create table if not exists members (customer text primary key, user_id text not null, trial boolean not null default false, seats integer not null default 0);
  create table if not exists credits (id text primary key, user_id text not null, amount integer not null)`;
