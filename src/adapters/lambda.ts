import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../internals.js";
import { textAt } from "../util/json.js";

/** An event from API Gateway (either payload version), a function URL, a load balancer or a schedule. */
export interface LambdaEvent {
  httpMethod?: string;
  requestContext?: object;
  headers?: Record<string, string | undefined> | null;
  multiValueHeaders?: Record<string, string[] | undefined> | null;
  body?: string | null;
  isBase64Encoded?: boolean;
}

export interface LambdaResult {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

/**
 * The inbox as an AWS Lambda handler. An invocation that is not an HTTP request, such as a schedule's, retries,
 * rescues and recovers.
 *
 * @example
 * export const handler = toLambdaHandler(inbox);
 */
export function toLambdaHandler(inbox: Inbox): (event: LambdaEvent) => Promise<LambdaResult> {
  const lifecycle = lifecycleOf(inbox);
  const platform = { serverless: true };
  return async (event) => {
    const method = textAt(event, "httpMethod") ?? textAt(event, "requestContext", "http", "method");
    if (!method)
      return {
        statusCode: 200,
        headers: {},
        body: JSON.stringify({ drained: await lifecycle.workOnSchedule(undefined, platform) }),
      };

    const given = Object.entries({ ...event.multiValueHeaders, ...event.headers });
    const { status, headers, body } = await lifecycle.receive(
      {
        method,
        header: (name) => given.find(([key]) => key.toLowerCase() === name)?.[1]?.toString(),
        body: [Buffer.from(event.body ?? "", event.isBase64Encoded ? "base64" : "utf8")],
      },
      platform,
    );
    return { statusCode: status, headers, body };
  };
}
