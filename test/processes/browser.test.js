import { expect, test } from "vitest";
import { available } from "../support/available.js";
import { openPage } from "../support/browser.js";
import { project } from "../support/command.js";
import { snapshot } from "../support/events.js";

const HOSTILE = `"><img src=x onerror="document.title='hacked'"></pre><script>document.title='hacked'</script>`;

test.skipIf(!available.chromium)(
  "support finds a failure by email and repairs it by keyboard, on a desk and on a phone",
  async () => {
    const app = await project(
      `export default createInbox({ handlers: { orders: on("*", ({ event, attempt, giveUp }) => attempt > 1 || giveUp(event.data.object.description)) } });`,
    );
    const server = await app.serve([], { STRIPE_INBOX_DASHBOARD_PASSWORD: "open sesame" });
    const event = snapshot("invoice.paid", {
      customer: "cus_1",
      customer_email: "Haruka@example.com",
      total: 6800,
      currency: "jpy",
      description: HOSTILE,
      status: HOSTILE,
    });
    await server.deliver(event);
    await expect.poll(() => app.sql("select state from stripe_inbox.runs")).toEqual([{ state: "dead" }]);

    const { page } = await openPage("", { httpCredentials: { username: "support", password: "open sesame" } });
    const [complaints, origins] = [[], new Set()];
    page
      .on("console", (message) => complaints.push(message.text()))
      .on("request", (request) => origins.add(new URL(request.url()).origin));
    const base = new URL("/dashboard", server.url).href;

    await page.setViewportSize({ width: 360, height: 700 });
    for (const path of [
      "",
      "/events",
      `/events?q=${encodeURIComponent(HOSTILE)}`,
      `/events/${event.id}`,
      "/customers/cus_1",
      "/failures",
    ]) {
      const response = await page.goto(base + path);
      expect(response.headers()["content-security-policy"]).toContain("default-src 'none'");
      expect(await page.locator("img, script").count(), path).toBe(0);
      expect(await page.evaluate("document.documentElement.scrollWidth"), path).toBe(360);
      expect(await page.getByText("Test mode").isVisible()).toBe(true);
    }
    expect(await page.locator("pre").textContent()).toBe(HOSTILE);

    const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
    const light = await background();
    await page.emulateMedia({ colorScheme: "dark" });
    expect(await background()).not.toBe(light);

    async function tabTo(text) {
      const focused = () => page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent");
      for (let presses = 0; presses < 60 && !(await focused()).startsWith(text); presses++)
        await page.keyboard.press("Tab");
    }
    const enter = (url) => Promise.all([page.waitForURL(url), page.keyboard.press("Enter")]);
    await page.setViewportSize({ width: 1280, height: 800 });
    await tabTo("Search by email");
    await page.keyboard.type("HARUKA@example.COM");
    await enter(/q=HARUKA/);
    expect(await page.locator("tbody").textContent()).toContain("¥6,800");
    await tabTo("invoice.paid");
    await enter(/evt_/);
    await tabTo("Retry");
    await Promise.all([page.waitForEvent("load"), page.keyboard.press("Enter")]);

    await expect.poll(() => app.sql("select state from stripe_inbox.runs")).toEqual([{ state: "done" }]);
    expect([complaints, [...origins]]).toEqual([[], [new URL(base).origin]]);
  },
);

test.skipIf(!available.chromium || !available.postgres)(
  "a live and a test inbox each show their own events, and link to their own mode at Stripe",
  async () => {
    const app = await project(`export default ["live", "test"].map((mode) => createInbox({ mode }));`, {
      engine: "postgres",
    });
    const server = await app.serve([], { STRIPE_INBOX_DASHBOARD_PASSWORD: "open" });
    const event = snapshot("invoice.paid", {}, { livemode: true });
    await server.deliver(event);
    const { page, see, text } = await openPage(new URL("/dashboard", server.url).href, {
      httpCredentials: { username: "me", password: "open" },
    });

    await see("", "live");
    expect([page.url(), await text("header")]).toEqual([
      expect.stringMatching(/live$/),
      expect.stringContaining("Live mode"),
    ]);
    await see(`/live/events/${event.id}`);
    expect(await page.getByText("Open in Stripe").getAttribute("href")).toBe(
      `https://dashboard.stripe.com/events/${event.id}`,
    );
    expect(await see(`/test/events/${event.id}`)).toContain("belongs to the other mode");
    expect((await page.goto(new URL("/dashboard/test/nothing", server.url).href)).status()).toBe(404);
  },
);
