import { Command } from "@commander-js/extra-typings";
import { readStatus } from "../../health/status.js";
import { plural } from "../../util/text.js";
import { relativeTime } from "../../util/time.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { EXIT } from "../exit.js";
import { print, printJson, printTable } from "../output.js";

export const statusCommand = new Command("status")
  .description("show how the inbox is doing, and exit 1 if something is wrong")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox status --json")
  .action(({ json }, command) =>
    withInbox(command, async (services) => {
      const status = await readStatus(services);
      if (!status.ok) process.exitCode = EXIT.failed;
      if (json) return printJson(status);

      const when = (time: Date | null | undefined): string => (time ? relativeTime(time) : "never");
      const quiet = status.recovery?.quietEndedAt;
      const refused = status.refusals.map(({ reason, count }) => `${count} ${reason}`).join(", ");
      print(
        ...status.attention.map(({ level, message }) => `${level.toUpperCase()}: ${message}`),
        ...(status.attention.length === 0 ? ["Nothing needs attention."] : []),
        "",
        `Mode           ${status.mode}`,
        `In 24 hours    ${plural(status.events, "event")}, ${refused ? `refused: ${refused}` : "none refused"}`,
        `Last event     ${when(status.lastEventAt)}`,
        `Worker seen    ${when(status.workerSeenAt)}`,
        `Last recovery  ${when(status.recovery?.endedAt)}${quiet ? `, and ${when(quiet)} in quiet accounts` : ""}`,
        "",
      );
      printTable(
        ["handler", "done", "failed", "running", "waiting", "retrying", "dead"],
        status.handlers.map((one) => [
          one.handler + (one.paused ? " (paused)" : ""),
          one.done,
          one.failed,
          one.running,
          one.waiting,
          one.retrying,
          one.dead,
        ]),
      );
    }),
  );
