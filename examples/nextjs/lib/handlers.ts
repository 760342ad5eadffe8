import { eq } from "drizzle-orm";
import { on, onMoneyBack, onPayment, onSubscriber, type Payment } from "stripe-inbox";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { database } from "./db";
import { sendMail } from "./mail";
import { credits, members } from "./schema";

const CREDITS_PER_SEAT = 100;

const creditsFor = ({ items }: Payment) =>
  items.reduce((sum, { months, quantity }) => sum + CREDITS_PER_SEAT * months * quantity, 0);

export const handlers = {
  access: onSubscriber(async ({ subscription, items, previous, user, transaction, step }) => {
    const userId = await user();
    const seats = items.reduce((sum, { quantity, metered }) => sum + (metered ? 0 : quantity), 0);
    const plan = { seats, trial: subscription?.status === "trialing" };
    await transaction("save", viaDrizzle(await database()), async (tx) => {
      const member = { ...plan, userId, customer: String(subscription?.customer) };
      if (!subscription) await tx.update(members).set(plan).where(eq(members.userId, userId));
      else await tx.insert(members).values(member).onConflictDoUpdate({ target: members.userId, set: member });
    });
    if (previous && !subscription)
      await step({ once: `goodbye:${previous.id}` }, ({ idempotencyKey }) =>
        sendMail(userId, "Sorry to see you go.", idempotencyKey),
      );
  }),

  credits: onPayment(async ({ payment, user, transaction, skip }) => {
    if (creditsFor(payment) === 0) return skip("It buys no time.");
    const grant = { id: payment.id, userId: await user(), amount: Math.round(creditsFor(payment)) };
    await transaction("grant", viaDrizzle(await database()), async (tx) => {
      await tx.insert(credits).values(grant);
    });
  }),

  refunds: onMoneyBack(async ({ payment, share, transaction }) => {
    const amount = Math.round(creditsFor(payment) * (1 - share));
    await transaction("take back", viaDrizzle(await database()), async (tx) => {
      await tx.update(credits).set({ amount }).where(eq(credits.id, payment.id));
    });
  }),

  dunning: on("invoice.payment_failed", async ({ current, stripe, user, step }) => {
    const invoice = await current();
    // It has been paid meanwhile, or the customer is still at Checkout and has seen the error.
    if (invoice?.status !== "open" || invoice.billing_reason === "subscription_create") return;
    const id = invoice.parent?.subscription_details?.subscription;
    if (typeof id === "string" && (await stripe.subscriptions.retrieve(id)).status === "canceled") return;
    const userId = await user();
    await step({ once: `dunning:${invoice.id}:${invoice.attempt_count}` }, ({ idempotencyKey }) =>
      sendMail(userId, `Your payment has failed. Pay here: ${invoice.hosted_invoice_url}`, idempotencyKey),
    );
  }),
};
