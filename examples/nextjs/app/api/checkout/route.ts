import { accountOf, SIGNED_IN, stripe } from "../../../lib/account";

export async function POST(request: Request) {
  const { customer } = await accountOf(SIGNED_IN);
  const session = await stripe().checkout.sessions.create({
    mode: "subscription",
    line_items: [{ price: process.env.STRIPE_PRICE_ID, quantity: 1, adjustable_quantity: { enabled: true } }],
    // This is what user() gives, for the subscription and for all of its invoices and refunds.
    client_reference_id: SIGNED_IN,
    // A member keeps one customer, and gets one trial.
    ...(customer ? { customer } : { subscription_data: { trial_period_days: 14 } }),
    success_url: `${new URL(request.url).origin}/success?session_id={CHECKOUT_SESSION_ID}`,
  });
  return Response.redirect(session.url ?? request.url, 303);
}
