import { Command } from "@commander-js/extra-typings";
import { dismiss } from "../../operate/dismiss.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { EXIT } from "../exit.js";
import { report } from "../output.js";

export const dismissCommand = new Command("dismiss")
  .description("put on record that a dead run or a missing payment needs nothing more")
  .argument("<id>", "the id of an event, a payment or a run")
  .requiredOption("--reason <text>", "why; `reconcile` and the dashboard show it")
  .option("--handler <name>", "only this handler's")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", '\nExample:\n  stripe-inbox dismiss cs_live_a1B2 --reason "Sold out, and refunded by hand"')
  .action((id, { reason, handler, json }, command) =>
    withInbox(command, async (services) => {
      const dismissed = await dismiss(services, { id, handler, reason });
      if (dismissed === 0) process.exitCode = EXIT.failed;
      const nothing =
        `Nothing of ${id} is dead, waits for its user, or is known to be missing. ` +
        "The dashboard's Payments page has the ids: a subscription's payment goes by its invoice.";
      report(
        json,
        { dismissed },
        dismissed > 0 ? `Dismissed ${plural(dismissed, "run")}. Refunds that waited for them go on.` : nothing,
      );
    }),
  );
