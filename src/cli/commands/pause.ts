import { Command } from "@commander-js/extra-typings";
import { pause } from "../../operate/pause.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withInboxOrCreate } from "../config.js";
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
      withInboxOrCreate(command, async (services) => {
        await pause(services, handler, paused);
        report(
          json,
          { handler, paused },
          paused ? `${handler} is paused. Attempts under way will finish.` : `${handler} is running again.`,
        );
      }),
    );
}
