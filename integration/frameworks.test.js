import "reflect-metadata";
import { once } from "node:events";
import { createServer } from "node:http";
import { createAdaptorServer } from "@hono/node-server";
import { Controller, Module, Post, Req, Res } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import express from "express";
import fastify from "fastify";
import { Hono } from "hono";
import { on } from "stripe-inbox";
import { toFastifyPlugin } from "stripe-inbox/fastify";
import { toNodeHandler } from "stripe-inbox/node";
import { expect, onTestFinished, test } from "vitest";
import { SECRET, sign, snapshot, textOf } from "../test/support/events.js";
import { expectDashboard } from "./support/dashboard.js";
import { listen, newDatabase, open, post, start } from "./support/helpers.js";

async function nest(inbox, options) {
  class Webhooks {
    receive(request, response) {
      return toNodeHandler(inbox)(request, response);
    }
  }
  // Decorators, applied by hand.
  Req()(Webhooks.prototype, "receive", 0);
  Res()(Webhooks.prototype, "receive", 1);
  Post("hook")(Webhooks.prototype, "receive", Object.getOwnPropertyDescriptor(Webhooks.prototype, "receive"));
  Controller()(Webhooks);
  class App {}
  Module({ controllers: [Webhooks] })(App);
  return (await (await NestFactory.create(App, { logger: false, ...options })).init()).getHttpServer();
}

async function withFastify(inbox) {
  const app = fastify()
    .register(toFastifyPlugin(inbox), { prefix: "/hook" })
    .post("/echo", async (request) => request.body.a);
  await app.ready();
  return app.server;
}

async function serve(make) {
  const t = await open({ handlers: { it: on("*", () => {}) } });
  const server = await make(t.inbox);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { ...t, hook: `http://127.0.0.1:${server.address().port}/hook` };
}

test.each([
  ["node:http", (inbox) => createServer(toNodeHandler(inbox))],
  ["Express", (inbox) => createServer(express().post("/hook", toNodeHandler(inbox)).use(express.json()))],
  [
    "Express after express.raw",
    (inbox) => createServer(express().post("/hook", express.raw({ type: "application/json" }), toNodeHandler(inbox))),
  ],
  ["NestJS with rawBody", (inbox) => nest(inbox, { rawBody: true })],
  ["Fastify", withFastify],
  ["Hono", (inbox) => createAdaptorServer(new Hono().post("/hook", (context) => inbox.fetch(context.req.raw)))],
])("%s stores a signed event as sent, and refuses a forged one", async (_, make) => {
  const t = await serve(make);
  const body = textOf(snapshot("invoice.paid", { name: "Zoë 🧾" }));
  expect([await post(t.hook, body), await post(t.hook, body, sign(body, "whsec_other"))]).toEqual([200, 400]);
  expect(await t.sql("select body from stripe_inbox.events")).toEqual([{ body }]);
  await expect.poll(t.runs).toMatchObject([{ state: "done" }]);
});

test.each([
  [
    "Express after express.json",
    (inbox) => createServer(express().use(express.json()).post("/hook", toNodeHandler(inbox))),
    "before express.json()",
  ],
  ["NestJS without rawBody", (inbox) => nest(inbox), "rawBody: true"],
])("%s answers 500, and the log says how to mount it", async (_, make, fix) => {
  const t = await serve(make);
  expect(await post(t.hook, snapshot())).toBe(500);
  expect(t.log.join()).toContain(fix);
});

test("Fastify keeps its JSON parsing on other routes, and the inbox its own size limit", async () => {
  const t = await serve(withFastify);
  const echo = await fetch(new URL("/echo", t.hook), {
    method: "POST",
    body: '{"a":"parsed"}',
    headers: { "content-type": "application/json" },
  });
  expect(await echo.text()).toBe("parsed");
  expect(await post(t.hook, snapshot("a.b", { text: "x".repeat(1.5e6) }))).toBe(200);
});

test.each([
  ["bun", ["run"]],
  ["deno", ["run", "--allow-all", "--no-lock"]],
])("%s serves inbox.fetch", async (runtime, args) => {
  const { url, runs } = await newDatabase();
  const env = { DATABASE_URL: url, STRIPE_WEBHOOK_SECRET: SECRET, DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1" };
  const { origin } = await listen(`node_modules/.bin/${runtime}`, () => [...args, "fixtures/runtime.js"], { env });
  expect([await post(origin, snapshot()), await post(origin, snapshot(), "t=1,v1=0")]).toEqual([200, 400]);
  await expect.poll(runs).toMatchObject([{ state: "done" }]);
});

test.each([
  ["fetch", 300],
  ["lambda", 4000],
])("a serverless %s that is killed right after its answer has finished a run of %i ms", async (entry, ms) => {
  const { url, runs } = await newDatabase();
  const process = start("node", ["fixtures/frozen.js", entry, ms], {
    env: { DATABASE_URL: url, STRIPE_WEBHOOK_SECRET: SECRET, VERCEL: entry === "fetch" ? "1" : "" },
  });
  await process.exited;
  expect(process.output()).toContain("answered 200");
  expect(await runs()).toMatchObject([{ state: "done" }]);
});

test.each([
  [
    "Express",
    (dashboard) => createServer(express().use(express.json()).use("/admin/stripe", toNodeHandler(dashboard))),
  ],
  [
    "Fastify",
    async (dashboard) =>
      (await fastify().register(toFastifyPlugin(dashboard), { prefix: "/admin/stripe" }).ready()).server,
  ],
])(
  "under %s, the dashboard is behind authorize, knows its path from the first request, and its buttons work",
  async (_, mount) => {
    const authorize = ({ headers }) => headers.get("cookie")?.includes("admin=yes") === true;
    const t = await serve((inbox) => inbox.start().then(() => mount(inbox.dashboard({ authorize }))));
    await expectDashboard(new URL("/admin/stripe", t.hook).href);
  },
);
