import type Stripe from "stripe";
import type { Format } from "./envelope.js";

/** Before 19, the SDK has no types for thin events. */
type Notification = Stripe extends { parseEventNotification(...args: never): infer Typed }
  ? Typed
  : UntypedNotification;

interface UntypedNotification {
  id: string;
  object: "v2.core.event";
  type: `v${number}.${string}`;
  created: string;
  livemode: boolean;
  related_object?: { id: string; type: string; url: string } | null;
  fetchRelatedObject(): Promise<Record<string, unknown>>;
}

type Plain<One> = One extends unknown
  ? Omit<One, "fetchEvent" | "fetchRelatedObject" | "context"> & { context?: string | null }
  : never;

/** A thin event as Stripe sends it: the SDK's notification without the SDK's methods. */
export type ThinEvent = Plain<Notification>;
export type AnyEvent = Stripe.Event | ThinEvent;

type Wildcards<Type> = Type extends `${infer Head}.${infer Rest}` ? `${Head}.*` | `${Head}.${Wildcards<Rest>}` : never;

type SnapshotPattern = Stripe.Event["type"] | Wildcards<Stripe.Event["type"]> | "*";
type ThinPattern = ThinEvent["type"] | Wildcards<ThinEvent["type"]>;
export type EventPattern = SnapshotPattern | ThinPattern;

/** The events that a pattern matches. */
export type EventOf<Pattern extends EventPattern> = Pattern extends "*"
  ? Stripe.Event
  : Pattern extends `v${number}.${string}`
    ? `v0.any` extends ThinEvent["type"]
      ? ThinEvent
      : Matching<Pattern>
    : Matching<Pattern>;

/** Before 13.11, the SDK has one type for all events. */
type Matching<Pattern> = [Extract<Stripe.Event, { type: "invoice.paid" }>] extends [never]
  ? Stripe.Event
  : Extract<AnyEvent, { type: Pattern extends `${infer Prefix}*` ? `${Prefix}${string}` : Pattern }>;

/** The object that an event is about. */
export type ObjectOfEvent<Event> = Event extends { data: { object: infer Snapshot } }
  ? Snapshot
  : Event extends { type: infer Type }
    ? Fetched<Extract<Notification, { type: Type }>>
    : never;

type Fetched<One> = One extends { fetchRelatedObject(): Promise<infer Related> } ? Related : never;

export function isPattern(value: unknown): value is string {
  return typeof value === "string" && /^(\*|\w+(\.[\w[\]]+)*\.([\w[\]]+|\*))$/.test(value);
}

export function formatOf(pattern: string): Format {
  return /^v\d+\./.test(pattern) ? "thin" : "snapshot";
}

export function matches(patterns: readonly string[], { type }: { type: string }): boolean {
  return patterns.some((pattern) => {
    if (pattern === "*") return formatOf(type) === "snapshot";
    return pattern.endsWith("*") ? type.startsWith(pattern.slice(0, -1)) : type === pattern;
  });
}
