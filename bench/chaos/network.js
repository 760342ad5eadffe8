import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterwards } from "../support/stage.js";

/** The requests after which PostgreSQL commits: an explicit COMMIT, or a writing statement on its own. */
const COMMITS = /commit\0|store_events|settle_and_claim|finish_step|store_copy|insert into (seen|pgboss)/i;

/** A proxy in front of PostgreSQL that can break connections at the worst moments. */
export async function startNetwork(databasePort) {
  const links = new Set();
  let cutsLeft = 0;
  let cuts = 0;

  const proxy = createServer({ noDelay: true }, (client) => {
    const database = connect({ port: databasePort, host: "127.0.0.1", noDelay: true });
    const link = { silent: false, close: () => (links.delete(link), client.destroy(), database.end()) };
    links.add(link);
    for (const socket of [client, database])
      socket.on("error", () => {}).on("close", () => link.silent || link.close());

    database.on("data", (bytes) => link.silent || client.write(bytes));
    client.on("data", (bytes) => {
      if (link.silent) return;
      const cut = cutsLeft > 0 && COMMITS.test(bytes.toString("latin1"));
      // Every other cut lets the commit through, and loses only its answer.
      if (!cut || cutsLeft % 2 === 0) database.write(bytes);
      if (!cut) return;
      cutsLeft--;
      cuts++;
      link.close();
    });
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  afterwards(() => (proxy.close(), links.forEach((link) => link.close())));

  return {
    url: `postgres://postgres@127.0.0.1:${proxy.address().port}/postgres`,
    cuts: () => cuts,
    cutCommits: (count) => (cutsLeft = count),
    /** The connections that are open now carry nothing more, and neither end is told for `ms`. */
    silence(ms) {
      for (const link of links) {
        link.silent = true;
        setTimeout(() => link.close(), ms).unref();
      }
    },
  };
}
