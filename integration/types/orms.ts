// Each ORM's transaction arrives with its own types.
import { pgTable, text } from "drizzle-orm/pg-core";
import postgres from "postgres";
import postgres3 from "postgres-3";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { viaKysely } from "stripe-inbox/kysely";
import { viaPostgres } from "stripe-inbox/postgres";
import { viaPrisma } from "stripe-inbox/prisma";
import { expectTypeOf } from "vitest";
import type { PrismaClient as Prisma5 } from "../generated/prisma-5/index.js";
import type { PrismaClient as Prisma6 } from "../generated/prisma-6/index.js";

declare const prisma5: Prisma5;
declare const prisma6: Prisma6;

export const orders = pgTable("orders", { id: text().notNull() });

on("*", async ({ transaction }) => {
  expectTypeOf(await transaction("a", viaPrisma(prisma), (tx) => tx.order.findMany())).toEqualTypeOf<
    { id: string; total: number | null }[]
  >();
  expectTypeOf(await transaction("b", viaDrizzle(db), (tx) => tx.select().from(orders))).toEqualTypeOf<
    { id: string }[]
  >();
  expectTypeOf(
    await transaction("c", viaKysely(kysely), (tx) => tx.selectFrom("orders").selectAll().execute()),
  ).toEqualTypeOf<{ id: string }[]>();
  expectTypeOf(await transaction("5", viaPrisma(prisma5), (tx) => tx.order.count())).toEqualTypeOf<number>();
  expectTypeOf(await transaction("6", viaPrisma(prisma6), (tx) => tx.order.count())).toEqualTypeOf<number>();
  await transaction(
    "3",
    viaPostgres(postgres3()),
    (tx) => void expectTypeOf(tx).toEqualTypeOf<postgres3.TransactionSql>(),
  );
  await transaction(
    "4",
    viaPostgres(postgres()),
    (tx) => void expectTypeOf(tx).toEqualTypeOf<postgres.TransactionSql>(),
  );
  // @ts-expect-error There is no such model.
  await transaction("d", viaPrisma(prisma), (tx) => tx.invoice.findMany());
});
