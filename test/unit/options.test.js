import { existsSync } from "node:fs";
import { expect, test } from "vitest";
import { createInbox, on } from "../../src/index.js";
import { retryPolicy } from "../../src/queue/retry.js";
import { readSettings } from "../../src/app/settings.js";

const database = "postgres://127.0.0.1:1/none";

test.each([
  [{ concurency: 5 }, 'Did you mean "concurrency"?'],
  [{ webhookSecret: "whsec_1" }, 'Did you mean "secret"?'],
  [{ retry: { maxAttempt: 5 } }, 'Did you mean "maxAttempts"?'],
  [{ leaseMs: -1 }, "leaseMs"],
  [{ secret: "sk_test_hunter2" }, "is an API key"],
  [{ secret: "we_hunter2" }, "id of an endpoint"],
  [{ apiKey: "pk_test_hunter2" }, "publishable key"],
  [{ apiKey: "sk_live_hunter2", mode: "test" }, "is a live key"],
  [{ database: "mysql://me:hunter2@db/x" }, "not a PostgreSQL URL"],
  [{ schema: 'a"; drop table b' }, "schema"],
  [{ handlers: { orders: () => {} } }, "handlers.orders: expected a handler"],
])("%j is refused at once, with no secret in the message", (options, message) => {
  expect(() => createInbox(options)).toThrow(message);
  expect(() => createInbox(options)).not.toThrow("hunter2");
});

test.each([
  [() => on(["invoice.paid", "v1.invoice.paid"], () => {}), "not both"],
  [() => on("invoice*paid", () => {}), "expected an event type"],
  [() => on("invoice.paid"), "expected a function"],
  [() => on("*", () => {}, { timeout: 5 }), 'Did you mean "timeoutMs"?'],
])("a malformed handler is refused at once (%#)", (make, message) => expect(make).toThrow(message));

test.each([
  [{}, "STRIPE_WEBHOOK_SECRET"],
  [{ secret: "whsec_1", database }, "The mode is not set"],
  [{ secret: "whsec_1", apiKey: "sk_live_1" }, "never calls fsync"],
])("%j is accepted with no I/O, and fails start() by name", async (options, message) => {
  await expect(createInbox(options).start()).rejects.toMatchObject({
    code: "missing_setting",
    message: expect.stringContaining(message),
  });
  expect(existsSync(".stripe-inbox")).toBe(false);
});

test("settings come from the environment as people paste them, and the mode never from NODE_ENV", () => {
  const env = {
    STRIPE_WEBHOOK_SECRET: ' "whsec_a, whsec_b,"\r\n',
    STRIPE_SECRET_KEY: "'rk_live_1'\n",
    DATABASE_URL: ` ${database} `,
  };
  expect(readSettings({}, env)).toMatchObject({
    secrets: ["whsec_a", "whsec_b"],
    apiKey: "rk_live_1",
    mode: "live",
    database,
  });
  expect(readSettings({}, { NODE_ENV: "production", DATABASE_URL: "" })).toMatchObject({
    mode: "test",
    database: undefined,
  });
});

test("the default retries last about three days, and stand in for a faulty delayMs", () => {
  const { maxAttempts, delayMs } = retryPolicy({ delayMs: () => NaN });
  const days = Array.from({ length: maxAttempts - 1 }, (_, n) => delayMs(n + 1)).reduce((a, b) => a + b) / 86_400_000;
  expect(days).toBeGreaterThan(2.5);
  expect(days).toBeLessThan(3.9);
});
