// Invoices and subscriptions. ../merchant.js describes the acts.
import { newPayment } from "./payments.js";

const DAY = 24 * 3600;
const MINIMUM_CHARGE = 50;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function periodFrom(start, { interval, interval_count: count }) {
  const days = { day: 1, week: 7 }[interval];
  if (days) return { start, end: start + count * days * DAY };
  const end = new Date(start * 1000);
  const day = end.getUTCDate();
  end.setUTCMonth(end.getUTCMonth() + count * (interval === "year" ? 12 : 1));
  if (end.getUTCDate() !== day) end.setUTCDate(0);
  return { start, end: end.getTime() / 1000 };
}

export function billing(tools) {
  const { create, update, get, now, newId, beforeBasil, balances, createIntent, confirm } = tools;

  function line(price, { quantity = 1, unit = price.unit_amount, amount = quantity * unit, period, item }) {
    const type = item ? "subscription_item_details" : "invoice_item_details";
    const details = { proration: false, proration_details: { credited_items: null }, subscription: null, ...item };
    return {
      id: newId("il"),
      object: "line_item",
      amount,
      currency: "usd",
      quantity,
      discount_amounts: [],
      period: period ?? { start: now(), end: now() },
      parent: { type, [type]: details },
      pricing: {
        type: "price_details",
        price_details: { price: price.id, product: price.product },
        unit_amount_decimal: unit?.toString() ?? null,
      },
    };
  }

  const oneOffLine = (amount) => line(tools.price({ amount, interval: null }), {});
  const totalOf = (lines) => sum(lines.map((one) => one.amount - sum(one.discount_amounts.map((off) => off.amount))));

  /** Makes an open invoice, and gives `payment` its acts. Checkout has made its own PaymentIntent already. */
  function finalize(payment, lines, { byCheckout = false, paid = () => {}, failed = () => {}, ...fields }) {
    const { customer } = payment;
    const total = totalOf(lines);
    const starting_balance = byCheckout ? 0 : (balances.get(customer) ?? 0);
    const owed = total + starting_balance;
    const due = owed < MINIMUM_CHARGE && !byCheckout ? 0 : owed;
    if (!byCheckout) balances.set(customer, owed - due);
    const draft = {
      customer,
      status: "draft",
      billing_reason: "manual",
      parent: null,
      lines,
      subtotal: sum(lines.map(({ amount }) => amount)),
      total,
      starting_balance,
      amount_due: due,
      amount_paid: 0,
      amount_remaining: due,
      pre_payment_credit_notes_amount: 0,
      post_payment_credit_notes_amount: 0,
      status_transitions: { paid_at: null },
      ...fields,
    };
    const { id } = create("invoice", draft, "invoice.created");
    const intent = due > 0 ? (payment.intent ?? createIntent({ amount: due, customer })) : null;
    const own = intent && { payment_intent: intent, amount: due, status: "open" };
    const parts = own ? [own] : [];
    update(id, { status: "open", ending_balance: owed - due, payments: parts }, "invoice.finalized");
    const left = () => get(id).amount_remaining;

    /** The invoice's own PaymentIntent always asks for what is left. */
    function setLeft(amount_remaining, more = {}) {
      if (own?.status === "open" && amount_remaining > 0) update(intent, { amount: (own.amount = amount_remaining) });
      else if (own?.status === "open") {
        own.status = "canceled";
        update(intent, { status: "canceled" }, "payment_intent.canceled");
      }
      const fields = { amount_remaining, payments: parts, ...more };
      if (amount_remaining > 0) return update(id, fields, "invoice.updated");
      if (more.status === "void") return update(id, fields, "invoice.updated", "invoice.voided");
      const events = ["invoice.updated", "invoice.paid", !more.paid_out_of_band && "invoice.payment_succeeded"];
      update(id, { ...fields, status: "paid", status_transitions: { paid_at: now() } }, ...events);
      payment.total = Math.max(0, payment.amount, total - get(id).pre_payment_credit_notes_amount);
      paid();
    }

    function receive(part) {
      if (part !== own) parts.push(part);
      Object.assign(part, { status: "paid", paid_at: now() });
      if (part.payment_intent) {
        payment.amount += part.amount;
        payment.intent = part.payment_intent;
        payment.charge = get(part.payment_intent).latest_charge;
      }
      setLeft(Math.max(0, left() - part.amount), { amount_paid: get(id).amount_paid + part.amount });
    }

    return Object.assign(payment, {
      id,
      invoice: id,
      intent,
      /** Marks it paid by its own PaymentIntent, which has succeeded, or by nothing if nothing is due. */
      settle: () => (own ? receive(own) : setLeft(0)),
      decline: () => (update(id, {}, "invoice.payment_failed"), failed()),
      setLeft,
      pay({ debit } = {}) {
        if (!own) return (payment.settle(), payment);
        payment.intent = intent;
        return confirm(payment, { debit, paid: payment.settle, failed: payment.decline });
      },
      payPart(amount) {
        const part = newPayment({ id, invoice: id, customer, amount, intent: createIntent({ amount, customer }) });
        const attached = { payment_intent: part.intent, amount };
        return confirm(part, { paid: () => receive(attached) });
      },
      attach: (other, amount = other.amount) => receive({ payment_intent: other.intent, amount }),
      payOutside: ({ record = false } = {}) =>
        record ? receive({ payment_record: newId("pr"), amount: left() }) : setLeft(0, { paid_out_of_band: true }),
      markUncollectible: () => update(id, { status: "uncollectible" }, "invoice.marked_uncollectible"),
      void: () => setLeft(0, { status: "void" }),
    });
  }

  function bill(customer, lines, { open = false, debit = false, ...fields }) {
    const payment = finalize(newPayment({ customer }), lines, fields);
    return open && payment.intent ? payment : payment.pay({ debit });
  }

  function invoiceOfOrder({ customer, intent }, price) {
    const invoice = finalize(newPayment({ customer, intent }), [line(price, {})], { byCheckout: true });
    invoice.settle();
    return invoice.id;
  }

  function subscribe(reference, options = {}) {
    let { price = tools.price(), quantity = 1 } = options;
    const { trialDays = 0, percentOff = 0, metadata = {}, debit = false, lag = false } = options;
    const customer = options.customer ?? create("customer", {}, "customer.created").id;
    const [id, itemId] = [newId("sub"), newId("si")];
    const item = { subscription: id, subscription_item: itemId };
    const parent = { type: "subscription_details", subscription_details: { subscription: id, metadata } };
    const isMetered = () => price.recurring.usage_type === "metered";
    const discounted = (amount) => amount - Math.round((amount * percentOff) / 100);
    let period, lastBilled;
    let waiting = [];

    function periodLine(fields) {
      const made = line(price, { quantity, period, item, ...fields });
      if (percentOff) made.discount_amounts = [{ amount: made.amount - discounted(made.amount), discount: "di_1" }];
      return made;
    }

    /** A proration's amount has the discount in it already. */
    function prorationLine(sign, start) {
      const share = (period.end - start) / (period.end - period.start);
      const amount = sign * Math.round(discounted(quantity * price.unit_amount) * share) || 0;
      const credited_items = sign < 0 ? { invoice: lastBilled, invoice_line_items: [] } : null;
      const proration = { ...item, proration: true, invoice_item: newId("ii"), proration_details: { credited_items } };
      return line(price, { quantity, unit: null, amount, period: { start, end: period.end }, item: proration });
    }

    function timeOfChange(left) {
      const { start, end } = period;
      return left === undefined ? Math.min(Math.max(now(), start), end) : Math.round(end - left * (end - start));
    }

    function items() {
      const times = { current_period_start: period.start, current_period_end: period.end };
      const amount = isMetered() ? {} : { quantity };
      return [{ id: itemId, object: "subscription_item", subscription: id, price, ...amount, ...times }];
    }

    function invoice(billing_reason, lines, how) {
      const payment = bill(customer, [...waiting, ...lines], { billing_reason, parent, ...how });
      [waiting, lastBilled] = [[], payment.id];
      update(id, { status: "active", items: items(), latest_invoice: payment.id }, "customer.subscription.updated");
      return payment;
    }

    const total = trialDays || isMetered() ? 0 : discounted(quantity * price.unit_amount);
    const session = tools.openCheckout(reference, { price, quantity, total, customer, metadata });
    const first = newPayment({ customer, session });
    if (total > 0) first.intent = createIntent({ amount: total, customer, setup_future_usage: "off_session" });
    const takeMoney = () => confirm(first, { debit, paid: () => first.settle?.(), failed: () => first.decline() });
    const paysLast = total > 0 && beforeBasil;
    if (total > 0 && !paysLast) takeMoney();

    function complete() {
      if (period) return;
      period = trialDays ? { start: now(), end: now() + trialDays * DAY } : periodFrom(now(), price.recurring);
      lastBilled = newId("in");
      const subscription = {
        id,
        customer,
        metadata,
        status: trialDays ? "trialing" : paysLast ? "incomplete" : "active",
        items: items(),
        latest_invoice: lastBilled,
        billing_cycle_anchor: trialDays ? period.end : period.start,
        trial_start: trialDays ? period.start : null,
        trial_end: trialDays ? period.end : null,
        ended_at: null,
      };
      create("subscription", subscription, "customer.subscription.created");
      const isSlow = debit && total > 0;
      finalize(first, [periodLine(trialDays ? { unit: 0 } : isMetered() ? { quantity: 0 } : {})], {
        id: lastBilled,
        billing_reason: "subscription_create",
        parent,
        byCheckout: true,
        paid: () => update(session, { payment_status: "paid" }, isSlow && "checkout.session.async_payment_succeeded"),
        failed: () => (first.void(), update(session, {}, "checkout.session.async_payment_failed")),
      });
      if (paysLast) {
        takeMoney();
        update(id, { status: "active" }, "customer.subscription.updated");
      } else if (total === 0 || get(first.intent).status === "succeeded") first.settle();
      update(session, { status: "complete", subscription: id, invoice: first.id }, "checkout.session.completed");
    }
    if (!lag || beforeBasil) complete();

    return {
      id,
      customer,
      session,
      first,
      complete,
      renew({ usage = 0, extra, ...how } = {}) {
        const ended = period;
        period = periodFrom(ended.end, price.recurring);
        const own = periodLine(isMetered() ? { quantity: usage, period: ended } : {});
        return invoice("subscription_cycle", extra ? [oneOffLine(extra), own] : [own], how);
      },
      change({ price: nextPrice = price, quantity: nextQuantity = quantity, left, prorate = true, ...how } = {}) {
        const start = timeOfChange(left);
        const credit = prorationLine(-1, start);
        [price, quantity] = [nextPrice, nextQuantity];
        if (prorate) waiting.push(credit, prorationLine(1, start));
        if (prorate === true) return invoice("subscription_update", [], how);
        update(id, { items: items() }, "customer.subscription.updated");
      },
      restart({ price: nextPrice = price, quantity: nextQuantity = quantity, left, ...how } = {}) {
        const start = timeOfChange(left);
        const credit = prorationLine(-1, start);
        [price, quantity, period] = [nextPrice, nextQuantity, periodFrom(start, nextPrice.recurring)];
        update(id, { billing_cycle_anchor: start });
        return invoice("subscription_update", [credit, periodLine()], how);
      },
      cancel: () =>
        update(id, { status: "canceled", canceled_at: now(), ended_at: now() }, "customer.subscription.deleted"),
    };
  }

  return {
    subscribe,
    invoiceOfOrder,
    invoice: (customer, amount, how = {}) => bill(customer, [oneOffLine(amount)], how),
  };
}
