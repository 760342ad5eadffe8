import Stripe from "stripe";
import { stripeConfig } from "../../../stripe-inbox.config";

export async function POST(request: Request) {
  const session = await new Stripe(process.env.STRIPE_SECRET_KEY ?? "", stripeConfig).checkout.sessions.create({
    mode: "subscription",
    line_items: [{ price: process.env.STRIPE_PRICE_ID, quantity: 1 }],
    client_reference_id: "user_1", // The signed-in user.
    success_url: `${new URL(request.url).origin}/success?session_id={CHECKOUT_SESSION_ID}`,
  });
  return Response.redirect(session.url ?? request.url, 303);
}
