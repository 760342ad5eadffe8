import { Command } from "@commander-js/extra-typings";
import { erase, unfinishedInWords } from "../../operate/erase.js";
import { plural } from "../../util/text.js";
import { jsonOption, modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { usageError } from "../exit.js";
import { report } from "../output.js";

export const eraseCommand = new Command("erase")
  .description("remove all that the inbox holds about a customer")
  .argument("<customer>", "a customer id, your user id or an email address")
  .option("--yes", "do it; without this, only the plan is shown")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExample:\n  stripe-inbox erase cus_123 --yes")
  .action((customer, { yes = false, json }, command) =>
    withInbox(command, async (services) => {
      const { subject, ...erasure } = await erase(services, customer, yes);
      const { customers, guestPurchases, events, runs, copies, unfinished, subscriptions } = erasure;
      if (customers.length + events + runs + copies === 0)
        throw usageError(
          `Nothing is stored for a customer or user "${subject}". ` +
            "erase takes a customer's id, your own user id or an email address.",
        );
      report(
        json,
        { erased: yes, ...erasure },
        `${yes ? "Erased" : "Would erase"} ${plural(events, "event")}, ` +
          `${plural(runs, "run")} and ${plural(copies, "copy", "copies")} of ${customers.join(", ") || subject}.`,
        ...(guestPurchases > 0
          ? [`That includes ${plural(guestPurchases, "purchase")} as a guest, under the same email address.`]
          : []),
        ...(unfinished > 0 ? [`Never handled now: ${unfinishedInWords(unfinished)}.`] : []),
        ...(subscriptions > 0
          ? [`Still running at Stripe: ${plural(subscriptions, "subscription")}, whose changes are now ignored.`]
          : []),
        ...(yes ? [] : ["Nothing has changed. Add --yes to do it."]),
      );
    }),
  );
