import * as z from "zod";
import type { Services } from "../app/services.js";
import { aFunction, optionsObject } from "../util/validate.js";
import { checkPassword } from "./password.js";

export interface DashboardOptions {
  /**
   * Called for every request. Return true to let it in, or a `Response` such as a redirect to your sign-in page.
   * Default: HTTP Basic, with any user name and `STRIPE_INBOX_DASHBOARD_PASSWORD`.
   */
  authorize?: (request: Request) => boolean | Response | Promise<boolean | Response>;
  /**
   * The path that browsers see it at.
   * Needed only behind a proxy that rewrites paths, or under a path such as `/events`.
   */
  basePath?: string;
}

export const dashboardOptions = optionsObject({
  authorize: aFunction<NonNullable<DashboardOptions["authorize"]>>().optional(),
  basePath: z
    .string()
    .regex(/^(\/[^/?#\\]+)*\/?$/, "expected a path that starts with /")
    .optional(),
});

/** The second argument is what the framework passes to a route, which may tell where it is mounted. */
export type Dashboard = (request: Request, context?: unknown) => Promise<Response>;

/** The response with which to turn the request away, or null to let it in. */
export async function refusalOf(
  inbox: Services,
  request: Request,
  authorize?: DashboardOptions["authorize"],
): Promise<Response | null> {
  const verdict: unknown = await (authorize ? authorize(request) : checkPassword(inbox, request));
  if (verdict instanceof Response) return verdict;
  if (verdict !== true) return new Response("Forbidden.\n", { status: 403 });
  if (request.method === "POST" && !isSameOrigin(request))
    return new Response("Cross-site posts are refused.\n", { status: 403 });
  return null;
}

/** Browsers send `Sec-Fetch-Site` only to secure origins, and `Origin` with every post. */
function isSameOrigin({ headers, url }: Request): boolean {
  const site = headers.get("sec-fetch-site");
  if (site) return site === "same-origin";
  const origin = headers.get("origin") ?? "";
  return URL.canParse(origin) && new URL(origin).host === (headers.get("host") ?? new URL(url).host);
}
