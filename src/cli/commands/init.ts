import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { listenLines } from "../../operate/needed-events.js";
import { CONFIG_FILES } from "../config.js";
import { readProject } from "../init/project.js";
import { starterFor } from "../init/starters.js";
import { print } from "../output.js";

export const initCommand = new Command("init")
  .description("write a config file, and the routes for your framework; it overwrites nothing")
  .addHelpText("after", "\nExample:\n  stripe-inbox init")
  .action(() => {
    const existing = CONFIG_FILES.find(existsSync);
    const { files, todo, webhookUrl, dashboardUrl } = starterFor(readProject(), existing);
    for (const [path, text] of Object.entries(files)) writeNew(path, text);

    const [first, ...rest] = todo;
    print(
      "",
      "1. Put these in .env:",
      "     STRIPE_WEBHOOK_SECRET=whsec_...       from `stripe listen`; to try it without Stripe, any text",
      "     STRIPE_INBOX_DASHBOARD_PASSWORD=...   one of your choice",
      `2. ${first}`,
      ...rest.map((line) => `   ${line}`),
      "3. Send it an event, in either way:",
      `     npx stripe-inbox send invoice.payment_failed --to ${webhookUrl}`,
      existing
        ? "     npx stripe-inbox endpoint             prints the `stripe listen` line for your handlers"
        : `     ${listenLines({ snapshot: ["invoice.payment_failed"], thin: [] }, webhookUrl).join()}`,
      `4. Find the event at ${dashboardUrl} (any user name)`,
      "",
      "A payment handler asks Stripe, which does not know a made-up event. To try one, run:",
      "     npx stripe-inbox trigger subscription-lifecycle",
    );
  });

/** A file in another language counts as the same file: a framework would refuse to have both. */
function writeNew(path: string, text: string): void {
  const existing = ["ts", "tsx", "js", "jsx", "mjs"]
    .map((extension) => path.replace(/\w+$/, extension))
    .find(existsSync);
  if (existing) return print(`Kept ${existing} as it is.`);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { flag: "wx" });
  print(`Wrote ${path}`);
}
