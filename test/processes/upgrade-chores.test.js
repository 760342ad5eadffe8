// A real release stops half-way through a list, and this code goes on from there.
import { describe, expect, test } from "vitest";
import { DAY, HOUR, MINUTE, moveClock } from "../support/clock.js";
import { installation, mainEngines, TODAY } from "../support/upgrade.js";

const range = (count) => Array.from({ length: count }, (_, index) => index);
const pagesOf = (t, list, account = null) =>
  t.stripe.requests
    .filter((request) => request.path.startsWith(`/v1/${list}?`) && request.account === account)
    .map(({ path }) => new URL(path, "http://127.0.0.1").searchParams);
const secondPage = (list, fault) => (request) =>
  request.path.startsWith(`/v1/${list}?`) && request.path.includes("starting_after") && fault;

/** Lets the fake answer again, and forgets what it has been asked. */
function mend(t) {
  t.stripe.intercept = () => {};
  t.stripe.requests.length = 0;
}

describe.each(mainEngines)("on %s", (engine) => {
  test.each(["0.1.0", "0.2.0"])("recovery goes on from where %s had come, in each account", async (version) => {
    const t = await installation(engine, ({ on, onRefund }, { calls }) => ({
      handlers: {
        it: on("invoice.paid", ({ event }) => calls.push(event.data.object.id), onRefund && { accounts: "all" }),
      },
    }));
    const before = await t.start(version);
    t.invoice("in_1", {}, { account: "acct_1" });
    await t.stripe.deliver();
    await moveClock(5 * DAY);
    await before.inbox.recover();
    const sweptAt = Date.now();
    await before.inbox.stop();
    await moveClock(DAY);
    t.invoice("in_2");
    t.invoice("in_3", {}, { account: "acct_1" });
    await moveClock(DAY);

    mend(t);
    await (await t.start(TODAY)).cron();
    expect(t.world.calls.sort()).toEqual(["in_1", "in_2", "in_3"]);
    for (const account of [null, "acct_1"]) {
      const starts = pagesOf(t, "events", account).flatMap((page) => page.get("created[gte]") ?? []);
      expect(Math.abs(1000 * Math.min(...starts) - (sweptAt - HOUR))).toBeLessThan(5 * MINUTE);
    }
  });

  test("recovery that 0.2.0 left half-way finds the rest, and does not list the start again", async () => {
    const t = await installation(engine, ({ on }, { calls }) => ({
      handlers: { it: on("invoice.paid", ({ event }) => calls.push(event.id)) },
    }));
    const before = await t.start("0.2.0");
    const began = Date.now();
    for (const day of range(3)) {
      await moveClock(DAY);
      for (const n of range(310)) t.invoice(`in_${day}_${n}`);
    }
    await moveClock(DAY);
    // Stripe fails once the first of them have been stored.
    const failing = before.inbox.recover().catch(() => "failed");
    await expect.poll(() => t.sql("select from stripe_inbox.events limit 1")).toHaveLength(1);
    t.stripe.intercept = () => ({ status: 400 });
    expect(await failing).toBe("failed");
    await before.inbox.stop();

    mend(t);
    const after = await t.start(TODAY);
    await expect.poll(after.cron, { timeout: 60_000 }).toEqual({ drained: true });
    expect([t.world.calls.length, new Set(t.world.calls).size]).toEqual([930, 930]);
    expect(1000 * pagesOf(t, "events")[0].get("created[gte]")).toBeGreaterThan(began + 20 * HOUR);
  });

  test("the daily round goes on from its page in each account, and a list that was finished rests", async () => {
    const t = await installation(engine, ({ onInvoicePaid, onCheckoutPaid }, { calls }) => ({
      handlers: {
        b: onInvoicePaid(({ invoice }) => calls.push(invoice.id), { accounts: "all" }),
        A: onInvoicePaid(() => {}),
        orders: onCheckoutPaid(() => {}),
      },
    }));
    const before = await t.start("0.2.0");
    t.stripe.create("customer", {}, { account: "acct_1" });
    await t.stripe.deliver();
    await moveClock(HOUR);
    for (const account of [undefined, "acct_1"])
      for (const n of range(102)) t.invoice(`in_${account}_${n}`, {}, { account, event: false });
    await moveClock(HOUR);
    t.stripe.intercept = secondPage("invoices", { status: 400 });
    await before.cron(60_000);
    await before.inbox.stop();
    const places = [null, "acct_1"].map((account) => pagesOf(t, "invoices", account)[1].get("starting_after"));

    mend(t);
    await moveClock(HOUR);
    await (await t.start(TODAY)).cron(60_000);
    expect([null, "acct_1"].map((account) => pagesOf(t, "invoices", account)[0].get("starting_after"))).toEqual(places);
    expect(pagesOf(t, "checkout/sessions")).toEqual([]);
    expect([t.world.calls.length, new Set(t.world.calls).size]).toEqual([204, 204]);
  });

  test("a backfill goes on from its page", async () => {
    const t = await installation(engine, ({ onChange }) => ({ handlers: { it: onChange("product", () => {}) } }));
    await (await t.start("0.2.0")).inbox.stop();
    for (const _ of range(105)) t.stripe.create("product", {}, { event: false });
    t.stripe.intercept = secondPage("products", { status: 400 });
    expect(await t.spawnCommand("0.2.0", "backfill", "product", "--run", "it").exited).toMatchObject({ code: 1 });

    mend(t);
    await t.command(TODAY, "migrate");
    expect(await t.command(TODAY, "backfill", "product", "--run", "it")).toContain("5 objects");
    expect(pagesOf(t, "products").map((page) => page.has("starting_after"))).toEqual([true]);
    expect(await t.sql("select from stripe_inbox.runs where handler = 'it' and state = 'done'")).toHaveLength(105);
  });

  test("refreshes that waited for a pager are done, and its survey goes on from its page", async () => {
    const t = await installation(engine, ({ onChange }, { calls }) => ({
      handlers: { it: onChange("subscription", ({ object }) => calls.push(object.id)) },
    }));
    const before = await t.start("0.2.0");
    for (const n of range(105)) t.session(`cs_${n}`, {}, { event: false });
    for (const n of range(200)) t.stripe.create("subscription", { customer: `cus_${n}`, status: "active" });
    await t.stripe.deliver();
    await moveClock(MINUTE);
    const hang = secondPage("checkout/sessions", { delayMs: 60_000 });
    // Single reads are slow, or they could finish the burst before a pager has begun.
    t.stripe.intercept = (request) => hang(request) || (request.path.includes("/sub_") && { delayMs: 1000 });
    void before.inbox.drain();
    const surveyed = () => pagesOf(t, "checkout/sessions").filter((page) => !page.has("subscription"));
    await expect.poll(surveyed).toHaveLength(2);
    await before.inbox.stop({ timeoutMs: 100 });
    const place = surveyed()[1].get("starting_after");

    mend(t);
    const after = await t.start(TODAY);
    await after.inbox.drain({ timeoutMs: 60_000 });
    expect(await t.unfinished()).toEqual([]);
    // A slice of work can end just after the last page. The next one then asks for what follows that.
    const cursors = surveyed().map((page) => page.get("starting_after"));
    expect(cursors.filter((cursor) => cursor !== "cs_0")).toEqual([place]);
    expect(new Set(t.world.calls).size).toBe(200);
    expect(
      await t.sql("select from stripe_inbox.attempts where run_id not in (select id from stripe_inbox.runs)"),
    ).toEqual([]);
  });
});
