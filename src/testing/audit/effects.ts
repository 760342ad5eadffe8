import { describeError } from "../../util/text.js";
import { findScenario } from "../fake/find-scenario.js";
import type { ScenarioValues } from "../fake/values.js";
import { effectChecksOf } from "./effect-checks.js";
import { doubtAbout, NO_OUTAGE, type Stage } from "./judges.js";
import type { Outage } from "./outage.js";
import { found, passed, unchecked, type Result } from "./results.js";
import type { Sender } from "./senders.js";
import { storiesWith } from "./stories.js";
import type { Target } from "./target.js";
import { Trials, type Commands } from "./trials.js";

export interface EffectOptions extends Commands {
  /** By name. */
  scenarios?: string[];
  outage?: Outage;
}

export interface Audit {
  results: Result[];
  /** Why some of what was asked for could not be checked. */
  problem?: string;
}

/** Judges the endpoint by what `observe` prints. */
export async function checkEffects(
  target: Target,
  sender: Sender,
  values: ScenarioValues,
  options: EffectOptions,
): Promise<Audit> {
  const trials = new Trials(target, sender, options);
  const stories = storiesWith(values);
  const named = (id: string) => ({ id, name: `The scenario ${id}`, scenario: findScenario(id, values) });
  // The last two can end with nothing, so the first two end with what was bought.
  const scenarios = options.scenarios?.map(named) ?? [
    stories.order,
    stories.signUp,
    named("subscription-lifecycle"),
    stories.partGoesBack,
  ];
  const stage: Stage = { trials, stories, scenarios, outage: options.outage };

  const checks = effectChecksOf(sender.name);
  const results: Result[] = [];
  let problem: string | undefined;
  try {
    await trials.settled();
    for (const check of checks) {
      const verdict = await check.judge(stage);
      if (verdict === "passed") results.push(passed(check));
      else if ("sent" in verdict) results.push(found(check, verdict.sent, target.mask(verdict.answer)));
      else {
        results.push(unchecked(check, verdict.why));
        if (!check.optional && verdict !== NO_OUTAGE) problem ??= verdict.why;
      }
    }
  } catch (error) {
    const why = target.mask(describeError(error));
    const rest = checks.slice(results.length).map((check) => unchecked(check, why));
    return { results: [...results, ...rest], problem: why };
  }

  for (const story of scenarios) {
    const clean = await trials.clean(story);
    const why = doubtAbout(story, clean)?.why;
    if (why) results.push(unchecked({ check: `scenario ${story.id}`, title: story.name }, why));
    if (clean.refused) problem ??= why;
  }
  return { results, problem };
}
