import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { databases } from "./databases.js";

const CLI = resolve("node_modules/stripe-inbox/dist/cli/main.js");

const CLIENTS = {
  mysql: [
    "mysql2",
    'import mysql from "mysql2/promise";\nexport const db = mysql.createPool(process.env.DATABASE_URL);',
  ],
  sqlite: [
    "better-sqlite3",
    'import Database from "better-sqlite3";\nexport const db = new Database(process.env.DATABASE_URL);',
  ],
};

for (const [name, [library, client]] of Object.entries(CLIENTS))
  await test(
    `${name}: what init writes books a subscription's life, even if each step is repeated and an older plan comes late`,
    { timeout: 300_000 },
    async (t) => {
      const folder = mkdtempSync(resolve(".init-"));
      const ends = [() => rmSync(folder, { recursive: true })];
      t.after(async () => {
        for (const end of ends.reverse()) await Promise.resolve(end());
      });
      const { address, query } = await databases[name]({ folder, ends });
      const read = (file) => readFileSync(join(folder, file), "utf8");
      const write = (file, text) => writeFileSync(join(folder, file), text);
      const command = (verb) =>
        execFileSync(process.execPath, [CLI, verb], { cwd: folder, env: { DATABASE_URL: address } });
      write("package.json", JSON.stringify({ type: "module", dependencies: { [library]: "*" } }));
      write("db.js", client);

      command("init");
      for (const statement of read("stripe-inbox.sql").split(/;\s*/).filter(Boolean)) await query(statement);
      const older = 'values.map((value) => (value === sequence ? 1 : value === plan ? "old" : value)))';
      const again = (line) => line + (line.includes("stripe_plans") ? line.replace("values)", older) : line);
      write("stripe-inbox.config.js", read("stripe-inbox.config.js").replace(/.*\bdb\.(execute|prepare).*\n/g, again));
      command("trigger");

      const [{ total, returned }] = await query(
        "select sum(total) as total, sum(returned) as returned from stripe_purchases",
      );
      assert.deepEqual([Number(total), Number(returned)], [4500, 1350]);
      assert.deepEqual(await query("select user_id, plan from stripe_plans"), [{ user_id: "user_1", plan: null }]);
    },
  );
