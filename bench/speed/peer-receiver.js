// The endpoints that people write: node peer-receiver.js <pg-boss | bullmq | bare | nothing> --port N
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

/** `node:http` that verifies, and answers when `store` calls back. */
const plain = (store) => (request, response) => {
  const chunks = [];
  request
    .on("data", (chunk) => chunks.push(chunk))
    .on("end", () => {
      const body = Buffer.concat(chunks);
      store(verify(body, request), body, () => response.end('{"received":true}'));
    });
};

/** The least that a store can do: the id and the body, in batches as the inbox makes them. No run, twin, search or log. */
async function bare() {
  const pool = new pg.Pool({ connectionString: DATABASE_URL });
  await pool.query("create table if not exists events (id text primary key, body text compression lz4)");
  const [waiting, room] = [[], Buffer.alloc(2 ** 20)];
  let writing;
  async function writeAll() {
    while (waiting.length > 0) {
      const batch = waiting.splice(0, 32);
      let end = 0;
      for (const { body } of batch) end = room.writeUint8(30, end + body.copy(room, end));
      await pool.query(
        `insert into events select * from unnest($1::text[], string_to_array($2 collate "C", chr(30))) on conflict do nothing`,
        [batch.map(({ id }) => id), room.subarray(0, end - 1)],
      );
      setImmediate(() => batch.forEach(({ answer }) => answer()));
    }
    writing = undefined;
  }
  return plain(({ id }, body, answer) => {
    waiting.push({ id, body, answer });
    writing ??= writeAll();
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
  bare,
  nothing: () => plain((event, body, answer) => answer()),
};

createServer(await listeners[process.argv[2]]()).listen(Number(process.argv.at(-1)), "127.0.0.1");
