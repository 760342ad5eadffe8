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

test("variables are the defaults of options, as people type them", () => {
  const env = {
    STRIPE_INBOX_MODE: "Live",
    STRIPE_INBOX_FIND_USER: '["metadata.user_id", "reference"]\r',
    STRIPE_INBOX_CONCURRENCY: " 3 ",
    STRIPE_INBOX_SCHEMA: "billing",
    STRIPE_INBOX_DATABASE_URL: database,
    DATABASE_URL: "mysql2://localhost/shop",
  };
  expect(readSettings({ schema: "own" }, env)).toMatchObject({
    mode: "live",
    findUser: ["metadata.user_id", "reference"],
    concurrency: 3,
    schema: "own",
    database,
  });
  expect(() => readSettings({}, { STRIPE_INBOX_FIND_USER: "user_id" })).toThrow(/STRIPE_INBOX_FIND_USER.*metadata\./);
});

test.each([
  ["http://127.0.0.1:12111/", { protocol: "http", host: "127.0.0.1", port: "12111" }],
  ["localhost:12111", { protocol: "http", host: "localhost", port: "12111" }],
  ["http://[::1]", { protocol: "http", host: "::1", port: 80 }],
  ["https://api.stripe.com", {}],
])("STRIPE_API_BASE takes %s", (base, stripeConfig) => {
  expect(readSettings({}, { STRIPE_API_BASE: base }).stripeConfig).toEqual(stripeConfig);
});

test.each([
  "http://fake.example",
  "http://127.0.0.1.example",
  "http://127.0.0.1@fake.example",
  "http://api.stripe.com",
])("STRIPE_API_BASE refuses %s", (base) =>
  expect(() => readSettings({}, { STRIPE_API_BASE: base })).toThrow("on this machine"),
);
