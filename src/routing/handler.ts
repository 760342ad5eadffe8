import type { ChangeHandler } from "./on-change.js";
import type { PaymentHandler } from "./on-payment.js";
import type { EventHandler } from "./on.js";

/** A handler that follows the copy, and not the events. */
export type CopyHandler = ChangeHandler | PaymentHandler;

/** What `on`, `onChange` and the payment handlers return. */
export type Handler = EventHandler | CopyHandler;
