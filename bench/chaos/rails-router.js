import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { afterwards, until } from "../support/stage.js";

/** A router in front of Rails. Like a real one, it passes a queued request on even if its sender has gone. */
export async function startRouter(railsPort, random, busyUsers) {
  const counts = {
    "Requests that found Rails down": 0,
    "Slow requests": 0,
    "Requests that the inbox gave up on": 0,
    "Of those, answered 2xx afterwards": 0,
    "Subscriber messages that came after a newer one": 0,
  };
  /** For each user, the highest sequence that Rails has accepted, and the id that is being held back. */
  const newest = new Map();
  const held = new Map();
  let fault;
  let open = 0;

  /** Holds one message of a user until a newer one is in. Its repeats wait too, or the unique id would hide it. */
  async function holdBack({ id, user, sequence }) {
    const isFirst = !held.has(user);
    if (isFirst) held.set(user, id);
    if (held.get(user) !== id) return;
    while (fault === "late" && !(newest.get(user) > sequence)) await sleep(50);
    if (!isFirst) return;
    held.delete(user);
    if (newest.get(user) > sequence) counts["Subscriber messages that came after a newer one"]++;
  }

  async function pass(request, response) {
    const body = await text(request);
    const message = JSON.parse(body);
    let gone = false;
    response.on("close", () => {
      gone = !response.writableEnded;
      if (gone) counts["Requests that the inbox gave up on"]++;
    });
    if (fault === "slow") {
      counts["Slow requests"]++;
      await sleep(2500 * random.next());
    }
    // Only for users who soon change again, or no newer message would come.
    const willChange = message.type === "inbox.subscriber" && busyUsers.includes(message.user);
    if (fault === "late" && willChange) await holdBack(message);

    const headers = { "content-type": "application/json", "stripe-signature": request.headers["stripe-signature"] };
    const answer = await fetch(`http://127.0.0.1:${railsPort}/stripe/inbox`, { method: "POST", body, headers }).catch(
      (error) => {
        counts["Requests that found Rails down"]++;
        throw error;
      },
    );
    if (answer.ok) newest.set(message.user, Math.max(newest.get(message.user) ?? 0, message.sequence));
    if (answer.ok && gone) counts["Of those, answered 2xx afterwards"]++;
    response.writeHead(answer.status).end(await answer.text());
  }

  const server = createServer((request, response) => {
    open++;
    void pass(request, response)
      .catch(() => response.removeAllListeners("close").destroy())
      .finally(() => open--);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterwards(() => server.close().closeAllConnections());

  return {
    url: `http://127.0.0.1:${server.address().port}`,
    counts,
    idle: () => until("the last request", () => open === 0),
    /** While `work` runs, requests are "slow", or subscriber messages are "late". */
    async during(name, work) {
      fault = name;
      await work().finally(() => (fault = undefined));
    },
  };
}
