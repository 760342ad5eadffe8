import { createHmac, randomBytes } from "node:crypto";

export const SECRET = "whsec_only_for_tests_7Qx9";

export const newId = (prefix) => `${prefix}_${randomBytes(8).toString("hex")}`;
export const now = () => Math.floor(Date.now() / 1000);

export function snapshot(type = "invoice.payment_failed", object = {}, envelope = {}) {
  return {
    id: newId("evt"),
    object: "event",
    type,
    created: now(),
    livemode: false,
    request: { id: null, idempotency_key: null },
    data: { object: { id: newId("in"), object: "invoice", customer: newId("cus"), ...object } },
    ...envelope,
  };
}

export function thin(type = "v1.invoice.paid", related = {}, envelope = {}) {
  const id = related.id ?? newId("in");
  return {
    id: newId("evt_test"),
    object: "v2.core.event",
    type,
    created: new Date().toISOString(),
    livemode: false,
    related_object: { id, type: "invoice", url: `/v1/invoices/${id}`, ...related },
    ...envelope,
  };
}

/** By Stripe's published scheme and not its SDK, so that each checks the other. */
export function sign(body, secret = SECRET, timestamp = now()) {
  return `t=${timestamp},v1=${createHmac("sha256", secret).update(`${timestamp}.${body}`).digest("hex")}`;
}

export const textOf = (event) => (typeof event === "string" ? event : JSON.stringify(event, null, 2));

export function delivery(event, { url = "http://127.0.0.1/webhook", signature } = {}) {
  const body = textOf(event);
  const headers = { "content-type": "application/json; charset=utf-8", "stripe-signature": signature ?? sign(body) };
  return new Request(url, { method: "POST", body, headers });
}
