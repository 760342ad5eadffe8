import { createHash } from "node:crypto";
import { Hono } from "hono";
import { metricsResponse } from "../health/metrics.js";
import type { Lifecycle } from "../lifecycle/lifecycle.js";
import { assertSchemaUsable } from "../operate/schema.js";
import { codeOf } from "../util/errors.js";
import { describeError } from "../util/text.js";
import { refusalOf, type Dashboard, type DashboardOptions } from "./access.js";
import { act, takeNotice } from "./actions.js";
import { layout, type Page, type View } from "./layout.js";
import { Mount } from "./mount.js";
import { customerPage } from "./pages/customer.js";
import { dismissPage } from "./pages/dismiss.js";
import { eventPage } from "./pages/event.js";
import { eventsPage } from "./pages/events.js";
import { failuresPage } from "./pages/failures.js";
import { overviewPage } from "./pages/overview.js";
import { paymentPage } from "./pages/payment.js";
import { paymentsCsv, paymentsPage } from "./pages/payments.js";
import { subscriberPage, subscribersPage } from "./pages/subscribers.js";
import { signedInCookie } from "./password.js";
import { messagePage } from "./pieces.js";
import { STYLE } from "./style.js";

const HEADERS = {
  "content-security-policy":
    `default-src 'none'; style-src 'sha256-${createHash("sha256").update(STYLE).digest("base64")}'; img-src data:; ` +
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  "cache-control": "no-store",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
};

const app = new Hono<{ Bindings: View }>({ strict: false })
  .use(({ env }, next) => assertSchemaUsable(env.inbox).then(next))
  .get("/", async ({ env }) => respond(env, await overviewPage(env)))
  .get("/events", async ({ env }) => respond(env, await eventsPage(env)))
  .get("/events/:id", async ({ env, req }) => respond(env, await eventPage(env, req.param("id"))))
  .get("/customers/:id", async ({ env, req }) => respond(env, await customerPage(env, req.param("id"))))
  .get("/failures", async ({ env }) => respond(env, await failuresPage(env)))
  // A path such as /payments/:id could not be told from the place where the dashboard is mounted.
  .get("/payments", async ({ env }) => respond(env, await (env.query.has("id") ? paymentPage : paymentsPage)(env)))
  .get("/subscribers", async ({ env }) =>
    respond(env, await (env.query.has("user") ? subscriberPage : subscribersPage)(env)),
  )
  .get("/payments.csv", ({ env }) => paymentsCsv(env, HEADERS))
  .get("/dismiss", async ({ env }) => respond(env, await dismissPage(env)))
  .get("/metrics", ({ env }) => metricsResponse([env.inbox]))
  .post("/:action", async ({ env, req }) => {
    const result = await act(env, req.param("action"));
    return result instanceof Response ? result : result ? respond(env, result) : noSuchPage(env);
  })
  .notFound(({ env }) => noSuchPage(env))
  .onError((error, { env }) => {
    if (codeOf(error) === "schema_missing") {
      const advice = "The inbox sets itself up when it is started, or with its first delivery.";
      return respond(env, messagePage(env, 200, "Waiting for the first event", advice));
    }
    if (codeOf(error) === "invalid_option")
      return respond(env, messagePage(env, 400, "That cannot be looked up", describeError(error)));
    env.inbox.monitor.log.error(`The dashboard failed: ${describeError(error)}`);
    const advice = "The application's log has the cause, and `stripe-inbox doctor` the fix.";
    return respond(env, messagePage(env, 503, "The inbox cannot be read", advice));
  });

export function createDashboard(lifecycle: Lifecycle, { authorize, basePath }: DashboardOptions): Dashboard {
  const inbox = lifecycle.services;
  const mount = new Mount(basePath);
  return async (request, context) => {
    const refusal = await refusalOf(inbox, request, authorize);
    if (refusal) return refusal;

    const url = new URL(request.url);
    const { base, route } = await mount.split(url.pathname, context);
    const notice = request.method === "GET" ? takeNotice(request, base) : undefined;
    const view: View = { inbox, lifecycle, base, query: url.searchParams, notice: notice?.text };
    const response = await app.fetch(new Request(`http://dashboard${route}`, { method: request.method }), view);
    if (notice) response.headers.append("set-cookie", notice.cookie);
    if (!authorize) response.headers.append("set-cookie", signedInCookie(base));
    return response;
  };
}

function noSuchPage(view: View): Promise<Response> {
  const advice = "Search above for an event, a customer or an email address.";
  return respond(view, messagePage(view, 404, "There is no such page", advice));
}

async function respond(view: View, page: Page): Promise<Response> {
  const headers = { ...HEADERS, "content-type": "text/html; charset=utf-8" };
  return new Response(String(await layout(view, page)), { status: page.status, headers });
}
