import * as z from "zod";
import { optionsObject, validate } from "../../util/validate.js";

/** A price of yours. Its id alone is often enough. */
export type PriceValues =
  | string
  | {
      id?: string;
      amount?: number;
      currency?: string;
      lookupKey?: string;
      product?: string;
      interval?: "month" | "year";
    };

/** What a scenario uses in place of its own values, so that your handlers recognise it. */
export interface ScenarioValues {
  price?: PriceValues;
  /** The price that `subscription-lifecycle` changes to. */
  nextPrice?: PriceValues;
  /** Default: 1. */
  quantity?: number;
  /** The Checkout Session's `client_reference_id`, or null for none. Default: `"user_1"`. */
  reference?: string | null;
  /** On the Checkout Session, and on its subscription or PaymentIntent, as if you had set it in both places. */
  metadata?: Record<string, string>;
  /** A subscription begins with a free trial of this many days. */
  trial?: number;
  /** The customer's id. */
  customer?: string;
  email?: string;
  /** The connected account of `connect-payout`. */
  account?: string;
  /** A sign-up is `incomplete` until it is paid, as before API version 2025-03-31. Default: as with your SDK. */
  beforeBasil?: boolean;
}

const text = z.string().min(1);
const price = z.preprocess(
  (given) => (typeof given === "string" ? { id: given } : (given ?? {})),
  optionsObject({
    id: text.optional(),
    amount: z.int().nonnegative().optional(),
    currency: z.string().length(3).toLowerCase().optional(),
    lookupKey: text.optional(),
    product: text.optional(),
    interval: z.enum(["month", "year"]).optional(),
  }),
);

const scenarioValues = optionsObject({
  price: price.default({}),
  nextPrice: price.default({}),
  quantity: z.int().positive().default(1),
  reference: text.nullable().default("user_1"),
  metadata: z.record(z.string(), z.coerce.string()).default({}),
  trial: z.int().nonnegative().max(730).optional(),
  customer: text.optional(),
  email: text.default("jenny.rosen@example.com"),
  account: text.optional(),
  beforeBasil: z.boolean().optional(),
});

export type Values = z.output<typeof scenarioValues>;

export function readValues(given: unknown = {}): Values {
  return validate("The scenario's values", scenarioValues, given);
}
