import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { available } from "./available.js";

const PHONE = { width: 360, height: 700 };
const DESK = { width: 1280, height: 800 };

let browser;
afterAll(async () => (await browser)?.close());

/** A browser's page. `see` goes to a path under `base`, and resolves to its text. With SCREENSHOTS set to a folder, it saves pictures. */
export async function openPage(base, options) {
  browser ??= chromium.launch({
    executablePath: available.chromium,
    args: ["--disable-background-networking", "--disable-component-update", "--disable-quic"],
  });
  const page = await (await browser).newPage({ viewport: DESK, ...options });
  onTestFinished(() => page.close());
  const text = async (selector = "main") => (await page.locator(selector).first().innerText()).replace(/\s+/g, " ");

  async function see(path, name) {
    await page.goto(base + path);
    for (const [device, size] of Object.entries({ phone: PHONE, desk: DESK })) {
      await page.setViewportSize(size);
      expect(await page.evaluate("document.documentElement.scrollWidth"), `${path} on a ${device}`).toBe(size.width);
      if (!name || !process.env.SCREENSHOTS) continue;
      mkdirSync(process.env.SCREENSHOTS, { recursive: true });
      await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${device}.png`), fullPage: true });
    }
    return text();
  }

  const click = async (name) => {
    await Promise.all([
      page.waitForEvent("load"),
      page.getByRole("button", { name }).or(page.getByRole("link", { name })).first().click(),
    ]);
    return text();
  };
  return { page, see, text, click, onPhone: () => page.setViewportSize(PHONE) };
}
