import type { JsonObject } from "../../../util/json.js";
import type { FakeObject } from "../render.js";
import { refuse, type Records } from "./records.js";
import { NO_CONTACT, nulls, whole } from "./whole.js";

/** By default, a card pays at once. */
export interface HowPaid {
  /** By a bank debit, which is under way until `succeed()` or `fail()`. */
  debit?: boolean;
  /** The card is only authorised, until `capture()` or `release()`. */
  hold?: boolean;
}

/** Ids of Stripe's objects, and amounts in the smallest unit. Later acts keep them current. */
export interface PaymentFacts {
  /** The id that `onPayment` gets. */
  id: string;
  customer: string | null;
  session: string | null;
  invoice: string | null;
  intent: string | null;
  charge: string | null;
  /** The cash that has been taken so far. */
  amount: number;
  /** What it is worth, once it is paid. */
  total: number;
}

export interface Payment extends PaymentFacts {
  /** Pays one that was left `open`, or has been declined. */
  pay: (how?: HowPaid) => void;
  /** A card is tried, and declined. */
  decline: () => void;
  succeed: () => void;
  fail: () => void;
  /** Default: all that is held. */
  capture: (amount?: number, how?: { final?: boolean }) => void;
  release: () => void;
}

/** What else happens when the PaymentIntent succeeds, or an attempt fails. */
export interface Consequences {
  paid?: (received: number) => void;
  failed?: () => void;
}

const DECLINED = { type: "card_error", code: "card_declined", message: "Your card was declined." };
const NO_FUNDS = { type: "invalid_request_error", code: "insufficient_funds", message: "There is not enough money." };

export function createIntent({ create }: Records, id: string, fields: JsonObject): void {
  create("payment_intent", { id, client_secret: `${id}_secret_fake`, ...fields }, "payment_intent.created");
}

export function methodType(currency: unknown, debit = false): string {
  if (!debit) return "card";
  return currency === "eur" ? "sepa_debit" : "us_bank_account";
}

/** One that is saved for later names its customer. */
export function createMethod(records: Records, type: string, customer: unknown, isSaved: boolean): FakeObject {
  const expiry = { exp_month: 12, exp_year: new Date(records.now() * 1000).getUTCFullYear() + 3 };
  const details = type === "card" ? { brand: "visa", country: "US", funding: "credit", ...expiry } : {};
  const billing_details = { ...NO_CONTACT, ...records.contactOf(customer) };
  const fields = { type, [type]: { ...details, last4: "4242" }, billing_details, ...(isSaved && { customer }) };
  return records.create("payment_method", fields, isSaved && "payment_method.attached");
}

export function balanceTransaction({ newId, now }: Records, source: JsonObject, amount: unknown): JsonObject {
  const fields = { id: newId("txn"), source: source.id, currency: source.currency, amount, net: amount };
  const times = { created: now(), available_on: now() + 2 * 86_400 };
  return whole("balance_transaction", { ...fields, ...times, type: "charge", reporting_category: "charge" });
}

/** Returns its id. `late` is for the asynchronous capture, which books the money after `charge.succeeded`. */
export function createCharge(
  records: Records,
  method: FakeObject,
  fields: JsonObject,
  how: "paid" | "late" | "held" | "pending" | "failed",
): string {
  const id = records.newId("ch");
  const [type, failed] = [String(method.type), how === "failed"];
  const status = how === "failed" || how === "pending" ? how : "succeeded";
  const charge = {
    id,
    status,
    paid: status === "succeeded",
    payment_method: method.id,
    payment_method_details: { type, [type]: method[type] },
    billing_details: method.billing_details,
    outcome: { type: failed ? "issuer_declined" : "authorized", ...nulls("network_status reason seller_message") },
    receipt_url: failed ? null : `https://pay.stripe.com/receipts/${id}`,
    ...(failed && { failure_code: DECLINED.code, failure_message: DECLINED.message }),
    ...(!failed && how !== "held" && { captured: true, amount_captured: fields.amount }),
    // A debit's dates from its submission.
    ...((how === "paid" || how === "pending") && {
      balance_transaction: balanceTransaction(records, { id, ...fields }, fields.amount),
    }),
  };
  return records.create("charge", { ...charge, ...fields }, `charge.${status}`).id;
}

/** The acts work on `facts.intent`, which must exist by then. */
export function newPayment(
  records: Records,
  facts: Partial<PaymentFacts> & { id: string },
  { paid, failed }: Consequences = {},
): Payment {
  const { create, update, get, now, beforeBasil } = records;

  function intentThatIs(status: string, act: string): FakeObject {
    const intent = records.find(facts.intent) ?? refuse(`${act}() needs a PaymentIntent, and ${facts.id} has none.`);
    if (intent.status === status) return intent;
    return refuse(`${act}() needs a payment that is "${status}", and ${facts.id} is "${String(intent.status)}".`);
  }

  function attempt(intent: FakeObject, how: Parameters<typeof createCharge>[3]): string {
    const { id, amount, currency, customer, description, metadata } = intent;
    const type = methodType(currency, how === "pending");
    const known = records.find(intent.payment_method);
    const isSaved = how !== "failed" && Boolean(customer && intent.setup_future_usage);
    const method = known?.type === type ? known : createMethod(records, type, customer, isSaved);
    const fields = { payment_intent: id, amount, currency, customer, description, metadata };
    const charge = createCharge(records, method, fields, how);
    const payment_method_types = type === "card" ? intent.payment_method_types : [type];
    update(id, { latest_charge: charge, payment_method: method.id, payment_method_types, last_payment_error: null });
    if (how !== "failed") Object.assign(payment, { intent: id, charge });
    return charge;
  }

  function succeed({ id }: FakeObject, received: number): void {
    update(id, { status: "succeeded", amount_received: received, amount_capturable: 0 }, "payment_intent.succeeded");
    if (!facts.invoice) payment.amount = payment.total = received;
    paid?.(received);
  }

  function fail({ id }: FakeObject, last_payment_error: JsonObject): void {
    const fields = { status: "requires_payment_method", payment_method: null, last_payment_error };
    update(id, fields, "payment_intent.payment_failed");
    failed?.();
  }

  /** Before basil, what is not captured comes back as a Refund. */
  function releaseRest({ id, latest_charge: charge, currency }: FakeObject, amount: number): void {
    if (!beforeBasil || amount === 0) return;
    create("refund", { charge, payment_intent: id, amount, currency, status: "succeeded" }, "refund.created");
    update(String(charge), {}, "charge.refunded");
  }

  const payment: Payment = {
    customer: null,
    session: null,
    invoice: null,
    intent: null,
    charge: null,
    amount: 0,
    total: 0,
    ...facts,
    pay({ debit, hold } = {}) {
      const intent = intentThatIs("requires_payment_method", "pay");
      const { id, amount } = intent;
      if (hold) {
        attempt(intent, "held");
        const held = { status: "requires_capture", capture_method: "manual", amount_capturable: amount };
        return update(id, held, "payment_intent.amount_capturable_updated");
      }
      const isLate = intent.capture_method === "automatic_async";
      const charge = attempt(intent, debit ? "pending" : isLate ? "late" : "paid");
      if (debit) return update(id, { status: "processing" }, "payment_intent.processing");
      succeed(intent, Number(amount));
      if (isLate)
        update(charge, { balance_transaction: balanceTransaction(records, get(charge), amount) }, "charge.updated");
    },
    decline() {
      const intent = intentThatIs("requires_payment_method", "decline");
      fail(intent, { ...DECLINED, charge: attempt(intent, "failed") });
    },
    succeed() {
      const intent = intentThatIs("processing", "succeed");
      update(String(intent.latest_charge), { status: "succeeded", paid: true }, "charge.succeeded");
      succeed(intent, Number(intent.amount));
    },
    fail() {
      const intent = intentThatIs("processing", "fail");
      const fields = { status: "failed", failure_code: NO_FUNDS.code, failure_message: NO_FUNDS.message };
      update(String(intent.latest_charge), fields, "charge.failed");
      fail(intent, NO_FUNDS);
    },
    capture(part, { final = true } = {}) {
      const intent = intentThatIs("requires_capture", "capture");
      const [charge, held] = [get(String(intent.latest_charge)), Number(intent.amount)];
      const taken = Number(charge.amount_captured) + (part ?? Number(intent.amount_capturable));
      if (taken > held) refuse(`${facts.id} holds only ${held}.`);
      const balance_transaction = balanceTransaction(records, charge, beforeBasil ? held : taken);
      update(charge.id, { captured: true, amount_captured: taken, balance_transaction }, "charge.captured");
      const rest = { amount_capturable: held - taken, amount_received: taken };
      if (!final) return update(intent.id, rest, "payment_intent.amount_capturable_updated");
      releaseRest(intent, held - taken);
      succeed(intent, taken);
    },
    release() {
      const intent = intentThatIs("requires_capture", "release");
      releaseRest(intent, Number(intent.amount));
      update(intent.id, { status: "canceled", canceled_at: now(), amount_capturable: 0 }, "payment_intent.canceled");
    },
  };
  return payment;
}
