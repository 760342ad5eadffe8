import { exec } from "node:child_process";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { textAt } from "../../util/json.js";
import { describeError } from "../../util/text.js";
import type { FakeStripe, Scenario } from "../fake/fake-stripe.js";
import type { FakeEvent } from "../fake/render.js";
import { arrivals, duplicatesAtOnce, reversed, twins, type Schedule } from "../rehearsal/schedules.js";
import { FORGERY, OTHER_SECRET, textOf } from "./probes.js";
import { found, passed, unchecked, type About, type Result } from "./results.js";
import { isAccepted, type Target } from "./target.js";

const COMMAND_TIMEOUT_MS = 60_000;
/** Stripe sends a refused event again, and so does a trial. */
const RETRIES = 3;
const STAGE_MS = 10_000;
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

export interface Stage {
  target: Target;
  stripe: FakeStripe;
  clock: { ms: number };
}

interface BadDay extends About {
  sent: string;
  schedule(events: number): Schedule;
  /** Its events are signed with another secret, so they must change nothing. */
  forged?: boolean;
}

export const BAD_DAYS: BadDay[] = [
  {
    check: "duplicates-at-once",
    title: "Acts once when an event comes twice at the same moment",
    sent: "each event twice, at the same moment",
    cost: "A customer gets two orders, or twice the credits, for one payment.",
    fix:
      "Do not look for the id and then insert it. " +
      "Insert it under a unique index, in the same transaction as the effect, and do nothing if it is there.",
    schedule: duplicatesAtOnce,
  },
  {
    check: "twins",
    title: "Acts once when one change comes as two events",
    sent: "each event a second time under another id, as Stripe sometimes does",
    cost:
      "A customer gets two orders, or twice the credits, for one payment. " +
      "A check of the event's id does not see it.",
    fix:
      "Key each effect on what it is about, such as the id of the Checkout Session, the invoice or the refund, " +
      "with a unique index.",
    schedule: twins,
  },
  {
    check: "reversed-order",
    title: "Ends in the same state when events come in reverse",
    sent: "its events in reverse order",
    cost: "A customer who has cancelled keeps access, or one who has paid loses it, until their next event.",
    fix:
      "Do not save the state that an event holds. " +
      "Fetch the object from Stripe and save that, one customer at a time. " +
      "Create a row that is not there yet, or answer 500 so that Stripe tries again.",
    schedule: (events) => reversed(0, events - 1),
  },
  {
    check: "acts-on-forgery",
    title: "Does nothing for an event with a wrong signature",
    sent: "each event signed with another secret",
    cost: FORGERY,
    fix: "Stop as soon as the signature is found wrong. A return may be missing after the line that answers 400.",
    schedule: () => [],
    forged: true,
  },
];

const UNSTEADY =
  "Two clean runs gave different results. " +
  "Let --reset empty all that --observe prints, and leave times and serial ids out.";
const UNCHANGED =
  "What --observe prints did not change in a clean run. " +
  "If your code should act on this scenario, give it your own values, such as --price and --reference. " +
  "If the endpoint reads from Stripe, use --stripe-port. If it is slow, raise --settle.";

/** Plays each scenario cleanly and then on each bad day, and compares what `observe` prints. */
export async function checkEffects(stage: Stage, options: EffectOptions): Promise<Result[]> {
  const findings = new Map<BadDay, Result>();
  const notCompared = new Map<string, string>();
  const startMs = Date.now();
  const orUnchecked = (why: string): Result[] => BAD_DAYS.map((day) => findings.get(day) ?? unchecked(day, why));
  try {
    await settled(options);
    for (const [name, scenario] of options.scenarios) {
      const play = (schedule: Schedule, forged = false): Promise<Trial> =>
        playTrial(stage, options, { scenario, schedule, forged, startMs });
      const clean = await play([]);
      if (clean.refused)
        throw new Error(`In a clean run of ${name}, the endpoint kept refusing ${clean.refused.type}.`);
      if (differenceOf(clean.after, (await play([])).after)) {
        notCompared.set(name, UNSTEADY);
        continue;
      }
      // The bad days are played all the same: a row that a clean run adds and deletes again can stay behind.
      if (!differenceOf(clean.before, clean.after)) notCompared.set(name, UNCHANGED);

      for (const day of BAD_DAYS.filter((one) => !findings.has(one))) {
        const { before, after } = await play(day.schedule(clean.events), day.forged);
        const difference = stage.target.mask(differenceOf(day.forged ? before : clean.after, after));
        if (!difference) continue;
        const when = day.forged ? "before" : "after the clean run";
        const answer = `observe printed something else than ${when}:\n${difference}`;
        findings.set(day, found(day, `The scenario ${name}, with ${day.sent}`, answer));
      }
    }
  } catch (error) {
    return orUnchecked(stage.target.mask(describeError(error)));
  }
  const reasons = [...notCompared.values()];
  if (reasons.includes(UNSTEADY)) return orUnchecked(UNSTEADY);
  if (reasons.length === options.scenarios.size) return orUnchecked(UNCHANGED);
  return [
    ...BAD_DAYS.map((day) => findings.get(day) ?? passed(day)),
    ...[...notCompared].map(([name, why]) =>
      unchecked({ check: `scenario ${name}`, title: `The same in the scenario ${name}` }, why),
    ),
  ];
}

interface Trial {
  /** What `observe` printed, after the reset and at the end. */
  before: string;
  after: string;
  events: number;
  /** The first event that was never accepted. */
  refused: FakeEvent | undefined;
}

/**
 * Ids differ between trials only in their ending, which is taken out of the output.
 * So `reset` need not know of the endpoint's own record of ids.
 */
async function playTrial(
  { target, stripe, clock }: Stage,
  options: EffectOptions,
  trial: { scenario: Scenario; schedule: Schedule; forged: boolean; startMs: number },
): Promise<Trial> {
  await run("--reset", options.reset);
  const before = await run("--observe", options.observe);
  const ending = `T${randomBytes(3).toString("hex")}`;
  stripe.restartIds("audit", ending);
  clock.ms = trial.startMs;

  const events: FakeEvent[] = [];
  const refused: FakeEvent[] = [];
  const send = async (event: FakeEvent): Promise<void> => {
    const body = textOf(event);
    if (trial.forged) await target.post(`A forged ${event.type}`, body, target.sign(body, { secrets: [OTHER_SECRET] }));
    else if (!isAccepted(await target.post(`A good ${event.type}`, body))) refused.push(event);
  };
  stripe.afterDelivery = () => (clock.ms += STAGE_MS);
  stripe.endpoint = {
    async fetch(request) {
      const event: FakeEvent = JSON.parse(await request.text());
      const due = stripe.cameFromWrite(event.id) ? [event] : (events.push(event), arrivals(events, trial.schedule));
      for (const one of new Set(due)) await Promise.all(due.filter((same) => same === one).map(send));
      return new Response();
    },
  };
  await stripe.play(trial.scenario);
  for (let round = 0; round < RETRIES; round++) for (const event of refused.splice(0)) await send(event);
  const after = (await settled(options)).replaceAll(ending, "");
  return { before, after, events: events.length, refused: refused[0] };
}

/** An endpoint may answer first and work afterwards. */
async function settled({ observe, settleMs }: EffectOptions): Promise<string> {
  let last = await run("--observe", observe);
  for (let tries = 0; tries < 15; tries++) {
    await sleep(settleMs);
    const before = last;
    last = await run("--observe", observe);
    if (!differenceOf(before, last)) return last;
  }
  throw new Error("What --observe prints keeps changing by itself. Leave the time out of it.");
}

async function run(option: string, command: string): Promise<string> {
  try {
    const running = promisify(exec)(command, { timeout: COMMAND_TIMEOUT_MS, maxBuffer: 2 ** 24 });
    running.child.stdin?.end();
    return (await running).stdout;
  } catch (error) {
    // Not the error's own message, which repeats the command and any password in it.
    throw new Error(
      `The ${option} command failed: ${textAt(error, "stderr")?.trim().slice(0, 300) ?? "it printed no error."}`,
    );
  }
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
