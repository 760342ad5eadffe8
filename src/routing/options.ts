import * as z from "zod";
import { aFunction, milliseconds, optionsObject, validate } from "../util/validate.js";

export interface RetryOptions {
  /**
   * After this many attempts a run is `dead`. Default: 25, which takes about three days. A first crash does not count.
   */
  maxAttempts?: number;
  /** The wait after the given attempt, counted from 1. Default: 5 s, doubling up to 6 h, with 20% jitter. */
  delayMs?: (attempt: number) => number;
}

export interface HandlerOptions {
  /** Overrides the inbox's `retry`. */
  retry?: RetryOptions;
  /** An attempt that takes longer fails. Default: 5 minutes. */
  timeoutMs?: number;
  /** Runs of it at once, in all processes together, for a service with a limit of its own. Default: no limit. */
  concurrency?: number;
  /**
   * Whose events it takes. A connected account can create any payment that it likes. Default: `"own"`. Relays, the copy
   * and `onChange("account")` take all accounts. For an organisation's destination, the account is the event's
   * `context`. With an organisation's key, its members count as your own.
   */
  accounts?: "own" | "connected" | "all";
  /**
   * Its earlier names. It takes over their start and their waiting work, and does not repeat what they did. It also
   * takes over a pause, and the runs' steps, user and idempotency keys. A dead run stays dead.
   */
  formerly?: readonly string[];
  /**
   * Its exact start. What was paid or happened before is history. Default: when code that has it is first seen. Nothing
   * from before it is handled, whenever its event arrives. A rollback ends a start that has not come yet. If you move
   * it back for an `on` handler that is deployed, `replay` gives it the older events.
   */
  since?: Date;
}

export const NAME_RULE = 'a name has 1 to 100 characters, and does not start with "stripe-inbox:"';
export const handlerName = z.string().regex(/^(?!stripe-inbox:)\P{C}{1,100}$/u, NAME_RULE);

export const retryOptions = optionsObject({
  maxAttempts: z.int().positive().optional(),
  delayMs: aFunction<(attempt: number) => number>().optional(),
});

export const handlerOptions = {
  retry: retryOptions.optional(),
  timeoutMs: milliseconds.optional(),
  concurrency: z.int().positive().max(100_000).optional(),
  accounts: z.enum(["own", "connected", "all"]).optional(),
  formerly: z.array(handlerName, 'expected a list of names, such as ["orders"]').optional(),
  since: z.date('expected a valid Date, such as new Date("2027-01-31T12:00:00Z")').min(0).optional(),
};

export function checkHandler<Handle>(
  where: string,
  handler: unknown,
  options: unknown,
): HandlerOptions & { handle: Handle } {
  const checked = validate(where, z.object({ options: optionsObject(handlerOptions) }), { options });
  return { ...checked.options, handle: validate(where, aFunction<Handle>(), handler) };
}
