import * as z from "zod";
import { sameSecret, unwrap } from "../util/secrets.js";
import { aFunction, optionsObject } from "../util/validate.js";

export interface DashboardOptions {
  /**
   * Called for every request. Return true to let it in, or a `Response` such as a redirect to your sign-in page.
   * Default: HTTP Basic, with any user name and `STRIPE_INBOX_DASHBOARD_PASSWORD`.
   */
  authorize?: (request: Request) => boolean | Response | Promise<boolean | Response>;
  /** The path that browsers see it at. Needed only behind a proxy that rewrites paths, or under a path such as `/events`. */
  basePath?: string;
}

export const dashboardOptions = optionsObject({
  authorize: aFunction<NonNullable<DashboardOptions["authorize"]>>().optional(),
  basePath: z
    .string()
    .regex(/^(\/[^/?#\\]+)*\/?$/, "expected a path that starts with /")
    .optional(),
});

export function dashboardPassword(): string {
  return unwrap(process.env.STRIPE_INBOX_DASHBOARD_PASSWORD);
}

/** The response with which to turn the request away, or null to let it in. */
export async function refusalOf(
  request: Request,
  authorize: DashboardOptions["authorize"] = byPassword,
): Promise<Response | null> {
  const verdict: unknown = await authorize(request);
  if (verdict instanceof Response) return verdict;
  if (verdict !== true) return new Response("Forbidden.\n", { status: 403 });
  if (request.method === "POST" && !isSameOrigin(request))
    return new Response("Cross-site posts are refused.\n", { status: 403 });
  return null;
}

function byPassword(request: Request): true | Response {
  const password = dashboardPassword();
  if (!password)
    return new Response("The dashboard is off. Set STRIPE_INBOX_DASHBOARD_PASSWORD to turn it on.\n", { status: 404 });

  const credentials = /^Basic (.+)$/i.exec(request.headers.get("authorization") ?? "")?.[1] ?? "";
  const given = Buffer.from(credentials, "base64")
    .toString()
    .replace(/^[^:]*:/, "");
  if (sameSecret(given, password)) return true;
  return new Response("Sign in with any user name and the dashboard's password.\n", {
    status: 401,
    headers: { "www-authenticate": 'Basic realm="stripe-inbox", charset="UTF-8"' },
  });
}

/** Browsers send `Sec-Fetch-Site` only to secure origins, and `Origin` with every post. */
function isSameOrigin({ headers, url }: Request): boolean {
  const site = headers.get("sec-fetch-site");
  if (site) return site === "same-origin";
  const origin = headers.get("origin") ?? "";
  return URL.canParse(origin) && new URL(origin).host === (headers.get("host") ?? new URL(url).host);
}
