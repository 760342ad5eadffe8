import { customerOf, paymentOf } from "../events/envelope.js";
import { moneyOf, paidAtOf, type PaymentKind } from "../stripe/payment-rules.js";
import type { JsonObject } from "../util/json.js";
import type { PaymentRow } from "./payments.sql.js";

export function paymentRow(handler: string, kind: PaymentKind, object: JsonObject): PaymentRow {
  return {
    id: String(object.id),
    handler,
    customerId: customerOf(kind, object),
    paymentIntentId: paymentOf(kind, object),
    paidAt: paidAtOf(object),
    ...moneyOf(kind, object),
  };
}
