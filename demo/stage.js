// The demo's props: a fake Stripe, a real server on a throwaway embedded database, and a way to read that database.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createInbox } from "stripe-inbox";
import { fakeStripe } from "stripe-inbox/testing";

const folder = mkdtempSync(join(tmpdir(), "stripe-inbox-demo-"));
process.chdir(folder);

export const stripe = await fakeStripe({ seed: "demo" });
for (const name of ["DATABASE_URL", "POSTGRES_URL", "SUPABASE_DB_URL"]) delete process.env[name];
Object.assign(process.env, {
  STRIPE_WEBHOOK_SECRET: stripe.options.secret,
  STRIPE_SECRET_KEY: stripe.options.apiKey,
  STRIPE_INBOX_DASHBOARD_PASSWORD: "demo",
  FAKE_STRIPE: JSON.stringify(stripe.options.stripeConfig),
});

const reader = createInbox();
let server;

export function command(...args) {
  const main = join(import.meta.dirname, "../dist/cli/main.js");
  const config = join(import.meta.dirname, "stripe-inbox.config.js");
  return spawn(process.execPath, [main, ...args, "--config", config], { stdio: ["ignore", "pipe", "ignore"] });
}

export async function serve() {
  server = command("serve", "--port", "0");
  const [banner] = await once(server.stdout, "data", { signal: AbortSignal.timeout(120_000) });
  stripe.endpoint = /http\S+test/.exec(banner)[0];
}

export async function kill(signal) {
  if (server.exitCode === null && server.kill(signal)) await once(server, "exit");
}

export async function sql(text) {
  return (await reader.pool.query(text)).rows;
}

export async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await sql(`select ${condition} as met`))[0].met; await sleep(30)) {
    if (Date.now() > deadline) throw new Error(`Still waiting for: ${condition}`);
  }
}

export async function clearAway() {
  await reader.stop();
  await kill("SIGTERM");
  await stripe.close();
  process.chdir(tmpdir());
  rmSync(folder, { recursive: true, force: true });
}
