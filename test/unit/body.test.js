import { PassThrough } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { BodyReader } from "../../src/receive/body.js";
import { checkSignature } from "../../src/receive/signature.js";
import { SECRET, sign } from "../support/events.js";

test("senders that stall lose their room, oldest first, to one that does not", async () => {
  const reader = new BodyReader(1000);
  const streams = Array.from({ length: 20 }, () => new PassThrough());
  const stalled = streams.map((stream) => (stream.write("x".repeat(1000)), reader.read(stream, NaN)));
  await nextTurn();
  expect(await reader.read([Buffer.from("prompt")], NaN)).toMatchObject({ text: "prompt" });

  for (const stream of streams) stream.end();
  const results = (await Promise.all(stalled)).map((result) => result.text?.length ?? result);
  expect(results).toEqual([...Array(8).fill("overloaded"), ...Array(12).fill(1000)]);
});

test.each([
  [10, "altered"],
  [3000, "wrong secret"],
])("a body nested %i deep is indented to explain its signature only if that is cheap", async (depth, cause) => {
  const body = "[".repeat(depth) + "]".repeat(depth);
  const rejection = await checkSignature(body, sign(JSON.stringify(JSON.parse(body), null, 2)), [SECRET]);
  expect(await rejection.explain()).toContain(cause);
});
