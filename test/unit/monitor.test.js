import { expect, onTestFinished, test, vi } from "vitest";
import { parseTime } from "../../src/cli/arguments.js";
import { Alerts } from "../../src/monitor/alerts.js";
import { changesOf } from "../../src/operate/changes.js";
import { formatAmount } from "../../src/stripe/money.js";

test("10,000 failures over a quarter of an hour are four messages, whose counts add up", () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const counts = [];
  const alerts = new Alerts({ onAlert: [({ count }) => counts.push(count)], log: { error() {} }, mode: "test" });
  for (let n = 0; n < 10_000; n++) {
    alerts.raise({ kind: "handler_failed", handler: "it", message: `failure ${n}` });
    vi.advanceTimersByTime(89);
  }
  vi.advanceTimersByTime(3600_000);
  expect([counts.length, counts.reduce((a, b) => a + b)]).toEqual([4, 10_000]);
});

test.each([
  [4200, "usd", "$42.00"],
  [4200, "jpy", "¥4,200"],
  [4200, "kwd", "KWD\u00a04.200"],
  [4200, "isk", "ISK\u00a042.00"],
])("%i %s is %s", (amount, currency, text) => {
  expect(formatAmount(amount, currency)).toBe(text);
});

test("what changed is told field by field", () => {
  const data = {
    object: { currency: "eur", amount_refunded: 500, items: [{ price: "b", n: 1 }] },
    previous_attributes: { amount_refunded: 0, items: [{ price: "a", n: 1 }] },
  };
  expect(changesOf({ data })).toEqual([
    { field: "amount_refunded", before: "€0.00", after: "€5.00" },
    { field: "items.0.price", before: '"a"', after: '"b"' },
  ]);
});

test("times are read as people type them, and ambiguous ones are refused", () => {
  for (const text of ["2026-01-31T13:00Z", " 2026-01-31 13:00 ", "2026-01-31T14:00:00+01:00", "1769864400"])
    expect(parseTime(text).toISOString()).toBe("2026-01-31T13:00:00.000Z");
  expect(Math.round((Date.now() - parseTime("3 days ago")) / 3600_000)).toBe(72);
  for (const text of ["01/02/2026", "2026-02-30", "3 months", "5"]) expect(() => parseTime(text)).toThrow("Expected");
});
