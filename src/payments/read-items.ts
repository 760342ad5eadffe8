import type { Services } from "../app/services.js";
import { subscriptionOf, type PaymentLinks } from "../copy/links.js";
import { notFound } from "../stripe/objects.js";
import type { PaymentItem } from "../stripe/payment.js";
import { at, isObject, type JsonObject } from "../util/json.js";
import { entriesOf, itemOfLine, itemsOfSession, linesOf, needsSubscription, type Line } from "./items.js";

/** A price's interval never changes, but its lookup key can. */
const KEEP_MS = 60_000;
const MOST_KEPT = 1000;

type KeptPrices = Map<string, { until: number; price: Promise<JsonObject | null> }>;

const keptPrices = new WeakMap<Services, KeptPrices>();

/** What a payment bought. The session and the invoice must have all their lines. */
export async function readItems(
  services: Services,
  links: PaymentLinks,
  account: string | null,
  { session, invoice }: { session: JsonObject | null; invoice: JsonObject | null },
): Promise<PaymentItem[]> {
  if (!invoice || session?.mode === "payment") return session ? itemsOfSession(session) : [];

  const subscriptionId = subscriptionOf(invoice);
  // A sign-up or a change can begin a trial that the copy does not show yet.
  const fresh = invoice.billing_reason !== "subscription_cycle";
  const readSubscription = async () => (subscriptionId ? links.object("subscription", subscriptionId, fresh) : null);

  const withPrice = async (line: Line): Promise<Line> => {
    const { priceId } = line;
    if (line.price || !priceId) return line;
    const read = await sharedRead(services, `${account} ${priceId}`, () => links.object("price", priceId));
    if (read || line.source === "invoice_item") return { ...line, price: read };
    // A plan that has been deleted still bills its subscribers, and their items still show it.
    const prices = entriesOf(await readSubscription(), "items").map(({ price }) => price);
    const price = prices.find((one) => at(one, "id") === priceId);
    if (isObject(price)) return { ...line, price };
    services.reader.requireKey("Reading the price of an invoice's line");
    throw notFound("price", priceId);
  };

  const lines = await Promise.all(linesOf(invoice).map(withPrice));
  const needed = lines.some(needsSubscription);
  const subscription = needed ? await readSubscription() : null;
  if (needed && subscriptionId && !subscription) throw notFound("subscription", subscriptionId);
  return lines.map((line) => itemOfLine(line, subscription));
}

/** Many renewals at once share one read of their price. */
async function sharedRead(
  services: Services,
  key: string,
  read: () => Promise<JsonObject | null>,
): Promise<JsonObject | null> {
  const kept: KeptPrices = keptPrices.get(services) ?? new Map();
  keptPrices.set(services, kept);
  const known = kept.get(key);
  // Another attempt's read can fail for a reason of its own, such as its timeout.
  if (known && known.until > Date.now()) return known.price.catch(read);

  const price = read();
  kept.delete(key);
  kept.set(key, { until: Date.now() + KEEP_MS, price });
  const [oldest = key] = kept.keys();
  if (kept.size > MOST_KEPT) kept.delete(oldest);
  if (!(await price.catch(() => null))) kept.delete(key);
  return price;
}
