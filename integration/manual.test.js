import express from "express";
import fastify from "fastify";
import { toFastifyPlugin } from "stripe-inbox/fastify";
import { toNodeHandler } from "stripe-inbox/node";
import { expect, onTestFinished, test } from "vitest";
import { freePort, waitForPort } from "../scripts/postgres.js";
import { snapshot } from "../test/support/events.js";
import { blockOf, run } from "../test/support/manual.js";
import { open, post } from "./support/helpers.js";

test.each([
  [
    "Express",
    "express()",
    (block, port) => block.replace("app.listen(3000)", `export default app.listen(${port}, "127.0.0.1")`),
  ],
  [
    "Fastify",
    "fastify()",
    (block, port) =>
      block
        .replace("await fastify()", "await (exported.default = fastify())")
        .replace("3000", `${port}, host: "127.0.0.1"`),
  ],
])("the manual's example for %s stores a delivery", async (_, text, onPort) => {
  const [{ inbox, sql }, port] = [await open(), await freePort()];
  const given = { express, fastify, toFastifyPlugin, toNodeHandler, inbox };
  const { default: server } = await run(onPort(blockOf("frameworks", text), port), given);
  onTestFinished(() => void server.close());
  await waitForPort(port);
  const event = snapshot();
  expect(await post(`http://127.0.0.1:${port}/webhooks/stripe`, event)).toBe(200);
  expect(await sql("select id from stripe_inbox.events")).toEqual([{ id: event.id }]);
});
