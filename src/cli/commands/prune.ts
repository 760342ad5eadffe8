import { Command } from "@commander-js/extra-typings";
import { plural } from "../../util/text.js";
import { prune, retentionCutoff } from "../../walks/prune.js";
import { jsonOption, modeOption, parseTime } from "../arguments.js";
import { withInbox } from "../config.js";
import { cellText, report } from "../output.js";

export const pruneCommand = new Command("prune")
  .description("delete old events whose runs are done or skipped, as the worker does by itself")
  .option("--before <time>", "default: retentionDays ago", parseTime)
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox prune\n  stripe-inbox prune --before 30d")
  .action(({ before, json }, command) =>
    withInbox(command, async ({ db, settings }) => {
      const cutoff = before ?? retentionCutoff(settings.retentionDays);
      const pruned = await prune(db, cutoff);
      report(json, { pruned, before: cutoff }, `Pruned ${plural(pruned, "event")} from before ${cellText(cutoff)}.`);
    }),
  );
