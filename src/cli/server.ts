import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { toNodeHandler } from "../adapters/node.js";
import { coreOf, type Inbox } from "../inbox.js";
import { within } from "../util/async.js";

type Route = (request: IncomingMessage, response: ServerResponse) => Promise<void>;

/** A request has this long to arrive in full. */
const REQUEST_TIMEOUT_MS = 10_000;

export const DEFAULT_PORT = 4242;

export function webhookPath(mode: string): string {
  return `/webhooks/stripe/${mode}`;
}

export async function listen(inboxes: Inbox[], port: number, host: string): Promise<Server> {
  const routes = new Map<string, Route>(
    inboxes.map((inbox) => [webhookPath(coreOf(inbox).settings.mode), toNodeHandler(inbox)]),
  );
  const notFound = `Not found. Webhooks go to ${[...routes.keys()].join(" and ")}.`;
  routes.set("/healthz", async (_, response) => {
    const healthy = await isHealthy(inboxes);
    say(response, healthy ? 200 : 503, healthy ? "ok" : "The database is unavailable.");
  });

  const options = {
    requestTimeout: REQUEST_TIMEOUT_MS,
    headersTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: 1000,
    // Longer than a load balancer's usual minute, so that it never reuses a connection just as it closes.
    keepAliveTimeout: 65_000,
  };
  const server = createServer(options, (request, response) => {
    const route = routes.get(request.url?.replace(/\/?(\?.*)?$/, "") ?? "");
    if (route) route(request, response).catch(() => response.destroy());
    else say(response, 404, notFound);
  });
  await once(server.listen(port, host), "listening");
  return server;
}

/** Stops accepting, and gives the requests under way a moment to be answered. */
export async function close(server: Server): Promise<void> {
  const idle = setInterval(() => server.closeIdleConnections(), 50);
  const cut = setTimeout(() => server.closeAllConnections(), 6000);
  await once(server.close(), "close");
  clearInterval(idle);
  clearTimeout(cut);
}

async function isHealthy(inboxes: Inbox[]): Promise<boolean> {
  const checks = Promise.all(inboxes.map((inbox) => coreOf(inbox).db.query("select")));
  return within(3000, "The health check", checks).then(
    () => true,
    () => false,
  );
}

function say(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { "content-type": "text/plain" }).end(`${text}\n`);
}
