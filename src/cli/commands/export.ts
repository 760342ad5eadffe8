import { writeFileSync } from "node:fs";
import { Command } from "@commander-js/extra-typings";
import { exportSubject } from "../../operate/export.js";
import { plural, printable } from "../../util/text.js";
import { modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { jsonText } from "../output.js";

export const exportCommand = new Command("export")
  .description("write a customer's or a payment's events and objects as one file, to play in a test")
  .argument("<id>", "the id of a customer, a payment, an event or your user, or an email address")
  .option("--out <file>", "where to write it (default: the standard output)")
  .option("--keep-personal-data", "do not replace names, emails and addresses")
  .addOption(modeOption())
  .addHelpText(
    "after",
    "\nExample:\n  stripe-inbox export cs_live_a1B2 --out order.json\n  stripe-inbox trigger order.json",
  )
  .action(async (id, { out, keepPersonalData = false }, command) =>
    withInbox(command, async (services) => {
      const { file, events, objects, gaps } = await exportSubject(services, id, keepPersonalData);
      const text = `${jsonText(file, 2)}\n`;
      if (out) writeFileSync(out, text, { mode: 0o600 });
      else process.stdout.write(text);

      const notes = [
        `Exported ${plural(events, "event")} and ${plural(objects, "object")}. Secrets are masked.`,
        keepPersonalData
          ? "It holds personal data."
          : "Names, emails and addresses are replaced. Read its metadata and descriptions before you share it.",
        ...gaps.map((gap) => `Some objects are only as the inbox stored them, and others may be missing. ${gap}`),
      ];
      process.stderr.write(notes.map((note) => `${printable(note)}\n`).join(""));
    }),
  );
