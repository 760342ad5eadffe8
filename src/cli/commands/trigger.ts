import { Argument, Command } from "@commander-js/extra-typings";
import { isWorthShowing } from "../../handlers/refreshes.js";
import { overrideOptions, servicesOf } from "../../internals.js";
import { allRuns, endedWell } from "../../operate/lookup.js";
import { dropSchema } from "../../operate/schema.js";
import type { Settings } from "../../settings.js";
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
  .action(async (scenario, _, command) => {
    const stripe = await fakeStripe();
    // A schema of its own, so that a running server never looks for these objects at the real Stripe.
    overrideOptions((settings) =>
      isSurelyTest(settings)
        ? { ...stripe.options, schema: `${settings.schema.slice(0, 55)}_trigger`, worker: false, onAlert: [] }
        : {},
    );
    await using(await loadInboxes(command), async (inboxes) => {
      const inbox = inboxes.find((candidate) => isSurelyTest(servicesOf(candidate).settings));
      if (!inbox)
        throw usageError('trigger makes up payments, so it needs an inbox with a test key or with mode: "test".');
      const { db, settings } = servicesOf(inbox);
      stripe.format = formatFor(settings.handlers);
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
        `${plural(stripe.events.length, "event")}, ${plural(runs.length, "run")}. They are in the schema "${db.schema}" until the next trigger.`,
      );
      if (runs.length === 0)
        print(`No handler takes any of: ${[...new Set(stripe.events.map(({ type }) => type))].join(", ")}.`);
      if (runs.some(({ state }) => !endedWell(state))) process.exitCode = EXIT.failed;
    });
  });

/** With a database and neither a key nor a mode, it could be production. */
function isSurelyTest({ mode, noDatabase }: Settings): boolean {
  return mode === "test" && !noDatabase;
}
