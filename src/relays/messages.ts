import type { RunContext } from "../routing/context.js";
import type { Handler } from "../routing/handler.js";
import { onMoneyBack, onPayment, type MoneyBackContext } from "../routing/on-payment.js";
import { onSubscriber, type SubscriberContext } from "../routing/on-subscriber.js";
import type { HandlerOptions } from "../routing/options.js";
import type { Payment } from "../stripe/payment.js";
import { digest } from "../util/text.js";

/** What all messages have. It is shaped like a Stripe event. */
export interface BaseMessage {
  object: "event";
  /** The same in every attempt. Insert it under a unique index, in one transaction with your writes. */
  id: string;
  livemode: boolean;
  /** When it happened, in Unix seconds. */
  created: number;
  /** The connected account, or null. */
  account: string | null;
  /** Your own id for whoever it is about, or null if nobody is named. */
  user: string | null;
  /** It rises with each `inbox.subscriber` of one user, and needs 64 bits. In the other types it is 0. */
  sequence: number;
}

/** Once for each payment. */
export interface PaymentMessage extends BaseMessage {
  type: "inbox.payment";
  data: { object: Payment };
}

/** Once for each refund, lost dispute and credit note, and again if one is reversed. Add up its `amount`. */
export interface MoneyBackMessage extends BaseMessage {
  type: "inbox.money_back";
  data: { object: Pick<MoneyBackContext, "id" | "payment" | "amount" | "returned" | "share" | "cause" | "history"> };
}

/** What a user has now. Ignore it if you have stored a higher `sequence` for that user. */
export interface SubscriberMessage extends BaseMessage {
  type: "inbox.subscriber";
  user: string;
  data: { object: Pick<SubscriberContext, "subscription" | "subscriptions" | "items" | "previous" | "customerId"> };
}

/** What `deliver` posts. In JSON, each `Date` is an ISO 8601 string. */
export type InboxMessage = PaymentMessage | MoneyBackMessage | SubscriberMessage;

export const MESSAGE_TYPES = ["inbox.payment", "inbox.money_back", "inbox.subscriber"] as const;
export type MessageType = (typeof MESSAGE_TYPES)[number];

/**
 * The three handlers that make the messages, each under its type. An id is made from what the message reports, and not
 * from a run or a name. So it survives a rename, a restore and a new database.
 */
export function messageHandlers(
  send: (message: InboxMessage, context: RunContext) => Promise<void>,
  options: HandlerOptions = {},
): Record<MessageType, Handler> {
  // A step, so that the inbox knows that the application may have acted, even if no answer comes.
  const post = (context: RunContext, message: InboxMessage) => context.step("deliver", () => send(message, context));
  const base = ({ livemode, account }: RunContext) => ({ object: "event" as const, livemode, account, sequence: 0 });

  const paid = onPayment(async (context) => {
    const { payment } = context;
    await post(context, {
      ...base(context),
      id: `inbox_payment_${payment.id}`,
      type: "inbox.payment",
      created: Math.floor(payment.paidAt.getTime() / 1000),
      user: await context.user({ optional: true }),
      data: { object: payment },
    });
  }, options);

  const back = onMoneyBack(async (context) => {
    const { id, payment, amount, returned, share, cause, history } = context;
    await post(context, {
      ...base(context),
      id: `inbox_money_back_${id}`,
      type: "inbox.money_back",
      created: cause.created,
      user: await context.user({ optional: true }),
      data: { object: { id, payment, amount, returned, share, cause, history } },
    });
  }, options);

  const subscriber = onSubscriber(async (context) => {
    const { subscription, subscriptions, items, previous, customerId, sequence, account } = context;
    const user = await context.user();
    await post(context, {
      ...base(context),
      id: `inbox_subscriber_${digest(account, user, sequence)}`,
      type: "inbox.subscriber",
      created: Math.floor(sequence / 1000),
      user,
      sequence,
      data: { object: { subscription, subscriptions, items, previous, customerId } },
    });
  }, options);

  return {
    "inbox.payment": { ...paid, remote: true },
    "inbox.money_back": { ...back, remote: true },
    "inbox.subscriber": subscriber,
  };
}
