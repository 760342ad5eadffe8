import { Command } from "@commander-js/extra-typings";
import { servicesOf, type Overrides } from "../../lifecycle/internals.js";
import { allRuns, type RunSummary } from "../../operate/runs.sql.js";
import { backdate } from "../../operate/test-database.js";
import { endedWell } from "../../queue/run.js";
import { isWorthShowing } from "../../routing/worth-showing.js";
import { dropSchema } from "../../schema/migrate.sql.js";
import { fakeStripe } from "../../testing/fake/fake-stripe.js";
import { findScenario } from "../../testing/fake/find-scenario.js";
import { SCENARIOS } from "../../testing/fake/scenarios.js";
import { formatFor } from "../../testing/harness.js";
import { plural } from "../../util/text.js";
import { valueOptions, valuesIn } from "../arguments.js";
import { chooseTestInbox, isSurelyTest, loadInboxes, using } from "../config.js";
import { EXIT } from "../exit.js";
import { print, printTable } from "../output.js";

export const triggerCommand = new Command("trigger")
  .description("play a scenario against your handlers, offline, with a fake Stripe")
  .argument("<scenario>", `a file that \`export\` wrote, or one of: ${Object.keys(SCENARIOS).join(", ")}`)
  .addHelpText(
    "after",
    "\nYour handlers really run, and write to your test inbox's database.\n\nExamples:\n" +
      "  stripe-inbox trigger checkout-card --price price_123 --reference user_42\n  stripe-inbox trigger order.json",
  )
  .action(async (scenario, options, command) => {
    const play = findScenario(scenario, valuesIn(options));
    const stripe = await fakeStripe({ readsPerSecond: Infinity });
    // A schema of its own, so that a running server never looks for these objects at the real Stripe.
    const onTheFake: Overrides = (settings) =>
      isSurelyTest(settings)
        ? {
            ...stripe.options,
            schema: `${settings.schema.slice(0, 55)}_trigger`,
            worker: false,
            readsPerSecond: Infinity,
            onAlert: [],
          }
        : {};
    await using(await loadInboxes(command, onTheFake), async (inboxes) => {
      const inbox = chooseTestInbox(inboxes, "trigger");
      const { db, settings } = servicesOf(inbox);
      stripe.format = formatFor(settings.handlers);
      await dropSchema(db);
      // The handlers are there before anything happens.
      await backdate(servicesOf(inbox), new Date());
      stripe.beforePast = (since) => backdate(servicesOf(inbox), since);
      stripe.endpoint = inbox;
      stripe.afterDelivery = () => inbox.drain();
      await stripe.play(play).finally(() => stripe.close());

      const runs = (await allRuns(db)).filter(isWorthShowing);
      if (runs.length > 0) {
        // Other handlers run for a state of their object, and not for the event that led to it.
        const eventOf = ({ handler, eventType }: RunSummary): string | null =>
          settings.handlers[handler]?.trigger === "event" ? eventType : null;
        printTable(
          ["handler", "event", "object", "state", "error"],
          runs.map((run) => [run.handler, eventOf(run), run.objectId, run.state, run.error]),
        );
      }
      print(
        `${plural(stripe.events.length, "event")}, ${plural(runs.length, "run")}. ` +
          `They are in the schema "${db.schema}" until the next trigger.`,
      );
      if (runs.length === 0)
        print(`No handler takes any of: ${[...new Set(stripe.events.map(({ type }) => type))].join(", ")}.`);
      if (runs.some(({ state }) => !endedWell(state))) process.exitCode = EXIT.failed;
    });
  });

for (const option of valueOptions()) triggerCommand.addOption(option);
