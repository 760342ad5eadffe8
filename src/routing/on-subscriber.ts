import type Stripe from "stripe";
import type { RunContext } from "./context.js";
import type { Objects } from "./objects.js";
import { checkHandler, type HandlerOptions } from "./options.js";

/** What one user has now. */
export interface Subscriber {
  /** All of the user's subscriptions that give access, newest first, whichever customers they belong to. */
  subscriptions: Stripe.Subscription[];
  /** The first of them, or null. */
  subscription: Stripe.Subscription | null;
  /** Of all of them. Find the plan here: the first item can be a metered one, and the newest subscription an add-on. */
  items: SubscriberItem[];
}

export interface SubscriberItem {
  price: string | null;
  product: string | null;
  lookupKey: string | null;
  /** 0 for a metered item. */
  quantity: number;
  metered: boolean;
}

export interface SubscriberContext extends RunContext, Subscriber {
  /**
   * `subscription` as this handler last finished with it, or as it was when the handler was first seen. If an old
   * subscription ends before the inbox has read it, it shows here as `active`.
   */
  previous: Stripe.Subscription | null;
  /** It rises with each run for this user, also across a restore. Store it where a slow write could come late. */
  sequence: number;
  /** The customer of the subscription that changed. */
  customerId: string | null;
  /** The copy, for the subscriptions' account. */
  objects: Objects;
}

export interface SubscriberHandler extends HandlerOptions {
  trigger: "subscriber";
  handle: (context: SubscriberContext) => unknown;
}

/** A rule that depends on the time is asked again once a day. */
export type GivesAccess = (subscription: Stripe.Subscription) => boolean | Promise<boolean>;

/**
 * A handler that runs for a user when what they have changes, one run at a time for each user. A subscription that has
 * begun and ended before the inbox has read it gives one run, in which nothing has changed. One that ended before the
 * handler was first seen gives none, unless Stripe is still delivering its end.
 *
 * @example
 * onSubscriber(async ({ items, user, transaction }) => {
 *   const values = [await user(), items.find((item) => !item.metered)?.lookupKey ?? null];
 *   await transaction("save", (db) => db.query("update users set plan = $2 where id = $1", values));
 * });
 */
export function onSubscriber(
  handler: (context: SubscriberContext) => unknown,
  options: HandlerOptions = {},
): SubscriberHandler {
  return { trigger: "subscriber", ...checkHandler<SubscriberHandler["handle"]>("onSubscriber()", handler, options) };
}
