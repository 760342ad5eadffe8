import { defineConfig } from "vitest/config";
import { available } from "./test/support/available.js";

const project = (name, folder) => ({
  test: {
    name,
    include: [`test/${folder}/*.test.js`],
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

const onOlderSdk = (major) => ({
  ...project(`stripe-${major}`, "inbox"),
  resolve: { alias: { stripe: `stripe-${major}` } },
});

const quick = [project("unit", "unit"), project("contract", "contract"), project(engines[0], "inbox")];
const long = [
  project("processes", "processes"),
  project("rehearsals", "rehearsals"),
  ...engines.slice(1).map((engine) => project(engine, "inbox")),
  ...["17", "18"].map(onOlderSdk),
];

// `npm test` is the mode "quick", `npm run test:long` is "long", and `npm run test:contract` is "sandbox".
// With no mode, every project of the first two can be named.
export default defineConfig(({ mode }) => ({
  test: {
    globalSetup: "test/support/setup.js",
    maxWorkers: 3,
    projects: { quick, long, sandbox: [project("sandbox", "contract")] }[mode] ?? [...quick, ...long],
  },
}));
