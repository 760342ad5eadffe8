import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { onChange, onCheckoutPaid } from "stripe-inbox";
import { viaDrizzle } from "stripe-inbox/drizzle";
import { members } from "./schema";

export function createHandlers(database: () => Promise<NodePgDatabase>) {
  return {
    // Either of these two can run first, so each creates the row if it is missing.
    link: onCheckoutPaid(async ({ session, transaction, skip }) => {
      if (!session.customer) return skip("a guest");
      const member = { customer: session.customer as string, userId: session.client_reference_id };
      await transaction("save", viaDrizzle(await database()), async (tx) => {
        await tx.insert(members).values(member).onConflictDoUpdate({ target: members.customer, set: member });
      });
    }),

    access: onChange("subscription", async ({ object, objects, transaction }) => {
      const subscriptions = await objects.list("subscription", { customer: object.customer });
      const paid = subscriptions.some(({ status }) => status === "active" || status === "trialing");
      const member = { customer: object.customer as string, paid };
      await transaction("save", viaDrizzle(await database()), async (tx) => {
        await tx.insert(members).values(member).onConflictDoUpdate({ target: members.customer, set: member });
      });
    }),
  };
}
