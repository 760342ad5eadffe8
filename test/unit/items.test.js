import { describe, expect, test, vi } from "vitest";
import { readItems } from "../../src/payments/read-items.js";
import { Random } from "../../src/testing/random.js";
import { MINUTE, moveClock } from "../support/clock.js";

const DAY = 86_400;
const on = (day) => Date.parse(day) / 1000;
const span = (from, to) => ({ start: on(from), end: on(to) });
const APRIL = span("2026-04-01", "2026-05-01");
const HALF_OF_APRIL = span("2026-04-16", "2026-05-01");

const priceOf = (interval, interval_count = 1, fields = {}) => ({
  id: `price_${interval}_${interval_count}`,
  object: "price",
  product: "prod_1",
  lookup_key: "pro",
  currency: "usd",
  unit_amount: 900,
  recurring: interval && { interval, interval_count, usage_type: "licensed" },
  ...fields,
});
const MONTHLY = priceOf("month");
const FREE = priceOf("month", 1, { unit_amount: 0 });
const TIERED = priceOf("month", 1, { unit_amount: null, billing_scheme: "tiered" });
const METERED = priceOf("month", 1, { recurring: { interval: "month", usage_type: "metered" } });

const SHAPES = {
  "since basil": ({ price, proration = false, credits, invoiceItem, ...line }) => ({
    pricing: { price_details: { price: price.id, product: price.product } },
    parent: {
      [invoiceItem ? "invoice_item_details" : "subscription_item_details"]: {
        proration,
        proration_details: { credited_items: credits ?? null },
        subscription_item: "si_1",
      },
    },
    ...line,
  }),
  "before basil": ({ proration = false, credits, invoiceItem, ...line }) => ({
    type: invoiceItem || proration ? "invoiceitem" : "subscription",
    proration,
    proration_details: { credited_items: credits ?? null },
    subscription_item: "si_1",
    ...line,
  }),
};

const newServices = () => ({ reader: { requireKey() {} } });
const linksTo = (...objects) => ({ object: vi.fn(async (_, id) => objects.find((one) => one.id === id) ?? null) });
const invoiceOf = (data) => ({ subscription: "sub_1", lines: { data } });
const sum = (items) => items.reduce((total, { months, quantity }) => total + months * quantity, 0);

describe.each(Object.entries(SHAPES))("an invoice %s", (_, shape) => {
  const complete = (line) => ({ price: MONTHLY, amount: 900, currency: "usd", quantity: 1, period: APRIL, ...line });

  async function read(given, subscription = {}) {
    const lines = given.map(complete);
    const links = linksTo(...lines.map(({ price }) => price), { id: "sub_1", ...subscription });
    const items = await readItems(newServices(), links, null, { session: null, invoice: invoiceOf(lines.map(shape)) });
    return { items, askedSubscription: links.object.mock.calls.some(([kind]) => kind === "subscription") };
  }

  test("a renewal is one month of its price", async () => {
    expect((await read([{ quantity: 3, amount: 2700, description: "3 × Pro" }])).items).toEqual([
      {
        kind: "period",
        price: MONTHLY.id,
        product: "prod_1",
        lookupKey: "pro",
        description: "3 × Pro",
        quantity: 3,
        amount: 2700,
        months: 1,
        period: { start: new Date("2026-04-01"), end: new Date("2026-05-01") },
      },
    ]);
  });

  const prorated = { proration: true, period: HALF_OF_APRIL };
  test.each([
    ["a year", { price: priceOf("year"), period: span("2027-03-01", "2028-03-01") }, "period", 12],
    ["a year from 29 February", { price: priceOf("year"), period: span("2028-02-29", "2029-02-28") }, "period", 12],
    ["a quarter", { price: priceOf("month", 3), period: span("2026-01-31", "2026-04-30") }, "period", 3],
    ["a week", { price: priceOf("week"), period: span("2026-04-01", "2026-04-08") }, "period", 12 / 52],
    ["ten days", { price: priceOf("day", 10), period: span("2026-04-01", "2026-04-11") }, "period", 120 / 365],
    ["February", { period: span("2026-02-01", "2026-03-01") }, "period", 1],
    ["31 January to 28 February", { period: span("2026-01-31", "2026-02-28") }, "period", 1],
    ["28 February to 31 March", { period: span("2026-02-28", "2026-03-31") }, "period", 1],
    ["a 100% coupon", { discount_amounts: [{ amount: 900 }] }, "period", 1],
    ["a first period that an anchor shortens", { period: HALF_OF_APRIL }, "period", 0.5],
    ["a paid trial of six days", { amount: 100, period: span("2026-04-25", "2026-05-01") }, "period", 0.2],
    ["a trial", { amount: 0, period: HALF_OF_APRIL }, "trial", 0],
    ["a trial of exactly a month", { amount: 0 }, "trial", 0],
    ["usage", { price: METERED, quantity: 500 }, "usage", 0],
    ["no usage", { price: METERED, quantity: 0, amount: 0 }, "usage", 0],
    ["a setup fee", { price: priceOf(null), invoiceItem: true }, "one_off", 0],
    ["a credit by hand", { price: priceOf(null), invoiceItem: true, amount: -500 }, "one_off", 0],
    ["remaining time", prorated, "proration", 0.5],
    ["remaining time, as an invoice item", { ...prorated, invoiceItem: true }, "proration", 0.5],
    ["remaining time that is free", { ...prorated, price: FREE, amount: 0 }, "proration", 0.5],
    ["unused time", { ...prorated, amount: -450 }, "proration", -0.5],
    ["unused time that was free", { ...prorated, amount: 0, credits: { invoice: "in_0" } }, "proration", -0.5],
    ["half of February", { proration: true, period: span("2026-02-15", "2026-03-01") }, "proration", 0.5],
    [
      "a fifth of a year",
      { ...prorated, price: priceOf("year"), period: span("2026-10-20", "2027-01-01") },
      "proration",
      2.4,
    ],
    [
      "a start that is backdated",
      { proration: true, period: span("2026-01-16T12:00Z", "2026-04-01") },
      "proration",
      2.5,
    ],
  ])("%s needs no subscription", async (_name, line, kind, months) => {
    expect(await read([line])).toMatchObject({
      items: [{ kind, months: expect.closeTo(months, 9) }],
      askedSubscription: false,
    });
  });

  describe.each([
    ["a free price", { price: FREE }],
    ["a free first tier", { price: TIERED }],
    ["no seats", { quantity: 0 }],
    ["a price of less than a cent", { price: priceOf("month", 1, { unit_amount: null, unit_amount_decimal: "0.2" }) }],
    ["a package that is rounded down", { price: priceOf("month", 1, { transform_quantity: { divide_by: 10 } }) }],
    ["another currency of the price", { currency: "eur" }],
  ])("with %s", (_name, line) => {
    const offer = { id: "si_1", current_trial: { start_date: APRIL.start, end_date: APRIL.end } };
    test.each([
      ["no trial", { trial_start: null, trial_end: null }, "period", 1],
      ["a trial", { trial_start: APRIL.start, trial_end: APRIL.end }, "trial", 0],
      ["a trial that was cut short later", { trial_start: APRIL.start, trial_end: APRIL.start + DAY }, "trial", 0],
      ["a trial that has just ended", { trial_start: APRIL.start - DAY, trial_end: APRIL.start }, "period", 1],
      ["a later trial", { trial_start: APRIL.end, trial_end: APRIL.end + DAY }, "period", 1],
      ["the item's own trial", { items: { data: [offer] } }, "trial", 0],
      ["another item's trial", { items: { data: [{ ...offer, id: "si_2" }] } }, "period", 1],
    ])("the subscription tells of %s", async (_what, subscription, kind, months) => {
      expect((await read([{ ...line, amount: 0 }], subscription)).items).toMatchObject([{ kind, months }]);
    });
  });

  test("a quantity can be missing, nothing or a fraction", async () => {
    const { items } = await read([{ quantity: null }, { quantity: 0 }, { quantity: 2, quantity_decimal: "2.5" }]);
    expect(items.map(({ quantity }) => quantity)).toEqual([1, 0, 2.5]);
  });

  test("a billing cycle that is restarted twice, a day apart, buys 107 credits at 100 a month", async () => {
    const { items } = await read([
      { period: APRIL },
      { proration: true, amount: -870, period: span("2026-04-02", "2026-05-01") },
      { period: span("2026-04-02", "2026-05-02") },
      { proration: true, amount: -870, period: span("2026-04-03", "2026-05-02") },
      { period: span("2026-04-03", "2026-05-03") },
    ]);
    expect(Math.round(100 * sum(items))).toBe(107);
  });

  test("over any chain of plan changes and renewals, the months add up to the time that was bought", async () => {
    const prices = [priceOf("week", 2), MONTHLY, priceOf("month", 3), priceOf("year"), priceOf("day", 30)];
    const worth = [24 / 52, 1, 3, 12, 360 / 365];
    const after = (time, { recurring: { interval, interval_count: count } }) => {
      const date = new Date(time * 1000);
      if (interval === "day" || interval === "week") return time + count * (interval === "day" ? 1 : 7) * DAY;
      return date.setUTCMonth(date.getUTCMonth() + count * (interval === "year" ? 12 : 1)) / 1000;
    };
    for (let seed = 0; seed < 100; seed++) {
      const random = new Random(seed);
      const below = (limit) => Math.floor(random.next() * limit);
      const lines = [];
      let [start, served] = [on("2026-01-01") + below(730 * DAY), 0];
      for (let step = 0; step < 12; step++) {
        // A period that begins after the 28th can end on another day of the month, which this model leaves out.
        while (new Date(start * 1000).getUTCDate() > 28) start += DAY;
        const [plan, quantity] = [below(prices.length), 1 + below(5)];
        const [price, end] = [prices[plan], after(start, prices[plan])];
        const left = random.chance(0.4) ? end : start + below(end - start);
        lines.push({ price, quantity, period: { start, end } });
        const unused = { price, quantity, proration: true, period: { start: left, end } };
        const free = random.chance(0.3);
        if (left < end) lines.push(free ? { ...unused, amount: 0, credits: {} } : { ...unused, amount: -1 });
        served += (quantity * worth[plan] * (left - start)) / (end - start);
        start = left;
      }
      expect(sum((await read(lines)).items), `seed ${seed}`).toBeCloseTo(served, 6);
    }
  });
});

describe("a Checkout Session", () => {
  const line_items = {
    data: [
      { price: MONTHLY, quantity: 2, amount_subtotal: 1800, amount_total: 900 },
      { price: priceOf(null), description: "Mug", quantity: 1, amount_subtotal: 500, amount_total: 250 },
    ],
  };
  const read = (session, invoice = null) => readItems(newServices(), linksTo(MONTHLY), null, { session, invoice });
  const invoice = invoiceOf([SHAPES["since basil"]({ price: MONTHLY, amount: 900, period: APRIL })]);

  test("an order's items are its session's, also when it has an invoice", async () => {
    const session = { mode: "payment", line_items: { data: line_items.data.slice(1) } };
    const item = { kind: "one_off", price: "price_null_1", product: "prod_1", lookupKey: "pro", description: "Mug" };
    expect(await read(session, invoice)).toEqual([{ ...item, quantity: 1, amount: 500, months: 0, period: null }]);
  });

  test("a sign-up's items are its invoice's, and without one it buys no time", async () => {
    const session = { mode: "subscription", line_items };
    expect(await read(session, invoice)).toMatchObject([{ kind: "period", months: 1 }]);
    expect(await read(session)).toMatchObject([
      { kind: "trial", months: 0, quantity: 2 },
      { kind: "one_off", months: 0 },
    ]);
  });

  test("objects with few fields give what they can", async () => {
    expect([await read(null), await read({}), await read(null, {})]).toEqual([[], [], []]);
    const nothing = { kind: "one_off", price: null, quantity: 1, amount: 0, months: 0, period: null };
    expect(await read({ line_items: { data: [{}] } })).toMatchObject([nothing]);
    expect(await read(null, invoiceOf([{}]))).toMatchObject([nothing]);
    const plan = { interval: "year" };
    expect(await read(null, invoiceOf([{ type: "subscription", amount: 1, plan }]))).toMatchObject([{ months: 12 }]);
  });
});

describe("reading prices", () => {
  const renewal = (price = MONTHLY, fields = {}) => ({
    session: null,
    invoice: invoiceOf([SHAPES["since basil"]({ price, amount: 900, period: APRIL, ...fields })]),
  });

  test("a burst of renewals reads its price once for each account, and again a while later", async () => {
    const [services, links] = [newServices(), linksTo(MONTHLY)];
    const burst = (account) =>
      Promise.all(Array.from({ length: 500 }, () => readItems(services, links, account, renewal())));
    await burst(null);
    await burst(null);
    expect(links.object).toHaveBeenCalledTimes(1);
    await burst("acct_1");
    expect(links.object).toHaveBeenCalledTimes(2);
    await moveClock(2 * MINUTE);
    await burst(null);
    expect(links.object).toHaveBeenCalledTimes(3);
  });

  test("only so many prices are kept", async () => {
    const services = newServices();
    const links = { object: vi.fn(async (_, id) => ({ ...MONTHLY, id })) };
    const ids = Array.from({ length: 1500 }, (_, index) => `price_${index}`);
    for (const id of [...ids, ids.at(-1), ids[0]]) await readItems(services, links, null, renewal({ id }));
    expect(links.object).toHaveBeenCalledTimes(1501);
  });

  test("a read that fails fails its own attempt alone, and is not kept", async () => {
    const services = newServices();
    const broken = { object: () => Promise.reject(new Error("Timed out")) };
    const attempts = [broken, linksTo(MONTHLY)].map((links) => readItems(services, links, null, renewal()));
    expect((await Promise.allSettled(attempts)).map(({ status }) => status)).toEqual(["rejected", "fulfilled"]);
    const links = linksTo(MONTHLY);
    for (const _ of [1, 2]) expect(await readItems(services, links, null, renewal())).toMatchObject([{ months: 1 }]);
    expect(links.object).toHaveBeenCalledTimes(1);
  });

  test("a price that Stripe no longer has comes from the subscription, or fails the attempt", async () => {
    const subscription = { id: "sub_1", items: { data: [{ price: METERED }] } };
    expect(await readItems(newServices(), linksTo(subscription), null, renewal())).toMatchObject([{ kind: "usage" }]);
    await expect(readItems(newServices(), linksTo(), null, renewal())).rejects.toMatchObject({ code: "not_found" });
  });

  test("a subscription that is needed and cannot be found fails the attempt", async () => {
    const attempt = readItems(newServices(), linksTo(FREE), null, renewal(FREE, { amount: 0 }));
    await expect(attempt).rejects.toThrow("no subscription sub_1");
  });
});
