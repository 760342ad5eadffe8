import { readEnvelope } from "../events/envelope.js";
import { runFor } from "../handlers/event-run.js";
import { doChore } from "../run/chore.js";
import type { Services } from "../services.js";
import { addRuns, reopenRuns, replayableEvents, replayableRuns, type Period } from "../store/repairs.js";
import { InboxError } from "../util/errors.js";
import { suggest } from "../util/validate.js";

export interface Replay extends Period {
  handler: string;
  /** The steps and transactions to do again. */
  redo: string[];
}

interface ReplayPlan {
  /** Events that the handler has never run for. */
  first: number;
  again: number;
  /** Left alone. */
  running: number;
  /** For each step name, how many of those runs have finished it. */
  finishedSteps: Record<string, number>;
}

export function planReplay(services: Services, replay: Replay): Promise<ReplayPlan> {
  return walk(services, replay, false);
}

/** One process at a time, so that two replays cannot both give an event its first run. */
export async function doReplay(services: Services, replay: Replay): Promise<number> {
  const queued = await doChore(services, { name: "replay", everyMs: 0 }, async () => {
    const { first, again } = await walk(services, replay, true);
    return first + again;
  });
  if (queued === null) throw new InboxError("busy", "Another replay is under way. Try again when it has ended.");
  return queued;
}

async function walk({ db, registry, monitor }: Services, replay: Replay, act: boolean): Promise<ReplayPlan> {
  const name = replay.handler;
  const handler = registry.handlers.get(name);
  if (!handler)
    throw new InboxError(
      "invalid_option",
      `The config has no handler "${name}". ${suggest(name, [...registry.handlers.keys()])}`,
    );
  const readPage = handler.trigger === "event" ? replayableEvents : replayableRuns;

  const plan = { first: 0, again: 0, running: 0 };
  const finishedSteps = new Map<string, number>();
  for (let after: string | undefined = "0"; after;) {
    const page = await readPage(db, name, replay, after);
    const reopened: string[] = [];
    const added: { eventSeq: string | null; lane: string }[] = [];

    for (const { runId, state, steps, body, eventSeq } of page) {
      // Also where there is a run: the handler may since have stopped taking this type.
      const envelope = body && readEnvelope(body);
      const wanted = envelope && handler.trigger === "event" && runFor(name, handler, envelope, body, monitor.log);
      if (handler.trigger === "event" && !wanted) continue;

      if (state === "running") plan.running++;
      else if (runId) {
        reopened.push(runId);
        for (const step of steps) finishedSteps.set(step, (finishedSteps.get(step) ?? 0) + 1);
      } else if (wanted) added.push({ eventSeq, lane: wanted.lane });
    }
    plan.first += added.length;
    plan.again += reopened.length;
    if (act) {
      await reopenRuns(db, reopened, replay.redo);
      await addRuns(db, name, added);
    }
    after = page.at(-1)?.position;
  }
  return { ...plan, finishedSteps: Object.fromEntries(finishedSteps) };
}
