// Refunds, disputes and credit notes. ../merchant.js describes the acts.

export function moneyBack({ create, update, get, now, newId, balances }) {
  function createRefund(fields, pending = false) {
    const status = pending ? "pending" : "succeeded";
    const { id, charge } = create("refund", { status, reason: null, ...fields }, "refund.created");
    if (charge) update(charge, {}, "charge.refunded");
    const change = (to, ...more) => update(id, { status: to }, "refund.updated", "charge.refund.updated", ...more);
    return { id, succeed: () => change("succeeded"), fail: () => change("failed", "refund.failed") };
  }

  const refund = ({ intent, charge }, amount = get(charge).amount_captured, { pending } = {}) =>
    createRefund({ payment_intent: intent, charge, amount }, pending);

  function createDispute({ intent, charge }, amount, status, case_type) {
    const payment_method_details = { type: "card", card: { case_type } };
    const fields = { payment_intent: intent, charge, amount, status, reason: "fraudulent", payment_method_details };
    return create("dispute", fields, "charge.dispute.created").id;
  }

  function dispute(payment, amount = get(payment.charge).amount_captured) {
    const id = createDispute(payment, amount, "needs_response", "chargeback");
    update(id, {}, "charge.dispute.funds_withdrawn");
    return {
      id,
      lose: () => update(id, { status: "lost" }, "charge.dispute.closed"),
      win: () => update(id, { status: "won" }, "charge.dispute.closed", "charge.dispute.funds_reinstated"),
    };
  }

  function preventDispute(payment, { amount = get(payment.charge).amount_captured, block = false, ...how } = {}) {
    const id = createDispute(payment, amount, "prevented", block ? "block" : "resolution");
    return { id, refund: how.refund ? refund(payment, amount) : null };
  }

  function creditNote(payment, amount, { refund: refunded = 0, outside = 0 } = {}) {
    const { id: invoice, customer, status, amount_due, amount_remaining } = get(payment.invoice);
    const before = status === "paid" ? 0 : amount;
    const credited = amount - before - refunded - outside;
    const credit = (cents) => balances.set(customer, (balances.get(customer) ?? 0) - cents);
    const made = refunded ? refund(payment, refunded) : null;
    const note = {
      invoice,
      customer,
      amount,
      total: amount,
      status: "issued",
      type: before ? "pre_payment" : "post_payment",
      pre_payment_amount: before,
      post_payment_amount: amount - before,
      refunds: made ? [{ refund: made.id, amount_refunded: refunded, type: "refund" }] : [],
      out_of_band_amount: outside || null,
      customer_balance_transaction: credited ? newId("cbtxn") : null,
      voided_at: null,
    };
    const { id } = create("credit_note", note, "credit_note.created");
    credit(credited);
    if (before) payment.setLeft(amount_remaining - before, { amount_due: amount_due - before });
    else update(invoice, {}, "invoice.updated");

    function voidNote() {
      update(id, { status: "void", voided_at: now() }, "credit_note.voided");
      credit(-credited);
      const current = get(invoice);
      if (before) payment.setLeft(current.amount_remaining + before, { amount_due: current.amount_due + before });
      else update(invoice, {}, "invoice.updated");
    }
    return { id, refund: made, void: voidNote };
  }

  const refundCashBalance = (customer, amount) =>
    createRefund({ customer, amount, charge: null, payment_intent: null });

  return { refund, refundCashBalance, dispute, preventDispute, creditNote };
}
