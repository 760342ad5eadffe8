import { Command } from "@commander-js/extra-typings";
import { servicesOf } from "../../internals.js";
import { migrate, migrationSql } from "../../operate/schema.js";
import { plural } from "../../util/text.js";
import { loadInboxesOrDefault } from "../config.js";
import { print } from "../output.js";

export const migrateCommand = new Command("migrate")
  .description("create or update the schema, which otherwise happens on first use")
  .option("--sql", "print the SQL, and change nothing")
  .addHelpText("after", "\nExamples:\n  stripe-inbox migrate\n  stripe-inbox migrate --sql > stripe-inbox.sql")
  .action(async ({ sql }, command) => {
    const inboxes = await loadInboxesOrDefault(command);
    const databases = inboxes.map((inbox) => servicesOf(inbox).db);
    if (sql) {
      for (const script of new Set(databases.map(migrationSql))) process.stdout.write(`begin;\n${script}\ncommit;\n`);
      return;
    }
    for (const db of databases) {
      const applied = await migrate(db).finally(() => db.disconnect());
      print(
        applied > 0 ? `Applied ${plural(applied, "migration")} to "${db.schema}".` : `"${db.schema}" is up to date.`,
      );
    }
  });
