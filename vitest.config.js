import { defineConfig } from "vitest/config";
import { available } from "./test/support/available.js";

/** Files of test/inbox that `npm test` leaves to `npm run test:long`. A quicker file touches each of their features. */
const SLOW =
  "{bursts,changed-steps,copy,late,ledger,manual,money-pages,one-payment,payments,reads,recordings,renames," +
  "scheduling,subscribers,*-over-time}";

/** All of test/inbox runs on the main engine. Each of these runs the files that test what is different there. */
const DIFFERENT = {
  // Another build of PostgreSQL, with one session that all share, and its own clock.
  embedded: "{any-sdk,checkout,clock,dashboard,operate,runs,steps,transactions}",
  // Nothing outlasts a transaction: no setting, no lock and no prepared statement.
  pgbouncer: "{any-sdk,runs,serverless,steps,transactions}",
  // Whatever asks for a second connection inside a transaction waits for ever.
  "pool-of-one": "{any-sdk,checkout,failures,objects,steps,subscriptions-guide,transactions}",
  // Invoices, subscriptions and refunds from before basil.
  "stripe-17": "{any-sdk,objects,one-payment,readme,subscriptions-guide}",
  // The first API version with today's objects.
  "stripe-18": "{any-sdk,subscriptions-guide}",
};

// The first is the main one.
const engines = [
  ...(available.postgres ? ["postgres"] : []),
  "embedded",
  ...(available.pgbouncer ? ["pgbouncer", "pool-of-one"] : []),
];

// `npm test` is the mode "quick", and `npm run test:contract` is "sandbox". The others are named as their scripts.
// With no mode, any file can be named on any engine, as in "matrix".
export default defineConfig(({ mode }) => {
  const matrix = mode !== "quick" && mode !== "long";
  const project = (name, folder, files = "*", except = []) => ({
    test: {
      name,
      include: [`test/${folder}/${files}.test.js`],
      exclude: except.map((one) => `test/${folder}/${one}.test.js`),
      provide: { engine: name, matrix },
      setupFiles: ["test/support/environment.js", "test/support/clock-setup.js"],
      // These only end what hangs. They leave room for a machine that is several times slower.
      testTimeout: folder === "processes" || folder === "rehearsals" ? 400_000 : 180_000,
      hookTimeout: 90_000,
      expect: { poll: { timeout: 60_000, interval: 20 } },
    },
  });
  const onSdk = (name, files) => ({ ...project(name, "inbox", files), resolve: { alias: { stripe: name } } });
  const filesOn = (name) => (matrix ? "*" : DIFFERENT[name]);

  const first = [project("unit", "unit"), project("contract", "contract")];
  const rest = [
    project("processes", "processes"),
    project("rehearsals", "rehearsals"),
    ...engines.slice(1).map((name) => project(name, "inbox", filesOn(name))),
    ...["stripe-17", "stripe-18"].map((name) => onSdk(name, filesOn(name))),
    ...["stripe-11", "stripe-14"].map((name) => onSdk(name, "any-sdk")),
  ];
  const projects = {
    quick: [...first, project(engines[0], "inbox", "*", [SLOW])],
    long: [project(engines[0], "inbox", SLOW), ...rest],
    sandbox: [project("sandbox", "contract")],
  }[mode] ?? [...first, project(engines[0], "inbox"), ...rest];
  return { test: { globalSetup: "test/support/setup.js", maxWorkers: 3, projects } };
});
