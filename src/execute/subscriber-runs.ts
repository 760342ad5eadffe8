import type { Services } from "../app/services.js";
import { noteFinishedWith, readPrevious } from "../copy/finished-states.sql.js";
import { objectsOf } from "../copy/objects.js";
import { readCopy } from "../copy/objects.sql.js";
import { waiting } from "../queue/outcomes.js";
import type { SubscriberHandler } from "../routing/on-subscriber.js";
import { SUBSCRIBER } from "../routing/subscribers.js";
import type { CallHandler } from "../steps/perform.js";
import { subscriberOf } from "../subscribers/access.js";
import { listedThrough } from "../subscribers/walked.js";
import { goOnWithNewest } from "./change-runs.js";

export function callSubscriberHandler(services: Services, name: string, handler: SubscriberHandler): CallHandler {
  const { db } = services;
  return async (run, context, { decide, user, whenFinished }) => {
    const { account, customerId } = run;
    const key = { kind: SUBSCRIBER, id: run.objectId ?? "", account };
    // In this order, or the walk could find the user's subscription between the two.
    const isAllKnown = (await listedThrough(services, account)) !== null;
    const copy = (await readCopy(db, key)) ?? context.skip("Its user has been erased.");
    goOnWithNewest(run, copy, [name, handler], decide);
    const has = subscriberOf(structuredClone(copy.data));
    if (!has.subscription && !isAllKnown) {
      const reason = "The user may have another subscription. It waits until all that Stripe has are read.";
      decide(waiting(run, { for: "refresh", about: [SUBSCRIBER] }, reason));
    }

    run.userId = key.id;
    const previous = subscriberOf(await readPrevious(db, run, key)).subscription;
    whenFinished(() => noteFinishedWith(db, run, key, copy.data));
    const given = { previous, customerId, sequence: Number(run.task?.sequence), objects: objectsOf(services, account) };
    return handler.handle(Object.assign(context, has, given, { user: () => user(async () => key.id) }));
  };
}
