// A hand-written endpoint that is sound, but for the one flaw that it is given.
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import Stripe from "stripe";
import { onTestFinished } from "vitest";
import { SECRET } from "./events.js";

const KNOWN = /^(checkout|invoice|customer|payment_intent|charge)\./;

/**
 * It writes its orders and plans to `file`, and fetches subscriptions from `stripePort`. Resolves to its URL.
 * To remove the file resets it. While `file`.down exists its database is down, and if it `queues`, /work catches up.
 */
export async function flawedEndpoint(flaw, options = {}) {
  const { file, stripePort, deletesPlans, unpaidAs, queues, looksBeforeShipping } = options;
  const [verified, seen, orders, plans, queue] = [new Set(), new Set(), [], new Map(), []];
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

  async function fulfil({ id, data: { object: session } }) {
    if (session.payment_status === "unpaid" && flaw !== "unpaid-order") {
      if (unpaidAs) orders.push(`${session.id} ${unpaidAs}`);
      return;
    }
    const key = `order ${flaw === "twins" ? id : session.id}`;
    if (seen.has(key)) return;
    if (flaw === "duplicates-at-once") await sleep(100);
    seen.add(key);
    if (looksBeforeShipping && (await hasGoneBack(session))) return;
    orders.push(`${session.id} paid`);
  }

  /** As the inbox does, before a payment's first step. */
  async function hasGoneBack({ payment_intent, amount_total }) {
    if (!payment_intent) return false;
    const lists = await Promise.all([stripe.refunds, stripe.disputes].map((kind) => kind.list({ payment_intent })));
    const back = lists.flatMap(({ data }) => data).filter(({ status }) => ["succeeded", "lost"].includes(status));
    return back.reduce((sum, { amount }) => sum + amount, 0) >= amount_total;
  }

  /** These save what the event holds, unless they take it for older than the row. */
  const IS_OLDER = {
    "reversed-order": ({ status }) => status === "incomplete",
    "incomplete-sign-up": ({ time }, row) => row.status === "canceled" || time < row.time,
    "keeps the first of a second": ({ status, time }, row) => status !== "canceled" && time <= row.time,
  };

  async function savePlan({ created: time, data: { object } }) {
    const { id, status } = IS_OLDER[flaw] ? object : await stripe.subscriptions.retrieve(object.id);
    if (plans.has(id) && IS_OLDER[flaw]?.({ status, time }, plans.get(id))) return;
    if (flaw === "needs the session first" && !seen.has(`session of ${id}`)) return;
    if (deletesPlans && status === "canceled") plans.delete(id);
    else plans.set(id, { status, time });
  }

  async function handle(event) {
    if (flaw === "acts-on-payment") return;
    if (event.type === "checkout.session.completed") {
      seen.add(`session of ${event.data.object.subscription}`);
      await fulfil(event);
    }
    if (stripe && event.type.startsWith("customer.subscription.")) await savePlan(event);
  }

  async function answer(request) {
    if (flaw === "redirect") return [308, "", { location: "/hook/" }];
    const [bytes, header] = [await buffer(request), request.headers["stripe-signature"]];
    if (flaw === "large-body" && bytes.length > 100_000) return [413];
    if (flaw === "prompt" && bytes.includes('"invoice.paid"')) await sleep(2100);
    if (flaw === "secret") {
      const error = await Stripe.webhooks.constructEventAsync(bytes, header, SECRET).then(
        () => null,
        (thrown) => thrown,
      );
      if (error) return [400, `Webhook Error: ${error.message}`];
    }
    if (!verify(bytes, header)) {
      if (flaw === "acts-on-forgery") await fulfil(JSON.parse(bytes));
      return [flaw === "signature-error" ? 500 : 400];
    }

    const event = JSON.parse(bytes);
    if (event.livemode && flaw !== "other-mode") return [400];
    if (!KNOWN.test(event.type)) return [flaw === "unknown-type" ? 400 : 200];
    if (flaw === "duplicate" && seen.has(event.id)) return [500];
    if (flaw === "remembers the id first" && seen.has(event.id)) return [200];
    seen.add(event.id);
    if (!existsSync(`${file}.down`)) await handle(event);
    else if (queues) queue.push(event);
    else if (flaw === "crashes") server.close().closeAllConnections();
    else if (flaw === "hangs") await new Promise(() => writeFileSync(`${file}.hangs`, ""));
    else if (flaw !== "database-down") return [500];
    return [200];
  }

  const server = createServer(async (request, response) => {
    if (file && !existsSync(file)) {
      orders.length = 0;
      plans.clear();
    }
    if (file) appendFileSync(file, "");
    if (request.url === "/work") for (const event of queue.splice(0)) await handle(event);
    const [status, body, headers] = request.url === "/work" ? [200] : await answer(request);
    const rows = [...(deletesPlans ? [] : orders), ...[...plans].map(([id, plan]) => `${id} ${plan.status}`)];
    if (file) writeFileSync(file, rows.map((row) => `${row}\n`).join(""));
    response.writeHead(status, headers).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}/hook`;
}
