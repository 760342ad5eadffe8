// The endpoints that people write: node peer-receiver.js <pg-boss | bullmq | nothing> --port N
import { createServer } from "node:http";
import { Queue } from "bullmq";
import express from "express";
import pg from "pg";
import { PgBoss } from "pg-boss";
import Stripe from "stripe";

const { DATABASE_URL, REDIS_PORT, STRIPE_WEBHOOK_SECRET } = process.env;
const verify = (body, { headers }) =>
  Stripe.webhooks.constructEvent(body, headers["stripe-signature"], STRIPE_WEBHOOK_SECRET);

async function recipe(enqueue) {
  const pool = new pg.Pool({ connectionString: DATABASE_URL });
  await pool.query("create table if not exists seen (id text primary key)");
  return express()
    .set("etag", false)
    .post("/webhooks/stripe/test", express.raw({ type: "application/json" }), async (request, response) => {
      const event = verify(request.body, request);
      const { rowCount } = await pool.query("insert into seen values ($1) on conflict do nothing", [event.id]);
      if (rowCount > 0) await enqueue(event);
      response.json({ received: true });
    });
}

const listeners = {
  async "pg-boss"() {
    const boss = await new PgBoss({ connectionString: DATABASE_URL, supervise: false, schedule: false }).start();
    await boss.createQueue("stripe");
    return recipe((event) => boss.send("stripe", event));
  },
  bullmq() {
    const queue = new Queue("stripe", { connection: { host: "127.0.0.1", port: Number(REDIS_PORT) } });
    return recipe((event) => queue.add(event.type, event));
  },
  nothing: () => (request, response) => {
    const chunks = [];
    request
      .on("data", (chunk) => chunks.push(chunk))
      .on("end", () => {
        verify(Buffer.concat(chunks), request);
        response.end('{"received":true}');
      });
  },
};

createServer(await listeners[process.argv[2]]()).listen(Number(process.argv.at(-1)), "127.0.0.1");
