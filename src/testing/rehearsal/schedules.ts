import type { Random } from "../random.js";

const MIXED_TRIALS = 8;

/** A place in one run of one handler. */
export interface CrashPoint {
  key: string;
  handler: string;
  /** What the run is for, and where in it the crash comes, in words. */
  subject: string;
  moment: string;
  /** Between a step's effect and its record. */
  midStep: boolean;
}

/** One thing that goes wrong. Events are numbered in the order they happen, among those that a handler takes. */
export type Mishap =
  | { kind: "late" | "duplicate"; event: number; after: number }
  | { kind: "twin" | "lost"; event: number }
  | { kind: "crash"; point: CrashPoint };

export type Schedule = Mishap[];

/** The plainest first: one kind of mishap at a time, and then seeded mixtures of all. */
export function* schedulesFor(events: number, points: CrashPoint[], random: Random): Generator<Schedule> {
  const all = Array.from({ length: events }, (_, event) => event);
  const last = events - 1;
  const late = reversed(0, last);
  const crashes = points.map((point): Mishap => ({ kind: "crash", point }));

  for (const { handler, moment } of new Map(points.map((point) => [point.handler + point.moment, point])).values()) {
    yield crashes.filter((_, index) => points[index]?.handler === handler && points[index].moment === moment);
  }
  yield all.map((event) => ({ kind: "duplicate", event, after: last }));
  yield all.map((event) => ({ kind: "twin", event }));
  for (const one of late) yield [one];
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
