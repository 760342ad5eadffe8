import { expect, test } from "vitest";
import { onPayment } from "../../src/index.js";
import { rehearse } from "../../src/testing/index.js";

/** The rows stand for a table in another database. */
function rehearseWith(insert) {
  const rows = [];
  return rehearse({
    handlers: { paid: onPayment(({ payment, step }) => step("record", () => void insert(rows, payment.id))) },
    scenario: "checkout-card",
    setup: () => void (rows.length = 0),
    observe: () => rows.length,
  });
}

test("an application with no table beside the inbox is advised a unique key", async () => {
  const { fix } = await rehearseWith((rows, id) => rows.push(id)).catch((error) => error);
  expect(fix).toContain("under a unique key: payment.id");
  expect(fix).not.toMatch(/in(to)? transaction\(\)/);
});

test("with such a key, it passes", async () => {
  expect(await rehearseWith((rows, id) => rows.includes(id) || rows.push(id))).toMatchObject({ observed: 1 });
});
