// A hand-written endpoint that is sound, but for the one flaw that it is given.
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";
import { onTestFinished } from "vitest";
import { SECRET } from "./events.js";

const KNOWN = /^(checkout|invoice|customer|payment_intent|charge)\./;

/** It writes its orders and plans to `file`, and fetches subscriptions from `stripePort`. Resolves to its URL. */
export async function flawedEndpoint(flaw, { file, stripePort, deletesPlans } = {}) {
  const [verified, seen, orders, plans] = [new Set(), new Set(), [], new Map()];
  const stripe = stripePort && new Stripe("sk_test_mine", { host: "127.0.0.1", port: stripePort, protocol: "http" });

  function verify(bytes, header) {
    if (!header) return flaw === "missing-signature";
    if (flaw === "altered-body" && verified.has(header)) return true;
    const time = /t=(\d+)/.exec(header)[1];
    let signatures = header.match(/(?<=v1=)\w+/g);
    if (flaw === "two-signatures") signatures = signatures.slice(-1);
    let text = bytes.toString(flaw === "accents" ? "latin1" : "utf8");
    if (flaw === "indentation") text = JSON.stringify(JSON.parse(text), null, 2);
    if (Date.now() / 1000 - time > 300 && flaw !== "stale-signature") return false;
    if (signatures.includes(createHmac("sha256", SECRET).update(`${time}.${text}`).digest("hex")))
      return verified.add(header);
    // It only logs a signature that it has not seen before.
    return flaw === "wrong-signature" && !verified.has(header);
  }

  async function fulfil(event) {
    const key = `order ${flaw === "twins" ? event.id : event.data.object.id}`;
    if (seen.has(key)) return;
    if (flaw === "duplicates-at-once") await sleep(100);
    seen.add(key);
    orders.push(event.data.object.id);
  }

  async function answer(request) {
    if (flaw === "redirect") return [308, "", { location: "/hook/" }];
    const [bytes, header] = [await buffer(request), request.headers["stripe-signature"]];
    if (flaw === "large-body" && bytes.length > 100_000) return [413];
    if (flaw === "prompt" && bytes.includes("checkout.session.completed")) await sleep(2100);
    if (flaw === "secret") {
      const error = await Stripe.webhooks.constructEventAsync(bytes, header, SECRET).then(
        () => null,
        (thrown) => thrown,
      );
      if (error) return [400, `Webhook Error: ${error.message}`];
    }
    if (!verify(bytes, header)) {
      if (flaw === "acts-on-forgery") await fulfil(JSON.parse(bytes));
      return [400];
    }

    const event = JSON.parse(bytes);
    if (event.livemode && flaw !== "other-mode") return [400];
    if (!KNOWN.test(event.type)) return [flaw === "unknown-type" ? 400 : 200];
    if (flaw === "duplicate" && seen.has(event.id)) return [500];
    seen.add(event.id);
    if (event.type === "checkout.session.completed") await fulfil(event);
    if (stripe && event.type.startsWith("customer.subscription.")) {
      const { id, status } =
        flaw === "reversed-order" ? event.data.object : await stripe.subscriptions.retrieve(event.data.object.id);
      if (deletesPlans && status === "canceled") plans.delete(id);
      else plans.set(id, status);
    }
    return [200];
  }

  const server = createServer(async (request, response) => {
    if (request.url === "/reset") {
      orders.length = 0;
      plans.clear();
    }
    const [status, body, headers] = request.url === "/reset" ? [200] : await answer(request);
    if (file) writeFileSync(file, [...(deletesPlans ? [] : orders), ...plans].join("\n"));
    response.writeHead(status, headers).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/hook`;
}
