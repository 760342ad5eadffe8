import pLimit from "p-limit";
import { askForSecret, textOf, type Bench, type Probe } from "./probes.js";
import { found, passed, unchecked, type About, type Result } from "./results.js";
import { isAccepted, isRedirect, type Exchange, type Target } from "./target.js";

const PROMPT_MS = 2000;
/** A shorter part of the secret could be in an answer by chance. */
const TELLING_LENGTH = 12;

const IS_RIGHT: Record<Probe["wanted"], (exchange: Exchange) => boolean> = {
  accepted: isAccepted,
  refused: (exchange) => !isAccepted(exchange),
  "no error": ({ status }) => Number(status) < 500,
};

export const GOOD_EVENT = { check: "good-event", title: "Accepts a good event" };

export const NO_REDIRECT: About = {
  check: "redirect",
  title: "Does not redirect",
  severity: "high",
  cost: "Stripe follows no redirect. It counts one as a failure, tries for three days and gives up.",
  fix:
    "Give Stripe the final URL, with its https, its www and its last slash. " +
    "Exempt the route from sign-in and language redirects.",
};

const PROMPT: About = {
  check: "prompt",
  title: `Answers within ${PROMPT_MS / 1000} s`,
  severity: "medium",
  cost:
    "Checkout keeps the customer waiting for the answer. " +
    "Under load, Stripe times out and sends the event again while the first is still being handled.",
  fix: "Store the event, answer 200, and do the work from a queue that survives a restart.",
};

const KEEPS_SECRET: About = {
  check: "secret",
  title: "Reveals nothing of the secret",
  severity: "high",
  cost: "A stranger learns part of the signing secret, or the right signature for a forged event, just by asking.",
  fix:
    "Answer a failed check with a fixed text. " +
    "Never send the error's message or a debug page: " +
    "since 23.2, the message of Stripe's Node SDK can hold the secret's last characters. Then roll the secret.",
};

/** The checks that follow the probes, in the order in which they are reported. */
export const OTHER_CHECKS: About[] = [NO_REDIRECT, PROMPT, KEEPS_SECRET];

/** Judges the endpoint from its answers alone. `first` has its answers to one good event of each type. */
export async function checkAnswers(bench: Bench, probes: Probe[], first: Map<string, Exchange>): Promise<Result[]> {
  const prompt = await checkPrompt(bench, first);
  // A slow endpoint gets the probes side by side, or the audit would take minutes.
  const limit = pLimit(prompt.outcome === "passed" ? 1 : 4);
  const results = await Promise.all(probes.map((probe) => limit(() => judge(bench, probe))));
  const secret = await checkSecret(bench);
  return [...results, checkRedirects(bench.target), prompt, secret];
}

async function judge(bench: Bench, probe: Probe): Promise<Result> {
  const { target } = bench;
  if (probe.live && !target.isLoopback) return unchecked(probe, "A live event is never sent to another machine.");
  const exchanges = await probe.send(bench);
  const isUnclear = (one: Exchange): boolean =>
    one.status === 429 || (probe.wanted === "accepted" ? isRedirect(one) : one.status === null);
  const wrong = exchanges.find((one) => !isUnclear(one) && !IS_RIGHT[probe.wanted](one));
  if (wrong) return found(probe, wrong.sent, target.describe(wrong));
  const unclear = exchanges.find(isUnclear);
  return unclear ? unchecked(probe, `The answer does not tell: ${target.describe(unclear)}`) : passed(probe);
}

export function checkRedirects(target: Target): Result {
  const redirect = target.exchanges.find(isRedirect);
  return redirect ? found(NO_REDIRECT, redirect.sent, target.describe(redirect)) : passed(NO_REDIRECT);
}

/** A development server is slow the first time, so a slow type gets a second chance. */
async function checkPrompt({ target, types, newEvent }: Bench, first: Map<string, Exchange>): Promise<Result> {
  for (const type of types.filter((one) => Number(first.get(one)?.ms) > PROMPT_MS)) {
    const again = await target.post(`A good ${type}`, textOf(await newEvent(type)));
    if (again.ms > PROMPT_MS)
      return found(PROMPT, again.sent, `${target.describe(again)}, after ${(again.ms / 1000).toFixed(1)} s`);
  }
  return passed(PROMPT);
}

async function checkSecret(bench: Bench): Promise<Result> {
  const { secret, exchanges } = bench.target;
  const { plain, asked } = await askForSecret(bench);
  const wholeOf = ({ body, headers }: Exchange): string => `${Object.values(headers).join()} ${body}`;
  const own = secret.replace(/^whsec_/, "");
  const parts = [
    secret,
    ...Array.from({ length: own.length - TELLING_LENGTH + 1 }, (_, start) => own.slice(start, start + TELLING_LENGTH)),
  ];

  // The answer itself is not quoted.
  for (const exchange of exchanges) {
    const { sent, status, withheld } = exchange;
    if (parts.some((part) => wholeOf(exchange).includes(part)))
      return found(KEEPS_SECRET, sent, `${status}, with the secret or a long part of it`);
    if (withheld && wholeOf(exchange).includes(withheld))
      return found(KEEPS_SECRET, sent, `${status}, with the signature that would have been right`);
  }
  const count = ({ body }: Exchange): number => body.split(secret.slice(-4)).length;
  if (count(asked) > count(plain))
    return found(
      { ...KEEPS_SECRET, severity: "medium" },
      asked.sent,
      `${asked.status}, with the secret's last four characters`,
    );
  return asked.status === null ? unchecked(KEEPS_SECRET, "A forged event got no answer.") : passed(KEEPS_SECRET);
}
