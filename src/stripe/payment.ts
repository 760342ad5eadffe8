import type Stripe from "stripe";

/** One line of a payment. */
export interface PaymentItem {
  kind: "one_off" | "period" | "proration" | "usage" | "trial";
  price: string | null;
  product: string | null;
  lookupKey: string | null;
  /** As the buyer saw it on the invoice or in Checkout. It is for people: decide by `price` or `lookupKey`. */
  description: string | null;
  quantity: number;
  /** Before discounts and added tax, in the currency's smallest unit. */
  amount: number;
  /**
   * How much service it buys for each unit of `quantity`, whatever was paid: 1 for a month, 12 for a year, about 0.5
   * for half a month's proration, and negative for unused time. It is 0 unless `kind` is "period" or "proration". A
   * week is 12/52, a day 12/365, and a paid trial is a period. With a billing day of 29 to 31, a proration that ends in
   * a shorter month can be off by up to a tenth of itself.
   */
  months: number;
  period: { start: Date; end: Date } | null;
}

/** One payment, whichever of Stripe's objects report it. It is the same in every API version. */
export interface Payment {
  /**
   * An order's Checkout Session, else the invoice, else the PaymentIntent, else the charge. A sign-up's is its first
   * invoice.
   */
  id: string;
  /** The money that Stripe really took, in the currency's smallest unit. Several captures are one payment. */
  amount: number;
  currency: string;
  /** What it was worth. That is more than `amount` if a balance, or a payment outside Stripe, covered a part. */
  total: number;
  /** When it became paid. For a bank debit, when its success was reported or first seen. */
  paidAt: Date;
  customerId: string | null;
  subscriptionId: string | null;
  /** In lower case. */
  email: string | null;
  /** As `findUser` gets it. */
  metadata: Record<string, string>;
  /** None for a PaymentIntent or charge of your own. */
  items: PaymentItem[];
  /** For a sign-up, null if Checkout has not completed within 3 s of its invoice. */
  session: Stripe.Checkout.Session | null;
  invoice: Stripe.Invoice | null;
  paymentIntent: Stripe.PaymentIntent | null;
}
