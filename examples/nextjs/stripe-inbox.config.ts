import { createInbox } from "stripe-inbox";
import { handlers } from "./lib/handlers";

/** Empty, except where a test points it at a fake Stripe. */
export const stripeConfig = JSON.parse(process.env.STRIPE_CONFIG ?? "{}");

export default createInbox({ stripeConfig, handlers });
