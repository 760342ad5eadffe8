import type { Via } from "../util/transaction.js";

export interface PrismaTransaction {
  $queryRawUnsafe<Result>(sql: string): PromiseLike<Result>;
}

export interface Prisma<Tx> {
  $transaction<T>(work: (tx: Tx) => Promise<T>, options?: { maxWait?: number; timeout?: number }): Promise<T>;
}

/**
 * Lets `transaction` hand over a Prisma transaction. The client must use the inbox's database.
 *
 * @example
 * await transaction("record", viaPrisma(prisma), (tx) => tx.order.create({ data: { id: session.id } }));
 */
export function viaPrisma<Tx extends PrismaTransaction>(prisma: Prisma<Tx>): Via<Tx> {
  return {
    client: prisma,
    transact: (work, timeoutMs) =>
      prisma.$transaction((tx) => work(tx, async (sql) => tx.$queryRawUnsafe(sql)), {
        maxWait: timeoutMs,
        timeout: timeoutMs,
      }),
  };
}
