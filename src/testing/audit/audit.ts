import pLimit from "p-limit";
import { InboxError } from "../../util/errors.js";
import type { JsonObject } from "../../util/json.js";
import { fakeStripe, type FakeStripe } from "../fake/fake-stripe.js";
import type { ScenarioValues } from "../fake/values.js";
import { ANSWER_CHECKS, checkAnswers, checkRedirects, GOOD_EVENT, NO_REDIRECT } from "./answers.js";
import { BAD_DAYS, checkEffects, type EffectOptions } from "./effects.js";
import { textOf, type Bench } from "./probes.js";
import { passed, unchecked, type Result } from "./results.js";
import { isAccepted, isRedirect, type Exchange, type Target } from "./target.js";

/** Most endpoints handle one of these. */
const COMMON_TYPES = [
  "checkout.session.completed",
  "invoice.paid",
  "customer.subscription.updated",
  "payment_intent.succeeded",
];

export interface AuditOptions {
  values: ScenarioValues;
  stripePort?: number;
  effects?: EffectOptions;
}

/** Checks any endpoint from outside. It rejects with the likely cause if the endpoint accepts no good event. */
export async function audit(target: Target, { values, stripePort, effects }: AuditOptions): Promise<Result[]> {
  const clock = { ms: Date.now() };
  const stripe = await fakeStripe({ port: stripePort, now: () => clock.ms, readsPerSecond: Infinity }).catch(
    (cause: unknown) => {
      throw new InboxError("usage", `The fake Stripe cannot listen on port ${stripePort}`, { cause });
    },
  );
  try {
    const newEvent = eventMaker(stripe, values);
    const first = new Map<string, Exchange>();
    for (const type of COMMON_TYPES) {
      const exchange = await target.post(`A good ${type}`, textOf(await newEvent(type)));
      first.set(type, exchange);
      if (exchange.status === null) break;
    }
    const types = [...first].flatMap(([type, exchange]) => (isAccepted(exchange) ? type : []));
    const bench: Bench = { target, types, newEvent: (type = types[0] ?? "invoice.paid") => newEvent(type) };
    if (types.length === 0) return await whenNoneIsAccepted(bench, [...first.values()]);

    const failing = [...first].flatMap(([type, exchange]) =>
      isAccepted(exchange)
        ? []
        : unchecked(
            { ...GOOD_EVENT, check: `good-event ${type}`, title: `Accepts a good ${type}` },
            `It answered ${target.describe(exchange)}. ${ITS_OWN_DATA}`,
          ),
    );
    return [
      passed(GOOD_EVENT),
      ...failing,
      ...(await checkAnswers(bench, first)),
      ...(effects
        ? await checkEffects({ target, stripe, clock }, effects)
        : BAD_DAYS.map((day) => unchecked(day, "It needs --reset and --observe."))),
    ];
  } finally {
    await stripe.close();
  }
}

const ITS_OWN_DATA =
  "It may not know the made-up customer or price (give --reference, --customer, --price or --metadata), " +
  "or it reads from Stripe (use --stripe-port).";

/** The fake keeps each event's objects, for an endpoint that fetches them. */
function eventMaker(stripe: FakeStripe, values: ScenarioValues): (type: string) => Promise<JsonObject> {
  const oneAtATime = pLimit(1);
  return (type) =>
    oneAtATime(async () => {
      stripe.endpoint = { fetch: async () => new Response() };
      const before = stripe.events.length;
      await stripe.play(type.startsWith("payment_intent.") ? "elements-payment" : "payment-failure", values);
      return stripe.events.slice(before).find((event) => event.type === type) ?? {};
    });
}

async function whenNoneIsAccepted(bench: Bench, exchanges: Exchange[]): Promise<Result[]> {
  const { target } = bench;
  if (exchanges.some(isRedirect)) {
    const all = [GOOD_EVENT, ...ANSWER_CHECKS, ...BAD_DAYS];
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
