import { boolean, integer, pgTable, text } from "drizzle-orm/pg-core";

/** One row for each user who has had a plan. */
export const members = pgTable("members", {
  userId: text("user_id").primaryKey(),
  customer: text().notNull(),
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
  create table if not exists members (user_id text primary key, customer text not null, trial boolean not null default false, seats integer not null default 0);
  create table if not exists credits (id text primary key, user_id text not null, amount integer not null)`;
