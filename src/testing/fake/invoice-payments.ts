import { referenceAt } from "../../events/envelope.js";
import { at, isObject, type JsonObject } from "../../util/json.js";

const TYPES = ["payment_intent", "charge", "payment_record"];

/**
 * An invoice's payments, oldest first, as Stripe shows them. Its `payments` can hold Stripe's own objects, or short
 * ones such as `{ payment_intent, amount, status }`. Without them, its `payment_intent` or `charge` pays all of it.
 */
export function paymentsOf(invoice: JsonObject): JsonObject[] {
  const given = Array.isArray(invoice.payments) ? invoice.payments : at(invoice, "payments", "data");
  const only = { payment_intent: invoice.payment_intent, charge: invoice.charge };
  const all: unknown[] = Array.isArray(given) ? given : [only];
  return all.filter(isObject).flatMap((payment, index): JsonObject[] => {
    if (payment.object === "invoice_payment") return [payment];
    const type = TYPES.find((name) => payment[name]);
    if (!type) return [];
    const status = payment.status ?? usualStatus(invoice);
    const amount = payment.amount ?? ((status === "paid" && invoice.amount_paid) || invoice.amount_due) ?? 0;
    const paidAt = payment.paid_at ?? at(invoice, "status_transitions", "paid_at") ?? invoice.created;
    const shown = {
      id: `inpay_${String(invoice.id)}${index > 0 ? `_${index}` : ""}`,
      object: "invoice_payment",
      amount_paid: status === "paid" ? amount : null,
      amount_requested: amount,
      created: invoice.created,
      currency: invoice.currency,
      invoice: invoice.id,
      is_default: index === 0 && type === "payment_intent",
      livemode: false,
      payment: { type, [type]: referenceAt(payment, type) },
      status,
      status_transitions: { canceled_at: null, paid_at: status === "paid" ? paidAt : null },
    };
    return [shown];
  });
}

function usualStatus({ status, paid_out_of_band }: JsonObject): string {
  if (status === "void" || paid_out_of_band === true) return "canceled";
  return status === "paid" ? "paid" : "open";
}
