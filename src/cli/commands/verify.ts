import { Command } from "@commander-js/extra-typings";
import { lookAgain, repair, verify, type Drift } from "../../copy/verify.js";
import type { Core } from "../../core.js";
import { REFRESH } from "../../handlers/refreshes.js";
import { plural } from "../../util/text.js";
import { chooseKinds, jsonOption, modeOption } from "../arguments.js";
import { withCore } from "../config.js";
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
    withCore(command, async (core) => {
      await core.ready();
      let checked = 0;
      let drift: Drift[] = [];
      for (const kind of chooseKinds(core, named)) {
        const result = await verify(core, kind, options.account ?? null);
        checked += result.checked;
        drift = drift.concat(result.drift);
      }
      const repaired = options.repair ? await repairAll(core, drift) : 0;
      if (repaired < drift.length) process.exitCode = EXIT.failed;

      if (options.json) return printJson({ checked, drift, repaired });
      if (drift.length > 0)
        printTable(
          ["kind", "id", "problem"],
          drift.map(({ kind, id, problem }) => [kind, id, problem]),
        );
      const next = options.repair ? ` Repaired ${repaired}.` : drift.length > 0 ? " Add --repair to refresh them." : "";
      print(`Checked ${plural(checked, "object")}: ${drift.length} differ from Stripe.${next}`);
    }),
  );

/** Resolves to how many now agree with Stripe. */
async function repairAll(core: Core, drift: Drift[]): Promise<number> {
  for (const item of drift) await repair(core, item);
  await core.workers.focused({ handlers: [REFRESH] }, (worker) => worker.drain(60_000 + 200 * drift.length));
  let repaired = 0;
  for (const item of drift) if (!(await lookAgain(core, item, false))) repaired++;
  return repaired;
}
