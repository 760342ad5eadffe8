import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import pg from "pg";
import { expect, inject, onTestFinished } from "vitest";
import { openFolder } from "../../src/db/embedded/folder.js";
import { EmbeddedPool } from "../../src/db/embedded/pool.js";
import { available } from "./available.js";
import { delivery, newId, SECRET } from "./events.js";
import { postgresUrl } from "./postgres.js";

const root = resolve(import.meta.dirname, "../..");

export const engines = ["embedded", ...(available.postgres ? ["postgres"] : [])];

/** A user's project with the built package installed, a config file and a database of its own. */
export async function project(config, { engine = "embedded", url, env: extra, files = {}, template = true } = {}) {
  const cwd = mkdtempSync(join(inject("scratch"), "project-"));
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(root, join(cwd, "node_modules/stripe-inbox"), "junction");
  if (config)
    files = {
      ...files,
      "stripe-inbox.config.mjs": `import { ${await exportsOfPackage()} } from "stripe-inbox";\n${config}`,
    };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);

  if (engine === "postgres") url ??= await newDatabase();
  if (!url && template)
    cpSync(join(inject("scratch"), "template"), join(cwd, ".stripe-inbox/data"), { recursive: true });
  const pool = url
    ? new pg.Pool({ connectionString: url })
    : new EmbeddedPool(() => openFolder(join(cwd, ".stripe-inbox")), 2);
  pool.on("error", () => {});
  onTestFinished(async () => {
    await pool.end();
    await pool.close?.();
  });

  function start(args, env) {
    const child = spawn(process.execPath, [join(root, "dist/cli/main.js"), ...args], {
      cwd,
      env: { ...process.env, STRIPE_WEBHOOK_SECRET: SECRET, DATABASE_URL: url, ...extra, ...env },
    });
    const output = { stdout: "", stderr: "" };
    for (const name in output) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
    const exited = once(child, "close").then(([code]) => ({ code, ...output }));
    const kill = (signal = "SIGKILL") => (child.kill(signal), exited);
    onTestFinished(() => kill());
    return { child, output, exited, kill };
  }

  return {
    cwd,
    url,
    start,
    run: (args, env) => start(args, env).exited,
    sql: async (text, values) => (await pool.query(text, values)).rows,
    async serve(args = [], env) {
      const server = start(["serve", "--port", "0", ...args], env);
      await expect
        .poll(() => server.output.stdout + (server.child.exitCode === null ? "" : "exited"))
        .toMatch(/--forward-to|exited/);
      const url = /--forward-to (\S+)/.exec(server.output.stdout)?.[1];
      if (!url) throw new Error(server.output.stderr);
      return {
        ...server,
        url,
        deliver: (event) =>
          fetch(delivery(event, { url })).then((response) => response.text().then(() => response.status)),
      };
    },
  };
}

async function exportsOfPackage() {
  return Object.keys(await import("../../src/index.js")).join(", ");
}

export async function newDatabase() {
  const url = new URL(await postgresUrl());
  const name = newId("test");
  const admin = new pg.Pool({ connectionString: url.href });
  await admin.query(`create database ${name}`);
  onTestFinished(async () => {
    await admin.query(`drop database ${name} with (force)`);
    await admin.end();
  });
  return Object.assign(url, { pathname: name }).href;
}
