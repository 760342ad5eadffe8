import { eq } from "drizzle-orm";
import { on, onChange, onMoneyBack, onPayment, type Payment } from "stripe-inbox";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { database } from "./db";
import { sendMail } from "./mail";
import { credits, members } from "./schema";

const CREDITS_PER_SEAT = 100;
/** A member keeps access while Stripe retries a failed renewal. */
const GIVES_ACCESS = ["trialing", "active", "past_due"];

const creditsFor = ({ items }: Payment) =>
  items.reduce((sum, { months, quantity }) => sum + CREDITS_PER_SEAT * months * quantity, 0);

export const handlers = {
  access: onChange("subscription", async ({ object, previous, objects, user, transaction, step }) => {
    const userId = await user();
    // From all of the customer's subscriptions, so that the end of one cannot wipe its replacement.
    const subscriptions = await objects.list("subscription", { customer: object.customer });
    const paid = subscriptions.filter(
      ({ status, pause_collection }) => GIVES_ACCESS.includes(status) && !pause_collection,
    );
    const member = {
      userId,
      customer: object.customer as string,
      trial: paid.some(({ status }) => status === "trialing"),
      seats: paid.flatMap(({ items }) => items.data).reduce((sum, { quantity }) => sum + (quantity ?? 1), 0),
    };
    await transaction("save", viaDrizzle(await database()), async (tx) => {
      await tx.insert(members).values(member).onConflictDoUpdate({ target: members.customer, set: member });
    });

    if (object.status === "canceled" && previous?.status !== "canceled" && member.seats === 0) {
      await step({ once: `goodbye:${object.id}` }, ({ idempotencyKey }) =>
        sendMail(userId, "Sorry to see you go.", idempotencyKey),
      );
    }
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

  dunning: on("invoice.payment_failed", async ({ current, user, step }) => {
    const invoice = await current();
    if (invoice?.status !== "open") return; // It has been paid meanwhile.
    const userId = await user();
    await step({ once: `dunning:${invoice.id}:${invoice.attempt_count}` }, ({ idempotencyKey }) =>
      sendMail(userId, `Your payment has failed. Pay here: ${invoice.hosted_invoice_url}`, idempotencyKey),
    );
  }),
};
