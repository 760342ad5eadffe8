import type { JsonObject } from "../../../util/json.js";
import type { FakeObject } from "../render.js";
import { setLeft } from "./invoice.js";
import type { PaymentFacts } from "./payment.js";
import { refuse, type Records } from "./records.js";
import { whole } from "./whole.js";

export interface Refund {
  id: string;
  succeed: () => void;
  /** Also after it has succeeded. */
  fail: () => void;
}

export interface Dispute {
  id: string;
  lose: () => void;
  /** Also after it was lost. */
  win: () => void;
}

export interface CreditNote {
  id: string;
  refund: Refund | null;
  void: () => void;
}

export interface MoneyBack {
  /** Default: all that is left. */
  refund: (payment: PaymentFacts, amount?: number, how?: { pending?: boolean }) => Refund;
  /** A refund that belongs to no payment. */
  refundCashBalance: (customer: string, amount: number) => Refund;
  /** Default: for all of it. */
  dispute: (payment: PaymentFacts, amount?: number) => Dispute;
  /** Pays the buyer back, with or without a Refund. With `block`, it does not. */
  preventDispute: (
    payment: PaymentFacts,
    how?: { amount?: number; refund?: boolean; block?: boolean },
  ) => { id: string; refund: Refund | null };
  /**
   * On an open invoice, it lowers what is due. On a paid one, it refunds `refund`, pays `outside` back outside Stripe,
   * and puts the rest on the customer's balance.
   */
  creditNote: (payment: PaymentFacts, amount: number, how?: { refund?: number; outside?: number }) => CreditNote;
}

export function moneyBack(records: Records): MoneyBack {
  const { create, update, get, find, now, newId, balances } = records;

  function chargeOf(payment: PaymentFacts): FakeObject {
    const charge = find(payment.charge);
    return charge?.captured ? charge : refuse(`${payment.id} has taken no money.`);
  }

  function createRefund(fields: JsonObject, pending = false): Refund {
    const { id } = create("refund", { status: pending ? "pending" : "succeeded", ...fields }, "refund.created");
    const failed = { status: "failed", failure_reason: "expired_or_canceled_card" };
    return {
      id,
      succeed: () => update(id, { status: "succeeded" }, "refund.updated", "charge.refund.updated"),
      fail: () => update(id, failed, "refund.updated", "charge.refund.updated", "refund.failed"),
    };
  }

  const refund: MoneyBack["refund"] = (payment, wanted, { pending } = {}) => {
    const before = chargeOf(payment);
    const { id: charge, payment_intent, currency } = before;
    const left = Number(records.beforeBasil ? before.amount : before.amount_captured) - Number(before.amount_refunded);
    const amount = wanted ?? left;
    if (!(amount > 0 && amount <= left)) refuse(`${payment.id} has ${left} left to refund, and not ${amount}.`);
    const balance_transaction = newId("txn");
    const made = createRefund({ charge, payment_intent, currency, amount, balance_transaction }, pending);
    // The refund has changed its charge already. The event must show what the charge was before.
    const after = get(charge);
    update(charge, before);
    update(charge, after, "charge.refunded");
    return made;
  };

  function createDispute(payment: PaymentFacts, amount: number | undefined, status: string, case_type: string): string {
    const { id: charge, payment_intent, currency, amount_captured } = chargeOf(payment);
    const fields = {
      charge,
      payment_intent,
      currency,
      status,
      amount: amount ?? amount_captured,
      payment_method_details: { type: "card", card: { brand: "visa", case_type } },
      evidence_details: { due_by: now() + 7 * 86_400, has_evidence: false, past_due: false, submission_count: 0 },
    };
    return create("dispute", fields, "charge.dispute.created").id;
  }

  return {
    refund,
    refundCashBalance: (customer, amount) => createRefund({ customer, amount, currency: "usd" }),
    dispute(payment, amount) {
      const id = createDispute(payment, amount, "needs_response", "chargeback");
      update(id, {}, "charge.dispute.funds_withdrawn");
      return {
        id,
        lose: () => update(id, { status: "lost" }, "charge.dispute.closed"),
        win: () => update(id, { status: "won" }, "charge.dispute.closed", "charge.dispute.funds_reinstated"),
      };
    },
    preventDispute(payment, how = {}) {
      const id = createDispute(payment, how.amount, "prevented", how.block ? "block" : "resolution");
      return { id, refund: how.refund ? refund(payment, how.amount) : null };
    },
    creditNote(payment, amount, { refund: refunded = 0, outside = 0 } = {}) {
      const { id: invoice, customer, currency, number, status } = find(payment.invoice) ?? refuse("it has no invoice.");
      const before = status === "paid" ? 0 : amount;
      const credited = amount - before - refunded - outside;
      const made = refunded ? refund(payment, refunded) : null;
      const id = newId("cn");
      const line = { id: newId("cnli"), amount, unit_amount: amount, unit_amount_decimal: String(amount) };
      const note = {
        id,
        invoice,
        customer,
        currency,
        amount,
        status: "issued",
        effective_at: now(),
        subtotal: amount,
        subtotal_excluding_tax: amount,
        total: amount,
        total_excluding_tax: amount,
        number: `${String(number)}-CN`,
        pdf: `https://pay.stripe.com/credit_notes/${id}/pdf`,
        lines: [whole("credit_note_line_item", line)],
        type: before ? "pre_payment" : "post_payment",
        pre_payment_amount: before,
        post_payment_amount: amount - before,
        refunds: made ? [{ refund: made.id, amount_refunded: refunded, type: "refund" }] : [],
        out_of_band_amount: outside || null,
        customer_balance_transaction: credited ? newId("cbtxn") : null,
      };

      function apply(sign: 1 | -1): void {
        balances.set(String(customer), (balances.get(String(customer)) ?? 0) - sign * credited);
        if (!before) return update(invoice, {}, "invoice.updated");
        const { amount_remaining, amount_due } = get(invoice);
        const lower = (value: unknown): number => Number(value) - sign * before;
        setLeft(records, payment, lower(amount_remaining), { amount_due: lower(amount_due) });
      }

      create("credit_note", note, "credit_note.created");
      apply(1);
      return {
        id,
        refund: made,
        void() {
          update(id, { status: "void", voided_at: now() }, "credit_note.voided");
          apply(-1);
        },
      };
    },
  };
}
