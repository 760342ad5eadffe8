import { Hono } from "hono";
import type { Inbox } from "../inbox.js";
import { servicesOf } from "../lifecycle/internals.js";
import { isKind, whyNotAKind } from "../stripe/kinds.js";
import { codeOf } from "../util/errors.js";
import { sameSecret } from "../util/secrets.js";
import { describeError } from "../util/text.js";

export const JSON_ROUTES = ["/sync", "/subscribers"];

/** `inbox.sync` and `inbox.subscriber`, for an application in another language. Without a token they are closed. */
export function jsonRoutes(inboxes: Inbox[], token: string | undefined): (request: Request) => Promise<Response> {
  const app = new Hono<{ Variables: { inbox: Inbox; account: string | undefined } }>({ strict: false });
  app.use(async (context, next) => {
    if (!token) return failure(403, "closed", "Set STRIPE_INBOX_TOKEN to open this route.");
    const [, given = ""] = /^bearer +(.*)$/i.exec(context.req.header("authorization") ?? "") ?? [];
    if (!sameSecret(given, token))
      return failure(401, "wrong_token", "Send STRIPE_INBOX_TOKEN in Authorization.", { "www-authenticate": "Bearer" });

    const mode = context.req.query("mode");
    const [inbox, another] = inboxes.filter((one) => !mode || servicesOf(one).settings.mode === mode);
    if (!inbox) return failure(400, "wrong_mode", "This server has no inbox of that mode.");
    if (another) return failure(400, "wrong_mode", "This server has two inboxes. Add ?mode=live or ?mode=test.");
    context.set("inbox", inbox);
    context.set("account", context.req.query("account") || undefined);
    return next();
  });

  app.get("/sync/:kind/:id", async ({ req, var: { inbox, account } }) => {
    const { kind, id } = req.param();
    if (!isKind(kind)) return failure(400, "unknown_kind", whyNotAKind(kind));
    const synced = await inbox.sync(kind, id, { account });
    return synced ? answer(200, synced) : failure(404, "not_found", `Stripe has no ${kind} with this id.`);
  });
  app.get("/subscribers/:user", async ({ req, var: { inbox, account } }) =>
    answer(200, await inbox.subscriber(req.param("user"), { account })),
  );

  app.notFound(() => failure(404, "no_route", "There are GET /sync/<kind>/<id> and GET /subscribers/<user>."));
  app.onError((error) => {
    const code = codeOf(error) ?? "unavailable";
    // Asking again does not help until a setting or the request has changed.
    const isLasting = ["not_mirrored", "missing_setting", "invalid_option"].includes(code);
    return failure(isLasting ? 400 : 503, code, describeError(error), isLasting ? {} : { "retry-after": "1" });
  });
  return async (request) => app.fetch(request);
}

function answer(status: number, body: unknown, headers: Record<string, string> = {}): Response {
  return Response.json(body, { status, headers: { ...headers, "cache-control": "no-store" } });
}

function failure(status: number, code: string, message: string, headers?: Record<string, string>): Response {
  return answer(status, { error: { code, message } }, headers);
}
