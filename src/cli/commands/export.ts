import { open } from "node:fs/promises";
import { Command } from "@commander-js/extra-typings";
import { EXPORT_FORMAT, exportSubject, type Exported } from "../../operate/export.js";
import { MAX_FILE_MB } from "../../util/files.js";
import { MAX_DEPTH } from "../../util/json.js";
import { Spool } from "../../util/spool.js";
import { plural, printable } from "../../util/text.js";
import { modeOption } from "../arguments.js";
import { withInbox } from "../config.js";
import { jsonArray, write } from "../output.js";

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
      const spool = new Spool();
      const { events, objects, gaps, tooDeep, bytes } = await exportSubject(services, spool, id, keepPersonalData)
        .then(async (exported) => ({ ...exported, bytes: await save(textOf(exported), out) }))
        .finally(() => spool.close());

      const notes = [
        `Exported ${plural(events.length, "event")} and ${plural(objects.length, "object")}. Secrets are masked.`,
        keepPersonalData
          ? "It holds personal data."
          : "Names, emails and addresses are replaced. Read its metadata and descriptions before you share it.",
        ...gaps.map((gap) => `Some objects are only as the inbox stored them, and others may be missing. ${gap}`),
        ...tooDeep.map((event) => `${event} is left out: it is nested deeper than ${MAX_DEPTH} levels.`),
        ...(bytes > MAX_FILE_MB * 2 ** 20
          ? [`It is larger than the ${MAX_FILE_MB} MB that can be played. To play it, export one payment.`]
          : []),
      ];
      process.stderr.write(notes.map((note) => `${printable(note)}\n`).join(""));
    }),
  );

async function* textOf({ events, objects }: Exported): AsyncGenerator<string> {
  function* valuesOf(reads: (() => unknown)[]): Generator<unknown> {
    for (const read of reads) yield read();
  }
  yield `{\n  "stripe_inbox_export": ${EXPORT_FORMAT},\n  "events": `;
  yield* jsonArray(valuesOf(events), 1);
  yield `,\n  "objects": `;
  yield* jsonArray(valuesOf(objects), 1);
  yield "\n}\n";
}

/** Resolves to how many bytes it has written. */
async function save(texts: AsyncIterable<string>, path: string | undefined): Promise<number> {
  const file = path ? await open(path, "w", 0o600) : undefined;
  let bytes = 0;
  try {
    for await (const text of texts) {
      bytes += Buffer.byteLength(text);
      await (file ? file.writeFile(text) : write(text));
    }
    return bytes;
  } finally {
    await file?.close();
  }
}
