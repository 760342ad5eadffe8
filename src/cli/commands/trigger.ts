import { Argument, Command } from "@commander-js/extra-typings";
import type { Core } from "../../core.js";
import { isWorthShowing } from "../../handlers/refreshes.js";
import { coreOf, reconfigure } from "../../inbox.js";
import { dropSchema } from "../../store/migrate.js";
import { allRuns } from "../../store/reports/runs.js";
import { endedWell } from "../../store/runs.js";
import { fakeStripe } from "../../testing/fake/fake-stripe.js";
import { findScenario, SCENARIOS } from "../../testing/fake/scenarios.js";
import { formatFor } from "../../testing/harness.js";
import { plural } from "../../util/text.js";
import { loadInboxes, using } from "../config.js";
import { EXIT, usageError } from "../exit.js";
import { print, printTable } from "../output.js";

export const triggerCommand = new Command("trigger")
  .description("play a scenario against your handlers, offline, with a fake Stripe")
  .addArgument(new Argument("<scenario>").choices(Object.keys(SCENARIOS)))
  .addHelpText(
    "after",
    "\nYour handlers really run, and write to your test inbox's database.\n\nExample:\n  stripe-inbox trigger checkout-card",
  )
  .action(async (scenario, _, command) =>
    using(await loadInboxes(command), async (inboxes) => {
      const inbox = inboxes.find((candidate) => isSurelyTest(coreOf(candidate)));
      if (!inbox)
        throw usageError('trigger makes up payments, so it needs an inbox with a test key or with mode: "test".');
      const { settings } = coreOf(inbox);
      const stripe = await fakeStripe({ format: formatFor(settings.handlers) });

      // A schema of its own, so that a running server never looks for these objects at the real Stripe.
      const schema = `${settings.schema.slice(0, 55)}_trigger`;
      reconfigure(inbox, { ...stripe.options, schema, worker: false, onAlert: [] });
      const { db } = coreOf(inbox);
      await dropSchema(db);
      stripe.endpoint = inbox;
      stripe.afterDelivery = () => inbox.drain();
      await stripe.play(findScenario(scenario)).finally(() => stripe.close());

      const runs = (await allRuns(db)).filter(isWorthShowing);
      if (runs.length > 0) {
        printTable(
          ["handler", "event", "object", "state", "error"],
          runs.map((run) => [run.handler, run.eventType, run.objectId, run.state, run.error]),
        );
      }
      print(
        `${plural(stripe.events.length, "event")}, ${plural(runs.length, "run")}. They are in the schema "${schema}" until the next trigger.`,
      );
      if (runs.length === 0)
        print(`No handler takes any of: ${[...new Set(stripe.events.map(({ type }) => type))].join(", ")}.`);
      if (runs.some(({ state }) => !endedWell(state))) process.exitCode = EXIT.failed;
    }),
  );

/** With a database and neither a key nor a mode, it could be production. */
function isSurelyTest({ db, settings, options }: Core): boolean {
  return !db.livemode && (db.embedded || settings.apiKey !== undefined || options.mode === "test");
}
