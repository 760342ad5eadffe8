import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { freePort } from "../../scripts/postgres.js";
import { OTHER_CHECKS } from "../../src/testing/audit/answers.js";
import { audit } from "../../src/testing/audit/audit.js";
import { BAD_DAYS } from "../../src/testing/audit/bad-days.js";
import { PROBES } from "../../src/testing/audit/probes.js";
import { Target } from "../../src/testing/audit/target.js";
import { findScenario } from "../../src/testing/fake/find-scenario.js";
import { available } from "../support/available.js";
import { project } from "../support/command.js";
import { SECRET } from "../support/events.js";
import { flawedEndpoint } from "../support/flawed-endpoint.js";

const ANSWER_CHECKS = [...PROBES, ...OTHER_CHECKS];
const withOutcome = (results, wanted) => results.filter(({ outcome }) => outcome === wanted).map(({ check }) => check);
const emptyFolder = () => project(undefined, { template: false });

test.each(ANSWER_CHECKS.map(({ check }) => check))(
  "an endpoint with the flaw %s is caught by that check and no other",
  async (flaw) => {
    const results = await audit(new Target(new URL(await flawedEndpoint(flaw)), SECRET), { values: {} });
    expect(withOutcome(results, "finding")).toEqual([flaw]);
    expect(JSON.stringify(results)).not.toContain(SECRET.slice(-4));
  },
);

async function auditEffects(flaw, names, options) {
  const [file, stripePort] = [join((await emptyFolder()).cwd, "state"), await freePort()];
  const url = new URL(await flawedEndpoint(flaw, { file, stripePort, ...options }));
  const effects = {
    reset: `node -e 'fetch("${url.origin}/reset")'`,
    observe: `cat ${file}`,
    scenarios: new Map(names.map((name) => [name, findScenario(name)])),
    settleMs: 10,
  };
  const results = await audit(new Target(url, SECRET), { values: {}, stripePort, effects });
  return { findings: withOutcome(results, "finding"), unchecked: withOutcome(results, "unchecked") };
}

test.each([...BAD_DAYS.map(({ check }) => [check]), []])(
  "with reset and observe, the flaw %s is caught by that check and no other",
  async (...flaws) => {
    expect(await auditEffects(flaws[0], ["subscription-lifecycle"])).toEqual({ findings: flaws, unchecked: [] });
  },
);

test("a scenario that changes nothing is named as not checked", async () => {
  expect(await auditEffects(undefined, ["checkout-card", "elements-payment"])).toEqual({
    findings: [],
    unchecked: ["scenario elements-payment"],
  });
});

test("access that a clean run takes away again, and reversed events leave behind, is found", async () => {
  const { findings } = await auditEffects("reversed-order", ["subscription-lifecycle"], { deletesPlans: true });
  expect(findings).toEqual(["reversed-order"]);
});

test.skipIf(!available.postgres)("the inbox passes its own audit", async () => {
  const port = await freePort();
  const app = await project(
    `export default createInbox({ apiKey: "sk_test_mine", readsPerSecond: Infinity, stripeConfig: { host: "127.0.0.1", port: ${port}, protocol: "http" }, handlers: {
       orders: onCheckoutPaid(({ session, transaction }) => transaction("add", (db) => db.query("insert into orders values ($1)", [session.id]))),
       plans: onChange("subscription", ({ object, transaction }) =>
         transaction("save", (db) => db.query("insert into plans values ($1, $2) on conflict (id) do update set status = $2", [object.id, object.status]))),
     } });`,
    { engine: "postgres" },
  );
  await app.sql("create table orders (id text); create table plans (id text primary key, status text)");
  const psql = (sql) => `psql ${app.url} -Atc "${sql}"`;
  const flags = ["--stripe-port", port, "--scenario", "subscription-lifecycle", "--json"];
  const commands = [
    "--reset",
    psql("truncate orders, plans"),
    "--observe",
    psql("select id from orders union all select id || status from plans"),
  ];
  const { code, stdout } = await app.run(["audit", (await app.serve()).url, ...flags, ...commands]);
  const { results } = JSON.parse(stdout);
  expect([code, results.filter(({ outcome }) => outcome !== "passed"), results.length]).toEqual([0, [], 19]);
});

test("a finding says what was sent, what came back, the cost and the fix, and a check that was not made is no pass", async () => {
  const app = await emptyFolder();
  const { code, stdout } = await app.run(["audit", await flawedEndpoint("large-body"), "--out", "report.md"]);
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(
      /FINDING +Accepts an event of 300 KB\n *Sent:.*\n *Came back: +413\n *The cost:.*\n *The fix:/,
    ),
  ]);
  expect(stdout).toContain("1 finding, 14 passed, 4 not checked.");
  expect(readFileSync(join(app.cwd, "report.md"), "utf8")).toContain("## Failed check: Accepts an event of 300 KB");
});

test.each([
  ["another secret", () => flawedEndpoint(), [], { STRIPE_WEBHOOK_SECRET: "whsec_other" }, "its secret is not this"],
  ["no server", async () => `127.0.0.1:${await freePort()}/hook`, [], {}, "Is the server running"],
  ["no secret", () => flawedEndpoint(), [], { STRIPE_WEBHOOK_SECRET: "" }, "Set STRIPE_WEBHOOK_SECRET"],
  ["another host", () => "http://127.0.0.1.shop.invalid/hook", [], {}, "add --remote"],
  [
    "an observe that shows nothing",
    () => flawedEndpoint(),
    ["--reset", "true", "--observe", "true", "--settle", "0.01"],
    {},
    "did not change",
  ],
])("with %s, it exits 2 and names the cause", async (_, url, flags, env, cause) => {
  const { code, stdout, stderr } = await (await emptyFolder()).run(["audit", await url(), ...flags], env);
  expect([code, stdout + stderr]).toEqual([2, expect.stringContaining(cause)]);
});

test("no live event goes to another machine", async () => {
  class Remote extends Target {
    get isLoopback() {
      return false;
    }
  }
  const target = new Remote(new URL(await flawedEndpoint("other-mode")), SECRET);
  expect(withOutcome(await audit(target, { values: {} }), "unchecked")).toContain("other-mode");
  expect(target.exchanges.filter(({ sent }) => sent.includes("live"))).toEqual([]);
});

test("a scenario of which the endpoint keeps refusing an event is not compared, and the type is named", async () => {
  const commands = ["--reset", "true", "--observe", "true", "--settle", "0.01", "--scenario", "connect-payout"];
  const { stdout } = await (await emptyFolder()).run(["audit", await flawedEndpoint("unknown-type"), ...commands]);
  expect(stdout).toMatch(/not checked +Acts once.*\n.*the endpoint kept refusing \w+\./);
});
