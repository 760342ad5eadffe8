import { trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { expect, test } from "vitest";
import { on } from "../../src/index.js";
import { snapshot } from "../support/events.js";
import { open } from "../support/inbox.js";

test("spans join a delivery to its attempts in another inbox, and to the handler's own spans", async () => {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  const handlers = {
    it: on("*", ({ attempt }) =>
      attempt === 1 ? Promise.reject(new Error("no")) : trace.getTracer("app").startSpan("mine").end(),
    ),
  };
  const receiver = await open({ handlers, worker: false });
  await receiver.deliver(snapshot());
  await (await open({ handlers, schema: receiver.schema })).inbox.drain();

  const spans = exporter.getFinishedSpans();
  const parentOf = (span) => spans.find((other) => other.spanContext().spanId === span.parentSpanContext?.spanId)?.name;
  expect(spans.map((span) => [span.name, parentOf(span), span.attributes["error.type"]])).toEqual([
    ["stripe-inbox receive", undefined, undefined],
    ["stripe-inbox run it", "stripe-inbox receive", "Error"],
    ["mine", "stripe-inbox run it", undefined],
    ["stripe-inbox run it", "stripe-inbox receive", undefined],
  ]);
});
