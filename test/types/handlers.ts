// Checked by `npm run typecheck`, and never run.
import type Stripe from "stripe";
import { expectTypeOf } from "vitest";
import { createInbox, on, onChange, onCheckoutPaid } from "../../src/index.js";

on("invoice.paid", ({ event }) => expectTypeOf(event.data.object).toEqualTypeOf<Stripe.Invoice>());
on("customer.subscription.*", ({ event }) => expectTypeOf(event.data.object).toEqualTypeOf<Stripe.Subscription>());
on(["charge.failed", "refund.created"], ({ event }) =>
  expectTypeOf(event.data.object).toEqualTypeOf<Stripe.Charge | Stripe.Refund>(),
);
on("*", ({ event }) => expectTypeOf(event).toEqualTypeOf<Stripe.Event>());
on("v1.invoice.paid", ({ event }) => expectTypeOf(event.related_object.id).toBeString());
on("v2.*", ({ event }) => expectTypeOf(event.object).toEqualTypeOf<"v2.core.event">());
on("invoice.paid", () => {}, { lane: (event) => event.data.object.customer_email });

// @ts-expect-error A misspelt type.
on("invoice.payed", () => {});
// @ts-expect-error A misspelt pattern.
on("invoices.*", () => {});
// @ts-expect-error A thin event has no snapshot.
on("v1.invoice.paid", ({ event }) => event.data.object);
// @ts-expect-error A misspelt option.
createInbox({ concurency: 1 });

on("*", async ({ step, transaction }) => {
  const result = await step("a", async () => ({ at: new Date(), tags: ["a"], save() {} }));
  expectTypeOf(result).toEqualTypeOf<{ at: string; tags: string[] }>();
  expectTypeOf(await step("c", () => 1, { optional: true })).toEqualTypeOf<number | undefined>();
  expectTypeOf(await step("d", () => 1, { optional: false })).toEqualTypeOf<number>();
  const rows = await transaction({ once: "b" }, async (db) => (await db.query<{ n: number }>("select 1 as n")).rows);
  expectTypeOf(rows).toEqualTypeOf<{ n: number }[]>();
});

on("charge.dispute.created", async ({ current }) =>
  expectTypeOf(await current()).toEqualTypeOf<Stripe.Dispute | null>(),
);
on("v1.invoice.paid", async ({ current }) => expectTypeOf(await current()).toEqualTypeOf<Stripe.Invoice | null>());
onChange("subscription", ({ object }) => expectTypeOf(object).toEqualTypeOf<Stripe.Subscription>());
onCheckoutPaid(({ lineItems }) => expectTypeOf(lineItems).toEqualTypeOf<Stripe.LineItem[]>());
expectTypeOf(await createInbox().objects.get("price", "price_1")).toEqualTypeOf<Stripe.Price | null>();
// @ts-expect-error A misspelt kind.
onChange("subscriptions", () => {});
