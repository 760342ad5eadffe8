import { createHash } from "node:crypto";
import { Hono } from "hono";
import * as z from "zod";
import type { Lifecycle } from "../lifecycle.js";
import { retry } from "../operate/retry.js";
import { assertSchemaUsable } from "../operate/schema.js";
import { codeOf } from "../util/errors.js";
import { describeError, storable } from "../util/text.js";
import { refusalOf, type DashboardOptions } from "./access.js";
import { layout, type Page, type View } from "./layout.js";
import { customerPage } from "./pages/customer.js";
import { eventPage } from "./pages/event.js";
import { eventsPage } from "./pages/events.js";
import { failuresPage } from "./pages/failures.js";
import { messagePage } from "./pages/message.js";
import { overviewPage } from "./pages/overview.js";
import { STYLE } from "./style.js";

/** The end of a path that names one of the dashboard's own routes. What comes before is where it is mounted. */
const ROUTE = /(\/(events|customers)\/[^/]+|\/(events|failures|retry|metrics))?\/?$/;

const HEADERS = {
  "content-security-policy":
    `default-src 'none'; style-src 'sha256-${createHash("sha256").update(STYLE).digest("base64")}'; img-src data:; ` +
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
  "cache-control": "no-store",
  "referrer-policy": "same-origin",
  "x-content-type-options": "nosniff",
};

const text = z.string().transform(storable).optional();
const retryQuery = z
  .object({
    runId: z
      .string()
      .regex(/^\d{1,18}$/)
      .optional(),
    handler: text,
    group: text,
    eventId: text,
    back: z.string().default("failures"),
  })
  .refine(({ runId, group, eventId }) => runId ?? group ?? eventId);

const app = new Hono<{ Bindings: View }>({ strict: false })
  .use(({ env }, next) => assertSchemaUsable(env.inbox).then(next))
  .get("/", async ({ env }) => respond(env, await overviewPage(env)))
  .get("/events", async ({ env }) => respond(env, await eventsPage(env)))
  .get("/events/:id", async ({ env, req }) => respond(env, await eventPage(env, req.param("id"))))
  .get("/customers/:id", async ({ env, req }) => respond(env, await customerPage(env, req.param("id"))))
  .get("/failures", async ({ env }) => respond(env, await failuresPage(env)))
  .get("/metrics", async ({ env }) => (await import("../operate/metrics.js")).metricsResponse([env.inbox]))
  .post("/retry", ({ env }) => postRetry(env))
  .notFound(({ env }) =>
    respond(
      env,
      messagePage(env, 404, "There is no such page", "Search above for an event, a customer or an email address."),
    ),
  )
  .onError((error, { env }) => {
    if (codeOf(error) === "schema_missing")
      return respond(
        env,
        messagePage(
          env,
          200,
          "Waiting for the first event",
          "The inbox sets itself up when it is started, or with its first delivery.",
        ),
      );
    env.inbox.monitor.log.error(`The dashboard failed: ${describeError(error)}`);
    return respond(
      env,
      messagePage(
        env,
        503,
        "The inbox cannot be read",
        "The application's log has the cause, and `stripe-inbox doctor` the fix.",
      ),
    );
  });

export async function serveDashboard(
  lifecycle: Lifecycle,
  { authorize, basePath }: DashboardOptions,
  request: Request,
): Promise<Response> {
  const refusal = await refusalOf(request, authorize);
  if (refusal) return refusal;

  const url = new URL(request.url);
  const mounted = basePath?.replace(/\/$/, "");
  const base = mounted !== undefined && url.pathname.startsWith(mounted) ? mounted : url.pathname.replace(ROUTE, "");
  // Two slashes at the start would make every link point to another host.
  const view = {
    inbox: lifecycle.services,
    lifecycle,
    query: url.searchParams,
    base: (mounted ?? base).replace(/^\/+/, "/"),
  };
  return app.fetch(
    new Request(`http://dashboard${url.pathname.slice(base.length) || "/"}`, { method: request.method }),
    view,
  );
}

async function postRetry({ inbox, lifecycle, query, base }: View): Promise<Response> {
  const parsed = retryQuery.safeParse(Object.fromEntries(query));
  if (!parsed.success) return new Response("Say what to retry.\n", { status: 400 });
  const { back, ...filter } = parsed.data;
  const retried = await lifecycle.workOn(() => retry(inbox, filter));
  inbox.monitor.log.info({ ...filter, retried }, `retried ${retried} from the dashboard`);
  const page = /^(events|customers)\/[\w%.-]+$/.test(back) ? back : "failures";
  return new Response(null, { status: 303, headers: { location: `${base}/${page}?retried=${retried}` } });
}

async function respond(view: View, page: Page): Promise<Response> {
  const headers = { ...HEADERS, "content-type": "text/html; charset=utf-8" };
  return new Response(String(await layout(view, page)), { status: page.status, headers });
}
