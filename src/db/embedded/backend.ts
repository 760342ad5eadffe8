import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { codeOf, InboxError } from "../../util/errors.js";

/** One PostgreSQL session. It takes one request at a time. */
export interface Backend {
  /** Takes messages of PostgreSQL's protocol, and resolves to the answer. */
  send(request: Uint8Array): Promise<Uint8Array>;
  isInTransaction(): boolean;
  close(): Promise<void>;
}

/**
 * PGlite has a thread of its own, whose code is this text. So no bundler takes its 28 MB along, and it loads where
 * Jest does not let it.
 */
const THREAD = `
const { createRequire } = require("node:module");
const { parentPort, workerData } = require("node:worker_threads");
function findPackage() {
  try {
    return createRequire(workerData.ownFile).resolve("@electric-sql/pglite");
  } catch {
    // This code is in the application's bundle.
    return createRequire(require.resolve("stripe-inbox/package.json")).resolve("@electric-sql/pglite");
  }
}
require(findPackage()).PGlite.create({ dataDir: workerData.path }).then((database) => {
  parentPort.on("message", async (request) => {
    const reply = await (request ? database.execProtocolRaw(request) : database.close()).then(
      (answer) => ({ answer: answer && new Uint8Array(answer) }),
      (error) => ({ failure: String(error) }),
    );
    parentPort.postMessage({ ...reply, inTransaction: !database.closed && database.isInTransaction() });
  });
  parentPort.postMessage({});
});`;

/** Without a path, the database lives in memory. */
export async function startBackend(path?: string): Promise<Backend> {
  const thread = new Worker(THREAD, { eval: true, execArgv: [], workerData: { path, ownFile: import.meta.url } });
  let inTransaction = false;
  let crash: Error | undefined;
  thread.on("error", (error) => (crash = error));

  /** The thread keeps the process alive only while it is waited for. */
  async function reply(): Promise<Uint8Array> {
    if (crash) throw crash;
    thread.ref();
    const [message] = await once(thread, "message").finally(() => thread.unref());
    inTransaction = message.inTransaction === true;
    if (message.failure) throw new Error(message.failure);
    return message.answer;
  }

  await reply().catch((error: unknown) =>
    Promise.reject(codeOf(error) === "MODULE_NOT_FOUND" ? notInstalled() : error),
  );
  return {
    isInTransaction: () => inTransaction,
    send(request) {
      // A copy, since a Buffer would take along all the memory that it shares.
      thread.postMessage(new Uint8Array(request));
      return reply();
    },
    async close() {
      thread.postMessage(null);
      await reply().finally(() => thread.terminate());
    },
  };
}

function notInstalled(): InboxError {
  return new InboxError(
    "missing_setting",
    "No database is set, and the embedded one is not installed here. Set DATABASE_URL, or the database option.",
  );
}
