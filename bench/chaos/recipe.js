// The recipe that most articles give: verify, insert the event's id, enqueue, answer. The job runs the handler.
import express from "express";
import pg from "pg";
import { PgBoss } from "pg-boss";
import Stripe from "stripe";
import * as shop from "./shop.js";
import { VERSION } from "./versions.js";

const { timeoutMs, version } = JSON.parse(process.env.SHOP);
const connection = {
  connectionString: process.env.DATABASE_URL,
  query_timeout: timeoutMs,
  connectionTimeoutMillis: 5000,
};
const pool = new pg.Pool(connection).on("error", () => {}).on("connect", (client) => client.on("error", () => {}));
const often = { superviseIntervalSeconds: 2, monitorIntervalSeconds: 2, queueCacheIntervalSeconds: 2 };
const boss = await new PgBoss({ ...connection, ...often, schedule: false }).on("error", () => {}).start();

async function transaction(work) {
  const client = await pool.connect();
  try {
    await client.query("begin");
    await work(client);
    await client.query("commit");
    client.release();
  } catch (error) {
    client.release(true);
    throw error;
  }
}

async function handle(event, attempt) {
  const { object } = event.data;
  if (event.type === "invoice.paid") {
    await transaction(async (db) => {
      await shop.credit(db, event, attempt);
      if (version >= VERSION.widened) await shop.audit(db, object);
    });
    shop.mail(event, event.id);
    shop.failAfterwards(object, attempt);
  } else if (event.type === "checkout.session.completed") await shop.give(pool, "orders", object);
  else if (event.type.startsWith("charge."))
    await shop.book(pool, event, version >= VERSION.widened && event.type === "charge.refunded");
  else if (event.type === "customer.created") await shop.poison(object);
  else if (event.type.startsWith("customer.subscription.")) await shop.savePlan(pool, object);
}

await boss.createQueue("stripe", {
  retryLimit: 24,
  retryDelay: shop.RETRY_DELAY_MS / 1000,
  expireInSeconds: timeoutMs / 1000,
});
// One job at a time for each worker, so that a crash repeats as few as it can.
const working = { localConcurrency: 10, pollingIntervalSeconds: 0.5, burstWhenReadyExceeds: 1, includeMetadata: true };
await boss.work("stripe", working, ([job]) => handle(job.data, job.retryCount + 1));

const server = express()
  .post("/webhooks/stripe/test", express.raw({ type: "application/json" }), async (request, response) => {
    const event = Stripe.webhooks.constructEvent(
      request.body,
      request.headers["stripe-signature"],
      process.env.STRIPE_WEBHOOK_SECRET,
    );
    const { rowCount } = await pool.query("insert into seen values ($1) on conflict do nothing", [event.id]);
    const limits =
      event.type === "customer.created" ? { retryLimit: shop.POISON_ATTEMPTS - 1, expireInSeconds: 2 } : {};
    if (rowCount > 0) await boss.send("stripe", event, limits);
    response.json({ received: true });
  })
  .listen(Number(process.argv.at(-1)), "127.0.0.1");

process.on("SIGTERM", async () => {
  await new Promise((closed) => server.close(closed));
  await boss.stop({ timeout: 8000 });
  process.exit();
});
