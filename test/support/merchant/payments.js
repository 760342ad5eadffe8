// Prices, PaymentIntents, charges and orders. ../merchant.js describes the acts.

export const newPayment = (fields) => ({
  id: null,
  customer: null,
  intent: null,
  charge: null,
  session: null,
  invoice: null,
  amount: 0,
  total: 0,
  ...fields,
});

export function payments(tools) {
  const { create, update, get, now, newId, beforeBasil } = tools;
  const transaction = (amount) => ({ id: newId("txn"), object: "balance_transaction", amount, created: now() });

  function price({ amount = 900, interval = "month", count = 1, metered = false, ...fields } = {}) {
    return create("price", {
      product: create("product", { name: "Product", active: true }).id,
      active: true,
      billing_scheme: "per_unit",
      lookup_key: null,
      unit_amount: amount,
      unit_amount_decimal: String(amount),
      type: interval ? "recurring" : "one_time",
      recurring: interval && { interval, interval_count: count, usage_type: metered ? "metered" : "licensed" },
      ...fields,
    });
  }

  function createIntent({ amount, customer = null, ...fields }) {
    const unpaid = { status: "requires_payment_method", amount_received: 0, amount_capturable: 0, latest_charge: null };
    const usual = { capture_method: "automatic", setup_future_usage: null };
    return create("payment_intent", { amount, customer, ...unpaid, ...usual, ...fields }, "payment_intent.created").id;
  }

  function createCharge({ amount, hold, debit, ...fields }) {
    const charge = {
      amount,
      amount_captured: hold ? 0 : amount,
      amount_refunded: 0,
      captured: !hold,
      paid: !debit,
      refunded: false,
      disputed: false,
      status: debit ? "pending" : "succeeded",
      // A debit's dates from its submission.
      balance_transaction: hold ? null : transaction(amount),
      payment_method_details: { type: debit ? "us_bank_account" : "card" },
      payment_intent: null,
      ...fields,
    };
    return create("charge", charge, debit ? "charge.pending" : "charge.succeeded").id;
  }

  /** Confirms the payment's PaymentIntent, and gives the payment the acts that can follow. */
  function confirm(payment, { hold, debit, paid = () => {}, failed = () => {} } = {}) {
    const { id: intent, amount, customer, metadata } = get(payment.intent);
    const charge = createCharge({ amount, customer, metadata, payment_intent: intent, hold, debit });
    payment.charge = charge;
    update(intent, { latest_charge: charge });

    function succeed(received) {
      const fields = { status: "succeeded", amount_received: received, amount_capturable: 0 };
      update(intent, fields, "payment_intent.succeeded");
      paid(received);
    }

    /** Before basil, what is not captured comes back as a Refund. */
    function releaseRest(rest) {
      if (!beforeBasil || rest === 0) return;
      const fields = { charge, payment_intent: intent, amount: rest, status: "succeeded", reason: null };
      create("refund", fields, "refund.created");
      update(charge, {}, "charge.refunded");
    }

    if (hold) {
      const capturable = (amount_capturable, fields) =>
        update(intent, { amount_capturable, ...fields }, "payment_intent.amount_capturable_updated");
      capturable(amount, { status: "requires_capture" });
      payment.capture = (part = get(intent).amount_capturable, { final = true } = {}) => {
        const taken = get(charge).amount_captured + part;
        const balance_transaction = transaction(beforeBasil ? amount : taken);
        update(charge, { captured: true, amount_captured: taken, balance_transaction }, "charge.captured");
        if (!final) return capturable(amount - taken, { amount_received: taken });
        releaseRest(amount - taken);
        succeed(taken);
      };
      payment.release = () => {
        releaseRest(amount);
        update(intent, { status: "canceled", amount_capturable: 0 }, "payment_intent.canceled");
      };
    } else if (debit) {
      update(intent, { status: "processing" }, "payment_intent.processing");
      payment.succeed = () => {
        update(charge, { status: "succeeded", paid: true }, "charge.succeeded");
        succeed(amount);
      };
      payment.fail = () => {
        update(charge, { status: "failed" }, "charge.failed");
        const declined = { status: "requires_payment_method", last_payment_error: { code: "insufficient_funds" } };
        update(intent, declined, "payment_intent.payment_failed");
        failed();
      };
    } else succeed(amount);
    return payment;
  }

  function elements({ amount = 500, customer = null, hold, debit, ...fields } = {}) {
    const intent = createIntent({ amount, customer, ...(hold && { capture_method: "manual" }), ...fields });
    const payment = newPayment({ id: intent, intent, customer });
    return confirm(payment, { hold, debit, paid: (taken) => (payment.amount = payment.total = taken) });
  }

  function charge({ amount = 500, customer = null, ...fields } = {}) {
    const id = createCharge({ amount, customer, ...fields });
    return newPayment({ id, charge: id, customer, amount, total: amount });
  }

  function openCheckout(reference, { price, quantity = 1, total, ...fields }) {
    const amounts = { amount_subtotal: quantity * price.unit_amount, amount_total: total, currency: "usd" };
    return create("checkout.session", {
      mode: price.recurring ? "subscription" : "payment",
      status: "open",
      payment_status: "unpaid",
      client_reference_id: reference,
      expires_at: now() + 24 * 3600,
      payment_intent: null,
      subscription: null,
      invoice: null,
      line_items: [{ id: newId("li"), object: "item", price, quantity, ...amounts }],
      ...amounts,
      ...fields,
    }).id;
  }

  function order(reference, { amount = 4200, invoice = false, hold, debit, metadata = {}, ...options } = {}) {
    const customer = options.customer ?? (invoice ? create("customer", {}, "customer.created").id : null);
    const item = price({ amount, interval: null });
    const fields = { customer, metadata, invoice_creation: { enabled: invoice } };
    const session = openCheckout(reference, { price: item, total: amount, ...fields });
    const intent = amount ? createIntent({ amount, customer, ...(hold && { capture_method: "manual" }) }) : null;
    const payment = newPayment({ id: session, session, intent, customer });

    function paid(taken) {
      payment.amount = payment.total = taken;
      if (invoice) payment.invoice = tools.invoiceOfOrder(payment, item);
      const status = { payment_status: amount ? "paid" : "no_payment_required", invoice: payment.invoice };
      update(session, status, debit && "checkout.session.async_payment_succeeded");
    }

    const failed = () => update(session, {}, "checkout.session.async_payment_failed");
    if (intent) confirm(payment, { hold, debit, paid, failed });
    else paid(0);
    update(session, { status: "complete", payment_intent: intent }, "checkout.session.completed");
    return payment;
  }

  return { price, createIntent, confirm, elements, charge, openCheckout, order };
}
