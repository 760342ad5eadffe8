import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { at } from "../../util/json.js";
import { Refusal } from "./refusal.js";

export interface FakeRequest {
  method: string;
  /** With its query. */
  path: string;
  account: string | null;
  /** Set once it has been answered. */
  status?: number;
}

/** How to spoil one answer. A delayed answer holds the state from before its delay, as a slow response does. */
export interface Fault {
  status?: number;
  delayMs?: number;
  body?: object;
}

interface ServerParts {
  apiKey(): string;
  readsPerSecond: number;
  requests: FakeRequest[];
  fault(request: FakeRequest): Fault | false | undefined | void;
  read(url: URL, account: string | null, apiVersion: string): object;
}

export async function startServer(parts: ServerParts): Promise<{ port: number; close(): Promise<void> }> {
  const recent = new Map<string | null, number[]>();

  function decide(request: FakeRequest, incoming: IncomingMessage, fault: Fault): object {
    if (incoming.headers.authorization !== `Bearer ${parts.apiKey()}`)
      throw new Refusal(401, "Invalid API Key provided.");
    const times = (recent.get(request.account) ?? []).filter((time) => time > Date.now() - 1000);
    if (fault.status === 429 || times.length >= parts.readsPerSecond)
      throw new Refusal(429, "Request rate limit exceeded.", "rate_limit");
    if (parts.readsPerSecond < Infinity) recent.set(request.account, [...times, Date.now()]);

    if (fault.body) return fault.body;
    if (fault.status) throw new Refusal(fault.status, "An unknown error occurred.");
    if (request.method !== "GET")
      throw new Refusal(404, "The fake Stripe only answers reads. Change its objects through its methods.");
    if (request.path.startsWith("/v2/") && !incoming.headers["stripe-version"])
      throw new Refusal(400, "You did not provide an API version.");
    return parts.read(
      new URL(request.path, "http://127.0.0.1"),
      request.account,
      String(incoming.headers["stripe-version"]),
    );
  }

  async function answer(incoming: IncomingMessage, response: ServerResponse): Promise<void> {
    const account = (incoming.headers["stripe-context"] ?? incoming.headers["stripe-account"])?.toString() ?? null;
    const request: FakeRequest = { method: incoming.method ?? "", path: incoming.url ?? "", account };
    parts.requests.push(request);
    const fault = parts.fault(request) || {};

    let status = fault.status ?? 200;
    let body: string;
    try {
      body = JSON.stringify(decide(request, incoming, fault));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      status = error.status;
      body = JSON.stringify({
        error: {
          type: status >= 500 ? "api_error" : "invalid_request_error",
          code: error.code,
          message: error.message,
        },
      });
    }
    if (fault.delayMs) await sleep(fault.delayMs, undefined, { ref: false });
    request.status = status;
    response
      .writeHead(status, {
        "content-type": "application/json",
        ...(status === 429 && { "stripe-rate-limited-reason": "global-rate" }),
      })
      .end(body);
  }

  const server = createServer((incoming, response) => void answer(incoming, response).catch(() => response.destroy()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    port: Number(at(server.address(), "port")),
    async close() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
