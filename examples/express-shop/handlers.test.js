import assert from "node:assert/strict";
import { test } from "node:test";
import { rehearse } from "stripe-inbox/testing";
import { createHandlers, createTables } from "./handlers.js";

// Like a real warehouse, it ships once for each key.
const parcels = new Map();
const warehouse = { ship: (items, { idempotencyKey }) => void parcels.set(idempotencyKey, items.length) };

const refunds = { "checkout-card": [], "checkout-delayed-payment": [], "refund-and-dispute": [{ amount: 2000 }] };

for (const [scenario, refunded] of Object.entries(refunds)) {
  await test(`the shop ships one order through a bad day of ${scenario}`, async () => {
    const { observed } = await rehearse({
      handlers: createHandlers(warehouse),
      scenario,
      async setup(db) {
        parcels.clear();
        await db.query(createTables);
      },
      observe: async (db) => ({
        orders: (await db.query("select total from orders order by id")).rows,
        refunded: (await db.query("select amount from refunded order by payment_intent")).rows,
        parcels: parcels.size,
      }),
    });
    assert.deepEqual(observed, { orders: [{ total: 4200 }], refunded, parcels: 1 });
  });
}
