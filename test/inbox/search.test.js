// What the dashboard tells of events: a search, a customer's timeline, an event and the groups of failures.
import { describe, expect, test } from "vitest";
import { on, onChange, onInvoicePaid, onPayment } from "../../src/index.js";
import { now, SECRET, snapshot, thin } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const DAY = 86_400;
const nothing = () => {};
const dayOf = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 10);

async function browse(opening) {
  const t = await opening;
  const dashboard = t.inbox.dashboard({ authorize: () => true });
  const html = async (path) => (await dashboard(new Request(`http://shop.example${path}`))).text();
  const see = async (path) =>
    (await html(path))
      .replace(/^.*<main|<[^>]*>/gs, " ")
      .replaceAll("&#39;", "'")
      .replace(/\s+/g, " ");
  /** The events that a page links to, in its order. */
  const listed = async (path) => [...new Set((await html(path)).match(/(?<=href="\/events\/)evt_\w+/g))];
  return { ...t, see, listed };
}

const withStripe = (options, fake) =>
  browse(
    openWithStripe(
      { worker: false, secret: [SECRET, "whsec_fake"], ...options },
      { readsPerSecond: Infinity, ...fake },
    ),
  );
const idsOf = (events) => events.map(({ id }) => id);

describe("a search", () => {
  test("names what never arrived, by the start of an address too, and claims nothing of a stranger", async () => {
    const t = await withStripe({ handlers: { it: on(["invoice.paid", "charge.dispute.created"], nothing) } });
    await t.inbox.drain();
    t.stripe.create("invoice", { customer: "cus_1", customer_email: "Jenny@example.com" }, { event: "invoice.paid" });
    for (const q of ["jenny", "JENNY@ex", "jenny@example.com"])
      expect(await t.see(`/events?ask&q=${q}`), q).toMatch(/1 event never arrived.*invoice.paid/);
    for (const q of ["je", "example.com", "member-7"])
      expect(await t.see(`/events?ask&q=${q}`), q).toMatch(/^(?!.*is missing).*None of Stripe's events .* names/);

    await t.stripe.deliver();
    expect(await t.see("/events?ask&q=jenny")).toContain("none that a handler needs is missing");
    const payment = t.stripe.merchant().elements({ customer: "cus_1" });
    await t.stripe.deliver();
    t.stripe.merchant().dispute(payment);
    expect(await t.see("/customers/cus_1?ask"), "a dispute names no customer").toMatch(
      /1 event never arrived.*charge.dispute.created/,
    );
  });

  test("asks the connected account that a customer belongs to", async () => {
    const t = await withStripe({ handlers: { it: on("invoice.paid", nothing, { accounts: "all" }) } });
    t.stripe.create("customer", { id: "cus_1" }, { account: "acct_shop" });
    await t.stripe.deliver();
    t.stripe.create("invoice", { customer: "cus_1" }, { event: "invoice.paid", account: "acct_shop" });
    expect(await t.see("/customers/cus_1?ask")).toMatch(/1 event never arrived.*invoice.paid/);
  });

  test("finds all thin events by their customer, as the timeline does", async () => {
    const t = await withStripe({ handlers: { credits: onInvoicePaid(nothing) } }, { format: "thin" });
    await t.inbox.drain();
    const paid = { status: "paid", amount_paid: 900, customer_email: "jo@example.com" };
    const invoices = ["cus_2", ...Array(22).fill("cus_1")].map((customer) =>
      t.stripe.create("invoice", { customer, ...paid, ...(customer === "cus_2" && { customer_email: null }) }),
    );
    const events = invoices.map(({ id }) => thin("v1.invoice.paid", { id }));
    await t.handle(...events);
    for (const path of ["/events?q=cus_1", "/events?q=jo@example.com", "/customers/cus_1"])
      expect((await t.listed(path)).sort(), path).toEqual(idsOf(events.slice(1)).sort());
  });
});

describe("a timeline", () => {
  const second = now() - 60;
  const update = (id, object, previous_attributes, created = second) =>
    snapshot(
      "customer.subscription.updated",
      {},
      {
        created,
        data: { object: { id, object: "subscription", customer: `cus_${id}`, ...object }, previous_attributes },
      },
    );
  const orders = (all) =>
    all.length === 0 ? [[]] : all.flatMap((one) => orders(all.filter((x) => x !== one)).map((rest) => [one, ...rest]));

  test("puts the updates of one second in their order, however they were delivered", async () => {
    const t = await browse(open());
    const chains = {
      status: ["a", "b", "c", "d"].map((status) => [{ status }, { status }]),
      // Stripe gives only the keys of the metadata that have changed.
      metadata: ["a", "b", "c", "d"].map((step) => [{ metadata: { step, user: "7" } }, { metadata: { step } }]),
      back: ["a", "b", "a", "c"].map((status) => [{ status }, { status }]),
      circle: ["a", "b", "c", "a"].map((status) => [{ status }, { status }]),
    };
    for (const [name, states] of Object.entries(chains))
      for (const order of orders([1, 2, 3])) {
        const id = name + order.join("");
        const events = states.map(([object], n) => update(id, object, states[n - 1]?.[1], second - (n ? 0 : 5)));
        for (const n of [...order, 0]) await t.deliver(events[n]);
        expect(await t.listed(`/customers/cus_${id}`), id).toEqual(idsOf(events).reverse());
      }
  });

  test("has the latest of 101 events, though it came first", async () => {
    const t = await browse(open());
    // The cut falls between the two oldest, which are of one second.
    const events = Array.from({ length: 101 }, (_, n) =>
      update("1", { status: n + 1 }, { status: n }, second - 100 + Math.max(n, 1)),
    );
    await t.deliver(events[100]);
    await t.deliver(events[1]);
    await Promise.all(events.map((event) => t.deliver(event)));
    expect(await t.listed("/customers/cus_1")).toEqual(idsOf(events.slice(1)).reverse());
  });

  test("calls only a renewal a renewal", async () => {
    const t = await browse(open());
    const at = (days) => second + days * DAY;
    const state = (status, start, end, trialEnd) => ({
      status,
      trial_end: trialEnd === undefined ? null : at(trialEnd),
      items: { data: [{ price: { id: "price_1" }, current_period_start: at(start), current_period_end: at(end) }] },
    });
    const day = (days) => dayOf(at(days));
    const cases = [
      [state("trialing", -7, 7, 7), state("trialing", -7, 21, 21), `Trial extended until ${day(21)}`],
      [state("trialing", -7, 7, 7), state("trialing", -7, 3, 3), `Trial shortened to ${day(3)}`],
      [state("active", -7, 23), state("trialing", 0, 40, 40), `Trial started, until ${day(40)}`],
      [state("trialing", -7, 0, 0), state("active", 0, 30, 0), `Trial ended. New period until ${day(30)}`],
      [state("active", -7, 23), state("active", 0, 30), `New period until ${day(30)}`],
      [state("active", -30, 0, -30), state("active", 0, 30, -30), `Renewed until ${day(30)}`],
    ];
    for (const [n, [before, after, words]] of cases.entries()) {
      await t.deliver(update(String(n), after, before));
      const page = await t.see(`/customers/cus_${n}`);
      expect([page, /Renewed/.test(page)]).toEqual([expect.stringContaining(words), words.startsWith("Renewed")]);
    }
  });
});

describe("an event", () => {
  /** A paid invoice, none of whose events has come. */
  async function paidInvoice(handlers) {
    const t = await withStripe({ handlers });
    await t.inbox.drain();
    const invoice = t.stripe.merchant({ raises: () => false }).invoice("cus_1", 900);
    const about = (type) => snapshot(type, t.stripe.get(invoice.id));
    const payment = { id: "inpay_1", object: "invoice_payment", invoice: invoice.id, customer: undefined };
    return { ...t, invoice, about, paid: snapshot("invoice_payment.paid", payment) };
  }
  const credits = onPayment(({ giveUp }) => giveUp("Out of credits"));
  const DEAD = "/events?state=dead";

  test("shows the run that it shares with another, and the filter has both", async () => {
    const t = await paidInvoice({ credits });
    const finalized = t.about("invoice.finalized");
    await t.handle(finalized, t.paid);
    expect(await t.see(`/events/${t.paid.id}`)).toMatch(/credits dead .*for another event.*Out of credits/);
    expect(await t.listed(DEAD)).toEqual([t.paid.id, finalized.id]);
    expect(await t.listed("/events?q=cus_1")).toEqual([t.paid.id, finalized.id]);

    const [late, unrelated] = [t.about("invoice.paid"), t.about("invoice.updated")];
    await t.handle(late, unrelated);
    expect(await t.see(`/events/${late.id}`)).toMatch(/credits dead/);
    expect(await t.listed(DEAD)).toEqual([late.id, t.paid.id, finalized.id]);
    expect((await t.see("/events")).match(/evt_\w+(?= dead)/g)).toEqual(await t.listed(DEAD));
    expect(await t.inbox.retry({ eventId: t.paid.id })).toMatchObject({ retried: 1 });
    expect(await t.listed("/events?state=waiting")).toEqual([late.id, t.paid.id, finalized.id]);
  });

  test("with the dead run of a repair is in the filter, which also counts the runs of no event", async () => {
    const t = await paidInvoice({ credits });
    await t.inbox.reconcile({ repair: true });
    await t.inbox.drain();
    expect.soft(await t.see(DEAD)).toMatch(/1 dead run belongs to no stored event/);

    const finalized = t.about("invoice.finalized");
    await t.handle(finalized);
    expect(await t.listed(DEAD)).toEqual([finalized.id]);
    expect(await t.see(DEAD)).not.toContain("no stored event");
  });

  test("that has changed another object does not say that no handler took it", async () => {
    const t = await paidInvoice({ books: onChange("invoice", nothing) });
    const item = snapshot("invoiceitem.created", { id: "ii_1", object: "invoiceitem", invoice: t.invoice.id });
    await t.handle(t.about("invoice.finalized"), item);
    expect(await t.see(`/events/${item.id}`)).toMatch(new RegExp(`No run of its own.*${t.invoice.id}`));
  });
});

test("failures are apart if their cause differs, and together if only ids and numbers do", async () => {
  const query = `Failed query: insert into "orders" (${'"column", '.repeat(60)})`;
  const causes = [
    (n) => `duplicate key violates unique constraint "orders_checkout_session_key", for order ${n}`,
    (n) => `duplicate key violates unique constraint "orders_payment_intent_id_key", for order ${n}`,
    (n) => `duplicate key violates unique constraint "fk_rails_1a2b", for order ${n}`,
    (n) => `duplicate key violates unique constraint "fk_rails_9f8e", for order ${n}`,
    (n) => `Order ${n} was not saved (SQLSTATE 23505)`,
    (n) => `Order ${n} was not saved (SQLSTATE 40001)`,
    (n) => `Order ${n} was not saved (SQLSTATE 40P01)`,
    (n) => `Raw query failed. Code: \`23503\`. Order ${n}`,
    (n) => `Raw query failed. Code: \`23514\`. Order ${n}`,
    (n) => `No stripe_subscription_status for cus_${n % 2 ? "NffrFeUfNVabHib" : "QXgRtYuIoPaSdF"}`,
    (n) => `No stripe_subscription_period for cs_test_a1${n}`,
    (n) => `${query} params: ${n}: violates check constraint "positive"`,
    (n) => `${query} params: ${n}: violates check constraint "paid"`,
  ];
  const t = await browse(open({ handlers: { it: on("*", ({ event, giveUp }) => giveUp(event.data.object.error)) } }));
  await t.handle(...causes.flatMap((say) => [23505, 40002].map((n) => snapshot("a.b", { error: say(n) }))));
  expect((await t.see("/failures")).match(/Retry \d+ runs?/g)).toEqual(causes.map(() => "Retry 2 runs"));
});
