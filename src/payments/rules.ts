/** The events, in both formats, that report that an object of this kind has been paid. */
export function paidEventsOf(kind: unknown): string[] {
  const types =
    kind === "checkout.session" ? ["checkout.session.completed", "checkout.session.async_payment_succeeded"] : [];
  return types.flatMap((type) => [type, `v1.${type}`]);
}
