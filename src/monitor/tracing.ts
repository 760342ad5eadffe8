import { isSpanContextValid, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace, type Span } from "@opentelemetry/api";
import type { Envelope } from "../events/envelope.js";
import type { ClaimedRun } from "../store/runs.js";

// These do nothing until the application registers an OpenTelemetry provider.
const tracer = trace.getTracer("stripe-inbox");

/** Stores a delivery within a span. `store` gets the span's identity to keep with the event, or null if nobody traces. */
export function traceDelivery<T>({ id, type }: Envelope, store: (parent: string | null) => Promise<T>): Promise<T> {
  const span = tracer.startSpan("stripe-inbox receive", {
    kind: SpanKind.PRODUCER,
    attributes: { "stripe.event.id": id, "stripe.event.type": type },
  });
  const context = span.spanContext();
  if (!isSpanContextValid(context)) return store(null);
  return endWith(span, store(`${context.traceId}-${context.spanId}-${context.traceFlags}`));
}

/** Makes an attempt a child of its event's delivery, in whichever process that was. */
export function traceAttempt(run: ClaimedRun, attempt: () => Promise<void>): Promise<void> {
  const [traceId, spanId = "", flags] = run.trace?.split("-") ?? [];
  const parent = traceId
    ? trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: Number(flags), isRemote: true })
    : ROOT_CONTEXT;
  const attributes = {
    "stripe.event.id": run.eventId ?? undefined,
    "stripe_inbox.run.id": run.id,
    "stripe_inbox.attempt": run.attempts,
  };
  return tracer.startActiveSpan(
    `stripe-inbox run ${run.handler}`,
    { kind: SpanKind.CONSUMER, attributes },
    parent,
    (span) => (span.isRecording() ? endWith(span, attempt()) : attempt()),
  );
}

async function endWith<T>(span: Span, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    // Only the class is recorded, since a message may quote the payload. A decision such as `skip` is no error.
    const type = error instanceof Error ? error.name : "unknown";
    if (type !== "Decision") span.setAttribute("error.type", type).setStatus({ code: SpanStatusCode.ERROR });
    throw error;
  } finally {
    span.end();
  }
}
