#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, CommanderError } from "@commander-js/extra-typings";
import { textAt } from "../util/json.js";
import { backfillCommand } from "./commands/backfill.js";
import { migrateCommand } from "./commands/migrate.js";
import { recoverCommand } from "./commands/recover.js";
import { sendCommand } from "./commands/send.js";
import { serveCommand } from "./commands/serve.js";
import { triggerCommand } from "./commands/trigger.js";
import { verifyCommand } from "./commands/verify.js";
import { workCommand } from "./commands/work.js";
import { loadEnv } from "./config.js";
import { EXIT, exitCodeOf } from "./exit.js";
import { printError } from "./output.js";

const program = new Command("stripe-inbox")
  .description("Receives Stripe's webhooks, stores them and runs your handlers once.")
  .version(textAt(createRequire(import.meta.url)("../../package.json"), "version") ?? "")
  .option("-c, --config <file>", "the config file (default: stripe-inbox.config.{ts,js,mjs})")
  .configureHelp({ showGlobalOptions: true })
  .exitOverride()
  .addHelpText(
    "after",
    `
Examples:
  stripe-inbox serve                    receive and handle events on port 4242
  stripe-inbox send event.json --fresh  sign a saved event and post it there
  stripe-inbox migrate --sql            print the schema

Settings come from the environment, .env.local and .env: STRIPE_WEBHOOK_SECRET, STRIPE_SECRET_KEY, DATABASE_URL.
Exit codes: 0 success, 1 the work failed or found a problem, 2 wrong usage or settings.`,
  );

for (const command of [
  serveCommand,
  workCommand,
  migrateCommand,
  sendCommand,
  triggerCommand,
  recoverCommand,
  backfillCommand,
  verifyCommand,
]) {
  program.addCommand(command.copyInheritedSettings(program));
}

try {
  loadEnv();
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.ok : EXIT.usage;
  } else {
    printError(error);
    process.exitCode = exitCodeOf(error);
  }
}
// A config file may hold connections of its own open.
process.stdout.write("", () => process.stderr.write("", () => process.exit()));
