import { spawn } from "node:child_process";
import { join } from "node:path";
import pg from "pg";
import { freePort, waitForPort } from "../../scripts/postgres.js";
import { afterwards, COMMAND, scratch, server } from "../support/stage.js";

export const CONFIG = ["--config", join(import.meta.dirname, "inbox.config.js")];

let databases = 0;

/** An empty database in the cluster. */
export async function newDatabase(cluster) {
  const name = `bench_${databases++}`;
  await cluster.sql(`create database ${name}`);
  const url = cluster.url.replace(/postgres$/, name);
  const pool = new pg.Pool({ connectionString: url, idleTimeoutMillis: 100 });
  afterwards(() => pool.end());
  return { name, url, sql: async (text, values) => (await pool.query(text, values)).rows };
}

/** The same database, with a `url` that is about 2 ms away. */
export async function farAway(cluster, database) {
  const { port } = await server([join(import.meta.dirname, "delay.js"), String(cluster.port)]);
  return { ...database, near: database, url: database.url.replace(`:${cluster.port}/`, `:${port}/`) };
}

/** `stripe-inbox serve`, with its default log. */
export function serve({ url }, env) {
  return server([COMMAND, "serve", ...CONFIG], { DATABASE_URL: url, ...env });
}

/** It syncs every write before it answers, as PostgreSQL does. */
export async function redis() {
  const port = await freePort();
  const flags = `--port ${port} --bind 127.0.0.1 --appendonly yes --appendfsync always --auto-aof-rewrite-percentage 0`;
  const child = spawn("redis-server", [...flags.split(" "), "--save", ""], { cwd: scratch, stdio: "ignore" });
  afterwards(() => child.kill("SIGKILL"));
  await waitForPort(port);
  return port;
}
