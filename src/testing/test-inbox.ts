import type pg from "pg";
import * as z from "zod";
import { inboxOptions } from "../app/options.js";
import type { AnyEvent } from "../events/patterns.js";
import type { Inbox } from "../inbox.js";
import type { RunSummary } from "../operate/runs.sql.js";
import { openTestDatabase } from "../operate/test-database.js";
import { isKind } from "../stripe/kinds.js";
import { InboxError } from "../util/errors.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { optionsObject, validate } from "../util/validate.js";
import { fakeStripe, type FakeStripe } from "./fake/fake-stripe.js";
import { post } from "./fake/webhooks.js";
import { formatFor, Harness, ownClients, type TestInboxOptions } from "./harness.js";

export interface TestInbox {
  inbox: Inbox;
  /** For your own tables: the `database` that you gave, or else an empty one. */
  db: pg.Pool;
  /** Its `deliver()` and `play()` go to this inbox, and wait as `deliver` does. */
  stripe: FakeStripe;
  /** Delivers an event, of which only `type` is needed, and waits until all is settled. Resolves to all runs so far. */
  deliver: (event: AnyEvent | (JsonObject & { type: AnyEvent["type"] })) => Promise<RunSummary[]>;
  /** Oldest first. */
  runs: () => Promise<RunSummary[]>;
  close: () => Promise<void>;
}

const { handlers, mirror, expand, findUser, givesAccess, logger, onAlert } = inboxOptions.shape;
const testOptions = optionsObject({ handlers, mirror, expand, findUser, givesAccess, logger, onAlert, ...ownClients });

/**
 * An inbox for a unit test. A run that throws is retried at once until it is dead, and one that calls `retryLater`
 * is tried again after the next delivery.
 *
 * @example
 * const { deliver, close } = await testInbox({ handlers });
 * const runs = await deliver({ type: "invoice.paid", data: { object: { object: "invoice", customer: "cus_1" } } });
 */
export async function testInbox(options: TestInboxOptions = {}): Promise<TestInbox> {
  const { database: own, stripePort: port, ...checked } = validate("testInbox()", testOptions, options);
  const database = await openTestDatabase(own);
  const stripe = await fakeStripe({ format: formatFor(checked.handlers), readsPerSecond: Infinity, port });
  const harness = new Harness(database, stripe, checked);
  const { inbox } = harness;
  await inbox.start();

  const settle = async (): Promise<void> => harness.settle(await harness.postponed());
  stripe.endpoint = inbox;
  stripe.afterDelivery = settle;
  return {
    inbox,
    stripe,
    db: database.pool,
    runs: () => harness.runs(),
    async deliver(given) {
      const event = validate("deliver()", z.looseObject({ type: z.string() }), given);
      const status = await post(inbox, complete(stripe, event), stripe.options.secret);
      if (status !== 200)
        throw new InboxError("invalid_option", `deliver(): the inbox answered ${status}. Is it a test-mode event?`);
      await settle();
      return harness.runs();
    },
    async close() {
      await inbox.stop({ timeoutMs: 100 });
      await Promise.all([stripe.close(), database.close()]);
    },
  };
}

/** What an event's type says about its object. Payment handlers go by the object. */
const IMPLIED: Record<string, JsonObject> = {
  "invoice.paid": { status: "paid" },
  "invoice.payment_succeeded": { status: "paid" },
  "payment_intent.succeeded": { status: "succeeded" },
  "checkout.session.completed": { status: "complete", payment_status: "paid" },
  "checkout.session.async_payment_succeeded": { status: "complete", payment_status: "paid" },
  "refund.created": { status: "succeeded" },
};

/** Fills in what the event lacks. Its object becomes the fake's state, so that `onChange` and `current()` find it. */
function complete(stripe: FakeStripe, event: JsonObject): JsonObject {
  const envelope = {
    id: stripe.newId("evt"),
    object: "event",
    created: Math.floor(Date.now() / 1000),
    livemode: false,
  };
  const given = at(event, "data", "object");
  if (!isObject(given) || !isKind(given.object)) return { ...envelope, ...event };

  const object = { ...IMPLIED[String(event.type)], ...given };
  const account = typeof event.account === "string" ? event.account : undefined;
  const { id } = stripe.create(given.object, object, { event: false, account });
  if (event.type === `${given.object}.deleted`) stripe.delete(id, { event: false, account });
  return { ...envelope, ...event, data: { ...(isObject(event.data) && event.data), object: { ...object, id } } };
}
