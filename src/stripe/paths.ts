import { referenceAt, type Envelope } from "../events/envelope.js";
import { at, textAt } from "../util/json.js";
import { isKind, KINDS, subjectOfEvent } from "./kinds.js";

/**
 * Where the kinds that have no copy are fetched.
 * `{name}` is the object's field of that name; the first that fits is used.
 */
const OTHER_PATHS: Record<string, string[]> = {
  balance: ["/v1/balance"],
  balance_settings: ["/v1/balance_settings"],
  "tax.settings": ["/v1/tax/settings"],
  cash_balance: ["/v1/customers/{customer}/cash_balance"],
  customer_cash_balance_transaction: ["/v1/customers/{customer}/cash_balance_transactions/{id}"],
  tax_id: ["/v1/customers/{customer}/tax_ids/{id}", "/v1/tax_ids/{id}"],
  card: ["/v1/customers/{customer}/sources/{id}", "/v1/accounts/{account}/external_accounts/{id}"],
  bank_account: ["/v1/customers/{customer}/sources/{id}", "/v1/accounts/{account}/external_accounts/{id}"],
  person: ["/v1/accounts/{account}/persons/{id}"],
  capability: ["/v1/accounts/{account}/capabilities/{id}"],
  fee_refund: ["/v1/application_fees/{fee}/refunds/{id}"],
  transfer_reversal: ["/v1/transfers/{transfer}/reversals/{id}"],
  scheduled_query_run: ["/v1/sigma/scheduled_query_runs/{id}"],
};

/** These are at their own name in the plural: `radar.early_fraud_warning` at `/v1/radar/early_fraud_warnings/{id}`. */
const REGULAR = new Set(
  `application_fee apps.install billing.credit_balance_transaction billing.credit_grant billing.meter
   billing_portal.configuration
   climate.order climate.product coupon file financial_connections.account identity.verification_session invoice_payment
   invoiceitem issuing.authorization issuing.card issuing.cardholder issuing.dispute issuing.personalization_design
   issuing.token issuing.transaction mandate payment_link plan promotion_code quote
   radar.early_fraud_warning reporting.report_run reporting.report_type review setup_intent source tax_rate
   terminal.reader
   test_helpers.test_clock topup treasury.credit_reversal treasury.debit_reversal treasury.financial_account
   treasury.inbound_transfer treasury.outbound_payment treasury.outbound_transfer treasury.received_credit
   treasury.received_debit terminal.device_asset_version three_d_secure.authentication`.split(/\s+/),
);

/** Where an event's object is fetched, by its kind and not by the event's type. Null when Stripe has no such path. */
export function pathOf(envelope: Envelope): string | null {
  const { kind, format, event } = envelope;
  const subject = subjectOfEvent(envelope);
  if (isKind(kind)) return subject && `${KINDS[kind].path}/${encodeURIComponent(subject.id)}`;
  if (format === "thin") return textAt(event, "related_object", "url");
  if (kind === null) return null;

  const object = at(event, "data", "object");
  const templates = REGULAR.has(kind)
    ? [`/v1/${kind.replace(".", "/")}s/{id}`]
    : Object.hasOwn(OTHER_PATHS, kind)
      ? OTHER_PATHS[kind]
      : [];
  const paths = templates?.map((template) =>
    template.replace(/\{(\w+)\}/g, (unfilled, field: string) => {
      const id = referenceAt(object, field);
      return id === null ? unfilled : encodeURIComponent(id);
    }),
  );
  return paths?.find((path) => !path.includes("{")) ?? null;
}

const DELETABLE = new Set(
  `account bank_account card coupon customer invoice invoiceitem payment_method person plan price product tax_id
   terminal.reader test_helpers.test_clock`.split(/\s+/),
);

/** Stripe never deletes the other kinds, so for them a 404 means that the key is another account's. */
export function isDeletable(kind: string | null): boolean {
  return kind !== null && DELETABLE.has(kind);
}
