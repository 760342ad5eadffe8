import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import Ajv from "ajv";
import { expect, onTestFinished, test } from "vitest";
import { deliver } from "../../src/index.js";
import { testInbox } from "../../src/testing/index.js";
import { messagesSchema } from "../support/messages-schema.js";

/** `change` gets each part of the published schema. */
function faultsBy(change = (part) => part) {
  const schema = JSON.parse(readFileSync("docs/messages.schema.json", "utf8"), (_, part) => change(part));
  const check = new Ajv({ allowUnionTypes: true, formats: { "date-time": /^[\d-]{10}T[\d:.]{12}Z$/ } }).compile(schema);
  return (message) => (check(message) ? [] : check.errors);
}

async function messagesOf(plays) {
  const messages = [];
  const server = createServer(async (request, response) => {
    messages.push(await json(request));
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const handlers = deliver(`http://127.0.0.1:${server.address().port}`, { secret: "whsec_schema" });
  const { stripe, close } = await testInbox({ handlers });
  onTestFinished(close);
  for (const [scenario, values] of plays) await stripe.play(scenario, values);
  return messages;
}

test("docs/messages.schema.json is made from the source's types (update it with vitest -u)", async () => {
  const schema = messagesSchema();
  expect(schema, "a field that has lost its type").not.toContain("{}");
  await expect(schema).toMatchFileSnapshot("../../docs/messages.schema.json");
});

test("the schema describes all that is delivered, refuses a broken message, and allows a new field", async () => {
  const messages = await messagesOf([
    ["checkout-card", { reference: null }],
    ["elements-payment"],
    ["refund-and-dispute"],
    ["subscription-trial", { reference: "user_2" }],
    ["money-back-reversed", { reference: "user_3" }],
  ]);
  const seen = (read) => [...new Set(messages.flatMap((message) => read(message) ?? []))].sort();
  expect(seen(({ type }) => type)).toEqual(["inbox.money_back", "inbox.payment", "inbox.subscriber"]);
  expect(seen(({ data }) => data.object.cause?.object)).toEqual(["credit_note", "dispute", "refund"]);
  expect(seen(({ user }) => user === null)).toEqual([false, true]);

  const faults = faultsBy();
  const strictFaults = faultsBy((part) => (part?.properties ? { ...part, additionalProperties: false } : part));
  for (const message of messages) {
    expect(strictFaults(message), JSON.stringify(message)).toEqual([]);
    const withObject = (fields) => ({ ...message, data: { object: { ...message.data.object, ...fields } } });
    const later = { ...withObject({ added: 1 }), added: 1 };
    expect(faults(later)).toEqual([]);
    expect(strictFaults(withObject({ added: 1 }))).not.toEqual([]);
    expect(faults({ ...message, type: "invoice.paid" })).not.toEqual([]);
    expect(faults(withObject({ amount: "9", items: [{}] }))).not.toEqual([]);
  }
}, 300_000);
