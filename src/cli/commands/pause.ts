import { Command } from "@commander-js/extra-typings";
import { setPaused } from "../../store/repairs.js";
import { handlerLoads } from "../../store/reports/health.js";
import { suggest } from "../../util/validate.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withCore } from "../config.js";
import { usageError } from "../exit.js";
import { report } from "../output.js";

export const pauseCommand = switchCommand("pause", "stop starting a handler's runs, in every process; they queue up");
export const resumeCommand = switchCommand("resume", "start a paused handler's runs again");

function switchCommand(name: "pause" | "resume", description: string) {
  const paused = name === "pause";
  return new Command(name)
    .description(description)
    .argument("<handler>")
    .addOption(modeOption())
    .addOption(jsonOption())
    .addHelpText("after", `\nExample:\n  stripe-inbox ${name} orders`)
    .action((handler, { json }, command) =>
      withCore(command, async (core) => {
        // A handler can be paused before its first deploy.
        if (core.registry.handlers.has(handler)) await core.ready();
        if (!(await setPaused(core.db, handler, paused))) {
          throw usageError(
            `There is no handler "${handler}". ${suggest(
              handler,
              (await handlerLoads(core.db)).map((known) => known.handler),
            )}`,
          );
        }
        report(
          json,
          { handler, paused },
          paused ? `${handler} is paused. Attempts under way will finish.` : `${handler} is running again.`,
        );
      }),
    );
}
