import { at, textAt } from "../util/json.js";

/** Stripe's own lists. They differ from ISO's: it counts ISK, HUF, TWD and UGX in hundredths. */
const NO_DECIMALS = new Set("bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf".split(" "));
const THREE_DECIMALS = new Set("bhd jod kwd omr tnd".split(" "));

export function decimalsOf(currency: string | null): number {
  return NO_DECIMALS.has(currency ?? "") ? 0 : THREE_DECIMALS.has(currency ?? "") ? 3 : 2;
}

export function formatAmount(amount: number, currency: string | null): string {
  const decimals = decimalsOf(currency);
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const style = currency && /^[a-z]{3}$/i.test(currency) ? { style: "currency" as const, currency } : {};
  return new Intl.NumberFormat("en-US", { ...style, ...digits }).format(amount / 10 ** decimals);
}

/** Without a currency it is only known from a thin event, which has no amount. */
export function amountInWords(amount: number, currency: string | null): string {
  return currency === null && amount === 0 ? "an unknown amount" : formatAmount(amount, currency);
}

export function currencyOf(object: unknown): string | undefined {
  return textAt(object, "currency")
    ?.toLowerCase()
    .match(/^[a-z]{3}$/)?.[0];
}

/** An object's main amount, and how much of it was paid or given back where that is less. */
export function amountOf(object: unknown): string | null {
  const { whole, money, field } = amountsIn(object);
  if (whole === undefined) return null;
  const [paid, refunded] = [paidOf(object), field("amount_refunded")];
  if (refunded) return `${money(paid ?? whole)}, ${money(refunded)} refunded`;
  return paid === undefined || paid === whole ? money(whole) : `${money(paid)} paid of ${money(whole)}`;
}

/** The amount that moved in this event. */
export function amountMovedBy(event: unknown): string | null {
  const object = at(event, "data", "object");
  const { whole, money, field } = amountsIn(object);
  const refunded = field("amount_refunded");
  if (whole === undefined || !refunded || at(event, "type") !== "charge.refunded") return amountOf(object);
  const before = at(event, "data", "previous_attributes", "amount_refunded");
  return typeof before === "number"
    ? `${money(refunded - before)} back, of ${money(whole)}`
    : `${money(refunded)} back in all, of ${money(whole)}`;
}

/** An invoice can be paid in part from a balance, and a payment captured in part. */
function paidOf(object: unknown): number | undefined {
  const { field } = amountsIn(object);
  if (at(object, "status") === "paid") return field("amount_paid");
  return at(object, "status") === "succeeded"
    ? (field("amount_received") ?? field("amount_captured")) || undefined
    : undefined;
}

function amountsIn(object: unknown) {
  const currency = currencyOf(object);
  const field = (name: string): number | undefined => {
    const value = at(object, name);
    return typeof value === "number" && currency ? value : undefined;
  };
  const whole = ["amount_total", "total", "amount", "amount_due", "unit_amount"]
    .map(field)
    .find((value) => value !== undefined);
  return { whole, field, money: (amount: number): string => formatAmount(amount, currency ?? null) };
}
