import { eq } from "drizzle-orm";
import { notFound } from "next/navigation";
import { members } from "../../lib/schema";
import inbox, { database } from "../../stripe-inbox.config";

export default async function Success({ searchParams }: { searchParams: Promise<{ session_id?: string }> }) {
  const order = await inbox.sync("checkout.session", (await searchParams).session_id);
  if (!order) notFound();

  const db = await database();
  const [member] = await db
    .select()
    .from(members)
    .where(eq(members.customer, order.object.customer as string));
  return (
    <h1>{member?.paid ? "Welcome. Your subscription is active." : "Thank you. We are waiting for your payment."}</h1>
  );
}
