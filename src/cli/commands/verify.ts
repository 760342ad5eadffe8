import { Command } from "@commander-js/extra-typings";
import { verify, type Drift } from "../../copy/verify.js";
import { repairAll } from "../../operate/copy.js";
import { plural } from "../../util/text.js";
import { chooseKinds, jsonOption, modeOption } from "../arguments.js";
import { assertSameUsers, withInboxOrCreate } from "../config.js";
import { EXIT } from "../exit.js";
import { print, printJson, printTable } from "../output.js";

export const verifyCommand = new Command("verify")
  .description("compare the copy with Stripe, and exit 1 if they differ")
  .argument("[kinds...]", "default: every kind that the inbox keeps a copy of")
  .option("--repair", "refresh what differs")
  .option("--account <id>", "a connected account")
  .addOption(modeOption())
  .addOption(jsonOption())
  .addHelpText("after", "\nExamples:\n  stripe-inbox verify\n  stripe-inbox verify subscription --repair")
  .action((named, options, command) =>
    withInboxOrCreate(command, async (services, { worker }) => {
      if (options.repair) await assertSameUsers(command, services);
      let checked = 0;
      let drift: Drift[] = [];
      for (const kind of chooseKinds(services, named)) {
        const result = await verify(services, kind, options.account ?? null);
        checked += result.checked;
        drift = drift.concat(result.drift);
      }
      const repaired = options.repair ? await repairAll(services, worker, drift) : 0;
      if (repaired < drift.length) process.exitCode = EXIT.failed;

      if (options.json) return printJson({ checked, drift, repaired });
      const rows = drift.map(({ kind, id, problem }) => [kind, id, problem]);
      if (rows.length > 0) printTable(["kind", "id", "problem"], rows);
      const hint = drift.length > 0 ? " Add --repair to refresh them." : "";
      const next = options.repair ? ` Repaired ${repaired}.` : hint;
      print(`Checked ${plural(checked, "object")}: ${drift.length} differ from Stripe.${next}`);
    }),
  );
