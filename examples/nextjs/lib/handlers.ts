import { eq } from "drizzle-orm";
import { on, onChange, onDisputeLost, onInvoicePaid, onRefund, type RefundContext } from "stripe-inbox";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { database } from "./db";
import { sendMail } from "./mail";
import { credits, members } from "./schema";

const CREDITS_PER_SEAT = 100;
/** A member keeps access while Stripe retries a failed renewal. */
const GIVES_ACCESS = ["trialing", "active", "past_due"];

/** Takes back the same share of the invoice's credits as of its money. */
async function takeBack(
  { purchase, transaction }: Pick<RefundContext, "purchase" | "transaction">,
  { id, amount }: { id: string; amount: number },
) {
  if (purchase.object !== "invoice") return;
  await transaction("take back", viaDrizzle(await database()), async (tx) => {
    const [granted] = await tx.select().from(credits).where(eq(credits.id, purchase.id));
    if (!granted) return;
    const share = Math.min(1, amount / purchase.total);
    await tx.insert(credits).values({ id, userId: granted.userId, amount: -Math.round(granted.amount * share) });
  });
}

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

  credits: onInvoicePaid(async ({ invoice, user, transaction }) => {
    // A trial's invoice is free, and a change of seats is billed in part. Neither begins a paid month.
    const month = invoice.lines.data.filter(({ parent }) => parent?.subscription_item_details?.proration === false);
    if (invoice.total <= 0 || month.length === 0) return;
    const seats = month.reduce((sum, { quantity }) => sum + (quantity ?? 1), 0);
    const grant = { id: invoice.id, userId: await user(), amount: seats * CREDITS_PER_SEAT };
    await transaction("grant", viaDrizzle(await database()), async (tx) => {
      await tx.insert(credits).values(grant);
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

  refunds: onRefund((context) => takeBack(context, context.refund)),
  disputes: onDisputeLost((context) => takeBack(context, context.dispute)),
};
