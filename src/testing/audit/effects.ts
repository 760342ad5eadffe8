import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../util/text.js";
import type { Scenario } from "../fake/fake-stripe.js";
import type { FakeEvent } from "../fake/render.js";
import { arrivals, type Schedule } from "../rehearsal/schedules.js";
import { runShell } from "../shell.js";
import type { BadDay } from "./bad-days.js";
import { OTHER_SECRET, textOf } from "./probes.js";
import { found, passed, unchecked, type Result } from "./results.js";
import type { Sender } from "./senders.js";
import { isAccepted, type Target } from "./target.js";

/** Stripe sends a refused event again, and so does a trial. */
const RETRIES = 3;
const SHOWN_LINES = 10;

export interface EffectOptions {
  /** Shell commands. One empties the application's tables, and the other prints them. */
  reset: string;
  observe: string;
  /** By name. */
  scenarios: Map<string, Scenario>;
  /** The effects count as complete once `observe` has printed the same for this long. */
  settleMs: number;
}

const UNSTEADY =
  "Two clean runs gave different results. " +
  "Let --reset empty all that --observe prints, and leave times and serial ids out.";
const UNCHANGED =
  "What --observe prints did not change in a clean run. " +
  "If your code should act on this scenario, give it your own values, such as --price and --reference. " +
  "If the endpoint reads from Stripe, use --stripe-port. If it is slow, raise --settle.";

/** Plays each scenario cleanly and then on each bad day, and compares what `observe` prints. */
export async function checkEffects(target: Target, sender: Sender, options: EffectOptions): Promise<Result[]> {
  const findings = new Map<BadDay, Result>();
  const notCompared = new Map<string, string>();
  const orUnchecked = (why: string): Result[] => sender.badDays.map((day) => findings.get(day) ?? unchecked(day, why));
  try {
    await settled(options);
    for (const [name, scenario] of options.scenarios) {
      const play = (schedule: Schedule, forged = false): Promise<Trial> =>
        playTrial(target, sender, options, { scenario, schedule, forged });
      const clean = await play([]);
      if (clean.refused)
        throw new Error(`In a clean run of ${name}, the endpoint kept refusing ${clean.refused.type}.`);
      if (differenceOf(clean.after, (await play([])).after)) {
        notCompared.set(name, UNSTEADY);
        continue;
      }
      // The bad days are played all the same: a row that a clean run adds and deletes again can stay behind.
      if (!differenceOf(clean.before, clean.after)) notCompared.set(name, UNCHANGED);

      for (const day of sender.badDays.filter((one) => !findings.has(one))) {
        const { before, after } = await play(day.schedule(clean.events), day.forged);
        const difference = target.mask(differenceOf(day.forged ? before : clean.after, after));
        if (!difference) continue;
        const when = day.forged ? "before" : "after the clean run";
        const answer = `observe printed something else than ${when}:\n${difference}`;
        findings.set(day, found(day, `The scenario ${name}, with ${day.sent}`, answer));
      }
    }
  } catch (error) {
    return orUnchecked(target.mask(describeError(error)));
  }
  const reasons = [...notCompared.values()];
  if (reasons.includes(UNSTEADY)) return orUnchecked(UNSTEADY);
  if (reasons.length === options.scenarios.size) return orUnchecked(UNCHANGED);
  return [
    ...sender.badDays.map((day) => findings.get(day) ?? passed(day)),
    ...[...notCompared].map(([name, why]) =>
      unchecked({ check: `scenario ${name}`, title: `The same in the scenario ${name}` }, why),
    ),
  ];
}

interface Trial {
  /** What `observe` printed, after the reset and at the end. */
  before: string;
  after: string;
  events: FakeEvent[];
  /** The first event that was never accepted. */
  refused: FakeEvent | undefined;
}

/**
 * Ids differ between trials only in their ending, which is taken out of the output.
 * So `reset` need not know of the endpoint's own record of ids.
 */
async function playTrial(
  target: Target,
  sender: Sender,
  options: EffectOptions,
  trial: { scenario: Scenario; schedule: Schedule; forged: boolean },
): Promise<Trial> {
  await runShell("--reset", options.reset);
  const before = await runShell("--observe", options.observe);
  const ending = `T${randomBytes(3).toString("hex")}`;

  const events: FakeEvent[] = [];
  const refused: FakeEvent[] = [];
  const send = async (event: FakeEvent): Promise<void> => {
    const body = textOf(event);
    if (trial.forged) await target.post(`A forged ${event.type}`, body, target.sign(body, { secrets: [OTHER_SECRET] }));
    else if (!isAccepted(await target.post(`A good ${event.type}`, body))) refused.push(event);
  };
  await sender.play(trial.scenario, ending, async (event, cameFromWrite) => {
    const due = cameFromWrite ? [event] : (events.push(event), arrivals(events, trial.schedule));
    for (const one of new Set(due)) await Promise.all(due.filter((same) => same === one).map(send));
  });
  for (let round = 0; round < RETRIES; round++) for (const event of refused.splice(0)) await send(event);
  const after = (await settled(options)).replaceAll(ending, "");
  return { before, after, events, refused: refused[0] };
}

/** An endpoint may answer first and work afterwards. */
async function settled({ observe, settleMs }: EffectOptions): Promise<string> {
  let last = await runShell("--observe", observe);
  for (let tries = 0; tries < 15; tries++) {
    await sleep(settleMs);
    const before = last;
    last = await runShell("--observe", observe);
    if (!differenceOf(before, last)) return last;
  }
  throw new Error("What --observe prints keeps changing by itself. Leave the time out of it.");
}

/** The lines that only one of them has. Their order does not count. */
function differenceOf(expected: string, actual: string): string {
  const extra = actual.split(/\r?\n/);
  const lacking: string[] = [];
  for (const line of expected.split(/\r?\n/)) {
    if (extra.includes(line)) extra.splice(extra.indexOf(line), 1);
    else lacking.push(line);
  }
  const marked = (mark: string, lines: string[]): string[] =>
    lines.slice(0, SHOWN_LINES).map((line) => `${mark} ${line.slice(0, 300)}`);
  return [...marked("-", lacking), ...marked("+", extra)].join("\n");
}
