import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { defaultLane, readEnvelope } from "../../src/events/envelope.js";
import { twinKey } from "../../src/events/twins.js";
import { storable, storableJson } from "../../src/util/text.js";
import { snapshot, textOf, thin } from "../support/events.js";

const read = (event) => readEnvelope(textOf(event));
const seeded = { seed: 20261231, numRuns: 1000 };
const anyText = fc.string({ unit: fc.constantFrom("\0", "\ud800", "\udc00", "\\", "u0000", "ud800", '"', "a", "🧾") });

describe("the envelope reader", () => {
  test("never throws, whatever the text", () => {
    fc.assert(
      fc.property(fc.oneof(fc.string(), fc.json()), (text) => void expect(() => readEnvelope(text)).not.toThrow()),
      seeded,
    );
  });

  test("accepts anything with an id, a type and a time, and gives only what PostgreSQL can store", () => {
    const junk = fc.oneof(fc.jsonValue({ maxDepth: 2 }), anyText);
    const object = fc.oneof(
      junk,
      fc.record({ id: junk, object: junk, customer: junk, email: junk, payment_intent: junk }),
    );
    const rest = fc.record(
      { data: fc.record({ object }), livemode: junk, account: junk, request: junk, api_version: junk },
      { requiredKeys: [] },
    );
    fc.assert(
      fc.property(rest, fc.nat(), (fields, created) => {
        const envelope = read({ id: "evt_1", type: "invoice.paid", created, ...fields });
        expect(envelope).toMatchObject({ id: "evt_1", created: new Date(created * 1000) });
        for (const value of Object.values(envelope)) if (typeof value === "string") expect(storable(value)).toBe(value);
        expect(twinKey(envelope)).toMatch(/^[0-9a-f]{32}$/);
      }),
      seeded,
    );
  });

  test.each([
    [{ type: "a.b", created: 1 }],
    [{ id: "evt_1", type: "a.b", created: "yesterday" }],
    [{ id: "evt_1", type: "a.b", created: 1e18 }],
    [{ id: "pm_1", object: "payment_method", type: "card", created: 1 }],
  ])("refuses %j", (event) => expect(read(event)).toBeNull());

  test("takes an event nested too deeply to have a twin key", () => {
    const envelope = readEnvelope(
      `{"id":"evt_1","type":"a.b","created":1,"data":${"[".repeat(100_000)}${"]".repeat(100_000)}}`,
    );
    expect([envelope.id, twinKey(envelope)]).toEqual(["evt_1", null]);
  });
});

test("storable JSON parses to the storable text", () => {
  fc.assert(
    fc.property(anyText, (text) => JSON.parse(storableJson(text)) === storable(text)),
    seeded,
  );
});

test.each([
  [snapshot("invoice.paid", { customer: { id: "cus_1" }, payment_intent: "pi_1" }), "cus_1"],
  [snapshot("customer.updated", { object: "customer", id: "cus_1", customer: undefined }), "cus_1"],
  [snapshot("refund.created", { customer: null, payment_intent: "pi_1" }), "pi_1"],
  [snapshot("payment_intent.created", { id: "pi_1", customer: null }), "pi_1"],
  [thin("v1.invoice.paid", { id: "in_1" }), "in_1"],
  [snapshot("balance.available", { id: undefined, customer: undefined }), null],
])("the lane is the customer, else the payment intent, else the object (%#)", (event, lane) => {
  expect(defaultLane(read(event))).toBe(lane);
});

describe("two events are twins", () => {
  const pair = (type, a, b, envelope) => {
    const key = (object, rest) =>
      twinKey(read(snapshot(type, { id: "x_1", customer: "cus_1", ...object }, { created: 1, ...rest })));
    return key(a) === key(b, envelope);
  };
  const paidAt = (paid_at) => ({ status_transitions: { paid_at } });

  test("when they report what happens once to an object", () =>
    expect(pair("charge.succeeded", { a: 1 }, { a: 2 }, { created: 2 })).toBe(true));
  test("when all but their ids is equal, in any key order", () =>
    expect(pair("charge.refunded", { a: 1, b: 2 }, { b: 2, a: 1 })).toBe(true));
  test("when they report one payment of an invoice", () =>
    expect(pair("invoice.paid", paidAt(5), paidAt(5), { created: 2 })).toBe(true));
  test("but not an invoice paid again", () => expect(pair("invoice.paid", paidAt(5), paidAt(6))).toBe(false));
  test("but not two partial refunds", () =>
    expect(pair("charge.refunded", { amount_refunded: 1 }, { amount_refunded: 2 })).toBe(false));
  test("but not the same update later", () =>
    expect(pair("customer.subscription.updated", {}, {}, { created: 2 })).toBe(false));
  test("but not from two requests", () =>
    expect(pair("customer.updated", {}, {}, { request: { id: "req_2" } })).toBe(false));
  test("but not in two accounts", () => expect(pair("charge.succeeded", {}, {}, { account: "acct_2" })).toBe(false));
});
