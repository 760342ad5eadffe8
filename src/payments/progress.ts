import type { Services } from "../app/services.js";
import { referenceAt } from "../events/envelope.js";
import { listWhole } from "../stripe/lists.js";
import { fetchObject } from "../stripe/objects.js";
import { isPaymentKind, PAYMENT_RULES } from "../stripe/payment-rules.js";
import type { ReadOptions } from "../stripe/reader.js";
import type { JsonObject } from "../util/json.js";

/**
 * How far the payment of a Checkout Session, invoice or PaymentIntent has come. `"pending"` is a bank debit on its
 * way, or a card that awaits capture. `"none"` is one that has not been tried.
 */
export type PaymentProgress = "paid" | "pending" | "failed" | "none";

/** Null for an object of another kind. An unpaid one does not say why, so its PaymentIntent is read. */
export async function progressOf(
  { reader }: Services,
  object: JsonObject,
  read: ReadOptions,
): Promise<PaymentProgress | null> {
  const kind = object.object;
  if (!isPaymentKind(kind) || kind === "charge" || PAYMENT_RULES[kind].direction === "back") return null;
  if (PAYMENT_RULES[kind].isPaid(object)) return "paid";
  if (kind === "payment_intent") return progressOfIntent(object);
  if (kind === "checkout.session" && (object.status !== "complete" || object.mode === "setup")) return "none";

  const invoice = kind === "invoice" ? String(object.id) : referenceAt(object, "invoice");
  let intentId = referenceAt(object, "payment_intent");
  if (!intentId && invoice)
    intentId = referenceAt(
      (await listWhole(reader, "invoice_payment", { invoice }, read))[0]?.payment,
      "payment_intent",
    );
  const intent = intentId && (await fetchObject(reader, "payment_intent", intentId, read));
  const progress = intent ? progressOfIntent(intent) : "pending";
  // A complete Checkout Session has been tried, so a PaymentIntent that is back at its start has failed.
  if (kind === "checkout.session" && progress === "none") return "failed";
  return progress === "paid" ? "pending" : progress;
}

function progressOfIntent({ status, last_payment_error }: JsonObject): PaymentProgress {
  if (status === "succeeded") return "paid";
  if (status === "canceled" || (status === "requires_payment_method" && last_payment_error)) return "failed";
  return status === "requires_payment_method" || status === "requires_confirmation" ? "none" : "pending";
}
