import type { Services } from "../app/services.js";
import { addAccount } from "../copy/accounts.sql.js";
import { readCopy } from "../copy/objects.sql.js";
import { openTransaction } from "../queue/scope.js";
import type { Subscriber } from "../routing/on-subscriber.js";
import { SUBSCRIBER, TRACKER } from "../routing/subscribers.js";
import { InboxError } from "../util/errors.js";
import { subscriberOf } from "./access.js";
import { compareWithWalks, listedThrough } from "./walked.js";

/** `inbox.subscriber`. It asks nothing of Stripe. */
export async function readSubscriber(services: Services, userId: string, account: string | null): Promise<Subscriber> {
  const { db, registry, settings } = services;
  if (!registry.takes(TRACKER, account))
    throw new InboxError("not_mirrored", 'subscriber() needs an onSubscriber handler, or mirror: ["subscriber"].');
  await services.ready();
  const read = async (): Promise<Subscriber> =>
    subscriberOf((await readCopy(db, { kind: SUBSCRIBER, id: userId, account }, openTransaction()?.read))?.data);
  const found = await read();
  if (found.subscription) return found;

  // A process that does no chores may be another bundle than the one that does, whose rule has another text.
  const isJudged = !settings.worker || settings.serverless || (await compareWithWalks(services, account)).isRuleKnown;
  if (isJudged && (await listedThrough(services, account)) !== null) return read();
  if (account && !(db.shared && openTransaction())) await addAccount(db, account);
  throw new InboxError(
    "subscribers_not_ready",
    "The inbox is still reading the subscriptions that Stripe has, so it cannot yet say that a user has none. " +
      "A worker or the cron route does that, and so does `stripe-inbox work`.",
  );
}
