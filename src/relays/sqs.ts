import { defaultLane, readEnvelope } from "../events/envelope.js";
import type { EventHandler } from "../routing/on.js";
import { InboxError } from "../util/errors.js";
import { digest } from "../util/text.js";
import { fitting, relay, type RelayOptions } from "./relay.js";

export interface Sqs {
  sendMessage(
    message: { QueueUrl: string; MessageBody: string; MessageGroupId?: string; MessageDeduplicationId?: string },
    options: { abortSignal: AbortSignal },
  ): Promise<unknown>;
}

/**
 * A handler that sends each event to an SQS queue, at least once. In a FIFO queue, the group is the customer and the
 * deduplication id is the event's.
 *
 * @example
 * createInbox({ handlers: { jobs: toSqs(new SQS(), queueUrl) } });
 */
export function toSqs(sqs: Sqs, queueUrl: string, options: RelayOptions = {}): EventHandler {
  if (typeof sqs.sendMessage !== "function") {
    throw new InboxError(
      "invalid_option",
      "toSqs(): expected a client with sendMessage. Use new SQS(), and not new SQSClient().",
    );
  }
  return relay("toSqs()", options, ({ event, body, signal }) => {
    const envelope = readEnvelope(body);
    const group = (envelope && defaultLane(envelope)) ?? event.id;
    const fifo = queueUrl.endsWith(".fifo") && {
      MessageGroupId: sqsId(group),
      MessageDeduplicationId: sqsId(event.id),
    };
    // SQS refuses these two characters, which JSON leaves as they are.
    const text = JSON.stringify(fitting(event)).replaceAll("\ufffe", "\\ufffe").replaceAll("\uffff", "\\uffff");
    return sqs.sendMessage({ QueueUrl: queueUrl, MessageBody: text, ...fifo }, { abortSignal: signal });
  });
}

/** A user can give a product an id that SQS would refuse. */
function sqsId(id: string): string {
  return /^[!-~]{1,128}$/.test(id) ? id : digest(id);
}
