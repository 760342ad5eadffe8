import type { IncomingMessage, ServerResponse } from "node:http";
import { coreOf, type Inbox } from "../inbox.js";
import type { BodySource } from "../receive/body.js";

/**
 * The inbox as a listener for `node:http`, Express, NestJS or the Next.js Pages Router.
 *
 * @example
 * app.post("/webhooks/stripe", toNodeHandler(inbox)); // before express.json()
 */
export function toNodeHandler(inbox: Inbox): (request: IncomingMessage, response: ServerResponse) => Promise<void> {
  coreOf(inbox);
  return async (request, response) => {
    const { status, headers, body } = await coreOf(inbox).receive({
      method: request.method,
      header: (name) => request.headers[name]?.toString(),
      body: bodyOf(request),
    });
    if (response.headersSent) return; // A timeout middleware has answered.
    // The rest of a refused body is not worth reading.
    if (!request.complete) response.setHeader("connection", "close");
    response.writeHead(status, { ...headers, "content-length": body.length }).end(body);
  };
}

/** The stream, or the bytes that a framework kept when it read the stream. */
function bodyOf(request: IncomingMessage & { body?: unknown; rawBody?: unknown }): BodySource {
  if (!request.readableDidRead) return request.iterator({ destroyOnReturn: false });
  const kept = request.rawBody ?? request.body;
  if (kept instanceof Uint8Array) return [kept];
  return typeof kept === "string" ? [Buffer.from(kept)] : null;
}
