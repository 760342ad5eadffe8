import type { Kind } from "../stripe/kinds.js";
import type { ChangeHandler } from "./on-change.js";
import type { PaymentHandler } from "./on-payment.js";
import type { SubscriberHandler } from "./on-subscriber.js";
import type { EventHandler } from "./on.js";
import type { Follower } from "./refreshes.js";

/** A handler that follows the copy, and not the events. */
export type CopyHandler = ChangeHandler | PaymentHandler;

/** What `on`, `onChange`, `onSubscriber` and the payment handlers return. */
export type Handler = (EventHandler | CopyHandler | SubscriberHandler) & {
  /** Throws if it lacks a setting, so that every attempt would fail. */
  check?: () => void;
};

/** For a command that is about to run these handlers. */
export function assertCanRun({ handlers, worker }: { handlers: Record<string, Handler>; worker: boolean }): void {
  if (worker) for (const handler of Object.values(handlers)) handler.check?.();
}

/** The kinds of object after whose refresh the handler runs. */
export function kindsOf(handler: Handler): Kind[] {
  return handler.trigger === "payment" ? handler.kinds : handler.trigger === "change" ? [handler.kind] : [];
}

export function followsCopy(handler: Handler): handler is CopyHandler {
  return handler.trigger === "change" || handler.trigger === "payment";
}

export function followerOf(name: string, handler: CopyHandler): Follower {
  return { handler: name, type: handler.trigger, ...(isWhole(handler) && { whole: true }) };
}

/** Whether it is `onPayment` or `onMoneyBack`. */
export function isWhole(handler: Handler | undefined): boolean {
  return handler?.trigger === "payment" && handler.whole;
}
