import { Command } from "@commander-js/extra-typings";
import { servicesOf } from "../../lifecycle/internals.js";
import { readText } from "../../util/files.js";
import { jsonOption, modeOption } from "../arguments.js";
import { chooseInbox, loadInboxesOrDefault, using } from "../config.js";
import { usageError } from "../exit.js";
import { print, printJson, printTable } from "../output.js";

export const sqlCommand = new Command("sql")
  .description("run SQL in the embedded database, which psql cannot reach")
  .argument("<statements>", "SQL, or the name of a .sql file")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", '\nExample:\n  stripe-inbox sql "select * from stripe_inbox.runs"')
  .action(async (statements, { json }, command) =>
    using(await loadInboxesOrDefault(command), async (inboxes) => {
      const inbox = chooseInbox(inboxes, command);
      if (!servicesOf(inbox).db.embedded)
        throw usageError("This inbox is on PostgreSQL. Use psql, or your own migrations.");
      const text = /^[^;\n]*\.sql$/i.test(statements) ? readText(statements) : statements;
      const results = [await inbox.pool.query<Record<string, unknown>>(text)].flat();
      const { rows = [], fields = [], command: verb = "" } = results.at(-1) ?? {};
      if (json) return printJson(rows);
      if (fields.length === 0) return print(`${verb} is done.`);
      const cellOf = (value: unknown) =>
        value === null || value instanceof Date || typeof value === "string" ? value : JSON.stringify(value);
      printTable(
        fields.map(({ name }) => name),
        rows.map((row) => fields.map(({ name }) => cellOf(row[name]))),
      );
    }),
  );
