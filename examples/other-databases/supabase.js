import { onMoneyBack, onPayment, onSubscriber } from "stripe-inbox";

const UNLESS_THERE = { onConflict: "id", ignoreDuplicates: true };

/** `supabase` is a client with the secret key. Each step returns its answer, so that an `error` fails the attempt. */
export const createHandlers = (supabase) => ({
  paid: onPayment(async ({ payment, user, step }) => {
    const row = { id: payment.id, user_id: await user(), amount: payment.total };
    await step("record", () => supabase.from("ledger").upsert(row, UNLESS_THERE));
  }),

  back: onMoneyBack(async ({ id, amount, history, user, step, skip }) => {
    if (history) skip("The ledger does not have this payment.");
    const row = { id, user_id: await user(), amount: -amount };
    await step("record", () => supabase.from("ledger").upsert(row, UNLESS_THERE));
  }),

  plan: onSubscriber(async ({ items, user, step }) => {
    const [id, plan] = [await user(), items.find((item) => !item.metered)?.lookupKey ?? null];
    await step("save", () => supabase.from("users").update({ plan }).eq("id", id));
  }),
});
