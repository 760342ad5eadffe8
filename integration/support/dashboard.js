import { expect } from "vitest";
import { openPage } from "../../test/support/browser.js";

/** For a dashboard that lets in whoever has the cookie `admin=yes`. */
export async function expectDashboard(base) {
  expect((await fetch(base)).status).toBe(403);
  const { page, see, click } = await openPage(base);
  await page.context().addCookies([{ name: "admin", value: "yes", url: new URL(base).origin }]);
  expect((await page.goto(`${base}/nothing`)).status()).toBe(404);
  await see("");
  expect(await click("Pause")).toContain("is paused");
  expect(await click("Resume")).toContain("runs again");
  expect(await click("Payments")).toContain("Download CSV");
}
