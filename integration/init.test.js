import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { listen, start } from "./support/helpers.js";

const env = {
  STRIPE_WEBHOOK_SECRET: "whsec_init",
  STRIPE_INBOX_DASHBOARD_PASSWORD: "init",
  NEXT_TELEMETRY_DISABLED: "1",
};

/** A project inside `parent`, whose packages it can import. */
async function initialised(parent, files) {
  const cwd = mkdtempSync(resolve(parent, ".init-"));
  onTestFinished(() => rmSync(cwd, { recursive: true, force: true }));
  for (const [name, json] of Object.entries(files)) writeFileSync(join(cwd, name), JSON.stringify(json));
  async function run(program, ...args) {
    const command = start(program, args, { cwd, env });
    expect(await command.exited, command.output()).toBe(0);
    return command.output();
  }
  const command = (...args) => run("node", resolve(parent, "node_modules/stripe-inbox/dist/cli/main.js"), ...args);
  return { cwd, run, command, told: await command("init") };
}

async function expectFirstEvent({ command, told }, server) {
  const urlIn = (pattern) => server.origin + new URL(pattern.exec(told)[1]).pathname;
  expect(await command("send", "invoice.paid", "--to", urlIn(/--to (\S+)/))).toContain("200 stored");
  await expect.poll(server.output).toContain("Thank you for paying in_");
  const events = `${urlIn(/Find the event at (\S+)/)}/events`;
  expect((await fetch(events)).status).toBe(401);
  expect(await (await fetch(events, { headers: { authorization: `Basic ${btoa(":init")}` } })).text()).toContain(
    "jenny.rosen@example.com",
  );
}

const PORT = "port: Number(process.env.PORT)";

test.each([
  [
    "express",
    "module",
    'import express from "express"; const app = express();',
    "app.use(express.json()).listen(process.env.PORT);",
  ],
  ["express", "commonjs", 'const app = require("express")();', "app.listen(process.env.PORT);"],
  [
    "fastify",
    "module",
    'import fastify from "fastify"; const app = fastify({ pluginTimeout: 0 });',
    `await app.listen({ ${PORT}, host: "127.0.0.1" });`,
  ],
  [
    "hono",
    "module",
    'import { serve } from "@hono/node-server"; import { Hono } from "hono"; const app = new Hono();',
    `serve({ fetch: app.fetch, ${PORT} });`,
  ],
])("doing what init says in a project of %s (%s) handles a first event", async (framework, type, before, after) => {
  const project = await initialised(".", { "package.json": { type, dependencies: { [framework]: "*" } } });
  const lines = /Add this.*\n([^]*)3\. /.exec(project.told)[1];
  writeFileSync(join(project.cwd, "app.js"), [before, lines, after].join("\n"));
  await expectFirstEvent(project, await listen("node", () => ["app.js"], { cwd: project.cwd, env }));
});

test("in Next.js, what init writes passes the build's type check and handles a first event", async () => {
  const example = resolve("../examples/nextjs");
  const tsconfig = JSON.parse(readFileSync(join(example, "tsconfig.json"), "utf8"));
  const project = await initialised(example, {
    "package.json": { dependencies: { next: "*" } },
    "tsconfig.json": tsconfig,
  });
  const config = { serverExternalPackages: ["stripe-inbox"], turbopack: { root: example } };
  writeFileSync(join(project.cwd, "next.config.mjs"), `export default ${JSON.stringify(config)};`);
  const next = join(example, "node_modules/.bin/next");
  await project.run(next, "build");
  await expectFirstEvent(
    project,
    await listen(next, (port) => ["start", "--port", port, "--hostname", "127.0.0.1"], { cwd: project.cwd, env }),
  );
}, 240_000);
