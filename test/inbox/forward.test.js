import Stripe from "stripe";
import { expect, test } from "vitest";
import { forward } from "../../src/index.js";
import { receiver } from "../support/application.js";
import { snapshot, textOf, thin } from "../support/events.js";
import { open } from "../support/inbox.js";

test("both formats are posted byte for byte, freshly signed, and again after a failure", async () => {
  const { requests, host } = await receiver((response, n) => response.writeHead(n === 1 ? 500 : 204).end());
  const t = await open({
    worker: false,
    handlers: { app: forward(`http://me:p%40ss@${host}/hook`, { secret: "whsec_app", lane: () => "one" }) },
  });
  const events = [snapshot("invoice.paid", { name: "Zoë \0" }), thin()];
  await t.handle(...events);
  expect(requests.map(({ body }) => body)).toEqual([0, 0, 1].map((n) => textOf(events[n])));
  for (const { body, headers } of requests) {
    expect(Stripe.webhooks.signature.verifyHeader(body, headers["stripe-signature"], "whsec_app", 300)).toBe(true);
    expect(headers).toMatchObject({
      "idempotency-key": JSON.parse(body).id,
      authorization: `Basic ${btoa("me:p@ss")}`,
    });
  }
});

test.each([
  ["a redirect", (response) => response.writeHead(302, { location: "/login" }).end(), /answered 302, and redirects/],
  ["no answer", () => {}, /timed out/],
])("%s is a failure, whose text holds no part of the path", async (_, answer, error) => {
  const { requests, host } = await receiver(answer);
  const t = await open({
    handlers: {
      app: forward(`http://${host}/hook?token=hunter2`, {
        secret: "whsec_app",
        types: "invoice.*",
        timeoutMs: 1000,
        retry: { maxAttempts: 1 },
      }),
    },
  });
  await t.handle(snapshot(), snapshot("charge.failed"));
  expect([requests.length, await t.runs()]).toMatchObject([
    1,
    [{ state: "dead", last_error: expect.stringMatching(error) }],
  ]);
  expect(t.log.text()).not.toContain("hunter2");
});
