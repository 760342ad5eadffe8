import { notFound } from "next/navigation";
import inbox from "../../stripe-inbox.config";

export default async function Success({ searchParams }: { searchParams: Promise<{ session_id?: string }> }) {
  const order = await inbox.sync("checkout.session", (await searchParams).session_id);
  if (!order) notFound();

  if (order.payment === "failed") return <h1>Your payment has failed. Please try again.</h1>;
  if (order.payment !== "paid") return <h1>Thank you. We are waiting for your payment.</h1>;
  return (
    <h1>{order.settled ? "Welcome. Your subscription is active." : "Thank you. We are setting up your account."}</h1>
  );
}
