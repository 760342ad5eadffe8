// Does business in a Stripe sandbox, and records what the sandbox then says.
import { setTimeout as sleep } from "node:timers/promises";
import { idOf } from "../support/recordings.js";
import { askAbout, recordingClient, VERSIONS } from "./record.js";

/**
 * Each makes the objects that some assumptions are about.
 *
 * @type {Record<string, (shop: Awaited<ReturnType<typeof openShop>>) => Promise<unknown>>}
 */
const STEPS = {
  async "a payment with two refunds"({ stripe, pay }) {
    const { id } = await pay();
    for (const amount of [1000, 500]) await stripe.refunds.create({ payment_intent: id, amount });
  },

  async "holds that are kept, captured, captured in part and released"({ stripe, pay }) {
    const hold = async () => (await pay({ capture_method: "manual" })).id;
    const [, whole, part, released] = [await hold(), await hold(), await hold(), await hold()];
    await stripe.paymentIntents.capture(whole);
    await stripe.paymentIntents.capture(part, { amount_to_capture: 1200 });
    await stripe.paymentIntents.cancel(released);
  },

  async "a dispute that is lost"({ stripe, pay, patienceMs }) {
    const { id } = await pay({ payment_method: "pm_card_createDispute" });
    for (const until = Date.now() + patienceMs; ; await sleep(1000)) {
      const [dispute] = (await stripe.disputes.list({ payment_intent: id })).data;
      if (dispute) return stripe.disputes.close(dispute.id);
      if (Date.now() >= until) throw new Error("No dispute was opened.");
    }
  },

  async "a credit note that is partly a refund"({ stripe, subscribe }) {
    const invoice = idOf((await subscribe()).latest_invoice);
    await stripe.creditNotes.create({ invoice, amount: 500, refund_amount: 300, credit_amount: 200 });
    // The next invoice is paid partly from the customer's balance.
    await subscribe();
  },

  async "a change of plan, and a cancellation"({ stripe, subscribe, yearly }) {
    const { id, items } = await subscribe();
    const changed = [{ id: items.data[0]?.id, price: yearly }];
    await stripe.subscriptions.update(id, { items: changed, proration_behavior: "always_invoice" });
    await stripe.subscriptions.cancel(id);
  },

  "a trial": ({ subscribe }) => subscribe({ trial_period_days: 14 }),

  async "a 100% coupon"({ stripe, subscribe }) {
    const { id } = await stripe.coupons.create({ percent_off: 100, duration: "once", max_redemptions: 1 });
    await subscribe({ discounts: [{ coupon: id }] });
  },

  async "an invoice of many lines"({ stripe, bill }) {
    await stripe.invoices.pay(await bill(Array.from({ length: 11 }, () => 100)));
  },

  async "an invoice that is paid outside Stripe"({ stripe, bill }) {
    await stripe.invoices.pay(await bill([9000]), { paid_out_of_band: true });
  },

  async "invoices that are open and written off"({ stripe, bill }) {
    await bill([900]);
    await stripe.invoices.markUncollectible(await bill([900]));
  },

  async "invoices below the minimum charge, and below zero"({ bill }) {
    for (const amount of [20, -500]) await bill([amount]);
  },

  async "open Checkout Sessions"({ stripe, customer, monthly, single }) {
    const shared = { customer, success_url: "https://example.com/" };
    await stripe.checkout.sessions.create({ ...shared, mode: "payment", line_items: [{ price: single, quantity: 2 }] });
    const line_items = [{ price: monthly, quantity: 1 }];
    await stripe.checkout.sessions.create({ ...shared, mode: "subscription", line_items });
    await stripe.checkout.sessions.create({ ...shared, mode: "setup", currency: "usd" });
  },

  "a price that is archived": ({ stripe, yearly }) => stripe.prices.update(yearly, { active: false }),
};

/**
 * @param {import("stripe").Stripe} stripe
 * @param {string} customer
 * @param {number} patienceMs
 */
async function openShop(stripe, customer, patienceMs) {
  const currency = "usd";
  const { id: card } = await stripe.paymentMethods.attach("pm_card_visa", { customer });
  await stripe.customers.update(customer, { invoice_settings: { default_payment_method: card } });
  const { id: product } = await stripe.products.create({ name: "stripe-inbox contract suite" });
  /** @type {(unit_amount: number, interval?: "month" | "year") => Promise<string>} */
  const price = async (unit_amount, interval) =>
    (await stripe.prices.create({ product, currency, unit_amount, recurring: interval && { interval } })).id;
  const [monthly, yearly, single] = [await price(900, "month"), await price(9000, "year"), await price(1900)];

  return {
    stripe,
    customer,
    patienceMs,
    monthly,
    yearly,
    single,
    /** @param {Partial<import("stripe").Stripe.PaymentIntentCreateParams>} [params] */
    pay: (params) =>
      stripe.paymentIntents.create({
        customer,
        currency,
        amount: 1900,
        payment_method: card,
        confirm: true,
        automatic_payment_methods: { enabled: true, allow_redirects: "never" },
        ...params,
      }),
    /** @param {import("stripe").Stripe.SubscriptionCreateParams} [params] */
    subscribe: (params) => stripe.subscriptions.create({ customer, items: [{ price: monthly }], ...params }),
    /** @param {number[]} amounts */
    async bill(amounts) {
      const { id: invoice } = await stripe.invoices.create({ customer, currency, auto_advance: false });
      for (const amount of amounts) await stripe.invoiceItems.create({ customer, invoice, currency, amount });
      await stripe.invoices.finalizeInvoice(invoice);
      return invoice;
    },
  };
}

/**
 * One recording for each API version. A step that fails is in `failures`, and the others go on.
 *
 * @param {string} key
 * @param {{ config?: object, patienceMs?: number }} [options]
 */
export async function recordSandbox(key, { config, patienceMs = 60_000 } = {}) {
  const recordings = [];
  /** @type {string[]} */
  const failures = [];
  for (const apiVersion of VERSIONS) {
    const { stripe, exchanges } = recordingClient(key, { apiVersion, maxNetworkRetries: 2, ...config });
    const { id, created } = await stripe.customers.create({ name: "stripe-inbox contract suite" });
    try {
      const shop = await openShop(stripe, id, patienceMs);
      for (const [name, step] of Object.entries(STEPS))
        await step(shop).catch((error) => failures.push(`${name}, in ${apiVersion}: ${error.message}`));
      // Some balance transactions and events appear a little later.
      await sleep(patienceMs / 6);
      // The API cannot complete a Checkout Session, so the latest that a person has completed are read too.
      const { data } = await stripe.checkout.sessions.list({ status: "complete", limit: 3 });
      await askAbout(stripe, apiVersion, [{ id, object: "customer" }, ...data], created);
    } finally {
      // This also cancels its subscriptions, which would otherwise renew for months.
      await stripe.customers.del(id);
    }
    await stripe.customers.retrieve(id);
    recordings.push({ exchanges, events: [], objects: [] });
  }
  return { recordings, failures };
}
