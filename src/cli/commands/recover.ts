import { Command } from "@commander-js/extra-typings";
import { plural } from "../../util/text.js";
import { recover } from "../../walks/recovery.js";
import { modeOption, parseTime } from "../arguments.js";
import { withInboxOrCreate } from "../config.js";
import { print } from "../output.js";

export const recoverCommand = new Command("recover")
  .description("store the events that Stripe has and the inbox lacks")
  .option("--since <time>", "go back this far, even to before the handlers were first seen", parseTime)
  .addOption(modeOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox recover\n  stripe-inbox recover --since 3d")
  .action(({ since }, command) =>
    withInboxOrCreate(command, async (services) => {
      const recovered = await recover(services, since);
      print(
        recovered > 0
          ? `Recovered ${plural(recovered, "event")}. A worker will run their handlers.`
          : "No event is missing.",
      );
    }),
  );
