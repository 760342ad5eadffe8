import { spawn } from "node:child_process";
import { once } from "node:events";
import pg from "pg";
import { createInbox } from "stripe-inbox";
import { fakeStripe } from "stripe-inbox/testing";
import { inject, onTestFinished } from "vitest";
import { freePort, waitForPort } from "../../scripts/postgres.js";
import { delivery, newId, SECRET } from "../../test/support/events.js";

export async function newDatabase() {
  const name = newId("test");
  const admin = new pg.Pool({ connectionString: inject("postgresUrl") });
  await admin.query(`create database ${name}`).finally(() => admin.end());
  const url = Object.assign(new URL(inject("postgresUrl")), { pathname: name }).href;
  const pool = new pg.Pool({ connectionString: url });
  onTestFinished(() => pool.end());
  const sql = async (text, values) => (await pool.query(text, values)).rows;
  return {
    url,
    sql,
    runs: () => sql("select * from stripe_inbox.runs where handler not like 'stripe-inbox:%' order by id"),
  };
}

export async function withStripe() {
  const stripe = await fakeStripe();
  onTestFinished(() => stripe.close());
  const { secret, apiKey, stripeConfig } = stripe.options;
  return {
    stripe,
    env: { STRIPE_WEBHOOK_SECRET: secret, STRIPE_SECRET_KEY: apiKey, STRIPE_CONFIG: JSON.stringify(stripeConfig) },
  };
}

export async function open(options, database) {
  database ??= await newDatabase();
  const log = [];
  const write = (_, message) => log.push(message);
  const logger = { debug: write, info: write, warn: write, error: write };
  const inbox = createInbox({
    secret: SECRET,
    mode: "test",
    database: database.url,
    retry: { maxAttempts: 3, delayMs: () => 0 },
    logger,
    ...options,
  });
  onTestFinished(() => inbox.stop());
  async function handle(...events) {
    for (const event of events) await inbox.fetch(delivery(event));
    await inbox.drain();
  }
  return { ...database, inbox, log, handle };
}

export async function post(url, event, signature) {
  const response = await fetch(delivery(event, { url, signature }));
  await response.text();
  return response.status;
}

/** Starts a program in a process group of its own, which ends with the test. */
export function start(program, args, { env, ...how } = {}) {
  const child = spawn(program, args, { ...how, detached: true, env: { ...process.env, NODE_ENV: undefined, ...env } });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  const exited = once(child, "close").then(([code]) => code);
  const kill = () => {
    if (child.exitCode === null && child.signalCode === null) process.kill(-Number(child.pid), "SIGKILL");
    return exited;
  };
  onTestFinished(kill);
  return { child, exited, kill, output: () => output };
}

/** The same for a server. `args` gets its port, which is also in `PORT`. */
export async function listen(program, args, { cwd, env } = {}) {
  const port = await freePort();
  const server = start(program, args(String(port)), { cwd, env: { ...env, PORT: port } });
  await waitForPort(port).catch(() => Promise.reject(new Error(server.output())));
  return { ...server, port, origin: `http://127.0.0.1:${port}` };
}
