import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { Command } from "@commander-js/extra-typings";
import { listenLines } from "../../operate/needed-events.js";
import { readText } from "../../util/files.js";
import { CONFIG_FILES } from "../config.js";
import { findDatabase } from "../init/database.js";
import { readProject } from "../init/project.js";
import { starterFor } from "../init/starters.js";
import { print } from "../output.js";

export const initCommand = new Command("init")
  .description("write three handlers and the routes, for your framework and database; it overwrites nothing")
  .addHelpText("after", "\nExample:\n  stripe-inbox init")
  .action(() => {
    const existing = CONFIG_FILES.find(existsSync);
    const project = readProject();
    const database = findDatabase(project);
    const { files, todo, createTables, webhookUrl, dashboardUrl } = starterFor(project, database, existing);
    for (const [path, text] of Object.entries(files)) writeNew(path, text);

    const trigger =
      database.isEmbedded && !database.client
        ? ["Play a subscription's life: npx stripe-inbox trigger"]
        : [
            "In .env, name a development database, and set STRIPE_INBOX_MODE=test or a test key.",
            "Then play a subscription's life: npx stripe-inbox trigger",
          ];
    if (!existing)
      print(
        "",
        "The three handlers only record payments, money back and plans. Add what a buyer gets.",
        ...database.notes,
      );
    print("", "Try it with no Stripe account:", ...numbered(existing ? [trigger] : [createTables, trigger]));
    print(
      "",
      "Then connect a Stripe sandbox:",
      ...numbered([
        [
          "Put these in .env:",
          "  STRIPE_SECRET_KEY=sk_test_...",
          "  STRIPE_WEBHOOK_SECRET=whsec_...       from `stripe listen --print-secret`",
          "  STRIPE_INBOX_DASHBOARD_PASSWORD=...   one of your choice",
        ],
        todo,
        listenLines({ snapshot: [], thin: [] }, webhookUrl).map((line) => `Forward Stripe's events: ${line}`),
        [
          "Pay in a Checkout that has your user's id as its client_reference_id.",
          `Find the payment at ${dashboardUrl} (any user name)`,
        ],
      ]),
    );
  });

function numbered(steps: string[][]): string[] {
  return steps.flatMap((lines, index) => lines.map((line, nth) => `${nth === 0 ? `${index + 1}.` : "  "} ${line}`));
}

/** A file in another language counts as the same file: a framework would refuse to have both. */
function writeNew(path: string, text: string): void {
  const existing = ["ts", "tsx", "js", "jsx", "mjs"]
    .map((extension) => path.replace(/(?<=\.)(ts|m?js)$/, extension))
    .find(existsSync);
  if (existing && text.includes("stripe-inbox.config") && !readText(existing).includes("stripe-inbox")) {
    const lines = text.split("\n").map((line) => line && `  ${line}`);
    return print(`Kept ${existing} as it is. It does not use the inbox, so work this into it:`, ...lines);
  }
  if (existing) return print(`Kept ${existing} as it is.`);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { flag: "wx" });
  print(`Wrote ${path}`);
}
