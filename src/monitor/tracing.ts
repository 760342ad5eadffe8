import type * as OpenTelemetry from "@opentelemetry/api";
import type { Envelope } from "../events/envelope.js";

interface TracedRun {
  id: string;
  handler: string;
  attempts: number;
  eventId: string | null;
  trace: string | null;
}

/** Where every copy of OpenTelemetry keeps the provider that the application has registered. */
const REGISTERED = Symbol.for("opentelemetry.js.api.1");

let api: typeof OpenTelemetry | undefined;

/** Loading OpenTelemetry slows a cold start, so there are no spans until the application uses it. */
export async function loadTracing(): Promise<void> {
  if (REGISTERED in globalThis) api ??= await import("@opentelemetry/api");
}

/** Stores a delivery within a span. `store` gets the span's identity for the event, or null if nobody traces. */
export function traceDelivery<T>({ id, type }: Envelope, store: (parent: string | null) => Promise<T>): Promise<T> {
  if (!api) return store(null);
  const span = api.trace.getTracer("stripe-inbox").startSpan("stripe-inbox receive", {
    kind: api.SpanKind.PRODUCER,
    attributes: { "stripe.event.id": id, "stripe.event.type": type },
  });
  const context = span.spanContext();
  if (!api.isSpanContextValid(context)) return store(null);
  return endWith(span, store(`${context.traceId}-${context.spanId}-${context.traceFlags}`));
}

/** Makes an attempt a child of its event's delivery, in whichever process that was. */
export function traceAttempt(run: TracedRun, attempt: () => Promise<void>): Promise<void> {
  if (!api) return attempt();
  const { trace, ROOT_CONTEXT, SpanKind } = api;
  const [traceId, spanId = "", flags] = run.trace?.split("-") ?? [];
  const parent = traceId
    ? trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: Number(flags), isRemote: true })
    : ROOT_CONTEXT;
  const attributes = {
    "stripe.event.id": run.eventId ?? undefined,
    "stripe_inbox.run.id": run.id,
    "stripe_inbox.attempt": run.attempts,
  };
  return trace
    .getTracer("stripe-inbox")
    .startActiveSpan(`stripe-inbox run ${run.handler}`, { kind: SpanKind.CONSUMER, attributes }, parent, (span) =>
      span.isRecording() ? endWith(span, attempt()) : attempt(),
    );
}

async function endWith<T>(span: OpenTelemetry.Span, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    // Only the class is recorded, since a message may quote the payload. A decision such as `skip` is no error.
    const type = error instanceof Error ? error.name : "unknown";
    if (api && type !== "Decision") span.setAttribute("error.type", type).setStatus({ code: api.SpanStatusCode.ERROR });
    throw error;
  } finally {
    span.end();
  }
}
