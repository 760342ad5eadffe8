import type { JsonObject } from "../../../util/json.js";

/** What an object has unless it is told otherwise: the names of its empty fields, and the values of the others. */
interface Shape {
  nulls?: string;
  lists?: string;
  zeros?: string;
  values?: JsonObject;
}

const named = (names: string | undefined, value: () => unknown): JsonObject =>
  Object.fromEntries((names?.split(/\s+/) ?? []).map((name) => [name, value()]));

export const nulls = (names: string): JsonObject => named(names, () => null);

const address = nulls("city country line1 line2 postal_code state");
export const NO_CONTACT = { address, ...nulls("email name phone tax_id") };
const noTax = { enabled: false, ...nulls("disabled_reason liability provider status") };
const issuer = { type: "self" };

/** The contract suite compares these with the SDK's types. */
const SHAPES: Record<string, Shape> = {
  customer: {
    nulls: `address currency customer_account default_source description discount email invoice_prefix name phone
      shipping test_clock`,
    lists: "preferred_locales",
    values: {
      balance: 0,
      delinquent: false,
      invoice_settings: nulls("custom_fields default_payment_method footer rendering_options"),
      next_invoice_sequence: 1,
      tax_exempt: "none",
    },
  },
  product: {
    nulls:
      "default_price description package_dimensions shippable statement_descriptor tax_code tax_details unit_label url",
    lists: "images marketing_features",
    values: { active: true, type: "service" },
  },
  price: {
    nulls: "custom_unit_amount lookup_key nickname tiers_mode transform_quantity",
    values: { active: true, billing_scheme: "per_unit", tax_behavior: "unspecified" },
  },
  plan: { nulls: "tiers_mode transform_usage" },
  "checkout.session": {
    nulls: `adaptive_pricing after_expiration allow_promotion_codes allowed_payment_method_types
      billing_address_collection client_secret collected_information consent consent_collection currency_conversion
      customer_account customer_creation customer_details customer_email integration_identifier invoice invoice_creation
      locale managed_payments origin_context payment_intent payment_link payment_method_configuration_details
      permissions recovered_from saved_payment_method_options setup_intent shipping_address_collection shipping_cost
      submit_type subscription wallet_options`,
    lists: "custom_fields discounts shipping_options",
    values: {
      automatic_tax: noTax,
      branding_settings: { display_name: "Example", ...nulls("icon logo") },
      cancel_url: "https://example.com/cancel",
      custom_text: nulls("after_submit shipping_address submit terms_of_service_acceptance"),
      payment_method_collection: "if_required",
      payment_method_options: {},
      payment_status: "unpaid",
      phone_number_collection: { enabled: false },
      status: "open",
      success_url: "https://example.com/success",
      ui_mode: "hosted_page",
    },
  },
  item: { nulls: "adjustable_quantity", zeros: "amount_tax", values: { metadata: {} } },
  payment_method: { nulls: "customer customer_account", values: { allow_redisplay: "unspecified" } },
  payment_intent: {
    nulls: `allowed_payment_method_types application application_fee_amount automatic_payment_methods canceled_at
      cancellation_reason customer customer_account description excluded_payment_method_types last_payment_error
      latest_charge managed_payments next_action on_behalf_of payment_method payment_method_configuration_details
      payment_record processing receipt_email review setup_future_usage shipping source statement_descriptor
      statement_descriptor_suffix transfer_data transfer_group`,
    zeros: "amount_capturable amount_received",
    values: {
      amount_details: { tip: {} },
      capture_method: "automatic",
      confirmation_method: "automatic",
      payment_details: nulls("customer_reference order_reference"),
      payment_method_options: {},
      payment_method_types: ["card"],
      status: "requires_payment_method",
    },
  },
  charge: {
    nulls: `application application_fee application_fee_amount balance_transaction calculated_statement_descriptor
      customer description destination dispute failure_balance_transaction failure_code failure_message on_behalf_of
      order payment_intent receipt_email receipt_number review shipping source source_transfer statement_descriptor
      statement_descriptor_suffix transfer_data transfer_group`,
    zeros: "amount_captured amount_refunded",
    values: { captured: false, disputed: false, fraud_details: {}, radar_options: {}, refunded: false },
  },
  balance_transaction: {
    nulls: "description exchange_rate",
    lists: "fee_details",
    values: { balance_type: "payments", fee: 0, status: "pending" },
  },
  subscription: {
    nulls: `application application_fee_percent billing_cycle_anchor_config billing_thresholds cancel_at canceled_at
      customer_account days_until_due default_payment_method default_source description ended_at managed_payments
      next_pending_invoice_item_invoice on_behalf_of pause_collection pending_invoice_item_interval
      pending_setup_intent pending_update schedule test_clock transfer_data trial_end trial_start`,
    lists: "billing_schedules default_tax_rates discounts",
    values: {
      automatic_tax: noTax,
      billing_mode: { type: "flexible", flexible: {} },
      cancel_at_period_end: false,
      cancellation_details: nulls("comment feedback reason"),
      collection_method: "charge_automatically",
      invoice_settings: { account_tax_ids: null, issuer },
      payment_settings: nulls("payment_method_options payment_method_types save_default_payment_method"),
      trial_settings: { end_behavior: { missing_payment_method: "create_invoice" } },
    },
  },
  subscription_item: {
    nulls: "billing_thresholds current_trial",
    lists: "discounts tax_rates",
    values: { metadata: {} },
  },
  invoice: {
    nulls: `account_tax_ids application automatically_finalizes_at custom_fields customer_account customer_address
      customer_phone customer_shipping default_payment_method default_source description due_date effective_at
      ending_balance footer from_invoice hosted_invoice_url invoice_pdf last_finalization_error latest_revision
      next_payment_attempt number on_behalf_of parent receipt_number rendering shipping_cost shipping_details
      statement_descriptor test_clock webhooks_delivered_at`,
    lists: "customer_tax_ids default_tax_rates discounts total_pretax_credit_amounts total_taxes",
    zeros: `amount_overpaid amount_paid amount_shipping attempt_count post_payment_credit_notes_amount
      pre_payment_credit_notes_amount`,
    values: {
      account_country: "US",
      account_name: "Example",
      attempted: false,
      auto_advance: true,
      automatic_tax: noTax,
      billing_reason: "manual",
      collection_method: "charge_automatically",
      customer_tax_exempt: "none",
      issuer,
      payment_settings: nulls("default_mandate payment_method_options payment_method_types"),
      status: "draft",
      status_transitions: nulls("finalized_at marked_uncollectible_at paid_at voided_at"),
    },
  },
  line_item: {
    lists: "discount_amounts discounts pretax_credit_amounts taxes",
    values: { livemode: false, metadata: {} },
  },
  refund: {
    nulls: `application balance_transaction charge customer customer_account payment_intent payment_method reason
      receipt_number source_transfer_reversal transfer_reversal`,
    // A refund does not say which mode it is in.
    values: { destination_details: { type: "card", card: { type: "refund" } }, livemode: undefined },
  },
  dispute: {
    nulls: "intended_submission_method",
    lists: "balance_transactions enhanced_eligibility_types",
    values: { evidence: { enhanced_evidence: {} }, is_charge_refundable: false, reason: "fraudulent" },
  },
  credit_note: {
    nulls: "customer_account memo reason shipping_cost voided_at",
    lists: "discount_amounts pretax_credit_amounts total_taxes",
    zeros: "amount_shipping discount_amount",
  },
  credit_note_line_item: {
    nulls: "description",
    lists: "discount_amounts pretax_credit_amounts tax_rates taxes",
    values: { discount_amount: 0, livemode: false, metadata: {}, quantity: 1, type: "custom_line_item" },
  },
};

const USUAL = new Map(
  Object.entries(SHAPES).map(([kind, shape]) => [
    kind,
    {
      ...named(shape.nulls, () => null),
      ...named(shape.lists, () => []),
      ...named(shape.zeros, () => 0),
      ...shape.values,
    },
  ]),
);

/** An object with these fields, and with every other that Stripe always sends for its kind. */
export function whole(kind: string, fields: JsonObject): JsonObject {
  return { object: kind, ...USUAL.get(kind), ...fields };
}
