import type { Bought, PaymentLinks } from "../copy/links.js";
import { referenceAt } from "../events/envelope.js";
import type { JsonObject } from "../util/json.js";

/** The objects that report the same payment as this one, as far as it names them itself. */
export function namedByPayment(object: JsonObject): Bought[] {
  return (["payment_intent", "invoice"] as const).flatMap((kind) => {
    const id = referenceAt(object, kind);
    return id ? [{ kind, id }] : [];
  });
}

/** The same with all the others. One payment can be a Checkout Session, an invoice, a PaymentIntent and a charge. */
export async function objectsOfPayment(links: PaymentLinks, object: JsonObject): Promise<Bought[]> {
  const all = namedByPayment(object);
  const id = String(object.id);
  if (object.object === "invoice") all.push({ kind: "invoice", id });
  else if (object.object !== "checkout.session") all.push(...(await links.boughtBy(object)));
  const chargeId = referenceAt(object, "latest_charge");
  if (chargeId) all.push({ kind: "charge", id: chargeId });

  for (const invoiceId of new Set(all.flatMap((one) => (one.kind === "invoice" ? one.id : [])))) {
    const intents = await links.intentsOf(invoiceId);
    all.push(...intents.map((intent): Bought => ({ kind: "payment_intent", id: intent })));
    if (object.object === "checkout.session") continue;
    const invoice = invoiceId === id ? object : await links.object("invoice", invoiceId);
    if (invoice?.billing_reason === "subscription_create") all.push(...(await links.signUpOf(invoice)));
    else if (invoiceId === id && !String(invoice?.billing_reason).startsWith("subscription")) {
      const { sessionId } = await links.originOf(object);
      if (sessionId) all.push({ kind: "checkout.session", id: sessionId });
    }
  }
  return all;
}
