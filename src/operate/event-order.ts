import { isDeepStrictEqual } from "node:util";
import type { Envelope } from "../events/envelope.js";
import { addTo } from "../util/groups.js";
import { at, isObject } from "../util/json.js";

/** The stages of an object's life, by the end of an event's type. Any other type lies in the middle. */
const STAGES = [
  /^(v1\.)?customer\.created$/,
  /\.created$/,
  /\.finalized$/,
  undefined,
  /\.(paid|succeeded|completed|closed|payment_succeeded)$/,
  /\.(deleted|canceled|voided|expired)$/,
];
const MIDDLE = STAGES.indexOf(undefined);

/**
 * Oldest first, for people to read. Stripe's times are whole seconds, and its deliveries come in any order. So within
 * one second, events are put in the order that they themselves show. Nothing else depends on this guess.
 */
export function inOrderOfHappening<Event extends Envelope>(arrived: Event[]): Event[] {
  const sorted = arrived.toSorted((a, b) => secondOf(a) - secondOf(b) || stageOf(a) - stageOf(b));
  const groups = new Map<string, Event[]>();
  const groupOf = (event: Event): string => `${secondOf(event)} ${event.objectId ?? event.id}`;
  for (const event of sorted) addTo(groups, groupOf(event), event);
  for (const group of groups.values())
    group.sort((a, b) => stageOf(a) - stageOf(b) || Number(comesAfter(a, b)) - Number(comesAfter(b, a)));
  // Each group keeps the places that it had among the others.
  return sorted.flatMap((event) => groups.get(groupOf(event))?.shift() ?? []);
}

function secondOf({ created }: Envelope): number {
  return Math.floor(created.getTime() / 1000);
}

function stageOf({ type }: Envelope): number {
  const stage = STAGES.findIndex((pattern) => pattern?.test(type));
  return stage < 0 ? MIDDLE : stage;
}

/** Whether what `later` says it has changed is what `earlier` left. */
function comesAfter(later: Envelope, earlier: Envelope): boolean {
  const before = at(later.event, "data", "previous_attributes");
  return (
    isObject(before) &&
    Object.entries(before).every(([field, value]) =>
      isDeepStrictEqual(value, at(earlier.event, "data", "object", field) ?? null),
    )
  );
}
