import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import Stripe from "stripe";
import { inject, onTestFinished } from "vitest";
import { newId } from "./events.js";

/** A server that gets what the inbox posts. `answer` gets the response, the request's number and the request. */
export async function receiver(answer = (response) => response.end()) {
  const requests = [];
  const server = createServer(async (request, response) => {
    const one = { body: await text(request), headers: request.headers, url: request.url };
    answer(response, requests.push(one), one);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  return { requests, host, url: `http://${host}/hook`, messages: () => requests.map(({ body }) => JSON.parse(body)) };
}

/** One that follows the guide, unless it has a flaw. A file shows its data, and emptying that file resets it. */
export async function application(secret, flaw) {
  let [seen, orders, plans] = [new Set(), [], new Map()];
  const take = {
    "inbox.payment": ({ user }, { id, amount }) => orders.push({ id, user, amount, returned: 0 }),
    "inbox.money_back": (_, { payment, amount }) => (orders.find(({ id }) => id === payment.id).returned += amount),
    "inbox.subscriber": ({ user, sequence }, { subscription }) =>
      (flaw === "no sequence" || sequence > (plans.get(user)?.sequence ?? 0)) &&
      plans.set(user, { sequence, id: subscription?.id ?? null }),
  };
  const state = () => [...orders, ...[...plans].map(([user, { id }]) => ({ user, plan: id }))];
  const file = join(inject("scratch"), newId("state"));
  writeFileSync(file, "");
  const server = await receiver((response, _, { body, headers }) => {
    if (readFileSync(file).length === 0) [seen, orders, plans] = [new Set(), [], new Map()];
    try {
      const message = Stripe.webhooks.constructEvent(body, headers["stripe-signature"], secret);
      if (message.livemode) throw new Error("It is live.");
      if (existsSync(`${file}.down`)) return response.writeHead(flaw === "200 for an error" ? 200 : 500).end();
      if (flaw === "no unique id" || !seen.has(message.id)) take[message.type](message, message.data.object);
      seen.add(message.id);
      writeFileSync(file, `${state().map(JSON.stringify).join("\n")}\n`);
      response.end();
    } catch {
      response.writeHead(400).end();
    }
  });
  return {
    ...server,
    state,
    shell: ["--reset", `: > "${file}"`, "--observe", `cat "${file}"`],
    outage: ["--break", `touch "${file}.down"`, "--mend", `rm "${file}.down"`],
  };
}
