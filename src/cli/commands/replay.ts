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
  .option("--dismissed", "also the runs that were dismissed")
  .option("--not-renamed", "also what went to a handler that this code lacks, which is not this one's old name")
  .option("--yes", "do it; without this, only the plan is shown")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText(
    "after",
    "\nExamples:\n  stripe-inbox replay --handler receipts --since 2d\n" +
      "  stripe-inbox replay --handler receipts --since 2d --redo mail --yes",
  )
  .action(({ until = new Date(Date.now() + 60_000), redo = [], notRenamed, yes, json, ...which }, command) =>
    withInbox(command, async (services) => {
      const { handler, since, unfinished, dismissed } = which;
      const replay = { handler, since, until, redo, unfinished, dismissed };
      const plan = await planReplay(services, replay);
      // A run that has not ended may have failed in a step of that name.
      const [unknown] = plan.unfinished === 0 ? plan.unmatched : [];
      const known = [...Object.keys(plan.finishedSteps), ...Object.keys(plan.onceKeys)];
      if (unknown) throw usageError(`None of these runs has finished a step "${unknown}". ${suggest(unknown, known)}`);

      const [other, count] = Object.entries(plan.takenBy)[0] ?? [];
      if (yes && other && !notRenamed)
        throw usageError(
          `${count} of these went to "${other}". ` +
            "If that was this handler in older code, they would be done twice: choose a later --since. " +
            "If it was not, add --not-renamed.",
        );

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
            `    "${keys}": ${plural(spent, "once key")} spent, ` +
            `${redone > 0 ? `and ${redone} DONE AGAIN` : "which will do nothing unless --redo names them"}`,
        ),
        ...plan.unmatched.map(
          (step) => `    "${step}" has not finished, and gets a new idempotency key in ${plan.unfinished}`,
        ),
        ...Object.entries(plan.takenBy).map(
          ([name, taken]) =>
            `  ${taken} of these went to "${name}". If that is not this handler's old name, add --not-renamed`,
        ),
        ...(plan.running > 0 ? [`  ${plural(plan.running, "run")} under way, left alone`] : []),
        ...(plan.dismissed > 0
          ? [`  ${plural(plan.dismissed, "run")} dismissed, left alone unless you add --dismissed`]
          : []),
        yes ? `Queued ${plural(queued, "run")} for a worker.` : "Nothing has changed. Add --yes to do it.",
      );
    }),
  );
