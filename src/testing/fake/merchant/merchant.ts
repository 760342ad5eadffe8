import type { JsonObject } from "../../../util/json.js";
import type { FakeAccount } from "../account.js";
import type { FakeObject } from "../render.js";
import { captureMethod, order, type OrderOptions } from "./checkout.js";
import { bill, type HowBilled, type Invoice } from "./invoice.js";
import { moneyBack, type MoneyBack } from "./money-back.js";
import { checkOptions } from "./options.js";
import { createCharge, createIntent, createMethod, newPayment } from "./payment.js";
import type { HowPaid, Payment, PaymentFacts } from "./payment.js";
import { Records, type MerchantOptions } from "./records.js";
import { subscribe, type SignUpOptions, type Subscription } from "./subscription.js";

/** Any other field is the Price's own, such as `metadata`. */
export interface PriceOptions extends JsonObject {
  id?: string;
  /** Default: 900. */
  amount?: number;
  /** Default: `"usd"`. */
  currency?: string;
  /** Null makes a one-off price. Default: `"month"`. */
  interval?: "day" | "week" | "month" | "year" | null;
  /** How many intervals a period has. */
  count?: number;
  metered?: boolean;
  lookupKey?: string;
  /** The product's id, and its name. */
  product?: string;
  name?: string;
}

export interface Purchase {
  price?: FakeObject;
  quantity?: number;
  /** A customer's id. */
  customer?: string | null;
  metadata?: Record<string, string>;
}

/** Any other field is the PaymentIntent's or the charge's own. */
export interface OwnPayment extends JsonObject {
  /** Default: 500. */
  amount?: number;
  currency?: string;
  customer?: string | null;
}

/**
 * What happens at a Stripe account. Each act makes whole objects, and raises the events that Stripe raises for it.
 * None delivers them, and none moves the clock. A `reference` is the Checkout Session's `client_reference_id`.
 */
export interface Merchant extends MoneyBack {
  /** The catalogue is older than the story, so it raises no events. */
  price: (options?: PriceOptions) => FakeObject;
  customer: (fields?: JsonObject) => FakeObject;
  /** A sign-up through Checkout, by a new customer unless you name one. `metadata` is also the subscription's. */
  subscribe: (reference: string | null, options?: Purchase & SignUpOptions) => Subscription;
  /** An order through Checkout, by a guest unless you name a customer. Without a `price`, it costs `amount`: 4200. */
  order: (
    reference: string | null,
    options?: Purchase & OrderOptions & { amount?: number; currency?: string },
  ) => Payment;
  /** The application's own PaymentIntent. With `open`, it waits for `pay()` or `decline()`. */
  elements: (options?: OwnPayment & HowPaid & { open?: boolean }) => Payment;
  /** A charge with no PaymentIntent. */
  charge: (options?: OwnPayment) => PaymentFacts;
  /** A one-off invoice. Any other field is the invoice's own. */
  invoice: (customer: string, amount: number, options?: HowBilled & { currency?: string } & JsonObject) => Invoice;
}

export function merchant(stripe: FakeAccount, options: MerchantOptions = {}): Merchant {
  const records = new Records(stripe, options);
  const { create, find, newId, now } = records;

  function price(given: PriceOptions = {}): FakeObject {
    checkOptions("price", given);
    const { amount = 900, currency = "usd", interval = "month", count = 1, metered, ...rest } = given;
    const { id = newId("price"), product = newId("prod"), name, lookupKey, ...fields } = rest;
    if (!find(product)) create("product", { id: product, name: name ?? "Product", updated: now() });
    const usage = { usage_type: metered ? "metered" : "licensed", meter: null, trial_period_days: null };
    return create("price", {
      id,
      product,
      currency,
      nickname: name ?? null,
      lookup_key: lookupKey ?? null,
      unit_amount: amount,
      unit_amount_decimal: String(amount),
      type: interval ? "recurring" : "one_time",
      recurring: interval && { interval, interval_count: count, ...usage },
      ...fields,
    });
  }

  const oneOff = (amount: number, currency?: string): FakeObject => price({ amount, currency, interval: null });
  const someEmail = (): string => `${newId("buyer").slice(0, 14)}@example.com`;
  const customer = (fields = {}): FakeObject =>
    create("customer", { email: someEmail(), ...fields }, "customer.created");

  return {
    price,
    customer,
    subscribe(reference, given = {}) {
      checkOptions("subscribe", given);
      const { quantity = 1, metadata = {} } = given;
      const basket = { reference, quantity, metadata, price: given.price ?? price() };
      const extra = (amount: number): FakeObject => oneOff(amount, String(basket.price.currency));
      return subscribe(records, { ...basket, customer: given.customer ?? customer().id }, given, extra);
    },
    order(reference, given = {}) {
      checkOptions("order", given);
      const { amount = 4200, currency, quantity = 1, metadata = {} } = given;
      const buyer = given.customer ?? (given.invoice ? customer(given.email && { email: given.email }).id : null);
      const basket = { reference, quantity, metadata, price: given.price ?? oneOff(amount, currency), customer: buyer };
      return order(records, basket, { ...given, email: given.email ?? records.contactOf(buyer).email ?? someEmail() });
    },
    elements({ amount = 500, currency = "usd", customer = null, open, hold, debit, ...fields } = {}) {
      const id = newId("pi");
      createIntent(records, id, {
        amount,
        currency,
        customer,
        capture_method: captureMethod(records, hold),
        ...fields,
      });
      const payment = newPayment(records, { id, intent: id, customer });
      if (!open) payment.pay({ hold, debit });
      return payment;
    },
    charge({ amount = 500, currency = "usd", customer = null, ...fields } = {}) {
      const method = createMethod(records, "card", customer, false);
      const id = createCharge(records, method, { amount, currency, customer, ...fields }, "paid");
      return { id, charge: id, customer, amount, total: amount, intent: null, invoice: null, session: null };
    },
    invoice: (customer, amount, { currency, ...how } = {}) =>
      bill(records, { id: newId("in"), customer }, [{ price: oneOff(amount, currency) }], how),
    ...moneyBack(records),
  };
}
