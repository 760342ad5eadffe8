import { parseKind, type Kind, type ObjectOf } from "../stripe/kinds.js";
import type { RunContext } from "./context.js";
import type { Objects } from "./objects.js";
import { checkHandler, type HandlerOptions } from "./options.js";

export interface ChangeContext<K extends Kind = Kind> extends RunContext {
  /** Stripe's state. For a deleted object, the last that was seen. */
  object: ObjectOf[K];
  /** As this handler last finished with it, else the copy before this change. Null for an object that is new. */
  previous: ObjectOf[K] | null;
  deleted: boolean;
  /** The copy, for the object's account. */
  objects: Objects;
}

export interface ChangeHandler extends HandlerOptions {
  trigger: "change";
  kind: Kind;
  handle: (context: ChangeContext) => unknown;
}

/**
 * A handler for the state of a kind of object. It never goes back in time and ends at Stripe's state, in whatever order
 * events come, though it may skip states in between. It runs when the object differs from what it last got, in the lane
 * of the object's customer. A run is `skipped` once a newer one exists. `"entitlements.active_entitlement_summary"` is
 * all of a customer's entitlements, under the customer's id.
 *
 * @example
 * onChange("subscription", async ({ object, transaction }) => {
 *   const values = [object.id, object.status];
 *   await transaction("save", (db) => db.query("update plans set status = $2 where id = $1", values));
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
    ...checkHandler<ChangeHandler["handle"]>("onChange()", handler, options),
  };
}
