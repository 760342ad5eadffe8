import { describeError } from "../util/text.js";
import type { Alerts } from "./alerts.js";
import type { Counters } from "./counters.js";
import type { Logger } from "./logger.js";

/** The three ways in which the inbox tells what it does. */
export interface Monitor {
  log: Logger;
  alerts: Alerts;
  counters: Counters;
}

export function reportStoreFailure({ alerts }: Monitor, error: unknown): void {
  alerts.raise({
    kind: "store_unavailable",
    message:
      `The inbox cannot use its database (${describeError(error)}). ` +
      "Deliveries get a 503 and Stripe sends them again.",
    error,
  });
}
