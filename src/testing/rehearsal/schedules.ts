import type { FakeEvent } from "../fake/render.js";
import { twinOf } from "../fake/webhooks.js";
import type { Random } from "../random.js";

const MIXED_TRIALS = 8;

/** A place in one run of one handler. */
export interface CrashPoint {
  key: string;
  handler: string;
  /** What the run is for, and where in it the crash comes, in words. */
  subject: string;
  moment: string;
  /** The step's name, if the crash comes between its effect and its record. */
  step?: string;
}

/**
 * One thing that goes wrong. Events are numbered in the order they happen, among those that a handler takes.
 * A lost one is recovered, and one that is unraised never exists.
 */
export type Mishap =
  | { kind: "late" | "duplicate"; event: number; after: number }
  | { kind: "twin" | "lost" | "unraised"; event: number }
  | { kind: "crash"; point: CrashPoint };

export type Schedule = Mishap[];

/**
 * The plainest first: one kind of mishap at a time, and then seeded mixtures of all.
 * `calls` has, for each event, how many calls of a handler it has led to.
 */
export function* schedulesFor(calls: number[], points: CrashPoint[], random: Random): Generator<Schedule> {
  const events = calls.length;
  const all = Array.from({ length: events }, (_, event) => event);
  const last = events - 1;
  const late = reversed(0, last);
  const crashes = crashSchedules(points).flat();

  yield* crashSchedules(points);
  yield all.map((event) => ({ kind: "duplicate", event, after: last }));
  yield twins(events);
  // A handler cannot see an event that calls none, so those need no trial each.
  const unseen = late.filter((_, event) => calls[event] === 0);
  for (const one of late) if (!unseen.includes(one)) yield [one];
  if (unseen.length > 0) yield unseen;
  yield late;
  yield all.map((event) => ({ kind: "lost", event }));

  for (let trial = 0; trial < MIXED_TRIALS; trial++) {
    const deliveries = all.flatMap((event): Mishap[] => {
      const after = (): number => Math.min(last, event + 1 + Math.floor(random.next() * (last - event)));
      if (random.chance(0.15)) return [{ kind: "lost", event }];
      const possible: Mishap[] = [
        { kind: "twin", event },
        { kind: "duplicate", event, after: after() },
      ];
      if (event < last) possible.push({ kind: "late", event, after: after() });
      return possible.filter(() => random.chance(0.35));
    });
    yield [...deliveries, ...crashes.filter(() => random.chance(0.2))];
  }
}

/** One for each place in a handler, in all of its runs. */
export function crashSchedules(points: CrashPoint[]): Schedule[] {
  const placeOf = ({ handler, moment }: CrashPoint): string => `${handler} ${moment}`;
  return [...new Set(points.map(placeOf))].map((place) =>
    points.filter((point) => placeOf(point) === place).map((point) => ({ kind: "crash", point })),
  );
}

export function twins(events: number): Schedule {
  return Array.from({ length: events }, (_, event) => ({ kind: "twin", event }));
}

export function duplicatesAtOnce(events: number): Schedule {
  return Array.from({ length: events }, (_, event) => ({ kind: "duplicate", event, after: event }));
}

/** The events from `first` to `last` arrive in reverse. */
export function reversed(first: number, last: number): Schedule {
  return Array.from({ length: last - first }, (_, index) => ({ kind: "late", event: first + index, after: last }));
}

/** Takes mishaps away, and makes late events less late, for as long as the schedule still fails. */
export async function shorten(failing: Schedule, fails: (schedule: Schedule) => Promise<boolean>): Promise<Schedule> {
  for (const shorter of simplerThan(failing)) if (await fails(shorter)) return shorten(shorter, fails);
  return failing;
}

function* simplerThan(schedule: Schedule): Generator<Schedule> {
  for (let size = schedule.length >> 1; size > 0; size >>= 1) {
    for (let start = 0; start < schedule.length; start += size) yield schedule.toSpliced(start, size);
  }
  for (const [index, mishap] of schedule.entries()) {
    if (mishap.kind !== "late") continue;
    for (let after = mishap.event + 1; after < mishap.after; after++) yield schedule.with(index, { ...mishap, after });
  }
}

/** What arrives now that the last of these events has happened. Those that were held back come newest first. */
export function arrivals(events: FakeEvent[], schedule: Schedule): FakeEvent[] {
  const latest = events.length - 1;
  return events
    .map((event, index) => {
      const own = schedule.filter((mishap) => mishap.kind !== "crash" && mishap.event === index);
      const turnOf = (kind: string): number | undefined =>
        own.flatMap((mishap) => (mishap.kind === kind && "after" in mishap ? mishap.after : []))[0];
      const has = (kind: string): boolean => own.some((mishap) => mishap.kind === kind);
      const first = !has("lost") && !has("unraised") && (turnOf("late") ?? index) === latest;
      const twin = first && has("twin") && event.object === "event";
      return [
        ...(first ? [event] : []),
        ...(twin ? [twinOf(event)] : []),
        ...(turnOf("duplicate") === latest ? [event] : []),
      ];
    })
    .reverse()
    .flat();
}
