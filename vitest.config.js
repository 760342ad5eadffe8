import { defineConfig } from "vitest/config";
import { available } from "./test/support/available.js";

const project = (name, folder) => ({
  test: {
    name,
    include: [`test/${folder}/*.test.js`],
    provide: { engine: name },
    setupFiles: "test/support/environment.js",
    testTimeout: 90_000,
    hookTimeout: 90_000,
    expect: { poll: { timeout: 30_000, interval: 20 } },
  },
});

// The suite in test/inbox runs on each of these.
const engines = [
  "embedded",
  ...(available.postgres ? ["postgres"] : []),
  ...(available.pgbouncer ? ["pgbouncer", "pool-of-one"] : []),
];

export default defineConfig({
  test: {
    globalSetup: "test/support/setup.js",
    maxWorkers: 2,
    projects: [
      project("unit", "unit"),
      ...engines.map((engine) => project(engine, "inbox")),
      project("processes", "processes"),
      ...["17", "18"].map((major) => ({
        ...project(`stripe-${major}`, "inbox"),
        resolve: { alias: { stripe: `stripe-${major}` } },
      })),
    ],
  },
});
