import { formatOf } from "../events/patterns.js";
import type { Kind } from "../stripe/kinds.js";
import { asUuid, digest } from "../util/text.js";
import type { HandlerOptions } from "./options.js";

/**
 * That a handler takes a topic. A topic is an event's type with its format, or a kind with the way it is followed:
 * `snapshot invoice.paid;`, `thin v1.invoice.paid;`, `change invoice;`, `payment invoice;`, `refresh invoice;`.
 *
 * A connected account's topics start with their scope.
 *
 * A pattern's topic has no `;`. So a route covers all that starts with it, here and in SQL.
 */
export interface Route {
  handler: string;
  topic: string;
}

/** Whose an event is, by its account's id: the key's own, one account's, or an account's within another. */
export type Scope = "" | "account " | "nested ";

export function scopeOf(account: string | null): Scope {
  return account === null ? "" : account.includes("/") ? "nested " : "account ";
}

/** An organisation's members are its own accounts, and their connected accounts are nested. */
export function scopesFor(accounts: HandlerOptions["accounts"] = "own", organisation: boolean): Scope[] {
  const own: Scope[] = organisation ? ["", "account "] : [""];
  const connected: Scope[] = organisation ? ["nested "] : ["account ", "nested "];
  return { own, connected, all: [...own, ...connected] }[accounts];
}

export function eventTopic(scope: Scope, typeOrPattern: string): string {
  const type = typeOrPattern.endsWith("*") ? typeOrPattern.slice(0, -1) : `${typeOrPattern};`;
  return `${scope}${formatOf(typeOrPattern)} ${type}`;
}

export function objectTopic(scope: Scope, how: "change" | "payment" | "refresh", kind: Kind | "subscriber"): string {
  return `${scope}${how} ${kind};`;
}

export function keyOfRoute({ handler, topic }: Route): string {
  return `${handler}: ${topic}`;
}

export function isCovered(route: Route, byKeys: readonly string[]): boolean {
  const key = keyOfRoute(route);
  return byKeys.some((wider) => key.startsWith(wider));
}

/** The routes of one version of an application. */
export interface HandlerSet {
  id: string;
  routeKeys: string[];
}

/** `starts` has whatever else decides what the handlers are owed. */
export function handlerSetOf(livemode: boolean, routeKeys: readonly string[], starts: string[] = []): HandlerSet {
  const keys = [...new Set(routeKeys)].sort();
  return { id: asUuid(digest(livemode, ...keys, ...starts)), routeKeys: keys };
}
