import type { FakeEvent } from "../fake/render.js";
import type { Schedule } from "../rehearsal/schedules.js";
import type { Outage } from "./outage.js";
import type { Stories, Story } from "./stories.js";
import { differenceOf, leftNothing, type Trial, type Trials } from "./trials.js";

export interface Stage {
  trials: Trials;
  stories: Stories;
  /** What the user has asked to be played, or the usual ones. */
  scenarios: Story[];
  outage: Outage | undefined;
}

/** A pass, a finding, or why it cannot tell. */
export type Verdict = "passed" | { sent: string; answer: string } | { why: string };
export type Judge = (stage: Stage) => Promise<Verdict>;

export const NO_OUTAGE = { why: "It needs --break and --mend." };

function keptRefusing({ name }: Story, { type }: FakeEvent): { why: string } {
  return { why: `${name}: in a clean run, the endpoint kept refusing ${type}.` };
}

/** Why a clean run cannot be the measure of other runs. */
export function doubtAbout(story: Story, clean: Trial): { why: string } | undefined {
  if (clean.refused) return keptRefusing(story, clean.refused);
  if (!leftNothing(clean)) return undefined;
  return {
    why:
      `${story.name} did not change what --observe prints. If it should, give your own values, such as --price and ` +
      "--reference. If the endpoint reads from Stripe, use --stripe-port. If it is slow, raise --settle.",
  };
}

/**
 * The first finding, or else a pass if one story has passed. A story whose clean run leaves nothing cannot pass.
 * It is played all the same: a row that a clean run adds and deletes again can stay behind.
 */
async function judgeEach<Case extends Story>(
  trials: Trials,
  stories: Case[],
  judge: (story: Case, clean: Trial) => Promise<Verdict>,
): Promise<Verdict> {
  const verdicts: Verdict[] = [];
  for (const story of stories) {
    const clean = await trials.clean(story);
    const verdict = clean.refused ? keptRefusing(story, clean.refused) : await judge(story, clean);
    if (verdict !== "passed" && "sent" in verdict) return verdict;
    verdicts.push(doubtAbout(story, clean) ?? verdict);
  }
  return verdicts.includes("passed") ? "passed" : (verdicts[0] ?? { why: "Nothing was played." });
}

async function compare(trials: Trials, story: Story, trial: Trial, how: string): Promise<Verdict> {
  const difference = await trials.differenceFromClean(story, trial.after);
  if (!difference) return "passed";
  const clean = leftNothing(await trials.clean(story)) ? "a clean run, which left nothing" : "a clean run";
  return { sent: `${story.name}, with ${how}`, answer: `--observe differs from ${clean}:\n${difference}` };
}

export function likeCleanRun(how: string, scheduleOf: (events: FakeEvent[]) => Schedule): Judge {
  return ({ trials, scenarios }) =>
    judgeEach(trials, scenarios, async (story, { events }) =>
      compare(trials, story, await trials.play(story, { schedule: scheduleOf(events) }), how),
    );
}

export const ignoresForgery: Judge = ({ trials, scenarios }) =>
  judgeEach(trials, scenarios, async (story) => {
    const { before, after } = await trials.play(story, { forged: true });
    const difference = differenceOf(before, after);
    const sent = `${story.name}, with each event signed with another secret`;
    return difference ? { sent, answer: `--observe has changed:\n${difference}` } : "passed";
  });

/** A scenario can rightly end with nothing, as after a cancellation. An order and a sign-up cannot both. */
export const actsOnPayment: Judge = async ({ trials, scenarios, stories: { order, signUp } }) => {
  for (const story of [...scenarios, order, signUp]) if (!leftNothing(await trials.clean(story))) return "passed";
  for (const story of [order, signUp]) {
    const { refused } = await trials.clean(story);
    if (refused) return keptRefusing(story, refused);
  }
  return { sent: "A paid order, and a paid sign-up", answer: "2xx to every event, and --observe did not change" };
};

export const endsActive: Judge = ({ trials, stories: { activations, staysIncomplete } }) =>
  judgeEach(trials, activations, async (story, clean) => {
    const verdict = await compare(trials, story, await trials.play(story.incomplete), story.how);
    if (verdict !== "passed" || differenceOf(clean.after, (await trials.clean(staysIncomplete)).after)) return verdict;
    return {
      why: "--observe prints the same for an incomplete subscription as for an active one. Let it print access.",
    };
  });

/** To store an unpaid order is right, so only the very same result as for a paid one is a finding. */
export const waitsForPayment: Judge = ({ trials, stories: { order, sessionAlone, unpaidOrder } }) =>
  judgeEach(trials, [order], async () => {
    const unpaid = await trials.play(unpaidOrder);
    if (leftNothing(unpaid)) return "passed";
    const stored = differenceOf(unpaid.before, unpaid.after);
    if (!(await trials.differenceFromClean(order, unpaid.after)))
      return { sent: unpaidOrder.name, answer: `--observe prints the same as for a paid order:\n${stored}` };

    const withoutStatus = ({ after }: Trial): string => after.replaceAll("unpaid", "paid");
    if (differenceOf(withoutStatus(await trials.play(sessionAlone)), withoutStatus(unpaid))) return "passed";
    return {
      why:
        "It stores an unpaid Checkout Session like a paid one, and the output does not tell whether that ships it. " +
        "Let --observe print only what the customer gets.",
    };
  });

/** A 2xx is right if the event is safe elsewhere, as in a queue. So what counts is the state after the retries. */
export const survivesOutage: Judge = async ({ trials, scenarios, outage }) => {
  if (!outage) return NO_OUTAGE;
  return judgeEach(trials, scenarios, async (story, clean) => {
    const trial = await trials.play(story, { outage });
    const { events, refused, retried, meanwhile } = trial;
    if (refused)
      throw new Error(`After --mend, the endpoint kept refusing ${refused.type}. Has it crashed? Or raise --settle.`);
    if (meanwhile !== undefined && !differenceOf(clean.after, meanwhile))
      return { why: "The endpoint still wrote after --break, so its database was not down." };
    const accepted = `${Math.max(0, events.length - retried)} of ${events.length} events`;
    return compare(trials, story, trial, `the database down. It answered 2xx to ${accepted}, and any other came again`);
  });
};
