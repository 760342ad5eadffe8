import type { UsersDatabase } from "./database.js";

const SQL = `create table stripe_purchases (
  id text primary key,
  user_id text not null,
  currency text not null,
  total bigint not null,
  returned bigint not null default 0
);

create table stripe_plans (user_id text primary key, plan text);
`;

const PRISMA = `model StripePurchase {
  id       String @id
  userId   String @map("user_id")
  currency String
  total    BigInt
  returned BigInt @default(0)

  @@map("stripe_purchases")
}

model StripePlan {
  userId String  @id @map("user_id")
  plan   String?

  @@map("stripe_plans")
}
`;

const DRIZZLE = `import { bigint, pgTable, text } from "drizzle-orm/pg-core";

export const stripePurchases = pgTable("stripe_purchases", {
  id: text("id").primaryKey(),
  userId: text("user_id").notNull(),
  currency: text("currency").notNull(),
  total: bigint("total", { mode: "number" }).notNull(),
  returned: bigint("returned", { mode: "number" }).notNull().default(0),
});

export const stripePlans = pgTable("stripe_plans", { userId: text("user_id").primaryKey(), plan: text("plan") });
`;

/** The starter's tables, in the form that the project's migrations take. `module` is the path for one in code. */
export function tablesFor({ owner, isElsewhere, isEmbedded }: UsersDatabase, module: string) {
  if (owner === "drizzle-orm")
    return { path: module, text: DRIZZLE, todo: [`Export the tables of ${module} from your schema, and migrate.`] };
  if (owner === "@prisma/client") {
    const path = "stripe-inbox.models.txt";
    return { path, text: PRISMA, todo: [`Move the models of ${path} into your schema.prisma, and migrate.`] };
  }
  const path = "stripe-inbox.sql";
  const sql = owner && isElsewhere ? SQL.replace("plan text", "plan text, sequence bigint not null") : SQL;
  // Stripe's ids are case-sensitive, and MySQL's default collation is not.
  const text = owner === "mysql2" ? sql.replaceAll(" text", " varchar(255) collate utf8mb4_bin") : sql;
  const todo =
    isEmbedded && !owner
      ? `Create the tables: npx stripe-inbox sql ${path}`
      : `Apply ${path} to your database, as a migration.`;
  return { path, text, todo: [todo] };
}
