// Each ORM's transaction arrives with its own types.
import { pgTable, text } from "drizzle-orm/pg-core";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { viaKysely } from "stripe-inbox/kysely";
import { viaPrisma } from "stripe-inbox/prisma";
import { expectTypeOf } from "vitest";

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
  // @ts-expect-error There is no such model.
  await transaction("d", viaPrisma(prisma), (tx) => tx.invoice.findMany());
});
