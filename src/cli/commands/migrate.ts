import { Command } from "@commander-js/extra-typings";
import { servicesOf } from "../../lifecycle/internals.js";
import { migrate, migrationSql } from "../../schema/migrate.sql.js";
import { loadInboxesOrDefault, using } from "../config.js";
import { print } from "../output.js";

export const migrateCommand = new Command("migrate")
  .description("create or update the schema, which otherwise happens on first use")
  .option("--sql", "print the SQL, and change nothing")
  .addHelpText("after", "\nExamples:\n  stripe-inbox migrate\n  stripe-inbox migrate --sql > stripe-inbox.sql")
  .action(async ({ sql }, command) => {
    const inboxes = await loadInboxesOrDefault(command);
    if (sql) {
      for (const script of new Set(inboxes.map((inbox) => migrationSql(servicesOf(inbox).db))))
        process.stdout.write(script);
      return;
    }
    await using(inboxes, async () => {
      for (const { db } of inboxes.map(servicesOf)) {
        await db.open();
        const { status } = await migrate(db);
        const change = status === "missing" ? "created" : "upgraded";
        print(`"${db.schema}" ${status === "current" ? "is up to date" : `has been ${change}`}.`);
      }
    });
  });
