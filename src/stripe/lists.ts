import type Stripe from "stripe";
import { codeOf } from "../util/errors.js";
import type { JsonObject } from "../util/json.js";
import { isKind, KINDS } from "./kinds.js";
import type { Reader, ReadOptions } from "./reader.js";
import type { ListParamsAt } from "./versions.js";

/** The parameters of each list, as the SDK types them. The fake Stripe uses these too, so neither can invent one. */
export interface ListParams {
  customer: Stripe.CustomerListParams;
  subscription: Stripe.SubscriptionListParams;
  subscription_schedule: Stripe.SubscriptionScheduleListParams;
  invoice: Stripe.InvoiceListParams;
  credit_note: Stripe.CreditNoteListParams;
  "checkout.session": Stripe.Checkout.SessionListParams;
  payment_intent: Stripe.PaymentIntentListParams;
  charge: Stripe.ChargeListParams;
  refund: Stripe.RefundListParams;
  dispute: Stripe.DisputeListParams;
  product: Stripe.ProductListParams;
  price: Stripe.PriceListParams;
  account: Stripe.AccountListParams;
  payout: Stripe.PayoutListParams;
  transfer: Stripe.TransferListParams;
  payment_method: Stripe.PaymentMethodListParams;
  "entitlements.active_entitlement_summary": ListParamsAt<["entitlements", "activeEntitlements"]>;
  invoice_payment: ListParamsAt<["invoicePayments"]>;
  balance_transaction: Stripe.BalanceTransactionListParams;
  test_clock: Stripe.TestHelpers.TestClockListParams;
  event: Stripe.EventListParams;
  thin_event: ListParamsAt<["v2", "core", "events"]>;
}

export type ListName = keyof ListParams;

const OTHER_PATHS = {
  invoice_payment: "/v1/invoice_payments",
  balance_transaction: "/v1/balance_transactions",
  test_clock: "/v1/test_helpers/test_clocks",
  event: "/v1/events",
  thin_event: "/v2/core/events",
};

export function pathOfList(name: ListName): string {
  return isKind(name) ? KINDS[name].path : OTHER_PATHS[name];
}

/** The pages of a list, newest first. */
export function list<Name extends ListName>(
  reader: Reader,
  name: Name,
  params: ListParams[Name],
  read: ReadOptions,
): AsyncGenerator<JsonObject[]> {
  return reader.pages(pathOfList(name), params, read);
}

/** A short list, whole. It is empty if the object that it is filtered by has been deleted. */
export async function listWhole<Name extends ListName>(
  reader: Reader,
  name: Name,
  params: ListParams[Name],
  read: ReadOptions,
): Promise<JsonObject[]> {
  const all: JsonObject[] = [];
  try {
    for await (const page of list(reader, name, params, read)) all.push(...page);
  } catch (error) {
    if (codeOf(error) !== "resource_missing") throw error;
  }
  return all;
}
