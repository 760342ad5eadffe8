import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../lifecycle/internals.js";
import type { Answer } from "../receive/answers.js";
import type { Delivery } from "../receive/receiver.js";
import { InboxError } from "../util/errors.js";
import { textAt } from "../util/json.js";

/** An event from API Gateway (either payload version), a function URL, a load balancer, EventBridge or a schedule. */
export interface LambdaEvent {
  httpMethod?: string;
  requestContext?: object;
  headers?: Record<string, string | undefined> | null;
  multiValueHeaders?: Record<string, string[] | undefined> | null;
  body?: unknown;
  /** Where some body parsers keep the text. */
  rawBody?: unknown;
  isBase64Encoded?: boolean;
  source?: string;
  detail?: unknown;
}

export interface LambdaResult {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

const PLATFORM = { serverless: true };
/** Only a partner's event bus can give an event this source. */
const STRIPE_SOURCE = "aws.partner/stripe.com/";
/** A Stripe event, or its data alone, anywhere in an invocation, also as JSON inside a string. */
const HOLDS_STRIPE_EVENT =
  /aws\.partner\\*\/stripe\.com|"object\\*": ?\\*"(v2\.core\.)?event\\*"|"livemode\\*":|"data\\*":\{\\*"object\\*":/;

/**
 * The inbox as an AWS Lambda handler, for HTTP requests and for Stripe's events from EventBridge. Any other invocation,
 * such as a schedule's, retries, rescues and recovers. It throws if an EventBridge event cannot be stored, or a queue
 * has wrapped it, so that AWS tries again. An unsigned event in an HTTP request is never trusted.
 *
 * @example
 * export const handler = toLambdaHandler(inbox);
 */
export function toLambdaHandler(inbox: Inbox): (event: LambdaEvent) => Promise<LambdaResult> {
  const lifecycle = lifecycleOf(inbox);
  return async (event) => {
    const method = textAt(event, "httpMethod") ?? textAt(event, "requestContext", "http", "method");
    if (method) return resultOf(await lifecycle.receive(fromHttp(method, event), PLATFORM));

    if (textAt(event, "source")?.startsWith(STRIPE_SOURCE) && !event.requestContext && !event.headers) {
      const answer = await lifecycle.receive(fromEventBridge(event), PLATFORM);
      // AWS tries again only after a throw.
      if (answer.status !== 200) throw notStored(`The log has the cause, under ${answer.reason}.`);
      return resultOf(answer);
    }
    if (HOLDS_STRIPE_EVENT.test(JSON.stringify(event ?? null))) {
      throw notStored(
        "Let the EventBridge rule invoke this function directly, with the whole event and no queue between. " +
          "API Gateway needs a proxy integration.",
      );
    }
    const drained = await lifecycle.workOnSchedule(undefined, PLATFORM);
    return { statusCode: 200, headers: {}, body: JSON.stringify({ drained }) };
  };
}

function fromHttp(method: string, event: LambdaEvent): Delivery {
  const headers = Object.entries({ ...event.multiValueHeaders, ...event.headers });
  const text = event.rawBody ?? event.body ?? "";
  return {
    method,
    header: (name) => headers.find(([key]) => key.toLowerCase() === name)?.[1]?.toString(),
    body: typeof text === "string" ? [Buffer.from(text, event.isBase64Encoded ? "base64" : "utf8")] : null,
  };
}

function fromEventBridge({ detail = null }: LambdaEvent): Delivery {
  return {
    method: "POST",
    header: () => undefined,
    body: [Buffer.from(JSON.stringify(detail, null, 2))],
    trusted: true,
  };
}

function resultOf({ status, headers, body }: Answer): LambdaResult {
  return { statusCode: status, headers, body };
}

function notStored(why: string): InboxError {
  return new InboxError("event_not_stored", `A Stripe event was not stored. ${why}`);
}
