import { isDeepStrictEqual } from "node:util";
import { Command } from "@commander-js/extra-typings";
import { servicesOf } from "../../lifecycle/internals.js";
import { findScenario } from "../../testing/fake/find-scenario.js";
import { rehearse } from "../../testing/rehearsal/rehearse.js";
import { RehearsalFailed } from "../../testing/rehearsal/report.js";
import { runShell } from "../../testing/shell.js";
import { codeOf } from "../../util/errors.js";
import { describeError, maskSecrets, plural } from "../../util/text.js";
import { USUAL_SCENARIOS, valueOptions, valuesIn } from "../arguments.js";
import { chooseTestInbox, loadInboxes, using } from "../config.js";
import { hasHandlersInVariables } from "../environment.js";
import { EXIT } from "../exit.js";
import { print } from "../output.js";

const FOR_AN_APPLICATION =
  "Insert each message's id under a unique index, in one transaction with your writes, and answer 2xx to a repeat. " +
  "Let --reset empty that table too. If the application needs a user or a price of yours, give --reference or --price.";

export const rehearseCommand = new Command("rehearse")
  .description("play scenarios with duplicates, lost events and crashes, and see that your data ends the same")
  .argument("[scenarios...]", "their names, or files that `export` wrote", USUAL_SCENARIOS)
  .requiredOption("--reset <command>", "empties the application's tables, before each trial")
  .requiredOption("--observe <command>", "prints what the application has stored, without times and serial ids")
  .addHelpText(
    "after",
    `
Your handlers really run, and your application gets made-up payments.

Example:
  stripe-inbox rehearse --reference 42 \\
    --reset 'psql -c "truncate inbox_messages, orders"' --observe 'psql -c "select id, amount from orders"'`,
  )
  .action(async (scenarios, options, command) => {
    const plays = scenarios.map((name) => ({ name, scenario: findScenario(name, valuesIn(options)) }));
    const setup = (): Promise<string> => runShell("--reset", options.reset);
    const observe = async (): Promise<string[]> => (await runShell("--observe", options.observe)).split(/\r?\n/).sort();

    await using(await loadInboxes(command), async (inboxes) => {
      const inbox = chooseTestInbox(inboxes, "rehearse");
      const { handlers, mirror, expand, findUser, givesAccess, database = inbox.pool } = servicesOf(inbox).settings;
      const parts = { handlers, mirror, expand, findUser, givesAccess, database, setup, observe };
      const empty = await setup().then(observe);

      let compared = 0;
      for (const { name, scenario } of plays) {
        try {
          const { trials, observed } = await rehearse({ ...parts, scenario });
          const isEmpty = isDeepStrictEqual(observed, empty);
          if (!isEmpty) compared++;
          print(`${name}: ${plural(trials, "trial")} ended the same${isEmpty ? ", but with nothing stored" : ""}.`);
        } catch (error) {
          if (error instanceof RehearsalFailed) return printFailure(name, error);
          if (codeOf(error) !== "invalid_option") throw error;
          print(`${name}: not played. ${describeError(error)}`);
        }
      }
      if (compared > 0) return;
      print("No scenario changed what --observe prints. Give your own values, such as --reference and --price.");
      process.exitCode = EXIT.usage;
    });
  });

for (const option of valueOptions()) rehearseCommand.addOption(option);

function printFailure(name: string, { schedule, difference, fix }: RehearsalFailed): void {
  print(`${name}: FAILED.`, "", "What happened:", ...schedule.map((line) => `  - ${line}`), "");
  print(
    ...maskSecrets(difference).split("\n"),
    "",
    `Likely fix: ${hasHandlersInVariables() ? FOR_AN_APPLICATION : fix}`,
  );
  process.exitCode = EXIT.failed;
}
