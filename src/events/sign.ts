import Stripe from "stripe";

/** The headers with which Stripe would post this body now. */
export async function signedHeaders(body: string, secret: string): Promise<Record<string, string>> {
  return {
    "content-type": "application/json; charset=utf-8",
    "stripe-signature": await Stripe.webhooks.generateTestHeaderStringAsync({ payload: body, secret }),
  };
}
