export { createInbox, type Inbox } from "./inbox.js";
export { on } from "./run/handlers.js";
export { onChange, onCheckoutPaid } from "./sync/handlers.js";
export { InboxError } from "./util/errors.js";

export type { Kind, ObjectOf } from "./api/kinds.js";
export type { ThinEvent } from "./events/patterns.js";
export type { Alert, AlertKind, OnAlert } from "./monitor/alerts.js";
export type { Logger } from "./monitor/logger.js";
export type { InboxOptions } from "./options.js";
export type { RunContext } from "./run/context.js";
export type { EventContext, HandlerOptions } from "./run/handlers.js";
export type { RetryOptions } from "./run/retry.js";
export type { Transaction } from "./store/transactions.js";
export type { ChangeContext, CheckoutContext } from "./sync/handlers.js";
export type { Objects } from "./sync/objects.js";
export type { Synced } from "./sync/on-demand.js";
export type { Handler } from "./sync/registry.js";
export type { Jsonified } from "./util/json.js";
