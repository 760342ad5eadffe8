import type { IncomingMessage, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Dashboard } from "../dashboard/access.js";
import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../lifecycle/internals.js";
import type { BodySource } from "../receive/body.js";
import { textAt } from "../util/json.js";

export type Listener = (request: IncomingMessage, response: ServerResponse) => Promise<void>;

/**
 * The inbox, or its dashboard or cron route, as a listener for `node:http`, Express, NestJS or the Next.js Pages
 * Router. It also works after `express.raw()`, or in a NestJS controller with `{ rawBody: true }`. Raise their limit of
 * 100 KB, in NestJS with `app.useBodyParser("json", { limit: "2mb" })`.
 *
 * @example
 * app.post("/webhooks/stripe", toNodeHandler(inbox)); // before express.json()
 * app.use("/admin/stripe", toNodeHandler(inbox.dashboard()));
 */
export function toNodeHandler(inbox: Inbox | ((request: Request) => Promise<Response>)): Listener {
  if (typeof inbox === "function") return fromFetch(inbox);
  const lifecycle = lifecycleOf(inbox);
  return async (request, response) => {
    await nextTurn(); // Node parses the bytes that came with the headers after it has called the listener.
    const { status, headers, body } = await lifecycle.receive({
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
  if (!request.readableDidRead) {
    // Iterating a stream takes a tenth of a delivery's time, and most bodies are already there in one piece.
    const whole = request.readableLength > 0 && request.readableLength === Number(request.headers["content-length"]);
    return whole ? [request.read()] : request.iterator({ destroyOnReturn: false });
  }
  const kept = request.rawBody ?? request.body;
  if (kept instanceof Uint8Array) return [kept];
  return typeof kept === "string" ? [Buffer.from(kept)] : null;
}

/** Passes on no body. The dashboard's forms have none, so it does not matter what has parsed it. */
function fromFetch(handler: Dashboard): Listener {
  return async (request, response) => {
    const url = `http://${request.headers.host ?? "localhost"}${textAt(request, "originalUrl") ?? request.url}`;
    if (!URL.canParse(url) || !["GET", "HEAD", "POST"].includes(request.method ?? ""))
      return void response.writeHead(400).end();
    const headers = Object.entries(request.headers).flatMap(([name, value]) =>
      name.startsWith(":") ? [] : [[name, String(value)]],
    );
    // Under Express's `app.use`, this is all of the path that it is mounted at.
    const mountedAt = "route" in request ? null : textAt(request, "baseUrl");
    const answer = await handler(new Request(url, { method: request.method, headers }), { mountedAt });
    const body = Buffer.from(await answer.arrayBuffer());
    if (response.headersSent) return;
    for (const [name, value] of answer.headers)
      response[name === "set-cookie" ? "appendHeader" : "setHeader"](name, value);
    response.writeHead(answer.status).end(body);
  };
}
