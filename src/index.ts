export { toCronHandler } from "./adapters/cron.js";
export { createInbox, type Inbox } from "./inbox.js";
export { deliver } from "./relays/deliver.js";
export { forward } from "./relays/forward.js";
export { on } from "./routing/on.js";
export { onChange } from "./routing/on-change.js";
export {
  onCheckoutPaid,
  onDisputeLost,
  onInvoicePaid,
  onMoneyBack,
  onPayment,
  onPaymentSucceeded,
  onRefund,
} from "./routing/on-payment.js";
export { onSubscriber } from "./routing/on-subscriber.js";
export { InboxError, type ErrorCode } from "./util/errors.js";

export type { CronOptions } from "./adapters/cron.js";
export type { SyncOptions, Synced } from "./operate/sync.js";
export type { DashboardOptions } from "./dashboard/access.js";
export type { AnyEvent, EventOf, EventPattern, ObjectOfEvent, ThinEvent } from "./events/patterns.js";
export type {
  FindUser,
  FoundUser,
  RunContext,
  StepName,
  StepOptions,
  UserClues,
  UserPlace,
} from "./routing/context.js";
export type { ChangeContext, ChangeHandler } from "./routing/on-change.js";
export type {
  CheckoutContext,
  DisputeContext,
  InvoiceContext,
  MoneyBackContext,
  PaymentContext,
  PaymentHandler,
  PaymentIntentContext,
  Purchase,
  RefundContext,
} from "./routing/on-payment.js";
export type {
  GivesAccess,
  Subscriber,
  SubscriberContext,
  SubscriberHandler,
  SubscriberItem,
} from "./routing/on-subscriber.js";
export type { Handler } from "./routing/handler.js";
export type { InAccount, Objects } from "./routing/objects.js";
export type { EventContext, EventHandler, EventHandlerOptions } from "./routing/on.js";
export type { HandlerOptions, RetryOptions } from "./routing/options.js";
export type { Alert, AlertKind, OnAlert } from "./monitor/alerts.js";
export type { Logger, LogMethod } from "./monitor/logger.js";
export type { PaymentTotal, ReconcileOptions, Reconciliation } from "./operate/reconcile.js";
export type { PaymentStatus, ReconciledPayment } from "./payments/reports.sql.js";
export type { Concern } from "./health/rules.js";
export type { Erasure } from "./operate/erase.js";
export type { Status } from "./health/status.js";
export type { InboxOptions, StripeConfig } from "./app/options.js";
export type { PaymentProgress } from "./payments/progress.js";
export type { Payment, PaymentItem } from "./stripe/payment.js";
export type { PaymentKind } from "./stripe/payment-rules.js";
export type { DeliverOptions } from "./relays/deliver.js";
export type { InboxMessage, MoneyBackMessage, PaymentMessage, SubscriberMessage } from "./relays/messages.js";
export type { ForwardOptions } from "./relays/forward.js";
export type { RelayOptions } from "./relays/relay.js";
export type { RunState } from "./queue/run.js";
export type { Kind, ObjectOf } from "./stripe/kinds.js";
export type { Jsonified } from "./util/json.js";
export type { Execute, Transaction, Via } from "./util/transaction.js";
