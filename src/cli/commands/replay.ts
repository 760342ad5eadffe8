import { Command } from "@commander-js/extra-typings";
import { doReplay, planReplay } from "../../operate/replay.js";
import { plural } from "../../util/text.js";
import { suggest } from "../../util/validate.js";
import { jsonOption, modeOption, parseTime } from "../arguments.js";
import { withInbox } from "../config.js";
import { usageError } from "../exit.js";
import { cellText, report } from "../output.js";

export const replayCommand = new Command("replay")
  .description("run a handler on stored events, after a bad deploy or for a new handler")
  .requiredOption("--handler <name>", "the handler to run")
  .requiredOption("--since <time>", "events received at or after", parseTime)
  .option("--until <time>", "events received before", parseTime)
  .option(
    "--redo <steps...>",
    'do these steps, transactions or once keys ("credits:*") again, with a new idempotency key',
  )
  .option("--unfinished", "only the runs that are dead or waiting")
  .option("--yes", "do it; without this, only the plan is shown")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    "\nExamples:\n  stripe-inbox replay --handler receipts --since 2d\n  stripe-inbox replay --handler receipts --since 2d --redo mail --yes",
  )
  .action(({ handler, since, until = new Date(Date.now() + 60_000), redo = [], unfinished, yes, json }, command) =>
    withInbox(command, async (services) => {
      const replay = { handler, since, until, redo, unfinished };
      const plan = await planReplay(services, replay);
      // A run that has not ended may have failed in a step of that name.
      const [unknown] = plan.unfinished === 0 ? plan.unmatched : [];
      const known = [...Object.keys(plan.finishedSteps), ...Object.keys(plan.onceKeys)];
      if (unknown) throw usageError(`None of these runs has finished a step "${unknown}". ${suggest(unknown, known)}`);

      const queued = yes ? await doReplay(services, replay) : 0;
      report(
        json,
        { ...plan, queued },
        `Replay of ${handler} from ${cellText(since)} to ${cellText(until)}:`,
        `  ${plural(plan.first, "event")} that it has never run for`,
        `  ${plural(plan.again, "run")} again from the top, where code outside steps and transactions repeats`,
        ...Object.entries(plan.finishedSteps).map(
          ([step, count]) => `    "${step}" ${redo.includes(step) ? "is DONE AGAIN" : "stays finished"} in ${count}`,
        ),
        ...Object.entries(plan.onceKeys).map(
          ([keys, { spent, redone }]) =>
            `    "${keys}": ${plural(spent, "once key")} spent, ${redone > 0 ? `and ${redone} DONE AGAIN` : "which will do nothing unless --redo names them"}`,
        ),
        ...plan.unmatched.map(
          (step) => `    "${step}" has not finished, and gets a new idempotency key in ${plan.unfinished}`,
        ),
        ...Object.entries(plan.takenBy).map(
          ([other, count]) =>
            `  ${count} of these went to "${other}". If that is this handler's old name, they are DONE AGAIN`,
        ),
        ...(plan.running > 0 ? [`  ${plural(plan.running, "run")} under way, left alone`] : []),
        yes ? `Queued ${plural(queued, "run")} for a worker.` : "Nothing has changed. Add --yes to do it.",
      );
    }),
  );
