// A stand-in for Cloudflare's Hyperdrive with query caching on. It caches every read that Hyperdrive's documentation
// does not promise to pass on: also inside a transaction, and also a call of a function that it does not know.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { onTestFinished } from "vitest";

const READ = /^[\s(]*(select|with)\b/i;
const WRITE = /\b(insert\s+into|delete\s+from|update\s+\S+(\s+\w+)?\s+set)\b/i;
const CHANGING = /\b(now|random|timeofday|lastval|txid_current|current_setting|set_config)\(|\bcurrent_(date|time)/i;

/** Calls back with each whole message: a letter, a length and a body. A client's first has no letter. */
function onMessage(socket, letters, callback) {
  let rest = Buffer.alloc(0);
  socket.on("data", (chunk) => {
    rest = Buffer.concat([rest, chunk]);
    while (rest.length >= letters + 4 && rest.length >= letters + rest.readInt32BE(letters)) {
      const message = rest.subarray(0, letters + rest.readInt32BE(letters));
      rest = rest.subarray(message.length);
      callback(message.toString("latin1", 0, letters), message);
      letters = 1;
    }
  });
}

/** Undefined for what is never cached. Comments are no part of the key. */
function keyOf([first, ...others]) {
  const parts = first.toString("utf8", 5).split("\0");
  const sql = parts[first[0] === "P".charCodeAt(0) ? 1 : 0].replace(/\/\*.*?\*\/|--.*?$/gms, "").trim();
  const isRead = READ.test(sql) && !WRITE.test(sql) && !CHANGING.test(sql.replace(/'[^']*'/g, ""));
  return isRead ? `${sql}\0${Buffer.concat(others).toString("hex")}` : undefined;
}

/** Resolves to the URL to connect to, and the reads whose answers it has kept. */
export async function cachingProxy(url) {
  const cache = new Map();
  const server = createServer((client) => {
    const database = connect(new URL(url).port || 5432, new URL(url).hostname);
    for (const socket of [client, database])
      socket
        .setNoDelay()
        .on("error", () => {})
        .on("close", () => [client, database].forEach((end) => end.destroy()));
    let [request, answer, turn, ready, answered] = [[], [], Promise.resolve(), undefined, undefined];

    onMessage(database, 1, (letter, message) => {
      client.write(message);
      if (letter !== "Z") return answer.push(message);
      ready = message;
      answered?.(answer);
      answer = [];
    });
    async function pass(messages) {
      const key = keyOf(messages);
      if (cache.has(key)) return client.write(Buffer.concat([...cache.get(key), ready]));
      database.write(Buffer.concat(messages));
      const fresh = await new Promise((resolve) => (answered = resolve));
      if (key && !fresh.some((message) => message[0] === "E".charCodeAt(0))) cache.set(key, fresh);
    }
    onMessage(client, 0, (letter, message) => {
      if (!ready || letter === "X") return database.write(message);
      request.push(message);
      if (letter !== "Q" && letter !== "S") return;
      const messages = request.splice(0);
      turn = turn.then(() => pass(messages));
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return {
    url: Object.assign(new URL(url), { hostname: "127.0.0.1", port: server.address().port }).href,
    cached: () => [...cache.keys()].map((key) => key.split("\0")[0]),
  };
}
