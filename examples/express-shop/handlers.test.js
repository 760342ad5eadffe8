import assert from "node:assert/strict";
import { test } from "node:test";
import { rehearse } from "stripe-inbox/testing";
import { createHandlers, createTables } from "./handlers.js";

// Like a real warehouse, it ships once for each key.
const parcels = new Map();
const warehouse = { ship: (items, { idempotencyKey }) => void parcels.set(idempotencyKey, items.length) };

const scenarios = { "checkout-card": 0, "checkout-delayed-payment": 0, "refund-and-dispute": 4200 };

for (const [scenario, returned] of Object.entries(scenarios)) {
  await test(`the shop ships one order through a bad day of ${scenario}`, async () => {
    const { observed } = await rehearse({
      handlers: createHandlers(warehouse),
      scenario,
      async setup(db) {
        parcels.clear();
        await db.query(createTables);
      },
      observe: async (db) => ({
        orders: (await db.query("select total, returned from orders order by id")).rows,
        parcels: parcels.size,
      }),
    });
    assert.deepEqual(observed, { orders: [{ total: 4200, returned }], parcels: 1 });
  });
}
