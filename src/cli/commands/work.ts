import { Command } from "@commander-js/extra-typings";
import { lifecycleOf, servicesOf } from "../../lifecycle/internals.js";
import { assertCanRun } from "../../routing/handler.js";
import { loadInboxes, using } from "../config.js";
import { stopSignal } from "../exit.js";
import { print } from "../output.js";

export const workCommand = new Command("work")
  .description("run the handlers, and receive nothing")
  .addHelpText(
    "after",
    "\nIt works even where the config says worker: false. Only deliver and forward need a secret.\n\nExample:\n" +
      "  stripe-inbox work",
  )
  .action(async (_, command) => {
    await using(await loadInboxes(command, () => ({ worker: true, serverless: false })), async (inboxes) => {
      for (const inbox of inboxes) assertCanRun(servicesOf(inbox).settings);
      const stopped = stopSignal();
      for (const inbox of inboxes) {
        await lifecycleOf(inbox).start();
        const { mode, handlers } = servicesOf(inbox).settings;
        print(`Working on ${mode} runs of: ${Object.keys(handlers).join(", ") || "no handlers"}.`);
      }
      await stopped;
    });
  });
