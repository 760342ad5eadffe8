import { expect, test } from "vitest";
import { changesOf } from "../../src/operate/changes.js";
import { amountMovedBy } from "../../src/stripe/money.js";

const eventOf = (type, object, previous_attributes) => ({
  type,
  data: { object: { currency: "usd", ...object }, previous_attributes },
});

test.each([
  ["charge.refunded", { amount: 4200, amount_refunded: 2500 }, { amount_refunded: 1500 }, "$10.00 back, of $42.00"],
  ["charge.refunded", { amount: 4200, amount_refunded: 2500 }, undefined, "$25.00 back in all, of $42.00"],
  ["invoice.paid", { status: "paid", total: 1000, amount_paid: 600 }, undefined, "$6.00 paid of $10.00"],
  [
    "payment_intent.succeeded",
    { status: "succeeded", amount: 1000, amount_received: 800 },
    undefined,
    "$8.00 paid of $10.00",
  ],
  ["invoice.finalized", { status: "open", total: 1000, amount_paid: 0 }, undefined, "$10.00"],
])("%s of %j after %j has moved %s", (type, object, before, words) => {
  expect(amountMovedBy(eventOf(type, object, before))).toBe(words);
});

test("a change shows all money and times in words, and the single values that differ", () => {
  const line = (amount) => ({ id: `il_${amount}`, amount, quantity: 100, period: { end: 1798761600 } });
  const long = (word) => `${"a".repeat(400)} ${word} ${"z".repeat(400)}`;
  const before = {
    tax: 100,
    starting_balance: 0,
    next_payment_attempt: null,
    attempt_count: 100,
    footer: long("old"),
    lines: { data: [line(900)] },
  };
  const after = {
    tax: 500,
    starting_balance: -250,
    next_payment_attempt: 1798761600,
    attempt_count: 101,
    footer: long("new"),
    lines: { data: [line(900), line(200)] },
  };
  const changes = changesOf(eventOf("invoice.updated", after, before));
  expect(Object.fromEntries(changes.map((change) => [change.field, `${change.before} > ${change.after}`]))).toEqual({
    tax: "$1.00 > $5.00",
    starting_balance: "$0.00 > -$2.50",
    next_payment_attempt: "null > 2027-01-01 00:00:00 UTC",
    attempt_count: "100 > 101",
    footer: expect.stringMatching(/^…a+ old z+… > …a+ new z+…$/),
    "lines.data.1.id": 'null > "il_200"',
    "lines.data.1.amount": "null > $2.00",
    "lines.data.1.quantity": "null > 100",
    "lines.data.1.period.end": "null > 2027-01-01 00:00:00 UTC",
  });
});
