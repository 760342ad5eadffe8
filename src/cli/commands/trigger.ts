import { randomUUID } from "node:crypto";
import { Command } from "@commander-js/extra-typings";
import { madeUpSchema } from "../../app/made-up.js";
import type { Services } from "../../app/services.js";
import { servicesOf, type Overrides } from "../../lifecycle/internals.js";
import { backdate } from "../../operate/test-database.js";
import { findLiveInbox } from "../../operate/test-database.sql.js";
import { endedWell } from "../../queue/run.js";
import { dropSchema } from "../../schema/migrate.sql.js";
import { fakeStripe } from "../../testing/fake/fake-stripe.js";
import { findScenario } from "../../testing/fake/find-scenario.js";
import { SCENARIOS } from "../../testing/fake/scenarios.js";
import { formatFor } from "../../testing/harness.js";
import { plural } from "../../util/text.js";
import { valueOptions, valuesIn } from "../arguments.js";
import { chooseTestInbox, isSurelyTest, loadInboxes, using } from "../config.js";
import { EXIT, usageError } from "../exit.js";
import { print } from "../output.js";
import { Story, storyLogger } from "../story.js";

/** Of each id, so that a row which a handler has written cannot be taken for a real payment's. */
const ID_ENDING = "MadeUp";

export const triggerCommand = new Command("trigger")
  .description("play a scenario against your handlers, offline, with a fake Stripe")
  .argument(
    "[scenario]",
    `a file that \`export\` wrote, or one of: ${Object.keys(SCENARIOS).join(", ")}`,
    "subscription-trial",
  )
  .addHelpText(
    "after",
    `
Your handlers really run, and what they write stays in your tables. A scenario's ids end in ${ID_ENDING}.
A file keeps its own ids, so delete its rows before you play it again.
Only the \`stripe\` that handlers are given is a fake: your own Stripe client, mail and HTTP calls are real.
The inbox's own rows go to the schema <schema>_trigger, until the next trigger. It exits 1 if a run does not finish.

Examples:
  stripe-inbox trigger checkout-card --price price_123 --reference user_42
  stripe-inbox trigger order.json`,
  )
  .action(async (scenario, options, command) => {
    const play = findScenario(scenario, valuesIn(options));
    const stripe = await fakeStripe({ readsPerSecond: Infinity });
    stripe.restartIds(randomUUID(), ID_ENDING);
    const onTheFake: Overrides = (settings) =>
      isSurelyTest(settings)
        ? {
            ...stripe.options,
            schema: madeUpSchema(settings),
            worker: false,
            readsPerSecond: Infinity,
            onAlert: [],
            logger: storyLogger(settings.logger),
          }
        : {};
    await using(await loadInboxes(command, onTheFake), async (inboxes) => {
      const inbox = chooseTestInbox(inboxes, "trigger");
      const services = servicesOf(inbox);
      await assertNothingLive(services);
      stripe.format = formatFor(services.settings.handlers);
      await dropSchema(services.db);
      // The handlers are there before anything happens.
      await backdate(services, new Date());
      const story = new Story(services);
      stripe.beforePast = (since) => backdate(services, since);
      stripe.endpoint = inbox;
      stripe.afterDelivery = () => inbox.drain().then(() => story.note());
      await stripe.play(play).finally(() => stripe.close());

      const runs = await story.note();
      if (runs.length > 0) story.print(runs);
      else print(`No handler takes any of: ${[...new Set(stripe.events.map(({ type }) => type))].join(", ")}.`);
      print(
        "",
        `A fake Stripe sent ${plural(stripe.events.length, "event")}. What the handlers wrote stays in your tables.`,
        "See more with: npx stripe-inbox dashboard --triggered (or status, events, show <user>)",
      );
      if (runs.some(({ state }) => !endedWell(state))) process.exitCode = EXIT.failed;
    });
  });

async function assertNothingLive({ db }: Services): Promise<void> {
  await db.open();
  const live = await findLiveInbox(db.pool);
  if (!live) return;
  throw usageError(
    `This database holds a live inbox, in the schema "${live}", and your handlers would write made-up payments ` +
      "to its tables. Give trigger a development database.",
  );
}

for (const option of valueOptions()) triggerCommand.addOption(option);
