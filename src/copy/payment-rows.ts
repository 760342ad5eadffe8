import { customerOf, paymentOf } from "../events/envelope.js";
import type { Follow } from "../routing/refreshes.js";
import type { Services } from "../app/services.js";
import type { PaymentRow } from "../payments/payments.sql.js";
import type { JsonObject } from "../util/json.js";
import { moneyOf, paidAtOf, paymentKey, type PaymentKind } from "../stripe/payment-rules.js";

export function paymentFollows({ registry }: Services, kind: PaymentKind, account: string | null): Follow[] {
  return registry.follows(kind, account).filter(({ trigger }) => trigger === "payment");
}

export function paymentRow(livemode: boolean, handler: string, kind: PaymentKind, object: JsonObject): PaymentRow {
  const id = String(object.id);
  return {
    id,
    handler,
    key: paymentKey(livemode, handler, kind, id),
    customerId: customerOf(kind, object),
    paymentIntentId: paymentOf(kind, object),
    paidAt: paidAtOf(object),
    ...moneyOf(kind, object),
  };
}
