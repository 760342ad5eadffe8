import { boolean, integer, pgTable, text } from "drizzle-orm/pg-core";

export const members = pgTable("members", {
  userId: text("user_id").primaryKey(),
  customer: text(),
  trial: boolean().notNull().default(false),
  /** Zero without access. */
  seats: integer().notNull().default(0),
});

/** A member's balance is the sum. Each row's id is that of an invoice, a refund or a dispute. */
export const credits = pgTable("credits", {
  id: text().primaryKey(),
  userId: text("user_id").notNull(),
  amount: integer().notNull(),
});

/** Stands in for your own migrations. */
export const createTables = `
  create table if not exists members (user_id text primary key, customer text, trial boolean not null default false, seats integer not null default 0);
  create table if not exists credits (id text primary key, user_id text not null, amount integer not null)`;
