#!/usr/bin/env node
import { Command, CommanderError } from "@commander-js/extra-typings";
import { VERSION } from "../lifecycle/internals.js";
import { adoptCommand } from "./commands/adopt.js";
import { auditCommand } from "./commands/audit.js";
import { backfillCommand } from "./commands/backfill.js";
import { dashboardCommand } from "./commands/dashboard.js";
import { dismissCommand } from "./commands/dismiss.js";
import { doctorCommand } from "./commands/doctor.js";
import { endpointCommand } from "./commands/endpoint.js";
import { eraseCommand } from "./commands/erase.js";
import { eventsCommand } from "./commands/events.js";
import { exportCommand } from "./commands/export.js";
import { initCommand } from "./commands/init.js";
import { migrateCommand } from "./commands/migrate.js";
import { pauseCommand, resumeCommand } from "./commands/pause.js";
import { pruneCommand } from "./commands/prune.js";
import { reconcileCommand } from "./commands/reconcile.js";
import { recoverCommand } from "./commands/recover.js";
import { rehearseCommand } from "./commands/rehearse.js";
import { replayCommand } from "./commands/replay.js";
import { retryCommand } from "./commands/retry.js";
import { sendCommand } from "./commands/send.js";
import { serveCommand } from "./commands/serve.js";
import { showCommand } from "./commands/show.js";
import { sqlCommand } from "./commands/sql.js";
import { statusCommand } from "./commands/status.js";
import { triggerCommand } from "./commands/trigger.js";
import { verifyCommand } from "./commands/verify.js";
import { workCommand } from "./commands/work.js";
import { loadEnv } from "./environment.js";
import { EXIT, exitCodeOf } from "./exit.js";
import { printError } from "./output.js";

const program = new Command("stripe-inbox")
  .description("Receives Stripe's webhooks, stores them and runs your handlers once.")
  .version(VERSION)
  .option("-c, --config <file>", "the config file (default: stripe-inbox.config.{ts,js,mjs}, here or in src/)")
  .configureHelp({ showGlobalOptions: true })
  .helpCommand(false)
  .exitOverride()
  .addHelpText(
    "before",
    `New here? Run \`stripe-inbox init\`, and do what it says.

Is something wrong? \`stripe-inbox status\` says what.
  A payment never reached its handler        reconcile --repair
  A handler failed, and the cause is fixed   retry --dead
  It can never succeed, or you did it        dismiss <id> --reason <text>
  A customer asks what became of an order    show <email>
`,
  )
  .addHelpText(
    "after",
    `
Each command has its own --help.
Settings come from the environment, .env.local and .env: STRIPE_WEBHOOK_SECRET, STRIPE_SECRET_KEY, DATABASE_URL.
With STRIPE_INBOX_DELIVER_TO, it serves an application in any language, and needs no config file.
A time is a span back from now (90m, 12h, 3d), an ISO date or time (UTC unless it has an offset), or Unix seconds.
Exit codes: 0 success, 1 the work failed or found a problem, 2 wrong usage or settings.`,
  );

const groups = {
  "Repairing:": [reconcileCommand, retryCommand, dismissCommand],
  "Looking:": [statusCommand, showCommand, eventsCommand, dashboardCommand, doctorCommand],
  "Setting up and running:": [initCommand, endpointCommand, serveCommand, workCommand, migrateCommand, adoptCommand],
  "Trying:": [triggerCommand, sqlCommand, sendCommand, rehearseCommand, auditCommand, exportCommand],
  "Seldom needed:": [
    replayCommand,
    pauseCommand,
    resumeCommand,
    recoverCommand,
    backfillCommand,
    verifyCommand,
    pruneCommand,
    eraseCommand,
  ],
};
for (const [heading, commands] of Object.entries(groups)) {
  for (const command of commands) program.addCommand(command.copyInheritedSettings(program).helpGroup(heading));
}
// Whoever reads the output, such as `head`, may stop early.
process.stdout.on("error", () => process.exit());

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
