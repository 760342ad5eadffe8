import type { Services } from "../app/services.js";
import { queueRefresh } from "../copy/queue.js";
import { readEnvelope } from "../events/envelope.js";
import type { Period } from "../payments/reports.sql.js";
import { queueMissingRuns } from "../queue/queue.sql.js";
import { endedWell, type NewRun } from "../queue/run.js";
import { followerOf, followsCopy } from "../routing/handler.js";
import { REFRESH, type Target } from "../routing/refreshes.js";
import { refreshesFor, runsFor } from "../routing/runs-for-event.js";
import { InboxError } from "../util/errors.js";
import { suggest } from "../util/validate.js";
import { neverHandled, replayRuns, replayableEvents, replayableRuns, type Replayable } from "./replay.sql.js";

export interface Replay extends Period {
  handler: string;
  /** The steps, transactions and once keys to do again. */
  redo: string[];
  /** Only the runs that are dead or waiting. */
  unfinished?: boolean;
  /** Also the runs that a person has dismissed, and may have done by hand. */
  dismissed?: boolean;
}

interface ReplayPlan {
  /** Events or objects that the handler has never run for. */
  first: number;
  again: number;
  /** Of those, the dead and waiting ones. */
  unfinished: number;
  /** These two are left alone. */
  running: number;
  dismissed: number;
  /** For each handler that this code lacks, how many of those it has taken. An old name's are done twice. */
  takenBy: Record<string, number>;
  /** For each step name, how many of those runs have finished it. */
  finishedSteps: Record<string, number>;
  /** The once keys that they have spent, by what `redo` calls them: `credits:*`, or `once` for any. */
  onceKeys: Record<string, { spent: number; redone: number }>;
  /** The names in `redo` that are no finished step and no once key of theirs. */
  unmatched: string[];
}

export function planReplay(services: Services, replay: Replay): Promise<ReplayPlan> {
  return walk(services, replay, false);
}

export async function doReplay(services: Services, replay: Replay): Promise<number> {
  const { first, again } = await walk(services, replay, true);
  return first + again;
}

async function walk(services: Services, replay: Replay, act: boolean): Promise<ReplayPlan> {
  const { db, registry } = services;
  const name = replay.handler;
  const handler = registry.handlers.get(name);
  if (!handler)
    throw new InboxError(
      "invalid_option",
      `The config has no handler "${name}". ${suggest(name, [...registry.handlers.keys()])}`,
    );
  if (act) await services.ready();

  const plan = { first: 0, again: 0, unfinished: 0, running: 0, dismissed: 0 };
  const [finishedSteps, takenBy] = [new Map<string, number>(), new Map<string, number>()];
  const count = (counts: Map<string, number>, names: string[]): void =>
    new Set(names).forEach((one) => counts.set(one, (counts.get(one) ?? 0) + 1));

  /** The other handlers that the plan warns of. Whatever it does not see is left to the check for renames. */
  const takersOf = ({ state, otherHandlers, gaveWay }: Candidate): string[] => {
    if (state !== null && !gaveWay) return [];
    // Under its own name, it was an `on` handler then.
    const gone = otherHandlers.filter((one) =>
      one === name ? handler.trigger !== "event" : !registry.handlers.has(one),
    );
    return gaveWay && gone.length === 0 ? ["another handler"] : gone;
  };

  const onceKeys = new Map<string, { spent: number; redone: number }>();
  const unmatched = new Set(replay.redo);

  for await (const all of (handler.trigger === "event" ? eventsFor : objectsFor)(services, replay)) {
    const isUnfinished = ({ state }: Candidate): boolean => state !== null && !endedWell(state);
    const asked = replay.unfinished ? all.filter(isUnfinished) : all;
    const page = asked.filter(({ dismissed }) => replay.dismissed || !dismissed);
    plan.dismissed += asked.length - page.length;
    const again = page.filter(({ runId, state }) => runId && state !== "running");
    const first = page.filter(({ runId }) => !runId);
    plan.first += first.length;
    plan.again += again.length;
    plan.unfinished += again.filter(isUnfinished).length;
    plan.running += page.length - first.length - again.length;
    for (const run of [...first, ...again]) {
      count(finishedSteps, run.steps);
      for (const step of run.steps) unmatched.delete(step);
      count(takenBy, takersOf(run));
    }
    for (const { name: key, finished } of again.flatMap((run) => run.onceKeys)) {
      const naming = replay.redo.filter((one) => namesOnceKey(one, key));
      for (const one of naming) unmatched.delete(one);
      const label = key?.includes(":") ? `${key.split(":")[0]}:*` : "once";
      const { spent = 0, redone = 0 } = onceKeys.get(label) ?? {};
      if (finished) onceKeys.set(label, { spent: spent + 1, redone: redone + Number(naming.length > 0) });
    }
    if (!act) continue;
    const isWarnedOf = (run: Candidate): boolean => takersOf(run).length > 0;
    const idsOf = (runs: Candidate[]): string[] => runs.flatMap(({ runId }) => runId ?? []);
    await replayRuns(db, idsOf(again), idsOf(again.filter(isWarnedOf)), replay.redo);
    const events: { seq: string | null; runs: NewRun[] }[] = [];
    for (const one of first) {
      const asked = { replayed: true, notRenamed: isWarnedOf(one) };
      if (one.run) events.push({ seq: one.eventSeq, runs: [{ ...one.run, task: asked }] });
      if (one.target && followsCopy(handler))
        await queueRefresh(services, one.target, { followers: [{ ...followerOf(name, handler), ...asked }] });
    }
    await queueMissingRuns(db, events);
  }
  return {
    ...plan,
    takenBy: Object.fromEntries(takenBy),
    finishedSteps: Object.fromEntries(finishedSteps),
    onceKeys: Object.fromEntries(onceKeys),
    unmatched: [...unmatched],
  };
}

/** As `replayRuns` decides it. */
function namesOnceKey(asked: string, key: string | null): boolean {
  return asked === "once" || asked === key || (asked.endsWith("*") && key?.startsWith(asked.slice(0, -1)) === true);
}

/** A first run needs its `run`, or the `target` to refresh. */
type Candidate = Replayable & { run?: NewRun; target?: Target };

/** The period's events that the handler takes now. It may have a run for a type that it has since dropped. */
async function* eventsFor({ db, registry }: Services, replay: Replay): AsyncGenerator<Candidate[]> {
  const handler = registry.handlers.get(replay.handler);
  const patterns = handler?.trigger === "event" ? handler.patterns : ["*"];
  for await (const page of replayableEvents(db, replay.handler, patterns, replay)) {
    yield page.flatMap((event): Candidate[] => {
      const envelope = readEnvelope(event.body ?? "");
      if (!envelope) return [];
      const runs = runsFor(registry, envelope, event.body ?? "", (route) => route.handler === replay.handler).filter(
        ({ type }) => type === "event",
      );
      // A payment counts in the period in which it was reported, and not in every one in which its object changed.
      const refreshes = refreshesFor(registry, envelope).filter(
        ({ task }) =>
          !task.search &&
          task.followers.some(({ handler, unlessHistory }) => handler === replay.handler && !unlessHistory),
      );
      return [...runs.map((run) => ({ ...event, run })), ...refreshes.map(({ target }) => ({ ...event, target }))];
    });
  }
}

/** The runs that a handler of the copy got in the period, and then the objects of its events that it has none for. */
async function* objectsFor(services: Services, replay: Replay): AsyncGenerator<Candidate[]> {
  const { db } = services;
  yield* replayableRuns(db, replay.handler, replay);

  const formerly = services.registry.handlers.get(replay.handler)?.formerly ?? [];
  const counted = new Set<string>();
  for await (const page of eventsFor(services, replay)) {
    const events = page.flatMap(({ target, ...event }) => (target ? { ...event, target } : []));
    const targets = events.map(({ target }) => target);
    yield (await neverHandled(db, replay.handler, formerly, targets)).flatMap(({ index, handlers }) => {
      const [event, key] = [events[index], JSON.stringify(targets[index])];
      if (!event || counted.has(key)) return [];
      counted.add(key);
      const otherHandlers = [...event.otherHandlers, ...handlers.filter((handler) => handler !== REFRESH)];
      return { ...event, runId: null, state: null, dismissed: false, steps: [], onceKeys: [], otherHandlers };
    });
  }
}
