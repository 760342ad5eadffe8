// Prints what `stripe-inbox audit` finds in the campaign's recipe. docs/audit.md quotes it.
import { join } from "node:path";
import { COMMAND, main, node, postgres, scratch, server, WEBHOOK_PATH } from "../support/stage.js";
import { createTables } from "./shop.js";
import { recipe } from "./subjects.js";

await main(async () => {
  const database = await postgres();
  await database.sql(createTables);
  await recipe.prepare(database);
  const { port } = await server(recipe.args, {
    DATABASE_URL: database.url,
    JOURNAL: join(scratch, "journal"),
    SHOP: JSON.stringify({ timeoutMs: 5000, version: 0 }),
  });
  const psql = (sql) => `psql ${database.url} -Atc "${sql}"`;
  const flags = Object.entries({
    "--reset": psql("truncate seen, orders, credits"),
    "--observe": psql("select 'order ' || payment from orders union all select 'credits ' || invoice from credits"),
    "--break": psql("alter table seen rename to away"),
    "--mend": psql("alter table away rename to seen"),
  }).flat();
  const { code, output } = await node([COMMAND, "audit", `http://127.0.0.1:${port}${WEBHOOK_PATH}`, ...flags]).exited;
  console.log(output);
  return code === 1;
});
