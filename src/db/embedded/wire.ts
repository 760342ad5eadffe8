import { once } from "node:events";
import { createServer, type Socket } from "node:net";
import pLimit from "p-limit";
import { waitAtMost } from "../../util/async.js";
import type { Backend } from "./backend.js";

export const IDLE_TRANSACTION_MS = 15_000;
const [QUERY, SYNC, TERMINATE, READY, IDLE] = Buffer.from("QSXZI");
/** AuthenticationOk, then ReadyForQuery. Whoever can open the socket can also read the folder. */
const WELCOME = Buffer.from("520000000800000000" + "5a0000000549", "hex");
const ROLLBACK = Buffer.from("Q\0\0\0\x0drollback\0");

interface WireServer {
  /** Connections wait until there is a database to serve. */
  serve(backend: Backend): void;
  /** Ends every connection. The socket answers until `last` is done, so nobody takes the folder over too early. */
  close(last?: () => Promise<void>): Promise<void>;
}

/**
 * Speaks PostgreSQL's protocol on a private socket, so that `pg` is the only driver and other processes can join.
 * PGlite is a single session: like a transaction pooler, this gives it to one connection until it reports idle.
 */
export async function listen(path: string): Promise<WireServer> {
  let serve: WireServer["serve"] = () => {};
  const started = new Promise<Backend>((resolve) => (serve = resolve));
  const turn = pLimit(1);
  const sockets = new Set<Socket>();
  const hangUp = (): void => sockets.forEach((socket) => socket.destroy());

  async function converse(socket: Socket): Promise<void> {
    const requests = readRequests(socket);
    await requests.next(); // The start-up message.
    const backend = await started;
    socket.write(WELCOME);

    for await (const first of requests) {
      await turn(async () => {
        let request: Buffer | void = socket.destroyed ? undefined : first;
        try {
          while (request) {
            const answer = await backend.send(request);
            socket.write(answer);
            if (answer.at(-6) === READY && answer.at(-1) === IDLE) return;
            const timer = setTimeout(() => socket.destroy(), IDLE_TRANSACTION_MS);
            request = (await requests.next().finally(() => clearTimeout(timer))).value;
          }
        } finally {
          if (backend.isInTransaction()) await backend.send(ROLLBACK);
        }
      });
    }
  }

  const server = createServer((socket) => {
    sockets.add(socket.unref().on("error", () => {}));
    void converse(socket)
      .catch(() => {}) // The client learns of it when the socket closes.
      .finally(() => sockets.delete(socket.destroy()));
  });
  await once(server.listen(path).unref(), "listening");

  return {
    serve,
    async close(last = async () => {}) {
      const closed = turn(last);
      await waitAtMost(1000, closed); // Time for an open transaction to finish.
      hangUp();
      await closed.finally(() => {
        server.close();
        hangUp();
      });
    },
  };
}

/** Yields the start-up message, then each run of messages that the client expects an answer to. */
async function* readRequests(socket: Socket): AsyncGenerator<Buffer, void> {
  let buffered = Buffer.alloc(0);
  let scanned = 0;
  let typeLength = 0; // The start-up message alone has no type byte.
  for await (const chunk of socket) {
    buffered = Buffer.concat([buffered, chunk]);
    while (buffered.length >= scanned + typeLength + 4) {
      const end = scanned + typeLength + buffered.readInt32BE(scanned + typeLength);
      if (buffered.length < end) break;
      const type = typeLength === 0 ? SYNC : buffered[scanned];
      if (type === TERMINATE) return;
      scanned = end;
      typeLength = 1;
      if (type === QUERY || type === SYNC) {
        yield buffered.subarray(0, end);
        buffered = buffered.subarray(end);
        scanned = 0;
      }
    }
  }
}
