import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { fakeStripe } from "../../src/testing/index.js";
import { engines, project } from "../support/command.js";

const NO_SECRET = { env: { STRIPE_WEBHOOK_SECRET: undefined } };

/** Does what `init` says under "Try it", and resolves to the last output. */
async function tryIt(app) {
  const { stdout } = await app.run(["init"]);
  let result;
  for (const [, line] of /Try it[^]*?\n\n/.exec(stdout)[0].matchAll(/npx stripe-inbox (.*)/g)) {
    result = await app.run(line.split(" "));
    expect(result).toMatchObject({ code: 0, stderr: "" });
  }
  return result.stdout;
}

test("in an empty folder, trigger tells what the starter did, and the next commands show it as made up", async () => {
  const app = await project(undefined, NO_SECRET);
  expect((await app.run(["status", "--triggered"])).stderr).toContain("Nothing has been made up yet");
  const story = await tryIt(app);
  expect(story.split("\n").length).toBeLessThan(18);
  expect(story).toMatch(/^Paid \$9\.00 +invoice\.pa\w+ +purchases +user_1 +done$/m);
  expect(story).toMatch(/^Went back: \$13\.50, refund .* moneyBack .* done$/m);
  expect(story).toMatch(/^Has 1 × \S+, trialing[^]*^Has no plan .* plans +user_1 +done$/m);
  const kept =
    "select sum(total - returned)::integer as kept, bool_and(id ~ 'MadeUp$') as marked from stripe_purchases";
  expect(await app.sql(kept)).toEqual([{ kept: 900 + 900 + 1350, marked: true }]);

  const [status, events, show, json] = await Promise.all(
    [["status"], ["events"], ["show", "user_1"], ["status", "--json"]].map((args) => app.run(args)),
  );
  for (const shown of [status, events, show])
    expect(shown).toMatchObject({ code: 0, stdout: expect.stringMatching(/^This is what the last `trigger` made up/) });
  expect(status.stdout.match(/^\S+(?= +\d+ +\d+ )/gm)).toEqual(["moneyBack", "plans", "purchases"]);
  expect(show.stdout).toContain("User: user_1");
  expect(json).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("There is no inbox") });

  const { output } = app.start(["dashboard", "--port", "0"]);
  await expect.poll(() => output.stdout).toContain("the password");
  const [, url, password] = /(http\S+)[^]*the password (\S+)/.exec(output.stdout);
  const headers = { authorization: `Basic ${btoa(`:${password}`)}`, "sec-fetch-site": "same-origin" };
  expect((await fetch(`${url}events`)).status).toBe(401);
  expect(await (await fetch(`${url}events`, { headers })).text()).toMatch(/Made up[^]*jenny\.rosen@example\.com/);
  expect((await fetch(`${url}retry`, { method: "POST", headers })).status).toBe(405);
});

test("the starter serves a sandbox after a trigger, and the two never mix", async () => {
  const stripe = await fakeStripe({ readsPerSecond: Infinity });
  onTestFinished(() => stripe.close());
  const { secret, apiKey, stripeConfig } = stripe.options;
  const base = `http://127.0.0.1:${stripeConfig.port}`;
  const env = { STRIPE_WEBHOOK_SECRET: secret, STRIPE_SECRET_KEY: apiKey, STRIPE_API_BASE: base };
  const app = await project(undefined, { env });
  await tryIt(app);
  expect((await app.run(["show", "user_1"])).code).toBe(0);
  expect(stripe.requests).toEqual([]);

  stripe.endpoint = (await app.serve()).url;
  expect((await app.run(["events"])).stdout).toMatch(/add --triggered\.\s+No stored event matches/);
  await stripe.play("checkout-card", { reference: "ann" });
  await expect
    .poll(() => app.sql("select total::integer, returned::integer from stripe_purchases where user_id = 'ann'"))
    .toEqual([{ total: 4200, returned: 0 }]);
  expect(await app.sql("select distinct user_id from stripe_inbox.money where user_id is not null")).toEqual([
    { user_id: "ann" },
  ]);
  expect((await app.run(["events"])).stdout).not.toMatch(/made ?up/i);
  expect((await app.run(["show", "ann", "--triggered"])).code).toBe(1);
  expect(await app.run(["send", "invoice.payed"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Did you mean "invoice.paid"?'),
  });
});

test("without its tables the starter fails, and trigger says why once for each handler", async () => {
  const app = await project(undefined, NO_SECRET);
  await app.run(["init"]);
  const { code, stdout, stderr } = await app.run(["trigger"]);
  expect([code, stderr, /done$/m.test(stdout)]).toEqual([1, "", false]);
  expect(stdout.match(/^purchases: .*"stripe_purchases" does not exist/gm)).toHaveLength(1);
});

test.runIf(engines.includes("postgres"))("trigger refuses a database that holds a live inbox", async () => {
  const config = `export default ["live", "test"].map((mode) =>
    createInbox({ mode, handlers: { paid: on("*", () => console.log("written")) } }));`;
  const app = await project(config, { engine: "postgres" });
  await (await app.serve()).kill("SIGTERM");
  expect(await app.run(["trigger"])).toMatchObject({
    code: 2,
    stdout: "",
    stderr: expect.stringContaining("holds a live inbox"),
  });
});

test.each([
  [
    "has two clients",
    "kysely",
    "export const db = new Kysely({});\nexport const replica = new Kysely({});",
    "plain SQL",
  ],
  ["does not export its client", "postgres", "const sql = postgres();", "plain SQL"],
  ["has no transactions", "drizzle-orm", 'import "drizzle-orm/neon-http";\nexport const db = drizzle();', "plain SQL"],
  ["is on MongoDB", "mongoose", "", "NOT in yours"],
])("in a project that %s, the starter uses the inbox's connection and says so", async (_, library, code, note) => {
  const files = { "package.json": JSON.stringify({ dependencies: { [library]: "*" } }), "db.js": code };
  const app = await project(undefined, { files, template: false });
  expect((await app.run(["init"])).stdout).toContain(note);
  expect(readFileSync(join(app.cwd, "stripe-inbox.config.mjs"), "utf8")).toContain("await db.query(");
});

test("where the starter writes to the application's own database, init asks for a development one", async () => {
  const files = {
    "package.json": JSON.stringify({ dependencies: { mysql2: "*" } }),
    "db.js": 'import mysql from "mysql2/promise";\nexport const pool = mysql.createPool(process.env.DATABASE_URL);',
  };
  const app = await project(undefined, { files, template: false });
  expect((await app.run(["init"])).stdout).toMatch(/write through `pool`[^]*development database[^]*inbox trigger/);
});

test("init keeps the files that are there, in any language, and imports the config that it found", async () => {
  const files = {
    "package.json": `\ufeff${JSON.stringify({ dependencies: { next: "*" } })}\r\n`,
    "tsconfig.json": "{}",
    "stripe-inbox.config.js": "// mine",
    "instrumentation.js": "// mine",
  };
  const app = await project(undefined, { files, template: false });
  const read = (name) => readFileSync(join(app.cwd, name), "utf8");
  const { stdout } = await app.run(["init"]);
  expect(stdout.match(/(?<=Kept )\S+/g)).toEqual(["stripe-inbox.config.js", "instrumentation.js"]);
  expect(stdout).toMatch(/instrumentation\.js.*does not use the inbox[^]*inbox\.start\(\)/);
  expect(Object.keys(files).map(read)).toEqual(Object.values(files));
  expect(read("app/api/stripe/route.ts")).toContain('from "../../../stripe-inbox.config.js"');
  expect((await app.run(["init"])).stdout).not.toMatch(/Wrote|route\.ts.*does not use/);
});
