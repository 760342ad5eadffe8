// Starts what a measurement needs, and removes all of it when the script ends, however it ends.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, openSync, closeSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import pg from "pg";
import { freePort, startPostgres, waitForPort } from "../../scripts/postgres.js";

export const SECRET = "whsec_fake";
export const COMMAND = join(import.meta.dirname, "../../dist/cli/main.js");
export const WEBHOOK_PATH = "/webhooks/stripe/test";
export const scratch = mkdtempSync(join(tmpdir(), "inbox-bench-"));

const cleanUps = [async () => rmSync(scratch, { recursive: true, force: true })];

export function afterwards(cleanUp) {
  cleanUps.push(cleanUp);
}

/** Does `work`, and then removes what was started during it. */
export async function staged(work, keep = cleanUps.length) {
  try {
    return await work();
  } finally {
    while (cleanUps.length > keep) await cleanUps.pop()();
  }
}

/** Runs a whole script. It exits with 1 if `work` throws or resolves to false. */
export async function main(work) {
  const interrupted = new Promise((resolve, reject) => {
    process.on("SIGINT", () => resolve(false)).on("SIGTERM", () => resolve(false));
    process.on("uncaughtException", reject);
  });
  const passed = await staged(() => Promise.race([work(), interrupted]), 0).catch((error) => {
    console.error(error);
    return false;
  });
  process.exit(passed === false ? 1 : 0);
}

/** A PostgreSQL of its own, with fsync on. */
export async function postgres(settings, options) {
  const server = await startPostgres({ shared_buffers: "512MB", max_wal_size: "4GB", ...settings }, options);
  const pool = new pg.Pool({ connectionString: server.url }).on("error", () => {});
  afterwards(() => pool.end().then(server.remove));
  return {
    ...server,
    connect: () => pool.connect(),
    sql: async (text, values) => (await pool.query(text, values)).rows,
  };
}

/** A process that sees none of the caller's Stripe or database settings. Its log goes to a file. */
export function program(file, args, env = {}, cwd = scratch) {
  const log = openSync(process.env.BENCH_LOG ?? join(scratch, "log"), "a");
  const child = spawn(file, args, {
    cwd,
    env: { PATH: process.env.PATH, NODE_ENV: "production", STRIPE_WEBHOOK_SECRET: SECRET, ...env },
    stdio: ["ignore", "pipe", log],
  });
  closeSync(log);
  let output = "";
  child.stdout.on("data", (text) => (output += text));
  const exited = once(child, "close").then(([code]) => ({ code, output }));
  const kill = (signal = "SIGKILL") => (child.kill(signal), exited);
  afterwards(() => kill());
  return { child, exited, kill, output: () => output };
}

export const node = (args, env) => program(process.execPath, args, env);

/** The same for a server, which is given `--port`. */
export async function server(args, env) {
  const port = await freePort();
  const started = node([...args, "--port", String(port)], env);
  await waitForPort(port);
  return { ...started, port };
}

/** A process's resident memory in MB, or null once it has ended. */
export async function memoryOf({ child }) {
  const found = await promisify(execFile)("ps", ["-o", "rss=", "-p", String(child.pid)]).catch(() => null);
  return found && Number(found.stdout) / 1024;
}

export async function until(what, condition, timeoutMs = 60_000, everyMs = 100) {
  for (const deadline = Date.now() + timeoutMs; !(await condition()); await sleep(everyMs)) {
    if (Date.now() > deadline) throw new Error(`Still waiting for ${what}.`);
  }
}
