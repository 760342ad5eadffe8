// One serverless instance: node instance.js <inbox|by-hand>. It prints when it had loaded, its cold time and its median warm time.
import { setTimeout as sleep } from "node:timers/promises";
import { createHmac } from "node:crypto";
import { invoicePaid } from "../support/events.js";
import { median } from "../support/report.js";

const secret = process.env.STRIPE_WEBHOOK_SECRET;
const record = (db, { id, data }) => db.query("insert into effects values ($1, $2)", [id, data.object.customer]);

const routes = {
  async inbox() {
    const { createInbox, on } = await import("../../dist/index.js");
    const paid = on("invoice.paid", async ({ event, transaction }) => {
      if (event.data.object.customer === "cus_slow") await sleep(60_000);
      await transaction("record", async (db) => void (await record(db, event)));
    });
    return createInbox({ mode: "test", serverless: true, handlers: { paid } }).fetch;
  },

  async "by-hand"() {
    const [{ default: Stripe }, { default: pg }] = await Promise.all([import("stripe"), import("pg")]);
    const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
    return async (request) => {
      const event = Stripe.webhooks.constructEvent(
        await request.text(),
        request.headers.get("stripe-signature"),
        secret,
      );
      const db = await pool.connect();
      await db.query("begin");
      await db.query("insert into seen values ($1) on conflict do nothing", [event.id]);
      await record(db, event);
      await db.query("commit");
      db.release();
      return new Response();
    };
  },
};

function request() {
  const [body, now] = [invoicePaid(process.env.CUSTOMER), Math.floor(Date.now() / 1000)];
  const signature = `t=${now},v1=${createHmac("sha256", secret).update(`${now}.${body}`).digest("hex")}`;
  return new Request("http://127.0.0.1/", { method: "POST", body, headers: { "stripe-signature": signature } });
}

const route = await routes[process.argv[2]]();
const loaded = performance.now();
const times = [];
for (let n = 0; n <= 30; n++, await sleep(20)) {
  const [sent, began] = [request(), n === 0 ? 0 : performance.now()];
  if (!(await route(sent)).ok) throw new Error("The delivery was refused.");
  times.push(performance.now() - began);
}
console.log(JSON.stringify({ loaded, cold: times[0], warm: median(times.slice(1)) }));
// It freezes, as on a platform.
process.kill(process.pid, "SIGSTOP");
