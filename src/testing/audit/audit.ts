import type { MessageType } from "../../relays/messages.js";
import { InboxError } from "../../util/errors.js";
import type { ScenarioValues } from "../fake/values.js";
import { checkAnswers, checkRedirects, GOOD_EVENT, NO_REDIRECT, OTHER_CHECKS } from "./answers.js";
import { effectChecksOf } from "./effect-checks.js";
import { checkEffects, type Audit, type EffectOptions } from "./effects.js";
import { textOf, type Bench } from "./probes.js";
import { passed, unchecked, worstFirst, type Result } from "./results.js";
import { asInbox, asStripe, type Sender } from "./senders.js";
import { isAccepted, isRedirect, type Exchange, type Target } from "./target.js";

export interface AuditOptions {
  values: ScenarioValues;
  stripePort?: number;
  effects?: EffectOptions;
  /** It sends these messages of `deliver`, and not Stripe's events. */
  messages?: readonly MessageType[];
}

/** Checks any endpoint from outside. It rejects with the likely cause if the endpoint accepts no good event. */
export async function audit(target: Target, options: AuditOptions): Promise<Audit> {
  const { values, stripePort, effects, messages } = options;
  const sender = messages ? asInbox(values, messages) : await asStripe(values, stripePort);
  try {
    const first = new Map<string, Exchange>();
    for (const type of sender.types) {
      const exchange = await target.post(`A good ${type}`, textOf(await sender.newEvent(type)));
      first.set(type, exchange);
      if (exchange.status === null) break;
    }
    const types = [...first].flatMap(([type, exchange]) => (isAccepted(exchange) ? type : []));
    const [usual = ""] = [...types, ...sender.types];
    const bench: Bench = { target, types, newEvent: (type = usual) => sender.newEvent(type) };
    if (types.length === 0)
      return { results: worstFirst(await whenNoneIsAccepted(bench, sender, [...first.values()])) };

    const failing = [...first].flatMap(([type, exchange]) =>
      isAccepted(exchange)
        ? []
        : unchecked(
            { check: `good-event ${type}`, title: `Accepts a good ${type}` },
            `It answered ${target.describe(exchange)}. ${ITS_OWN_DATA}`,
          ),
    );
    const answers = await checkAnswers(bench, sender.probes, first);
    const { results, problem }: Audit = effects
      ? await checkEffects(target, sender, values, effects)
      : { results: effectChecksOf(sender.name).map((check) => unchecked(check, "It needs --reset and --observe.")) };
    return { results: worstFirst([passed(GOOD_EVENT), ...failing, ...answers, ...results]), problem };
  } finally {
    await sender.close();
  }
}

const ITS_OWN_DATA =
  "It may not know the made-up customer or price (give --reference, --customer, --price or --metadata), " +
  "or it reads from Stripe (use --stripe-port).";

async function whenNoneIsAccepted(bench: Bench, sender: Sender, exchanges: Exchange[]): Promise<Result[]> {
  const { target } = bench;
  if (exchanges.some(isRedirect)) {
    const all = [GOOD_EVENT, ...sender.probes, ...OTHER_CHECKS, ...effectChecksOf(sender.name)];
    return all.map((about) =>
      about === NO_REDIRECT ? checkRedirects(target) : unchecked(about, "The endpoint redirects."),
    );
  }
  const [answer] = exchanges.map((exchange) => target.describe(exchange));
  throw new InboxError(
    "usage",
    `${target.name} accepts no good event, so nothing else can be checked. ` +
      `${answer?.replace(/^(?=\d)/, "It answered ")}. ${await likelyCause(bench, exchanges[0])}`,
  );
}

async function likelyCause({ target, newEvent }: Bench, exchange: Exchange | undefined): Promise<string> {
  const { status = null, body = "" } = exchange ?? {};
  if (status === null) return "Is the server running, on that port?";
  if (status === 404 || status === 405) return "No route takes a POST at that path.";
  if (isAccepted(await target.post("A good event on one line", JSON.stringify(await newEvent()))))
    return (
      "It accepts the same event on one line, so it parses the body before it verifies it. " +
      "Stripe's events are indented, and all fail. Verify the raw body."
    );
  if (/mode_mismatch|livemode|live mode/i.test(body)) return "It seems to be in live mode. Audit it in test mode.";
  if ([401, 403, 419, 422].includes(status))
    return (
      "Sign-in or a CSRF check may stand before it: exempt the route. " +
      "Or its secret is not this STRIPE_WEBHOOK_SECRET."
    );
  if (status >= 500)
    return (
      "Its log has the error. Its secret may not be this STRIPE_WEBHOOK_SECRET, " +
      `or a JSON parser gets the body first. ${ITS_OWN_DATA}`
    );
  return (
    "The likely cause is that its secret is not this STRIPE_WEBHOOK_SECRET. " +
    "Or a JSON parser gets the body before the signature is checked."
  );
}
