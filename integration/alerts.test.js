import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import * as Sentry from "@sentry/node";
import { PostHog } from "posthog-node";
import Rollbar from "rollbar";
import { on } from "stripe-inbox";
import { toPostHog, toRollbar, toSentry, toSlack } from "stripe-inbox/alerts";
import { expect, onTestFinished, test } from "vitest";
import { snapshot } from "../test/support/events.js";
import { open } from "./support/helpers.js";

async function collector() {
  const state = { status: 200, taken: [] };
  const server = createServer(async (request, response) => {
    const bytes = await buffer(request);
    if (state.status === 200)
      state.taken.push(String(request.headers["content-encoding"] === "gzip" ? gunzipSync(bytes) : bytes));
    response
      .writeHead(state.status, { "content-type": "application/json" })
      .end(JSON.stringify({ err: state.status === 200 ? 0 : 1, result: {} }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return Object.assign(state, { host: `127.0.0.1:${server.address().port}` });
}

function breakTheWarehouse() {
  throw new RangeError("No such shelf");
}

const receivers = {
  Sentry(host) {
    Sentry.init({
      dsn: `http://key@${host}/1`,
      defaultIntegrations: [Sentry.dedupeIntegration()],
      sendClientReports: false,
    });
    return toSentry(Sentry);
  },
  Rollbar: (host) => toRollbar(new Rollbar({ accessToken: "token", endpoint: `http://${host}/api/1/item/` })),
  PostHog: (host) =>
    toPostHog(new PostHog("phc_token", { host: `http://${host}`, fetchRetryCount: 0, disableCompression: true })),
  Slack: (host) => toSlack(`http://${host}/services/hook`),
};

async function failOnce(name, options) {
  const service = await collector();
  service.status = options?.status ?? 200;
  const handlers = { "orders <!channel>": on("*", breakTheWarehouse) };
  const t = await open({
    handlers,
    leaseMs: 1000,
    retry: { maxAttempts: 1 }, // so that the failure and the death are about one error object
    onAlert: [receivers[name](service.host)],
    dashboardUrl: "https://shop.example/inbox",
  });
  const event = snapshot("invoice.paid", { customer_email: "private@example.com" });
  await t.handle(event);
  return { t, service, event, death: () => service.taken.find((text) => text.includes("has given up")) };
}

test.each(["Sentry", "Rollbar", "PostHog"])(
  "%s gets the original error with its stack, a link and no payload",
  async (name) => {
    const { death, event } = await failOnce(name);
    await expect.poll(death).toBeDefined();
    for (const part of [
      "RangeError",
      "No such shelf",
      "breakTheWarehouse",
      `https://shop.example/inbox/events/${event.id}`,
    ])
      expect(death()).toContain(part);
    expect(death()).not.toContain(event.data.object.id);
  },
);

test("Slack gets a link, and text that cannot mention anyone", async () => {
  const { death, event } = await failOnce("Slack");
  await expect.poll(death).toBeDefined();
  expect(JSON.parse(death()).text).toContain('"orders &lt;!channel&gt;"');
  expect(death()).toContain(`<https://shop.example/inbox/events/${event.id}|`);
});

test.each(Object.keys(receivers))("a dead run's alert outlasts an outage of %s", async (name) => {
  const { t, service, death } = await failOnce(name, { status: 503 });
  await expect
    .poll(() => t.log.filter((line) => line.includes("onAlert failed")).length, { timeout: 15_000 })
    .toBeGreaterThan(1);
  service.status = 200;
  await expect.poll(death).toBeDefined();
});
