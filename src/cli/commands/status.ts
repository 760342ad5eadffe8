import { Command } from "@commander-js/extra-typings";
import { readStatus } from "../../health/status.js";
import { plural } from "../../util/text.js";
import { relativeTime } from "../../util/time.js";
import { jsonOption, modeOption } from "../arguments.js";
import { EXIT } from "../exit.js";
import { triggeredOption, withInboxToLookAt } from "../looking.js";
import { print, printJson, printTable } from "../output.js";

const isBuiltIn = (handler: string): boolean => handler.startsWith("stripe-inbox:");

export const statusCommand = new Command("status")
  .description("show how the inbox is doing, and exit 1 if something is wrong")
  .addOption(triggeredOption())
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox status --json")
  .action(({ json }, command) =>
    withInboxToLookAt(command, async (services) => {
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
      // The inbox's own handlers are of interest only when they are stuck.
      const handlers = status.handlers.filter(
        (one) => !isBuiltIn(one.handler) || one.paused || one.retrying + one.dead > 0,
      );
      printTable(
        ["handler", "done", "failed", "running", "waiting", "retrying", "dead"],
        handlers.map((one) => [
          one.handler + (isBuiltIn(one.handler) ? " (built in)" : "") + (one.paused ? " (paused)" : ""),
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
