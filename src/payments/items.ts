import { referenceAt } from "../events/envelope.js";
import type { PaymentItem } from "../stripe/payment.js";
import { at, isObject, textAt, type JsonObject } from "../util/json.js";
import { monthsOfPeriod, monthsOfShare, type Period } from "./months.js";

/** An invoice's line, the same before and since basil. */
export interface Line {
  priceId: string | null;
  productId: string | null;
  /** Since basil a line has only the id, and the price must be read. */
  price: JsonObject | null;
  plan: unknown;
  description: string | null;
  source: "subscription" | "proration" | "invoice_item";
  subscriptionItemId: string | null;
  isCredit: boolean;
  quantity: number;
  amount: number;
  currency: string | null;
  period: Period | null;
}

/** The entries of a list that is embedded in an object. */
export function entriesOf(object: unknown, field: string): JsonObject[] {
  const entries = at(object, field, "data");
  return Array.isArray(entries) ? entries.filter(isObject) : [];
}

export function linesOf(invoice: JsonObject): Line[] {
  return entriesOf(invoice, "lines").map((line) => {
    const ofSubscription = at(line, "parent", "subscription_item_details");
    const details = ofSubscription ?? at(line, "parent", "invoice_item_details") ?? line;
    const priced = at(line, "pricing", "price_details") ?? line;
    const price = at(priced, "price");
    const amount = Number(line.amount) || 0;
    const [start, end] = [at(line, "period", "start"), at(line, "period", "end")];
    const isRecurring = isObject(ofSubscription) || line.type === "subscription";
    return {
      priceId: referenceAt(priced, "price") ?? referenceAt(line, "plan"),
      productId: referenceAt(priced, "product") ?? referenceAt(price, "product") ?? referenceAt(line.plan, "product"),
      price: isObject(price) && price.recurring !== undefined ? price : null,
      plan: line.plan,
      description: textAt(line, "description"),
      source: at(details, "proration") === true ? "proration" : isRecurring ? "subscription" : "invoice_item",
      subscriptionItemId: referenceAt(details, "subscription_item"),
      isCredit: amount < 0 || isObject(at(details, "proration_details", "credited_items")),
      quantity: Number(line.quantity_decimal ?? line.quantity ?? 1),
      amount,
      currency: textAt(line, "currency"),
      period: typeof start === "number" && typeof end === "number" ? { start, end } : null,
    };
  });
}

/** Whether only the subscription can tell this line's trial from a period that costs nothing. */
export function needsSubscription(line: Line): boolean {
  return kindOf(line) === undefined;
}

export function itemOfLine(line: Line, subscription: JsonObject | null): PaymentItem {
  const { period, quantity, amount } = line;
  const kind = kindOf(line) ?? (beginsInTrial(line, subscription) ? "trial" : "period");
  const measure = kind === "period" ? monthsOfPeriod : kind === "proration" ? monthsOfShare : () => 0;
  const months = measure(recurringOf(line), period);
  return {
    kind,
    price: line.priceId,
    product: line.productId ?? referenceAt(line.price, "product"),
    lookupKey: textAt(line.price, "lookup_key"),
    description: line.description,
    quantity,
    amount,
    months: line.isCredit ? 0 - months : months,
    period: period && { start: new Date(period.start * 1000), end: new Date(period.end * 1000) },
  };
}

/** A session buys no time: a subscription's invoices do. So its recurring lines are a trial. */
export function itemsOfSession(session: JsonObject): PaymentItem[] {
  return entriesOf(session, "line_items").map((line) => ({
    kind: session.mode === "subscription" && at(line, "price", "recurring") ? "trial" : "one_off",
    price: referenceAt(line, "price"),
    product: referenceAt(line.price, "product"),
    lookupKey: textAt(line, "price", "lookup_key"),
    description: textAt(line, "description"),
    quantity: Number(line.quantity ?? 1),
    amount: Number(line.amount_subtotal ?? line.amount_total) || 0,
    months: 0,
    period: null,
  }));
}

/**
 * A trial's line has no flag. A line's amount is before discounts, so it is 0 only in a trial or at a price that can
 * come to nothing. A trial that is paid for is a period, so that its buyer gets what they paid for.
 */
function kindOf(line: Line): PaymentItem["kind"] | undefined {
  if (at(recurringOf(line), "usage_type") === "metered") return "usage";
  if (line.source !== "subscription") return line.source === "proration" ? "proration" : "one_off";
  if (line.amount !== 0) return "period";
  return costsSomething(line) ? "trial" : undefined;
}

function costsSomething({ price, quantity, currency }: Line): boolean {
  if (!price || price.transform_quantity || (currency ?? price.currency) !== price.currency) return false;
  return Number(price.unit_amount_decimal ?? price.unit_amount) * quantity >= 1;
}

/** A trial can end early or be made longer, so only the line's start is compared. One item can have its own. */
function beginsInTrial({ period, subscriptionItemId }: Line, subscription: JsonObject | null): boolean {
  const covers = (start: unknown, end: unknown): boolean =>
    period !== null && typeof end === "number" && Number(start ?? 0) <= period.start && period.start < end;
  const offer = entriesOf(subscription, "items").find(({ id }) => id === subscriptionItemId)?.current_trial;
  return (
    covers(subscription?.trial_start, subscription?.trial_end) || covers(at(offer, "start_date"), at(offer, "end_date"))
  );
}

function recurringOf({ price, plan }: Line): unknown {
  return price?.recurring ?? plan;
}
