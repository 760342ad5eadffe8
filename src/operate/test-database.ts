import { tmpdir } from "node:os";
import type pg from "pg";
import { openTransaction } from "../handlers/scope.js";
import { startBackend, type Backend } from "../store/embedded/backend.js";
import { newSocketName, socketPath } from "../store/embedded/ownership.js";
import { EmbeddedPool } from "../store/embedded/pool.js";
import { listen } from "../store/embedded/wire.js";
import { commitSnapshot, emptyDatabase } from "../store/scratch.js";
import { InboxError } from "../util/errors.js";
import { ignoreIdleErrors } from "../util/pg-pools.js";

/** Starting one takes seconds, so it waits a moment for the next test. Left open, it would keep the process alive. */
const SPARE_MS = 500;
const spare: { backend: Backend; closing: NodeJS.Timeout }[] = [];

export interface MemoryDatabase {
  inboxPool: pg.Pool;
  /** For the test and the application. */
  pool: pg.Pool;
  /** Resolves to whether anything was written through `pool` during `work`. */
  wroteDuring(work: () => Promise<void>): Promise<boolean>;
  empty(): Promise<void>;
  close(): Promise<void>;
}

export async function openMemoryDatabase(): Promise<MemoryDatabase> {
  const used = spare.pop();
  clearTimeout(used?.closing);
  const backend = used?.backend ?? (await startBackend());
  const path = socketPath(tmpdir(), `stripe-inbox-${newSocketName()}`);
  const server = await listen(path);
  server.serve(backend);

  const session = async () => ({ path: () => path, close: async () => {} });
  const [inboxPool, pool] = [new EmbeddedPool(session, 10), new ApplicationPool(session, 10)];
  let uses = 0;
  ignoreIdleErrors(pool).on("acquire", () => uses++);
  const empty = (): Promise<void> => emptyDatabase(inboxPool);
  await empty();
  return {
    inboxPool,
    pool,
    empty,
    async wroteDuring(work) {
      const [usesBefore, commitsBefore] = [uses, await commitSnapshot(inboxPool)];
      await work();
      return uses > usesBefore && (await commitSnapshot(inboxPool)) !== commitsBefore;
    },
    async close() {
      await Promise.all([inboxPool.end(), server.close()]);
      spare.push({ backend, closing: setTimeout(() => void spare.shift()?.backend.close(), SPARE_MS).unref() });
    },
  };
}

/** The database is one session, so a second connection inside a transaction would wait for ever. */
class ApplicationPool extends EmbeddedPool {
  override connect(): Promise<pg.PoolClient>;
  override connect(callback: Parameters<pg.Pool["connect"]>[0]): void;
  override connect(callback?: Parameters<pg.Pool["connect"]>[0]): Promise<pg.PoolClient> | void {
    if (openTransaction()) {
      throw new InboxError(
        "outside_transaction",
        "A query inside transaction() went through another connection, where it would not roll back. Use the one that the callback is given.",
      );
    }
    return callback ? super.connect(callback) : super.connect();
  }
}

export { makeRunsDue } from "../store/repairs.js";

export { backdateHandlers } from "../store/scratch.js";
