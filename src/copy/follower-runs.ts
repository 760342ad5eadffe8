import type Stripe from "stripe";
import type { Follower } from "../handlers/followers.js";
import type { Runner } from "../run/attempt.js";
import type { Services } from "../services.js";
import { readCopy } from "../store/objects.js";
import type { Kind, ObjectOf } from "../stripe/kinds.js";
import { objectsOf } from "./objects.js";

export function executeFollower(services: Services, handler: Follower): Runner["execute"] {
  return async (run, context) => {
    const key = { kind: handler.kind, id: run.objectId ?? "", account: run.account };
    const objects = objectsOf(services, run.account);
    const read = async <Data>() =>
      (await readCopy<Data>(services.db, key)) ?? context.giveUp("The copy of its object is gone.");

    if (handler.trigger === "payment") {
      const { data: session } = await read<Stripe.Checkout.Session>();
      return handler.handle(Object.assign(context, { session, lineItems: session.line_items?.data ?? [], objects }));
    }

    const { data: object, deleted, queuedVersions } = await read<ObjectOf[Kind]>();
    // A retry must not bring old state back.
    if ((queuedVersions[run.handler] ?? 0) > (run.task?.version ?? 0)) context.skip("A newer run has taken its place.");
    return handler.handle(Object.assign(context, { object, deleted, objects }));
  };
}
