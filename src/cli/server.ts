import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { toCronHandler } from "../adapters/cron.js";
import { toNodeHandler, type Listener } from "../adapters/node.js";
import { refusalOf } from "../dashboard/access.js";
import { metricsResponse } from "../health/metrics.js";
import type { Inbox } from "../inbox.js";
import { servicesOf } from "../lifecycle/internals.js";
import { within } from "../util/async.js";
import { readVariables } from "./environment.js";
import { JSON_ROUTES, jsonRoutes } from "./json-routes.js";

/** A request has this long to arrive in full. */
const REQUEST_TIMEOUT_MS = 10_000;

export const DEFAULT_PORT = 4242;

export function webhookPath(mode: string): string {
  return `/webhooks/stripe/${mode}`;
}

/** One inbox has `/dashboard` to itself. */
export function dashboardPath(inboxes: Inbox[], mode: string): string {
  return inboxes.length > 1 ? `/dashboard/${mode}` : "/dashboard";
}

/** Returns the listener for a path. */
function router(inboxes: Inbox[]): (path: string) => Listener {
  const byMode = inboxes.map((inbox) => ({ inbox, mode: servicesOf(inbox).settings.mode }));
  const exact = new Map(byMode.map(({ inbox, mode }) => [webhookPath(mode), toNodeHandler(inbox)]));
  const notFound = toNodeHandler(async () =>
    text(404, `Not found. Webhooks go to ${byMode.map(({ mode }) => webhookPath(mode)).join(" and ")}.`),
  );
  const json = toNodeHandler(jsonRoutes(inboxes, readVariables().STRIPE_INBOX_TOKEN));
  const mounted = [
    ...JSON_ROUTES.map((base) => ({ base, route: json })),
    ...byMode.map(({ inbox, mode }) => ({
      base: dashboardPath(inboxes, mode),
      route: toNodeHandler(inbox.dashboard({ basePath: dashboardPath(inboxes, mode) })),
    })),
  ];

  const others: Record<string, (request: Request) => Promise<Response>> = {
    "/healthz": async () => ((await isHealthy(inboxes)) ? text(200, "ok") : text(503, "The database is unavailable.")),
    "/metrics": async (request) =>
      (await refusalOf(servicesOf(inboxes[0]), request)) ?? metricsResponse(inboxes.map(servicesOf)),
    "/cron": async (request) => {
      const answers = await Promise.all(inboxes.map((inbox) => toCronHandler(inbox)(request)));
      return answers.reduce((worst, answer) => (answer.status > worst.status ? answer : worst));
    },
    ...(inboxes.length > 1 && {
      "/dashboard": async () => new Response(null, { status: 302, headers: { location: "/dashboard/live" } }),
    }),
  };
  for (const [path, handler] of Object.entries(others)) exact.set(path, toNodeHandler(handler));
  return (path) => exact.get(path) ?? mounted.find(({ base }) => `${path}/`.startsWith(`${base}/`))?.route ?? notFound;
}

export async function listen(inboxes: Inbox[], port: number, host: string): Promise<Server> {
  const routeFor = router(inboxes);
  const options = {
    requestTimeout: REQUEST_TIMEOUT_MS,
    headersTimeout: REQUEST_TIMEOUT_MS,
    connectionsCheckingInterval: 1000,
    // Longer than a load balancer's usual minute, so that it never reuses a connection just as it closes.
    keepAliveTimeout: 65_000,
  };
  const server = createServer(options, (request, response) => {
    const path = request.url?.split("?", 1)[0]?.replace(/\/$/, "") ?? "";
    routeFor(path)(request, response).catch(() => response.destroy());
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
  const checks = Promise.all(inboxes.map((inbox) => servicesOf(inbox).db.query("select")));
  return within(3000, "The health check", checks).then(
    () => true,
    () => false,
  );
}

function text(status: number, line: string): Response {
  return new Response(`${line}\n`, { status });
}
