import { defineConfig } from "vitest/config";
import { available } from "./test/support/available.js";

const project = (name, folder, files = "*") => ({
  test: {
    name,
    include: [`test/${folder}/${files}.test.js`],
    provide: { engine: name },
    setupFiles: ["test/support/environment.js", "test/support/clock-setup.js"],
    testTimeout: 90_000,
    hookTimeout: 90_000,
    expect: { poll: { timeout: 30_000, interval: 20 } },
  },
});

// The suite in test/inbox runs on each of these.
const engines = [
  ...(available.postgres ? ["postgres"] : []),
  "embedded",
  ...(available.pgbouncer ? ["pgbouncer", "pool-of-one"] : []),
];

const onOlderSdk = (major, files) => ({
  ...project(`stripe-${major}`, "inbox", files),
  resolve: { alias: { stripe: `stripe-${major}` } },
});

const quick = [project("unit", "unit"), project("contract", "contract"), project(engines[0], "inbox")];
// These take minutes. `pool-of-one` has what is hard about the first two, and `stripe-17` what differs in an old SDK.
const ONCE_IS_ENOUGH = "test/inbox/{one-payment*,subscribers*,readme,recordings,ledger,reconcile}.test.js";
const shortened = (one) =>
  ["embedded", "pgbouncer", "stripe-18"].includes(one.test.name)
    ? { ...one, test: { ...one.test, exclude: [ONCE_IS_ENOUGH] } }
    : one;
const long = [
  project("processes", "processes"),
  project("rehearsals", "rehearsals"),
  ...engines.slice(1).map((engine) => project(engine, "inbox")),
  ...["17", "18"].map((major) => onOlderSdk(major)),
  ...["11", "14"].map((major) => onOlderSdk(major, "any-sdk")),
].map(shortened);

// `npm test` is the mode "quick", `npm run test:long` is "long", and `npm run test:contract` is "sandbox".
// With no mode, every project of the first two can be named.
export default defineConfig(({ mode }) => ({
  test: {
    globalSetup: "test/support/setup.js",
    maxWorkers: 3,
    projects: { quick, long, sandbox: [project("sandbox", "contract")] }[mode] ?? [...quick, ...long],
  },
}));
