import { formatOf } from "../events/patterns.js";
import type { HandlerSet } from "../store/routes.js";
import type { Kind } from "../stripe/kinds.js";
import { asUuid, digest } from "../util/text.js";

/**
 * That a handler takes a topic. A topic is an event's type with its format, or a kind with the way it is followed:
 * `snapshot invoice.paid;`, `thin v1.invoice.paid;`, `change invoice;`, `payment invoice;`, `refresh invoice;`.
 *
 * A pattern's topic has no `;`. So a route covers all that starts with it, here and in SQL.
 */
export interface Route {
  handler: string;
  topic: string;
}

export function eventTopic(typeOrPattern: string): string {
  return `${formatOf(typeOrPattern)} ${typeOrPattern.endsWith("*") ? typeOrPattern.slice(0, -1) : `${typeOrPattern};`}`;
}

export function objectTopic(how: "change" | "payment" | "refresh", kind: Kind): string {
  return `${how} ${kind};`;
}

export function keyOfRoute({ handler, topic }: Route): string {
  return `${handler}: ${topic}`;
}

export function isCovered(route: Route, byKeys: readonly string[]): boolean {
  const key = keyOfRoute(route);
  return byKeys.some((wider) => key.startsWith(wider));
}

/** The routes of one version of an application. */
export function handlerSetOf(livemode: boolean, routeKeys: readonly string[]): HandlerSet {
  const keys = [...new Set(routeKeys)].sort();
  return { id: asUuid(digest(livemode, ...keys)), routeKeys: keys };
}
