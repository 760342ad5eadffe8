import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createInbox } from "../../src/index.js";
import { lifecycleOf, VERSION } from "../../src/lifecycle/internals.js";
import { DEFINITIONS, REVISION } from "../../src/schema/definitions.js";
import { MIGRATIONS } from "../../src/schema/migrations/list.js";
import { testInbox } from "../../src/testing/index.js";
import { digest } from "../../src/util/text.js";
import { importRelease, releaseFolder } from "../support/releases.js";
import { dumpSchema } from "../support/schema-dump.js";

async function migrated() {
  const { db, close } = await testInbox();
  onTestFinished(close);
  return async (text) => (await db.query(text)).rows;
}

test("docs/schema.sql is the schema that the code makes (update it with vitest -u)", async () => {
  const header = `-- Made by test/unit/schema.test.js, for reading. To install it, use \`stripe-inbox migrate\`.
-- Version ${MIGRATIONS.length}. Functions and views: revision ${REVISION}, digest ${digest(DEFINITIONS).slice(0, 8)}.
-- If the digest of a released revision changes, raise REVISION.\n\n`;
  await expect(header + (await dumpSchema(await migrated()))).toMatchFileSnapshot("../../docs/schema.sql");
});

test("every table has a primary key", async () => {
  const sql = await migrated();
  expect(
    await sql(`select relname from pg_class c where relnamespace = 'stripe_inbox'::regnamespace and relkind = 'r'
      and not exists (select from pg_constraint where conrelid = c.oid and contype = 'p')`),
  ).toEqual([]);
});

test("the first migration's tables are those that were released", async () => {
  expect(MIGRATIONS[0].sql).toBe((await importRelease("0.1.0", "store/schema/tables")).tables);
});

test("the second migration's tables are those that were released", async () => {
  const folder = join(releaseFolder("0.2.0"), "dist/shared");
  const code = readdirSync(folder).map((file) => readFileSync(join(folder, file), "utf8"));
  // What follows this comment only drops and replaces functions.
  const end = "\n-- A 0.1.0 process that is still up";
  const [tables] = MIGRATIONS[1].sql.split(end);
  expect(code.some((text) => text.includes(`sql: \`${tables}${end}`))).toBe(true);
});

test("the inside of another release's inbox is refused", async () => {
  expect(VERSION).toBe(JSON.parse(readFileSync("package.json", "utf8")).version);
  for (const version of ["0.1.0", "0.2.0"]) {
    const old = (await importRelease(version)).createInbox();
    expect(() => lifecycleOf(old)).toThrow(expect.objectContaining({ code: "version_mismatch" }));
  }
  expect(() => lifecycleOf({})).toThrow(expect.objectContaining({ code: "not_an_inbox" }));
});

test.each([
  ["stop", [{ timeout: 1 }], 'Did you mean "timeoutMs"?'],
  ["drain", [{ timeoutMs: "5s" }], "expected milliseconds"],
  ["drain", [5000], "expected object"],
  ["sync", ["checkout.session", "cs_1", { acount: "acct_1" }], 'Did you mean "account"?'],
])("%s refuses the options %j", async (method, args, message) => {
  await expect(createInbox()[method](...args)).rejects.toThrow(message);
});
