import type Stripe from "stripe";
import { z } from "zod";
import { parseKind, type Kind, type ObjectOf } from "../stripe/kinds.js";
import { aFunction, optionsObject, validate } from "../util/validate.js";
import type { RunContext } from "./context.js";
import type { Objects } from "./objects.js";
import { handlerOptions, type HandlerOptions } from "./options.js";

export interface ChangeContext<K extends Kind = Kind> extends RunContext {
  /** Stripe's state. For a deleted object, the last that was seen. */
  object: ObjectOf[K];
  deleted: boolean;
  /** The copy, for the object's account. */
  objects: Objects;
}

export interface CheckoutContext extends RunContext {
  session: Stripe.Checkout.Session;
  /** All of them, however many pages they take. */
  lineItems: Stripe.LineItem[];
  objects: Objects;
}

export interface ChangeHandler extends HandlerOptions {
  trigger: "change";
  kind: Kind;
  handle: (context: ChangeContext) => unknown;
}

export interface CheckoutHandler extends HandlerOptions {
  trigger: "payment";
  kind: "checkout.session";
  handle: (context: CheckoutContext) => unknown;
}

/** A handler that follows the copy, and not the events. */
export type Follower = ChangeHandler | CheckoutHandler;

/**
 * A handler for the state of a kind of object. It never goes back in time and ends at Stripe's state, in whatever
 * order events come, though it may skip states in between.
 *
 * @example
 * onChange("subscription", async ({ object, transaction }) => {
 *   await transaction("save", (db) => db.query("update plans set status = $2 where id = $1", [object.id, object.status]));
 * });
 */
export function onChange<K extends Kind>(
  kind: K,
  handler: (context: ChangeContext<K>) => unknown,
  options: HandlerOptions = {},
): ChangeHandler {
  return {
    trigger: "change",
    kind: parseKind(kind),
    ...check<ChangeHandler["handle"]>("onChange()", handler, options),
  };
}

/**
 * A handler that runs once for each Checkout Session that is complete and paid, or that needs no payment.
 *
 * @example
 * onCheckoutPaid(async ({ lineItems, step }) => {
 *   await step("ship", ({ idempotencyKey }) => warehouse.ship(lineItems, { idempotencyKey }));
 * });
 */
export function onCheckoutPaid(
  handler: (context: CheckoutContext) => unknown,
  options: HandlerOptions = {},
): CheckoutHandler {
  return {
    trigger: "payment",
    kind: "checkout.session",
    ...check<CheckoutHandler["handle"]>("onCheckoutPaid()", handler, options),
  };
}

function check<Handle>(where: string, handler: unknown, options: unknown): HandlerOptions & { handle: Handle } {
  const checked = validate(where, z.object({ options: optionsObject(handlerOptions) }), { options });
  return { ...checked.options, handle: validate(where, aFunction<Handle>(), handler) };
}
