// What a business's customers do at the fake Stripe, with the objects and events that Stripe makes for it.
// These acts raise only the events that report a payment. The fake's merchant() has all of them, and many more acts.

/** `raises` decides for each event whether Stripe raises it at all. */
export function business(stripe, { raises = () => true, account } = {}) {
  const how = (event) => ({ event: event && raises(event) && event, account });
  const create = (kind, fields, event = false) => stripe.create(kind, { currency: "usd", ...fields }, how(event));
  const update = (id, fields, event = false) => stripe.update(id, fields, how(event));

  function pay({ customer, amount, metadata = {}, ...fields }) {
    const intent = create("payment_intent", {
      customer,
      amount,
      metadata,
      amount_received: 0,
      capture_method: "automatic",
      status: "processing",
      ...fields,
    });
    const isHeld = intent.capture_method === "manual";
    const captured = () => ({
      captured: true,
      amount_captured: amount,
      balance_transaction: { id: stripe.newId("txn"), object: "balance_transaction", amount, created: stripe.now() },
    });
    const charge = create(
      "charge",
      {
        customer,
        amount,
        payment_intent: intent.id,
        status: "succeeded",
        paid: true,
        amount_refunded: 0,
        disputed: false,
        payment_method_details: { type: "card" },
        ...(isHeld ? { captured: false, amount_captured: 0, balance_transaction: null } : captured()),
      },
      "charge.succeeded",
    );
    function settle() {
      if (isHeld) update(charge.id, captured());
      const paid = { status: "succeeded", amount_received: amount, latest_charge: charge.id };
      return update(intent.id, paid, "payment_intent.succeeded");
    }
    return { intent: intent.id, charge: charge.id, amount, settle };
  }

  function bill({ id, customer, metadata }, amount, reason = "subscription_cycle", fields = {}) {
    const payment = pay({ customer, amount });
    const parent = { subscription_details: { subscription: id, metadata } };
    const invoice = create("invoice", {
      customer,
      parent,
      billing_reason: reason,
      status: "open",
      total: amount,
      amount_due: amount,
      payment_intent: payment.intent,
      ...fields,
    });
    payment.settle();
    const paid_at = stripe.get(payment.charge, { account }).created;
    update(invoice.id, { status: "paid", amount_paid: amount, status_transitions: { paid_at } }, "invoice.paid");
    return { ...payment, id: invoice.id };
  }

  return {
    bill,

    /** The Checkout Session names the subscription only when `complete` is called. */
    signUp(reference, customer, amount = 900, metadata = {}) {
      const session = create("checkout.session", {
        mode: "subscription",
        status: "open",
        payment_status: "unpaid",
        client_reference_id: reference,
        amount_total: amount,
      });
      const subscription = create(
        "subscription",
        { customer, status: "active", metadata },
        "customer.subscription.created",
      );
      const invoice = bill(subscription, amount, "subscription_create");
      const paid = {
        status: "complete",
        payment_status: "paid",
        customer,
        subscription: subscription.id,
        invoice: invoice.id,
      };
      return {
        session: session.id,
        subscription,
        invoice,
        complete: () => update(session.id, paid, "checkout.session.completed"),
      };
    },

    /** With `later`, it stays unpaid until `capture` is called, for which no event of the Checkout Session comes. */
    order(reference, { customer = null, amount = 4200, later = false, ...fields } = {}) {
      const payment = pay({ customer, amount, ...(later && { capture_method: "manual", status: "requires_capture" }) });
      if (!later) payment.settle();
      const { id } = create(
        "checkout.session",
        {
          mode: "payment",
          status: "complete",
          payment_status: later ? "unpaid" : "paid",
          client_reference_id: reference,
          customer,
          amount_total: amount,
          payment_intent: payment.intent,
          ...fields,
        },
        "checkout.session.completed",
      );
      return { ...payment, id, capture: () => (update(id, { payment_status: "paid" }), payment.settle()) };
    },

    /** A PaymentIntent of the application's own, as with Elements. */
    charge(fields) {
      const payment = pay({ amount: 500, ...fields });
      payment.settle();
      return { ...payment, id: payment.intent };
    },

    refund: ({ intent, charge }, amount, status = "succeeded") =>
      create("refund", { payment_intent: intent, charge, amount, status }, "refund.created"),

    dispute({ intent, charge }, amount) {
      const { id } = create(
        "dispute",
        { payment_intent: intent, charge, amount, status: "needs_response" },
        "charge.dispute.created",
      );
      return { id, close: (status) => update(id, { status }, "charge.dispute.closed") };
    },
  };
}
