/*
 * What the inbox assumes about Stripe's API. `cases` picks from a recording what an assumption is about, and `check`
 * must hold for each. Neither calls the inbox's code, so that a mistake there cannot agree with itself.
 */
import { expect } from "vitest";
import { idOf } from "../support/recordings.js";
import { isBeforeBasil } from "./evidence.js";

export const assumptions = [];
const assume = (name, cases, check) => assumptions.push({ name, cases, check });

const DAY = 86_400;
const aNumber = expect.any(Number);
const ids = (objects) => objects.map(({ id }) => id);
const sum = (objects, field) => objects.reduce((total, object) => total + object[field], 0);
const subscriptionOf = (invoice) => idOf(invoice.parent?.subscription_details?.subscription ?? invoice.subscription);

// Lists

const names = (field) => (object, value) => idOf(object[field]) === value;
const [customer, status, charge, payment_intent, invoice, subscription] = [
  "customer",
  "status",
  "charge",
  "payment_intent",
  "invoice",
  "subscription",
].map(names);
const dated = { "created[gte]": ({ created }, value) => created >= Number(value) };

/** By path: the kind that it lists, and what each filter means. */
const LISTS = {
  "/v1/subscriptions": [
    "subscription",
    {
      customer,
      status: (object, value) => value === "all" || status(object, value),
      "current_period_start[gte]": (one, value) =>
        (one.current_period_start ?? one.items.data[0].current_period_start) >= Number(value),
    },
  ],
  "/v1/subscription_items": ["subscription_item", { subscription }],
  "/v1/invoices": ["invoice", { ...dated, customer, status, subscription: (one, id) => subscriptionOf(one) === id }],
  "/v1/invoice_payments": [
    "invoice_payment",
    {
      ...dated,
      invoice,
      "payment[payment_intent]": ({ payment }, value) => payment_intent(payment, value),
    },
    { status, "payment[type]": ({ payment }, value) => payment.type === value },
  ],
  "/v1/checkout/sessions": [
    "checkout.session",
    {
      ...dated,
      customer,
      status,
      payment_intent,
      subscription,
      "created[lte]": ({ created }, value) => created <= Number(value),
    },
  ],
  "/v1/payment_intents": ["payment_intent", { ...dated, customer }],
  "/v1/charges": ["charge", dated],
  "/v1/refunds": ["refund", { ...dated, charge, payment_intent }],
  "/v1/disputes": ["dispute", { ...dated, charge, payment_intent }],
  "/v1/credit_notes": ["credit_note", { ...dated, invoice }],
  "/v1/prices": ["price", { active: ({ active }, value) => String(active) === value }, dated],
};

for (const [path, [kind, filters, others]] of Object.entries(LISTS))
  for (const filter of Object.keys(filters))
    assume(
      `${path}?${filter} lists all that match, and nothing else`,
      (shown) =>
        shown.reads.filter(
          (read) =>
            read.pathname === path &&
            filter in read.filters &&
            read.expand.every((one) => one.split(".").length <= 4) &&
            (kind !== "subscription" || read.filters.status),
        ),
      ({ body, until, after, filters: given }, shown) => {
        const matches = (object) =>
          Object.entries(given).every(([name, value]) => ({ ...filters, ...others })[name](object, value));
        expect(body).toMatchObject({ object: "list" });
        expect(ids(body.data.filter((object) => !matches(object)))).toEqual([]);
        // Lists leave out what is on a test clock, and the one-time prices that invoice items make.
        const known = shown
          .before(until, kind)
          .filter((one) => !one.test_clock && one.type !== "one_time" && matches(one));
        if (!after && !body.has_more) expect(ids(body.data)).toEqual(expect.arrayContaining(ids(known)));
      },
    );

assume(
  "a list has `data` and `has_more`",
  (shown) => shown.lists(),
  ({ body }) => expect(body).toMatchObject({ data: expect.any(Array), has_more: expect.any(Boolean) }),
);

assume(
  "a list is newest first",
  (shown) => shown.lists().filter(({ pathname, body }) => body.data.length > 1 && !/(items|lines)$/.test(pathname)),
  ({ body }) => {
    const times = body.data.map(({ created }) => created);
    expect(times).toEqual(times.toSorted((a, b) => b - a));
  },
);

assume(
  "`starting_after` goes on where a page ended",
  (shown) => shown.lists().filter(({ after }) => after),
  ({ pathname, filters, after, limit, body }, shown) => {
    const isSame = (one) => !one.after && JSON.stringify(one.filters) === JSON.stringify(filters);
    const whole = ids(shown.lists(pathname).find(isSame).body.data);
    expect(ids(body.data)).toEqual(whole.slice(whole.indexOf(after) + 1).slice(0, Number(limit)));
  },
);

assume(
  "cancelled subscriptions are listed only with `status`",
  (shown) =>
    shown
      .lists("/v1/subscriptions")
      .filter(({ filters }) => !filters.status)
      .filter(
        ({ filters }) =>
          shown.all("subscription", (one) => one.status === "canceled" && customer(one, filters.customer))[0],
      ),
  ({ body }) => expect(body.data.map((one) => one.status)).not.toContain("canceled"),
);

assume(
  "an embedded list is the first page of a list of its own",
  (shown) => shown.lists().filter(({ pathname }) => /^\/v1\/invoices\/.+\/lines$/.test(pathname)),
  ({ pathname, body }, shown) => {
    const { data, has_more } = shown.find(pathname.split("/")[3]).lines;
    expect(ids(body.data)).toEqual(expect.arrayContaining(ids(data)));
    expect(has_more).toBe(body.data.length > data.length);
  },
);

// Expansions

/** The values at a path, through the entries of lists. */
const valuesAt = (value, [field, ...rest]) =>
  field === undefined ? [value] : [value?.[field] ?? []].flat().flatMap((one) => valuesAt(one, rest));

assume(
  "an expansion of up to four levels gives objects in place of ids",
  (shown) => shown.reads.filter(({ expand }) => expand.length > 0 && expand.every((one) => one.split(".").length <= 4)),
  ({ status: code, body, expand, path }) => {
    expect(code, path).toBe(200);
    const values = expand.flatMap((one) => valuesAt(body, one.split(".")));
    expect(
      values.filter((value) => typeof value !== "object"),
      path,
    ).toEqual([]);
  },
);

assume(
  "an expansion of five levels is refused",
  (shown) => shown.reads.filter(({ expand }) => expand.some((one) => one.split(".").length > 4)),
  ({ status: code }) => expect(code).toBe(400),
);

assume(
  "a Checkout Session comes without its `line_items`",
  (shown) => shown.all("checkout.session"),
  (session) => expect(session).not.toHaveProperty("line_items"),
);

// Errors

assume(
  "an object that is not there is a 404 with the code `resource_missing`",
  (shown) => shown.reads.filter(({ pathname, body }) => body.error && /^\/v1\/customers\/\w+$/.test(pathname)),
  (read) => expect(read).toMatchObject({ status: 404, body: { error: { code: "resource_missing" } } }),
);

assume(
  "an unknown cursor is a 400 with the code `resource_missing`",
  (shown) => shown.reads.filter(({ after }) => after && !shown.find(after)),
  (read) => expect(read).toMatchObject({ status: 400, body: { error: { code: "resource_missing" } } }),
);

assume(
  "a customer that was deleted leaves a stub",
  (shown) =>
    shown.reads.filter(({ at, pathname }) =>
      shown.before(at, "customer").some((one) => one.deleted && pathname.endsWith(one.id)),
    ),
  (read) => expect(read).toMatchObject({ status: 200, body: { object: "customer", deleted: true } }),
);

// Events

assume(
  "an event has an id, a type, a time and its object, which is not expanded",
  (shown) => shown.events,
  (event) => {
    const text = expect.any(String);
    expect(event).toMatchObject({ id: text, type: text, created: aNumber, livemode: false });
    const { object: kind, customer: payer, latest_charge, payment_intent: intent } = event.data.object;
    for (const value of [kind, payer ?? "", latest_charge ?? "", intent ?? ""]) expect(value).toEqual(text);
  },
);

assume(
  "/v1/events?types lists the events of those types",
  (shown) => shown.lists("/v1/events").filter(({ types }) => types.length > 0),
  ({ types, body }, shown) => {
    const unfiltered = shown.lists("/v1/events").find((one) => one.types.length === 0).body.data;
    expect(types).toEqual(expect.arrayContaining(body.data.map(({ type }) => type)));
    expect(ids(body.data)).toEqual(expect.arrayContaining(ids(unfiltered.filter(({ type }) => types.includes(type)))));
  },
);

for (const [type, state] of [
  ["invoice.paid", "paid"],
  ["payment_intent.succeeded", "succeeded"],
  ["checkout.session.completed", "complete"],
])
  assume(
    `${type} shows its object as ${state}`,
    (shown) => shown.events.filter((event) => event.type === type),
    ({ data }) => expect(data.object.status).toBe(state),
  );

// Checkout

const completed = (shown, mode) =>
  shown.all("checkout.session", (one) => one.status === "complete" && one.mode === mode);

assume(
  "an open Checkout Session is not paid, and names no subscription or invoice",
  (shown) => shown.all("checkout.session", (session) => session.status === "open"),
  (session) => {
    expect(session.payment_status).not.toBe("paid");
    expect(session.subscription ?? session.invoice ?? null).toBeNull();
  },
);

assume(
  "a paid order names its PaymentIntent, which has succeeded",
  (shown) => completed(shown, "payment").filter((one) => one.payment_status === "paid" && one.amount_total > 0),
  (session, shown) => expect(shown.find(session.payment_intent)).toMatchObject({ status: "succeeded" }),
);

assume(
  "a sign-up names its subscription and its first invoice, and no PaymentIntent",
  (shown) => completed(shown, "subscription"),
  (session, shown) => {
    expect(session.payment_intent).toBeNull();
    const first = shown.find(session.invoice);
    expect([first.billing_reason, subscriptionOf(first)]).toEqual(["subscription_create", idOf(session.subscription)]);
  },
);

assume(
  "a Checkout Session's line has its whole price, a quantity and a subtotal",
  (shown) => shown.all("item"),
  (line) => {
    expect(line).toMatchObject({ quantity: aNumber, amount_subtotal: aNumber, price: { object: "price" } });
    expect(line.price).toHaveProperty("recurring");
  },
);

/** Paid invoices, each with the PaymentIntents that are shown to have paid it. */
const invoicesWithIntents = (shown) =>
  shown
    .all("invoice", (one) => one.status === "paid")
    .map((one) => {
      const payments = shown.all("invoice_payment", (payment) => invoice(payment, one.id) && payment.status === "paid");
      const named = [one, ...payments.map(({ payment }) => payment)].map((part) => shown.find(part.payment_intent));
      return { ...one, intents: [...new Set(named.filter(Boolean))] };
    })
    .filter(({ intents }) => intents.length > 0);

assume(
  "a sign-up's PaymentIntent saves the card for later, and has no metadata",
  (shown) => invoicesWithIntents(shown).filter(({ billing_reason }) => billing_reason === "subscription_create"),
  ({ intents: [intent] }) => expect([intent.setup_future_usage, intent.metadata]).toEqual(["off_session", {}]),
);

// PaymentIntents and charges

/** PaymentIntents whose charge is expanded or, if they can change no more, is shown elsewhere. */
const withCharge = (shown, state) =>
  shown
    .all("payment_intent", (one) => one.status === state)
    .map((one) => ({
      ...one,
      charge: one.latest_charge?.id ? one.latest_charge : state === "succeeded" && shown.find(one.latest_charge),
    }))
    .filter((one) => one.charge);

assume(
  "a PaymentIntent that has succeeded has received what its latest charge has captured",
  (shown) => withCharge(shown, "succeeded"),
  (intent) => {
    const { amount_received: amount_captured, currency } = intent;
    expect(intent.charge).toMatchObject({ status: "succeeded", captured: true, amount_captured, currency });
    expect(idOf(intent.charge.payment_intent)).toBe(intent.id);
  },
);

assume(
  "a hold has a charge that has succeeded, and is not captured",
  (shown) => withCharge(shown, "requires_capture"),
  (intent) =>
    expect(intent).toMatchObject({
      amount_received: 0,
      charge: { status: "succeeded", captured: false, amount_captured: 0 },
    }),
);

assume(
  "a bank debit under way has received nothing, and its charge is pending",
  (shown) => shown.all("payment_intent", (one) => one.status === "processing"),
  (intent, shown) => {
    expect(intent.amount_received).toBe(0);
    const charges = shown.all("charge", ({ id }) => id === idOf(intent.latest_charge));
    expect(charges.map((one) => one.status)).toContain("pending");
    expect(charges[0].payment_method_details.type).toMatch(/_debit$|_bank_account$/);
  },
);

assume(
  "a hold has no balance transaction until it is captured",
  (shown) => shown.all("charge", (one) => one.status === "succeeded" && !one.captured),
  (held) => expect(held.balance_transaction ?? null).toBeNull(),
);

assume(
  "a balance transaction is not older than its charge",
  (shown) => shown.all("charge", (one) => one.balance_transaction?.id),
  ({ created, balance_transaction }) => expect(balance_transaction.created).toBeGreaterThanOrEqual(created),
);

// Invoices

assume(
  "a paid invoice says when it was paid",
  (shown) => shown.all("invoice", (one) => one.status === "paid"),
  ({ created, status_transitions }) => expect(status_transitions.paid_at).toBeGreaterThanOrEqual(created),
);

const ofSubscription = (one) => one.billing_reason?.startsWith("subscription");

assume(
  "before basil, an invoice names its subscription and its PaymentIntent",
  (shown) => shown.all("invoice", (one) => isBeforeBasil(shown.versionOf(one)) && ofSubscription(one) && one.charge),
  (one) => expect([one.subscription, one.payment_intent].map(idOf)).toEqual([expect.any(String), expect.any(String)]),
);

assume(
  "since basil, an invoice names its subscription under `parent`, and no PaymentIntent",
  (shown) => shown.all("invoice", (one) => !isBeforeBasil(shown.versionOf(one)) && ofSubscription(one)),
  (one) => {
    expect(one.parent.subscription_details.subscription).toBeTruthy();
    expect(one).not.toHaveProperty("payment_intent");
  },
);

const paymentsOf = (shown) =>
  shown
    .lists("/v1/invoice_payments")
    .map(({ filters, body }) => ({
      paid: shown.find(filters.invoice),
      listed: body.data,
      payments: body.data.filter((one) => one.status === "paid"),
    }))
    .filter(({ paid }) => paid?.status === "paid");

assume(
  "the payments of a paid invoice add up to its `amount_paid`",
  (shown) => paymentsOf(shown).filter(({ payments }) => payments.length > 0),
  ({ paid, payments }) => expect(sum(payments, "amount_paid")).toBe(paid.amount_paid),
);

assume(
  "an invoice's payment by PaymentIntent is no more than that has received",
  (shown) => shown.all("invoice_payment", (one) => one.status === "paid" && shown.find(one.payment.payment_intent)),
  ({ amount_paid, payment }, shown) => {
    expect(payment.type).toBe("payment_intent");
    expect(shown.find(payment.payment_intent).amount_received).toBeGreaterThanOrEqual(amount_paid);
  },
);

assume(
  "an invoice with `amount_paid` lists a payment, or is marked `paid_out_of_band`",
  (shown) => paymentsOf(shown).filter(({ paid }) => paid.amount_paid > 0),
  ({ paid, listed }) => expect(listed.length > 0 || paid.paid_out_of_band, paid.id).toBe(true),
);

assume(
  "an invoice for nothing, or for less, is paid with nothing taken",
  (shown) => shown.all("invoice", (one) => one.total <= 0 && !(one.starting_balance > 0) && one.status === "paid"),
  (one) => expect(one.amount_paid).toBe(0),
);

// Lines

/** Each with its invoice, its price if that is shown, and the part of it that says whether it is a proration. */
const linesOf = (shown, test) =>
  shown
    .all("invoice")
    .flatMap((of) =>
      of.lines.data.map((line) => ({
        line,
        of,
        price: line.price ?? shown.find(line.pricing?.price_details?.price),
        details: line.parent?.[line.parent.type] ?? line,
        isOld: isBeforeBasil(shown.versionOf(of)),
      })),
    )
    .filter(test);

const isPeriod = ({ line, details, price }) =>
  (line.type === "subscription" || line.parent?.subscription_item_details) &&
  !details.proration &&
  price?.recurring?.usage_type === "licensed";

const inTrial = ({ line, of }, shown) => {
  const { trial_start, trial_end } = shown.find(subscriptionOf(of)) ?? {};
  return trial_start <= line.period.start && line.period.start < trial_end;
};

assume(
  "before basil, a line has a type, a proration flag and its whole price",
  (shown) => linesOf(shown, ({ isOld, of }) => isOld && ofSubscription(of)),
  ({ line }) => {
    expect(line).toMatchObject({
      type: expect.stringMatching(/^(subscription|invoiceitem)$/),
      proration: expect.any(Boolean),
    });
    expect(line.price).toHaveProperty("recurring");
  },
);

assume(
  "since basil, a line has its price's id, and a proration flag under `parent`",
  (shown) => linesOf(shown, ({ isOld }) => !isOld),
  ({ line }) => {
    expect(line.pricing.price_details).toMatchObject({ price: expect.any(String), product: expect.any(String) });
    expect(line.parent[line.parent.type].proration).toEqual(expect.any(Boolean));
  },
);

assume(
  "the price of every line can be read, also one that an invoice item has made",
  (shown) => shown.reads.filter(({ pathname }) => pathname.startsWith("/v1/prices/")),
  (read) => expect(read).toMatchObject({ status: 200, body: { object: "price" } }),
);

assume(
  "a recurring price has an interval, a count and a usage type",
  (shown) => shown.all("price", (price) => price.type === "recurring"),
  ({ recurring }) =>
    expect(recurring).toMatchObject({
      interval: expect.stringMatching(/^(day|week|month|year)$/),
      interval_count: aNumber,
      usage_type: expect.stringMatching(/^(licensed|metered)$/),
    }),
);

assume(
  "the period of a monthly line is 28 to 31 days",
  (shown) =>
    linesOf(shown, (one) => isPeriod(one) && !inTrial(one, shown)).filter(
      ({ price: { recurring } }) => recurring.interval === "month" && recurring.interval_count === 1,
    ),
  ({ line: { period } }) => expect([28, 29, 30, 31]).toContain((period.end - period.start) / DAY),
);

assume(
  "a line's amount is before discounts",
  (shown) => linesOf(shown, (one) => isPeriod(one) && one.price.unit_amount && one.line.discount_amounts?.[0]?.amount),
  ({ line, price }) => expect(line.amount).toBe(price.unit_amount * line.quantity),
);

assume(
  "a trial's line has an amount of 0, and the usual price",
  (shown) => linesOf(shown, (one) => isPeriod(one) && inTrial(one, shown)),
  ({ line, price }) => expect([line.amount, price.unit_amount > 0]).toEqual([0, true]),
);

assume(
  "a proration has a recurring price, and the period that it is for",
  (shown) => linesOf(shown, ({ details }) => details.proration),
  ({ line, price }) => {
    expect(price.recurring).toBeTruthy();
    expect(line.period.end).toBeGreaterThan(line.period.start);
  },
);

assume(
  "a credit for unused time is not positive, and names what it credits",
  (shown) =>
    linesOf(
      shown,
      ({ line, details }) => details.proration && (line.amount < 0 || details.proration_details?.credited_items),
    ),
  ({ line, details }) => {
    expect(line.amount).toBeLessThanOrEqual(0);
    expect(details.proration_details.credited_items).toBeTruthy();
  },
);

// Money back

assume(
  "a refund has a positive amount and a status, and names the charge and the PaymentIntent",
  (shown) => shown.all("refund", (refund) => refund.charge),
  (refund, shown) => {
    expect(refund.amount).toBeGreaterThan(0);
    expect(["pending", "requires_action", "succeeded", "failed", "canceled"]).toContain(refund.status);
    expect(idOf(refund.payment_intent)).toBe(idOf(shown.find(refund.charge).payment_intent));
  },
);

/** The charges whose refunds were listed. */
const refundsOf = (shown, test) =>
  shown
    .lists("/v1/refunds")
    .map(({ filters, body, api_version }) => ({
      of: shown.find(filters.charge),
      refunds: body.data,
      isOld: isBeforeBasil(api_version),
    }))
    .filter((one) => one.of && test(one));

assume(
  "a charge's `amount_refunded` is the sum of its refunds that have not failed",
  (shown) => refundsOf(shown, ({ of, refunds }) => of.captured && refunds.length > 0),
  ({ of, refunds }) =>
    expect(of.amount_refunded).toBe(
      sum(
        refunds.filter((one) => !["failed", "canceled"].includes(one.status)),
        "amount",
      ),
    ),
);

const isPartial = (of) => of.captured && of.amount_captured < of.amount;
const isReleased = (of, shown) => of.status === "succeeded" && shown.find(of.payment_intent)?.status === "canceled";

assume(
  "before basil, a released hold makes a Refund, and its charge stays uncaptured",
  (shown) => refundsOf(shown, ({ of, isOld }) => isOld && isReleased(of, shown)),
  (one) => expect(one).toMatchObject({ of: { captured: false }, refunds: [{ amount: one.of.amount }] }),
);

assume(
  "before basil, a partial capture books all that was held, and its first Refund is the rest",
  (shown) => refundsOf(shown, ({ of, isOld }) => isOld && isPartial(of)),
  ({ of, refunds }, shown) => {
    expect(refunds.at(-1)?.amount).toBe(of.amount - of.amount_captured);
    const { amount, exchange_rate } = shown.find(of.balance_transaction);
    expect(amount / (exchange_rate ?? 1)).toBeCloseTo(of.amount, -1);
  },
);

assume(
  "since basil, a released hold makes no Refund",
  (shown) => refundsOf(shown, ({ of, isOld }) => !isOld && isReleased(of, shown)),
  ({ refunds }) => expect(refunds).toEqual([]),
);

assume(
  "since basil, a partial capture books what was captured, and makes no Refund",
  (shown) => refundsOf(shown, ({ of, isOld }) => !isOld && isPartial(of)),
  ({ of, refunds }, shown) => {
    expect(refunds).toEqual([]);
    const { amount, exchange_rate } = shown.find(of.balance_transaction);
    expect(amount / (exchange_rate ?? 1)).toBeCloseTo(of.amount_captured, -1);
  },
);

assume(
  "a dispute has a positive amount, and names its PaymentIntent and its charge, which is `disputed`",
  (shown) => shown.all("dispute"),
  (dispute, shown) => {
    expect(dispute.amount).toBeGreaterThan(0);
    const disputed = shown.find(dispute.charge);
    expect([disputed.disputed, idOf(disputed.payment_intent)]).toEqual([true, idOf(dispute.payment_intent)]);
  },
);

const creditNotes = (shown, isOld) =>
  shown.all("credit_note", (note) => note.status === "issued" && isBeforeBasil(shown.versionOf(note)) === isOld);

assume(
  "since basil, a credit note says how much of it is after the payment, and how much of that is refunded",
  (shown) => creditNotes(shown, false),
  (note) => {
    expect(note.pre_payment_amount + note.post_payment_amount).toBe(note.amount);
    expect(sum(note.refunds, "amount_refunded")).toBeLessThanOrEqual(note.post_payment_amount);
  },
);

assume(
  "before basil, a credit note has a type, and names at most one Refund",
  (shown) => creditNotes(shown, true),
  (note) => {
    expect(["pre_payment", "post_payment"]).toContain(note.type);
    expect(note).toHaveProperty("refund");
  },
);

assume(
  "an invoice's `post_payment_credit_notes_amount` shows that it has such a credit note",
  (shown) => shown.all("credit_note", (note) => note.status === "issued" && note.type === "post_payment"),
  (note, shown) =>
    expect(shown.find(note.invoice).post_payment_credit_notes_amount).toBeGreaterThanOrEqual(note.amount),
);
