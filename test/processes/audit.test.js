import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { freePort } from "../../scripts/postgres.js";
import { OTHER_CHECKS } from "../../src/testing/audit/answers.js";
import { audit } from "../../src/testing/audit/audit.js";
import { effectChecksOf } from "../../src/testing/audit/effect-checks.js";
import { PROBES } from "../../src/testing/audit/probes.js";
import { Target } from "../../src/testing/audit/target.js";
import { receiver } from "../support/application.js";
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
    const { results } = await audit(new Target(new URL(await flawedEndpoint(flaw)), SECRET), { values: {} });
    expect(withOutcome(results, "finding")).toEqual([flaw]);
    expect(JSON.stringify(results)).not.toContain(SECRET.slice(-4));
  },
);

/** Starts the command on an endpoint with this flaw. `flags` makes further ones, which replace the usual. */
async function startAudit(flaw, { flags = () => [], ...options } = {}) {
  const [app, stripePort] = [await emptyFolder(), await freePort()];
  const file = join(app.cwd, "state");
  const url = await flawedEndpoint(flaw, { file, stripePort, ...options });
  const usual = {
    "--reset": "rm -f state",
    "--observe": "test ! -e state.down && if test -e state; then cat state; fi",
    "--break": "touch state.down",
    "--mend": "rm state.down",
    "--stripe-port": stripePort,
    "--settle": 0.001,
  };
  return { file, ...app.start(["audit", url, "--json", ...Object.entries(usual).flat(), ...flags(url)]) };
}

/** The check for a prompt answer is left out, since it depends on the machine. */
async function outcomeOf({ exited, file }) {
  const { code, stdout, stderr } = await exited;
  const results = JSON.parse(stdout).results.filter(({ check }) => check !== "prompt");
  const [findings, unchecked] = ["finding", "unchecked"].map((outcome) => withOutcome(results, outcome));
  return { code, stderr, results, findings, unchecked, isDown: existsSync(`${file}.down`) };
}

const auditEffects = async (flaw, options) => outcomeOf(await startAudit(flaw, options));
const only =
  (...names) =>
  () => ["--scenario", ...names];

test.each([
  ["fetches and refuses", {}],
  ["stores an unpaid order as pending", { unpaidAs: "pending", flags: only("checkout-card") }],
  [
    "answers 200 from a queue while its database is down",
    {
      queues: true,
      flags: (url) => [
        ...only("checkout-card")(),
        "--mend",
        `rm state.down; node -e 'fetch("${new URL("/work", url)}")'`,
      ],
    },
  ],
])("a right endpoint that %s gets no finding", async (_, options) => {
  expect(await auditEffects(undefined, options)).toMatchObject({ findings: [], unchecked: [], isDown: false });
});

test.each([
  ["unpaid-order", "checkout-card"],
  ["incomplete-sign-up", "subscription-lifecycle"],
  ["keeps the first of a second", "checkout-card", "incomplete-sign-up"],
  ["duplicates-at-once", "checkout-card"],
  ["twins", "checkout-card"],
  ["reversed-order", "subscription-lifecycle"],
  ["acts-on-forgery", "checkout-card"],
  ["database-down", "checkout-card"],
  ["remembers the id first", "checkout-card", "database-down"],
])("with reset and observe, the flaw %s is caught by one check, and loses money", async (flaw, name, check = flaw) => {
  const { results, ...outcome } = await auditEffects(flaw, { flags: only(name) });
  expect(outcome).toMatchObject({ code: 1, findings: [check], unchecked: [], isDown: false });
  expect(results[0]).toMatchObject({ check, severity: "high" });
});

test("an endpoint that ships no order which has gone back in full gets no finding", async () => {
  expect(await auditEffects(undefined, { looksBeforeShipping: true })).toMatchObject({ findings: [], unchecked: [] });
});

test("a loss is found when the database takes a while to start after --mend", async () => {
  // The first two reads after --mend fail.
  const mend = "rm state.down; mkdir -p starting/up";
  const observe = "test ! -e state.down && ! rmdir starting/up && ! rmdir starting && (cat state || true)";
  const flags = () => [...only("checkout-card")(), "--mend", mend, "--observe", observe];
  expect(await auditEffects("database-down", { flags })).toMatchObject({ findings: ["database-down"], unchecked: [] });
});

describe("a clean run that leaves nothing", () => {
  test("is a finding if every one does, and no check passes on it", async () => {
    const { findings, unchecked } = await auditEffects("acts-on-payment", { flags: only("checkout-card") });
    const others = effectChecksOf("stripe").slice(1);
    expect([findings, unchecked]).toEqual([
      ["acts-on-payment"],
      [...others.map(({ check }) => check), "scenario checkout-card"],
    ]);
  });

  test("is named as not checked if another leaves something", async () => {
    expect(await auditEffects(undefined, { flags: only("checkout-card", "elements-payment") })).toMatchObject({
      findings: [],
      unchecked: ["scenario elements-payment"],
    });
  });

  test("is found when a sign-up gives access only in reverse", async () => {
    const { results } = await auditEffects("needs the session first", { deletesPlans: true });
    expect(results.find(({ check }) => check === "reversed-order")).toMatchObject({
      answer: expect.stringMatching(/a clean run, which left nothing:\n\+ sub_\w+ active/),
    });
  });

  test("is found when reversed events leave access behind", async () => {
    const options = { deletesPlans: true, flags: only("subscription-lifecycle") };
    expect((await auditEffects("reversed-order", options)).findings).toContain("reversed-order");
  });
});

test("an order that differs only in the word unpaid is neither a finding nor a pass", async () => {
  expect(await auditEffects(undefined, { unpaidAs: "unpaid", flags: only("checkout-card") })).toMatchObject({
    findings: [],
    unchecked: ["unpaid-order"],
  });
});

test("a sign-up does not pass if the output leaves out its status", async () => {
  const flags = () => [...only("checkout-card")(), "--observe", "grep -s cs_ state; true"];
  expect(await auditEffects("incomplete-sign-up", { flags })).toMatchObject({
    findings: [],
    unchecked: ["incomplete-sign-up"],
  });
});

test("output that differs between clean runs gives no finding", async () => {
  const flags = () => [...only("checkout-card")(), "--reset", "touch state"];
  expect(await auditEffects(undefined, { flags })).toMatchObject({
    findings: [],
    stderr: expect.stringContaining("Two clean runs gave different results"),
  });
});

describe("the database is mended", () => {
  const withFlags = (...flags) => ({ flags: () => [...only("checkout-card")(), ...flags] });

  test.each([
    [
      "--break fails halfway",
      undefined,
      ["--break", "touch state.down; exit 3"],
      "--break command failed with exit code 3",
    ],
    ["--break breaks nothing", undefined, ["--break", "true", "--mend", "true"], "its database was not down"],
    ["the endpoint crashes", "crashes", [], "After --mend, the endpoint kept refusing"],
  ])("when %s, and the check is no pass", async (_, flaw, flags, cause) => {
    expect(await auditEffects(flaw, withFlags(...flags))).toMatchObject({
      unchecked: ["database-down"],
      stderr: expect.stringContaining(cause),
      isDown: false,
    });
  });

  test.each(["SIGINT", "SIGTERM"])("after a %s, without waiting for an answer", async (signal) => {
    const running = await startAudit("hangs", withFlags());
    await expect.poll(() => existsSync(`${running.file}.hangs`)).toBe(true);
    running.child.kill(signal);
    expect(await outcomeOf(running)).toMatchObject({
      unchecked: ["database-down"],
      stderr: expect.stringContaining("interrupted"),
      isDown: false,
    });
  });

  test("when a Ctrl-C ends --mend itself", async () => {
    const mend = "if test -e tried; then rm state.down; else touch tried; kill -INT $PPID $$; fi";
    expect(await auditEffects(undefined, withFlags("--mend", mend))).toMatchObject({
      stderr: expect.stringContaining("interrupted"),
      isDown: false,
    });
  });

  test("or the user is told that it is not", async () => {
    const { stderr } = await auditEffects(undefined, withFlags("--mend", "false"));
    expect(stderr).toContain("The --mend command failed with exit code 1. The database may still be down.");
  });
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
  const flags = ["--stripe-port", port, "--scenario", "subscription-lifecycle", "--settle", "0.1", "--json"];
  const busy = psql("select count(*) from stripe_inbox.runs where finished_at is null");
  const commands = [
    "--reset",
    psql("truncate orders, plans"),
    "--observe",
    `until test $(${busy}) = 0; do sleep 0.05; done; ${psql("select id from orders union all select id || status from plans")}`,
  ];
  const { stdout } = await app.run(["audit", (await app.serve()).url, ...flags, ...commands]);
  const { results } = JSON.parse(stdout);
  const notPassed = results.filter(({ check, outcome }) => outcome !== "passed" && check !== "prompt");
  expect([notPassed, results.length]).toMatchObject([[{ why: "It needs --break and --mend." }], 24]);
});

test("a finding says what was sent, what came back, the cost and the fix, and a check that was not made is no pass", async () => {
  const app = await emptyFolder();
  const { code, stdout } = await app.run(["audit", await flawedEndpoint("large-body"), "--out", "report.md"]);
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(
      /^Audit of .*\n\nRISK +Failed check: Accepts an event of 300 KB\n *Sent:.*\n *Came back: +413\n *The cost:.*\n *The fix:/,
    ),
  ]);
  expect(stdout).toContain("1 finding, 15 passed, 8 not checked.");
  expect(readFileSync(join(app.cwd, "report.md"), "utf8")).toContain("## Failed check: Accepts an event of 300 KB");
});

test("the report leads with the findings that lose money", async () => {
  const { url } = await receiver((response, _, { body }) =>
    response.writeHead(body.length > 100_000 || body.includes("future_product") ? 400 : 200).end(),
  );
  const { stdout } = await (await emptyFolder()).run(["audit", url]);
  const labels = stdout.match(/^(LOSES MONEY|RISK|MINOR|not checked|ok)\b/gm);
  expect(labels.filter((label, index) => label !== labels[index - 1])).toEqual([
    "LOSES MONEY",
    "RISK",
    "MINOR",
    "not checked",
    "ok",
  ]);
  expect(stdout).toContain("findings (3 lose money)");
});

test.each([
  ["another secret", () => flawedEndpoint(), [], { STRIPE_WEBHOOK_SECRET: "whsec_other" }, "its secret is not this"],
  ["no server", async () => `127.0.0.1:${await freePort()}/hook`, [], {}, "Is the server running"],
  ["no secret", () => flawedEndpoint(), [], { STRIPE_WEBHOOK_SECRET: "" }, "Set STRIPE_WEBHOOK_SECRET"],
  ["another host", () => "http://127.0.0.1.shop.invalid/hook", [], {}, "add --remote"],
  ["--break alone", () => flawedEndpoint(), ["--break", "true"], {}, "Give --break and --mend together"],
  ["no --observe", () => flawedEndpoint(), ["--break", "true", "--mend", "true"], {}, "with --reset and --observe"],
  ["an observe that fails", () => flawedEndpoint(), ["--reset", "true", "--observe", "false"], {}, "command failed"],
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
  expect(withOutcome((await audit(target, { values: {} })).results, "unchecked")).toContain("other-mode");
  expect(target.exchanges.filter(({ sent }) => sent.includes("live"))).toEqual([]);
});

test("a scenario of which the endpoint keeps refusing an event is not compared, and the type is named", async () => {
  const commands = ["--reset", "true", "--observe", "true", "--settle", "0.01", "--scenario", "connect-payout"];
  const { stdout } = await (await emptyFolder()).run(["audit", await flawedEndpoint("unknown-type"), ...commands]);
  expect(stdout).toMatch(/not checked +Acts once.*\n.*the endpoint kept refusing \w+\./);
});
