import inbox from "../../../../stripe-inbox.config";

/** Stands in for your own sign-in. It lets nobody in while ADMIN_COOKIE is not set. */
function isAdmin({ headers }: Request): boolean {
  const wanted = process.env.ADMIN_COOKIE;
  return Boolean(wanted) && (headers.get("cookie") ?? "").split("; ").includes(`admin=${wanted}`);
}

const dashboard = inbox.dashboard({ authorize: isAdmin });
export { dashboard as GET, dashboard as POST };
