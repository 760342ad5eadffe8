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
/** The search for a chain is quick: more events of one object in one second stay as they arrived. */
const MAX_CHAIN = 50;
const MAX_TRIES = 10_000;

/**
 * Oldest first, for people to read. Stripe's times are whole seconds, and its deliveries come in any order. So within
 * one second, events are put in the order that they themselves show. Nothing else depends on this guess.
 */
export function inOrderOfHappening<Event extends Envelope>(arrived: Event[]): Event[] {
  const sorted = arrived.toSorted(
    (a, b) => secondOf(a) - secondOf(b) || stageOf(a) - stageOf(b) || a.created.getTime() - b.created.getTime(),
  );
  const groups = new Map<string, Event[]>();
  const groupOf = (event: Event): string => `${secondOf(event)} ${stageOf(event)} ${event.objectId ?? event.id}`;
  for (const event of sorted) addTo(groups, groupOf(event), event);
  const lastOf = new Map<string | null | undefined, Event | undefined>();
  for (const [key, group] of groups) {
    const ordered = inChains(group, lastOf.get(group[0]?.objectId));
    groups.set(key, ordered);
    lastOf.set(group[0]?.objectId, ordered.at(-1));
  }
  // Each group keeps the places that it had among the others.
  return sorted.flatMap((event) => groups.get(groupOf(event))?.shift() ?? []);
}

/**
 * The longest chain in which each event changes what the one before it left, and then the others in the same way.
 * A value can come back, so that there are several. Then the one that goes on from `previous` is taken.
 */
function inChains<Event extends Envelope>(group: Event[], previous: Envelope | undefined): Event[] {
  if (group.length < 2 || group.length > MAX_CHAIN) return group;
  const links = group.map((event) => ({ event, data: event.event.data }));
  type Link = (typeof links)[number];
  const after = (data: unknown): Link[] => links.filter((link) => comesAfter(link.data, data));
  const next = new Map(links.map((link) => [link, after(link.data)]));

  let [longest, tries]: [Link[], number] = [[], 0];
  const extend = (chain: Link[], candidates: Iterable<Link>): void => {
    if (chain.length > longest.length) longest = chain;
    for (const link of candidates)
      if (longest.length < links.length && !chain.includes(link) && tries++ < MAX_TRIES)
        extend([...chain, link], next.get(link) ?? []);
  };
  extend([], new Set([...after(previous?.event.data), ...links]));
  const chain = longest.map(({ event }) => event);
  const others = group.filter((event) => !chain.includes(event));
  return [...chain, ...inChains(others, chain.at(-1))];
}

function secondOf({ created }: Envelope): number {
  return Math.floor(created.getTime() / 1000);
}

function stageOf({ type }: Envelope): number {
  const stage = STAGES.findIndex((pattern) => pattern?.test(type));
  return stage < 0 ? MIDDLE : stage;
}

/** Whether what `later` says it has changed is what `earlier` left. Both are an event's `data`. */
function comesAfter(later: unknown, earlier: unknown): boolean {
  const before = at(later, "previous_attributes");
  return isObject(before) && isPartOf(before, at(earlier, "object"));
}

/** Of an object within an object, Stripe gives only the fields that have changed. No real one is deeper than this. */
function isPartOf(part: unknown, whole: unknown, depth = 20): boolean {
  if (typeof part !== "object" || part === null) return part === (whole ?? null);
  if (typeof whole !== "object" || whole === null || depth === 0) return false;
  if (Array.isArray(part) && part.length !== Object.keys(whole).length) return false;
  return Object.entries(part).every(([key, value]) => isPartOf(value, Reflect.get(whole, key), depth - 1));
}
