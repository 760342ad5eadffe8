import { eq, sum } from "drizzle-orm";
import Stripe from "stripe";
import { stripeConfig } from "../stripe-inbox.config";
import { database } from "./db";
import { credits, members } from "./schema";

/** Stands in for your own sign-in. */
export const SIGNED_IN = "user_1";

export const stripe = () => new Stripe(process.env.STRIPE_SECRET_KEY ?? "", stripeConfig);

export async function accountOf(userId: string) {
  const db = await database();
  const [member] = await db.select().from(members).where(eq(members.userId, userId));
  const [{ balance }] = await db
    .select({ balance: sum(credits.amount) })
    .from(credits)
    .where(eq(credits.userId, userId));
  return {
    customer: member?.customer,
    seats: member?.seats ?? 0,
    trial: member?.trial ?? false,
    balance: Number(balance),
  };
}
