import { Option } from "@commander-js/extra-typings";
import { madeUpSchema } from "../app/made-up.js";
import type { Services } from "../app/services.js";
import { createInbox, type Inbox } from "../inbox.js";
import { servicesOf } from "../lifecycle/internals.js";
import { findEvents } from "../operate/events.sql.js";
import { assertSchemaUsable } from "../operate/schema.js";
import { codeOf } from "../util/errors.js";
import { at } from "../util/json.js";
import { chooseInbox, chooseTestInbox, isSurelyTest, loadInboxesOrDefault, using, type Invocation } from "./config.js";
import { usageError } from "./exit.js";
import { print } from "./output.js";

export const triggeredOption = () => new Option("--triggered", "look at what the last `trigger` made up");

/**
 * For a command that only looks. It gets what `trigger` made up if it asks for that, or if there is no inbox yet. A
 * program that reads JSON gets it only by asking.
 */
export async function withInboxToLookAt(
  command: Invocation,
  work: (services: Services, inbox: Inbox) => Promise<void>,
): Promise<void> {
  const [asked, json] = ["triggered", "json"].map((name) => at(command.optsWithGlobals(), name) === true);
  await using(await loadInboxesOrDefault(command), async (inboxes) => {
    const real = asked ? chooseTestInbox(inboxes, "trigger") : chooseInbox(inboxes, command);
    const services = servicesOf(real);
    const madeUp = (asked || !json) && isSurelyTest(services.settings) ? await openMadeUp(services) : undefined;
    if (asked && !madeUp) throw usageError("Nothing has been made up yet. Run `stripe-inbox trigger` first.");

    if (madeUp && (asked || (await isMissing(services)))) {
      if (!json) print("This is what the last `trigger` made up. None of it is real.", "");
      return work(servicesOf(madeUp), madeUp);
    }
    await assertSchemaUsable(services);
    if (madeUp && (await findEvents(services.db, { limit: 1 })).length === 0)
      print("The inbox has no event yet. To see what `trigger` made up, add --triggered.", "");
    await work(services, real);
  });
}

/** It has no key and no worker, so it asks nothing of Stripe and runs no handler. It borrows the real one's pool. */
async function openMadeUp({ settings, db }: Services): Promise<Inbox | undefined> {
  const { handlers, mirror } = settings;
  const place = { database: db.pool, schema: madeUpSchema(settings) };
  const inbox = createInbox({ ...place, handlers, mirror, mode: "test", apiKey: "", worker: false });
  // One that another release made, or that this role may not read, must not keep the real inbox from being shown.
  return assertSchemaUsable(servicesOf(inbox)).then(
    () => inbox,
    () => undefined,
  );
}

function isMissing(services: Services): Promise<boolean> {
  return assertSchemaUsable(services).then(
    () => false,
    (error: unknown) => codeOf(error) === "schema_missing",
  );
}
