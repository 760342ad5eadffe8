import { Command } from "@commander-js/extra-typings";
import { findSubject } from "../../store/reports/subject.js";
import { eraseTraces, findTraces } from "../../store/retention.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withCore } from "../config.js";
import { usageError } from "../exit.js";
import { report } from "../output.js";

export const eraseCommand = new Command("erase")
  .description("remove all that the inbox holds about a customer")
  .argument("<customer>", "a customer id, or an email address")
  .option("--yes", "do it; without this, only the plan is shown")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox erase cus_123 --yes")
  .action((customer, { yes = false, json }, command) =>
    withCore(command, async ({ db }) => {
      const subject = await findSubject(db, customer);
      const traces = (subject.email || subject.customerIds.length > 0) && (await findTraces(db, subject));
      if (!traces) throw usageError("erase takes a customer id, which starts with cus_, or an email address.");
      if (yes) await eraseTraces(db, traces);

      const { events, runs, copies, unfinished, subscriptions } = traces;
      report(
        json,
        {
          erased: yes,
          customers: subject.customerIds,
          events: events.length,
          runs: runs.length,
          copies,
          unfinished,
          subscriptions,
        },
        `${yes ? "Erased" : "Would erase"} ${plural(events.length, "event")}, ${plural(runs.length, "run")} and ${plural(copies, "copy", "copies")} of ${subject.customerIds.join(", ") || subject.text}.`,
        ...(unfinished > 0 ? [`Of those runs, ${unfinished} had not finished, and never will.`] : []),
        ...(subscriptions > 0
          ? [`Still running at Stripe: ${plural(subscriptions, "subscription")}, which onChange will hear no more of.`]
          : []),
        ...(yes ? [] : ["Nothing has changed. Add --yes to do it."]),
      );
    }),
  );
