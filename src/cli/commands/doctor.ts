import { Command } from "@commander-js/extra-typings";
import { servicesOf } from "../../lifecycle/internals.js";
import { jsonOption, modeOption } from "../arguments.js";
import { chooseInbox, loadInboxesOrDefault, using } from "../config.js";
import { linesOfFindings } from "../doctor/finding.js";
import { checkDatabase, checkSettings } from "../doctor/local.js";
import { checkStripe } from "../doctor/stripe.js";
import { EXIT } from "../exit.js";
import { report } from "../output.js";

export const doctorCommand = new Command("doctor")
  .description("check the settings, the database and the endpoint at Stripe, and exit 1 on a problem")
  .option("--url <part>", "a part of this inbox's URL, where the account has other endpoints too")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox doctor\n  stripe-inbox doctor --url shop.example.com")
  .action(async ({ url, json }, command) =>
    using(await loadInboxesOrDefault(command), async (inboxes) => {
      const services = servicesOf(chooseInbox(inboxes, command));
      const findings = [
        ...(await checkDatabase(services)),
        ...checkSettings(services),
        ...(await checkStripe(services, url)),
      ];
      if (findings.some(({ level }) => level === "problem")) process.exitCode = EXIT.failed;
      report(json, findings, ...linesOfFindings(findings));
    }),
  );
