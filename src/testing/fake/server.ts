import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { SDK_VERSION } from "../../stripe/versions.js";
import { at } from "../../util/json.js";
import { parseForm } from "./form.js";
import { IdempotencyKeys } from "./idempotency.js";
import { Refusal } from "./refusal.js";
import type { FakeRequest, Fault, Reply } from "./request.js";

interface ServerParts {
  port: number;
  acceptsKey(apiKey: string): boolean;
  readsPerSecond: number;
  /** In Unix seconds. */
  now: () => number;
  requests: FakeRequest[];
  fault(request: FakeRequest): Fault | false | undefined | void;
  perform(request: FakeRequest, apiVersion: string): object;
}

export async function startServer(parts: ServerParts): Promise<{ port: number; close(): Promise<void> }> {
  const recent = new Map<string | null, number[]>();
  const keys = new IdempotencyKeys(parts.now);

  function decide(request: FakeRequest, { headers }: IncomingMessage, fault: Fault): Reply {
    if (!parts.acceptsKey(apiKeyIn(headers.authorization))) throw new Refusal(401, "Invalid API Key provided.");
    const times = (recent.get(request.account) ?? []).filter((time) => time > Date.now() - 1000);
    if (fault.status === 429 || times.length >= parts.readsPerSecond)
      throw new Refusal(429, "Request rate limit exceeded.", "rate_limit");
    if (parts.readsPerSecond < Infinity) recent.set(request.account, [...times, Date.now()]);

    const apiVersion = headers["stripe-version"]?.toString();
    return keys.replyTo(request, () =>
      orRefusal(() => {
        if (fault.status && !fault.body) throw new Refusal(fault.status, "An unknown error occurred.");
        if (request.path.startsWith("/v2/") && !apiVersion)
          throw new Refusal(400, "You did not provide an API version.");
        return {
          status: fault.status ?? 200,
          text: JSON.stringify(fault.body ?? parts.perform(request, apiVersion ?? SDK_VERSION)),
        };
      }),
    );
  }

  async function answer(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const request = requestOf(incoming, incoming.method === "GET" ? null : await text(incoming));
    parts.requests.push(request);
    const fault = parts.fault(request) || {};
    const reply = orRefusal(() => decide(request, incoming, fault));
    if (fault.delayMs) await sleep(fault.delayMs, undefined, { ref: false });
    request.status = reply.status;
    response
      .writeHead(reply.status, {
        "content-type": "application/json",
        ...(reply.status === 429 && { "stripe-rate-limited-reason": "global-rate" }),
        ...(request.replayed && { "idempotent-replayed": "true" }),
      })
      .end(reply.text);
  }

  const server = createServer((incoming, response) => void answer(incoming, response).catch(() => response.destroy()));
  await once(server.listen(parts.port, "127.0.0.1"), "listening");
  return {
    port: Number(at(server.address(), "port")),
    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}

function requestOf({ method = "", url: path = "", headers }: IncomingMessage, body: string | null): FakeRequest {
  return {
    method,
    path,
    account: (headers["stripe-context"] ?? headers["stripe-account"])?.toString() ?? null,
    body: body === null ? null : path.startsWith("/v2/") ? JSON.parse(body || "{}") : parseForm(body),
    idempotencyKey: headers["idempotency-key"]?.toString() ?? null,
  };
}

/** Stripe takes it as a bearer token, or as the user of basic authentication. */
function apiKeyIn(authorization = ""): string {
  const [scheme, value = ""] = authorization.split(" ");
  return scheme === "Basic" ? Buffer.from(value, "base64").toString().replace(/:.*/, "") : value;
}

function orRefusal(work: () => Reply): Reply {
  try {
    return work();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const { status, type, code, message } = error;
    return { status, text: JSON.stringify({ error: { type, code, message } }) };
  }
}
