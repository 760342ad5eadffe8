// The dashboard in a browser, as a support person uses it.
import { once } from "node:events";
import { createServer } from "node:http";
import { describe, expect, onTestFinished, test } from "vitest";
import { toNodeHandler } from "../../src/adapters/node.js";
import { on, onChange, onCheckoutPaid, onInvoicePaid, onRefund, onSubscriber } from "../../src/index.js";
import { available } from "../support/available.js";
import { openPage } from "../support/browser.js";
import { now, snapshot } from "../support/events.js";
import { open, openWithStripe } from "../support/inbox.js";

const DAY = 86_400;
const dayOf = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 10);

async function browse(opening) {
  const t = await opening;
  await t.inbox.start();
  const server = createServer(toNodeHandler(t.inbox.dashboard({ authorize: () => true })));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { ...t, ...(await openPage(`http://127.0.0.1:${server.address().port}/admin`)) };
}

const withStripe = (options, fake) => browse(openWithStripe(options, { readsPerSecond: Infinity, ...fake }));

describe.skipIf(!available.chromium || !available.postgres)("the dashboard", () => {
  test("tells a subscription's life in words and in order, with its state first on a phone", async () => {
    const t = await withStripe({ handlers: { access: onChange("subscription", () => {}) }, mirror: ["customer"] });
    t.stripe.faults = { reorder: true };
    const email = `${"long".repeat(22)}@example.com`;
    await t.stripe.play("subscription-lifecycle", { customer: "cus_1", quantity: 5, email });
    const ended = await t.see("/customers/cus_1", "customer");
    expect(ended).toContain(`Plan 5 × Pro, $29.00 a month Ended on ${dayOf(now())}`);
    expect(ended).toMatch(
      /Subscription ended.*Plan changed from 5 × Basic, \$9.00 a month to 5 × Pro.*Renewed until \d{4}.*Subscription started/,
    );
    expect([ended.includes("Period ends"), ended.includes(`${dayOf(now())} `)]).toEqual([false, true]);
    await t.onPhone();
    const topOf = async (name) => (await t.page.getByRole("heading", { name }).boundingBox()).y;
    expect(await topOf("Current state")).toBeLessThan(await topOf("Timeline"));

    const { id } = t.stripe.create("subscription", { customer: "cus_2", status: "active" });
    t.stripe.update(id, { cancel_at: now() + 9 * DAY });
    await t.stripe.deliver();
    expect(await t.see("/customers/cus_2")).toMatch(
      new RegExp(`Cancels on ${dayOf(now() + 9 * DAY)}.*Cancellation scheduled for ${dayOf(now() + 9 * DAY)}`),
    );
  });

  test("marks only the event whose run died, and finds that run behind 100 newer events", async () => {
    const access = onChange(
      "subscription",
      ({ object, giveUp }) => object.status === "past_due" && giveUp(`See https://crm.example/${"x".repeat(200)}`),
    );
    const t = await withStripe({ handlers: { access } });
    const { id } = t.stripe.create("subscription", { customer: "cus_1", status: "trialing" });
    for (const status of ["active", "past_due"]) await t.stripe.deliver().then(() => t.stripe.update(id, { status }));
    await t.stripe.deliver();
    await t.see("/customers/cus_1", "dead");
    expect(await t.page.locator("ol.timeline .badge").allInnerTexts()).toEqual(["dead", "done", "done"]);

    for (let n = 0; n < 101; n++) t.stripe.create("charge", { customer: "cus_1" }, { event: "charge.updated" });
    await t.stripe.deliver();
    await t.sql("delete from $s._objects");
    expect(await t.see("/customers/cus_1")).toMatch(/Not finished access dead/);
  });

  test("groups failures by their status, links to all runs, and tells the truth after a retry", async () => {
    const mail = on("*", ({ event, giveUp }) =>
      giveUp(`POST /v2/contacts/${event.created % 1000} for ${event.id} answered ${event.data.object.code}`),
    );
    const t = await browse(open({ handlers: { mail }, worker: false }));
    const codes = [...Array(4).fill(401), 404, ...Array(55).fill(503)];
    await t.handle(...codes.map((code, n) => snapshot("a.b", { code }, { created: 1e9 + 400 + n })));
    await t.see("/failures", "failures");
    expect(await t.page.locator("main .badge").allInnerTexts()).toEqual(["55 dead", "4 dead", "1 dead"]);
    await t.click("All 55 runs");
    await t.click("Older");
    expect(await t.page.getByRole("link", { name: "Dismiss" }).count()).toBe(5);

    await t.see("/failures");
    expect(await t.click("Retry 4 runs")).toMatch(/^4 runs are being retried.*4 being retried/);
    await t.inbox.drain();
    expect(await t.see("/failures")).toMatch(/^Failures.*4 dead/);
  });

  test("leads with the problems, and lets a dead payment be dismissed and a handler be paused", async () => {
    const orders = onCheckoutPaid(
      async ({ session, user, giveUp }) => (await user()) && session.currency === "jpy" && giveUp("Sold out"),
    );
    const t = await withStripe({ handlers: { orders, credits: onInvoicePaid(() => {}), refunds: onRefund(() => {}) } });
    await t.stripe.play("refund-and-dispute", { customer: "cus_1" });
    await t.stripe.play("subscription-lifecycle");
    await t.stripe.play("checkout-card", { price: { currency: "jpy", amount: 6800 } });
    expect(await t.see("", "overview")).toMatch(
      /^Overview.*1 payment of ¥6,800 could not be handled.*USD \$60.00 \$20.00 5 of 5 None JPY ¥6,800 ¥0 0 of 1 ¥6,800/,
    );
    expect(
      (await t.see("/events?q=cus_1&type=charge.refunded", "events")).match(/\$10.00 back, of \$42.00/g),
    ).toHaveLength(2);

    await t.see("/payments", "payments");
    await t.page.getByLabel("From").fill(dayOf(now() - 99 * DAY));
    const [download] = await Promise.all([t.page.waitForEvent("download"), t.page.getByText("Download CSV").click()]);
    expect(download.suggestedFilename()).toMatch(`payments-${dayOf(now() - 99 * DAY)}-`);
    await t.click("Dismiss…");
    await t.page.getByLabel("Reason").fill("Refunded <by> hand");
    await t.click("Continue");
    expect(await t.click("Dismiss it")).toMatch(
      /^It is dismissed.*Checkout of ¥6,800.*skipped Dismissed: Refunded <by> hand/,
    );
    expect(await t.see("")).toContain("Nothing needs attention");

    expect(await t.click("Pause")).toContain('"credits" is paused');
    expect(await t.click("Resume")).toContain("Nothing needs attention");
  });

  test("has a problem on the first screen of a phone, and rows that can be read at every width", async () => {
    const orders = onCheckoutPaid(({ session, giveUp }) => session.currency === "jpy" && giveUp("Sold out"));
    const t = await withStripe({ handlers: { orders, access: onSubscriber(() => {}) } });
    const email = "jennifer.rosenberg@accounts.example.com";
    for (const currency of ["usd", "eur", "gbp", "jpy"])
      await t.stripe.play("checkout-card", { email, price: { currency, amount: 123_456 } });

    for (const [width, height] of [
      [667, 375],
      [390, 664],
      [768, 1024],
      [900, 600],
    ]) {
      await t.see("");
      await t.page.setViewportSize({ width, height });
      const retry = await t.page.getByRole("button", { name: "Retry" }).boundingBox();
      expect(retry.y + retry.height, `at ${width}`).toBeLessThan(height);

      await t.click("Events");
      const wrapped = await t.page
        .locator("tbody a.strong")
        .evaluateAll((links) => links.filter((link) => link.getClientRects().length > 1).length);
      const cutOff = await t.page
        .locator(".card")
        .evaluateAll((cards) => cards.filter((card) => card.scrollWidth > card.clientWidth).length);
      expect({ width, wrapped, cutOff }).toEqual({ width, wrapped: 0, cutOff: 0 });
    }
  });

  test("finds by user, reference, the start of an email and parts of a type, also while Stripe hangs", async () => {
    const t = await withStripe({
      handlers: { orders: on("checkout.session.completed", ({ user }) => user()) },
      findUser: () => "member-7",
    });
    await t.stripe.play("payment-failure", { reference: "cart_99", email: "Haruka@example.com" });
    t.stripe.intercept = () => ({ delayMs: 60_000 });
    for (const q of ["member-7", "cart_99", "haru", "Haruka@ex"])
      expect(await t.see(`/events?q=${q}`), q).toMatch(/Ask Stripe.*checkout.session.completed/);
    t.stripe.intercept = () => {};
    expect(await t.click("Ask Stripe")).toContain("none that a handler needs is missing");

    for (const [type, found] of [
      ["invoice", "invoice."],
      ["Invoice.*", "invoice."],
      ["subscription", "customer.subscription."],
    ]) {
      await t.see(`/events?type=${type}`);
      const types = await t.page.locator("tbody a.strong").allInnerTexts();
      expect([types.length > 2, types.filter((one) => !one.startsWith(found))]).toEqual([true, []]);
    }
  });

  test("says which time a day filter goes by, why a run was skipped, and that a path is unknown", async () => {
    const t = await browse(open({ handlers: { it: on("*", ({ skip }) => skip("Not our product.")) } }));
    const late = snapshot("invoice.updated", { currency: "usd", tax: 500 }, { created: now() - DAY });
    late.data.previous_attributes = { tax: 100 };
    await t.handle(late);
    const yesterday = `/events?from=${dayOf(late.created)}&to=${dayOf(late.created)}`;
    expect(await t.see(yesterday)).toMatch(/When it was received.*No stored event matches/);
    expect(await t.see(`${yesterday}&by=happened`)).toMatch(
      new RegExp(`${dayOf(late.created)} [\\d:]+ UTC ${dayOf(now())} [\\d:]+ UTC`),
    );
    expect(await t.see(`/events/${late.id}`, "event")).toMatch(
      /Not our product\. It is not tried again.*replay --handler it.*tax \$1.00 \$5.00/,
    );
    expect(await t.see("/nothing")).toContain("There is no such page");
  });

  test("shows a customer of thin events, and nothing of one who has been erased", async () => {
    const t = await withStripe(
      { handlers: { orders: onCheckoutPaid(() => {}) }, mirror: ["customer"] },
      { format: "thin" },
    );
    await t.stripe.play("checkout-card", { customer: "cus_1" });
    expect(await t.see("/customers/cus_1", "thin")).toMatch(/Jenny Rosen.*\$42.00.*Checkout completed/);
    await t.inbox.erase("cus_1");
    for (const path of ["/customers/cus_1", "/events", "/events?q=jenny"])
      expect(await t.see(path)).not.toMatch(/Rosen|rosen@|\$42/);
    expect(await t.see("/payments")).toMatch(/^(?!.*(Rosen|rosen@|cus_1)).*\$42/);
    expect(await t.see("/customers/cus_1", "erased")).toContain("pruned or erased");
  });
});
