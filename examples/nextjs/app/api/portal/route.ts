import { accountOf, SIGNED_IN, stripe } from "../../../lib/account";

/** Stripe's own page changes seats, updates the card and cancels. The handlers hear of it like any other change. */
export async function POST(request: Request) {
  const { origin } = new URL(request.url);
  const { customer } = await accountOf(SIGNED_IN);
  if (!customer) return Response.redirect(origin, 303);
  const portal = await stripe().billingPortal.sessions.create({ customer, return_url: origin });
  return Response.redirect(portal.url, 303);
}
