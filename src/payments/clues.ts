import { subscriptionOf, type PaymentLinks } from "../copy/links.js";
import { customerOf, emailOf, referenceAt } from "../events/envelope.js";
import type { UserClues } from "../routing/context.js";
import { at, textAt, type JsonObject } from "../util/json.js";

type Clues = Omit<UserClues, "account">;

const NO_CLUES: Clues = { customerId: null, reference: null, metadata: {}, email: null, prices: [], products: [] };

/**
 * What an object, and the objects that it came from, tell of its user. It follows only the object's own references:
 * another Checkout Session of the same customer could name another team or order. With `fresh`, it uses no copy.
 */
export async function cluesOf(links: PaymentLinks, object: JsonObject | null, fresh: boolean): Promise<Clues> {
  if (!object) return NO_CLUES;
  const inherited = await inheritedClues(links, object, fresh);
  const { prices, products } = boughtIn(object);
  return {
    prices: [...new Set([...prices, ...inherited.prices])],
    products: [...new Set([...products, ...inherited.products])],
    customerId: customerOf(textAt(object, "object"), object) ?? inherited.customerId,
    reference: textAt(object, "client_reference_id") ?? inherited.reference,
    metadata: { ...inherited.metadata, ...Object(object.metadata) },
    email: emailOf(object) ?? inherited.email,
  };
}

/** From the lines of a Checkout Session or an invoice, or a subscription's items. */
export function boughtIn(object: JsonObject): Pick<Clues, "prices" | "products"> {
  const lines = ["line_items", "lines", "items"].flatMap((field) => at(object, field, "data") ?? []);
  // Since the basil release of the API, an invoice's line has `pricing` in place of `price`.
  const idsOf = (field: string, inPrice: string): string[] =>
    lines.flatMap(
      (line) =>
        referenceAt(at(line, "pricing", "price_details"), field) ?? referenceAt(at(line, "price"), inPrice) ?? [],
    );
  return { prices: idsOf("price", "id"), products: idsOf("product", "product") };
}

async function inheritedClues(links: PaymentLinks, object: JsonObject, fresh: boolean): Promise<Clues> {
  if (object.object === "checkout.session" || object.object === "customer") return NO_CLUES;

  const subscriptionId = subscriptionOf(object);
  if (subscriptionId) {
    const subscription = await (fresh
      ? links.object("subscription", subscriptionId, true)
      : links.copy("subscription", subscriptionId));
    return cluesOf(links, subscription ?? subscriptionAsBilled(object, subscriptionId), fresh);
  }
  if (object.object === "subscription" || object.object === "invoice") {
    const { sessionId, reference, metadata } = await links.originOf(object);
    const session = sessionId && !metadata && fresh ? await links.object("checkout.session", sessionId) : null;
    return { ...NO_CLUES, reference, metadata: Object(metadata ?? session?.metadata) };
  }

  const invoiceId = referenceAt(object, "invoice");
  const [parent] = invoiceId ? [{ kind: "invoice" as const, id: invoiceId }] : await links.boughtBy(object);
  return parent && parent.id !== object.id
    ? cluesOf(links, await links.object(parent.kind, parent.id, fresh), fresh)
    : NO_CLUES;
}

/** An invoice carries its subscription's metadata, so a renewal needs no read for it. */
function subscriptionAsBilled(invoice: JsonObject, id: string): JsonObject {
  const { metadata } = Object(at(invoice, "parent", "subscription_details") ?? invoice.subscription_details);
  // The latest time at which it can have been made.
  const created = invoice.billing_reason === "subscription_cycle" ? (invoice.period_start ?? 0) : invoice.created;
  return { id, object: "subscription", customer: invoice.customer, metadata, created };
}
