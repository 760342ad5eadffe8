export { createInbox, type Inbox } from "./inbox.js";
export { on } from "./run/handlers.js";
export { InboxError } from "./util/errors.js";

export type { ThinEvent } from "./events/patterns.js";
export type { Alert, AlertKind, OnAlert } from "./monitor/alerts.js";
export type { Logger } from "./monitor/logger.js";
export type { Handler, InboxOptions } from "./options.js";
export type { RunContext } from "./run/context.js";
export type { EventContext, HandlerOptions } from "./run/handlers.js";
export type { RetryOptions } from "./run/retry.js";
export type { Transaction } from "./store/transactions.js";
export type { Jsonified } from "./util/json.js";
