import { Command } from "@commander-js/extra-typings";
import { retryRuns } from "../../operate/retry.sql.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { EXIT, usageError } from "../exit.js";
import { report } from "../output.js";

export const retryCommand = new Command("retry")
  .description("try failed runs again now; their finished steps are not repeated")
  .argument("[id]", "the id of an event, a payment or a run")
  .option("--dead", "all dead runs; one that asks whether to do its work takes this as a yes")
  .option("--handler <name>", "only this handler's")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox retry evt_123\n  stripe-inbox retry --dead --handler orders")
  .action((eventId, { dead, handler, json }, command) => {
    if (!eventId && !dead) throw usageError("Name an event, a payment or a run, or pass --dead.");
    return withInbox(command, async (services) => {
      const retried = await retryRuns(services.db, { eventId, handler, deadOnly: dead });
      if (retried === 0 && eventId) process.exitCode = EXIT.failed;
      report(
        json,
        { retried },
        retried > 0
          ? `A worker will try ${plural(retried, "run")} again.`
          : "No such run has failed. To run a finished one again, use replay.",
      );
    });
  });
