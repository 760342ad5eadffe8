import pLimit from "p-limit";
import { messageHandlers, type MessageType } from "../../relays/messages.js";
import { InboxError } from "../../util/errors.js";
import type { JsonObject } from "../../util/json.js";
import { fakeStripe, type Scenario } from "../fake/fake-stripe.js";
import { findScenario } from "../fake/find-scenario.js";
import type { FakeEvent } from "../fake/render.js";
import type { ScenarioValues } from "../fake/values.js";
import { testInbox } from "../test-inbox.js";
import { PROBES, type Probe } from "./probes.js";

const STAGE_MS = 10_000;
/** Stands in the ids of recorded messages, where each trial puts its own ending. */
const ENDING = "Tending";

const REFUSES_OTHER_TYPES = {
  title: "Refuses a type that it does not know",
  severity: "medium",
  cost: "If this is your route for Stripe's own events, it may ignore every message, while the inbox reads done.",
  fix: "Answer 400 unless the type is one of the three that start with inbox.",
  wanted: "refused",
} as const;

/** Whom the audit plays: Stripe, or an inbox with `deliver`. */
export interface Sender {
  name: "stripe" | "inbox";
  /** Most endpoints handle one of these. */
  types: readonly string[];
  probes: Probe[];
  /** A new event about a new object. */
  newEvent(type: string): Promise<JsonObject>;
  /** Gives `receive` the scenario's events. Between two plays, their ids differ only in the ending. */
  play(scenario: Scenario, ending: string, receive: Receive): Promise<void>;
  close(): Promise<void>;
}

/** An event that the endpoint's own write has raised has no place in a schedule. */
type Receive = (event: FakeEvent, cameFromWrite: boolean) => Promise<void>;

/** The fake keeps each event's objects, for an endpoint that fetches them. */
export async function asStripe(values: ScenarioValues, port: number | undefined): Promise<Sender> {
  const startMs = Date.now();
  let now = startMs;
  const stripe = await fakeStripe({ port, now: () => now, readsPerSecond: Infinity }).catch((cause: unknown) => {
    throw new InboxError("usage", `The fake Stripe cannot listen on port ${port}`, { cause });
  });
  const oneAtATime = pLimit(1);
  return {
    name: "stripe",
    types: ["checkout.session.completed", "invoice.paid", "customer.subscription.updated", "payment_intent.succeeded"],
    probes: PROBES,
    newEvent: (type) =>
      oneAtATime(async () => {
        stripe.endpoint = { fetch: async () => new Response() };
        const before = stripe.events.length;
        await stripe.play(type.startsWith("payment_intent.") ? "elements-payment" : "payment-failure", values);
        return stripe.events.slice(before).find((event) => event.type === type) ?? {};
      }),
    async play(scenario, ending, receive) {
      stripe.restartIds("audit", ending);
      now = startMs;
      stripe.afterDelivery = () => (now += STAGE_MS);
      stripe.endpoint = {
        async fetch(request) {
          const event: FakeEvent = JSON.parse(await request.text());
          await receive(event, stripe.cameFromWrite(event.id));
          return new Response();
        },
      };
      await stripe.play(scenario);
    },
    close: () => stripe.close(),
  };
}

/** A real inbox makes each scenario's messages once. */
export function asInbox(values: ScenarioValues, types: readonly MessageType[]): Sender {
  const recorded = new Map<Scenario, Promise<string[]>>();
  let sequence = 0;
  const messagesOf = async (scenario: Scenario, ending: string): Promise<FakeEvent[]> => {
    const texts = recorded.get(scenario) ?? record(scenario, types);
    recorded.set(scenario, texts);
    return (await texts).map((text) => {
      const message = JSON.parse(text.replaceAll(ENDING, ending));
      if (message.sequence > 0) message.sequence = sequence = Math.max(sequence + 1, Date.now());
      return { ...message, id: message.id + ending };
    });
  };
  const signUp = findScenario("payment-failure", values);
  return {
    name: "inbox",
    types: types.filter((type) => type !== "inbox.money_back"),
    probes: PROBES.map((probe) => (probe.check === "unknown-type" ? { ...probe, ...REFUSES_OTHER_TYPES } : probe)),
    newEvent: async (type) =>
      (await messagesOf(signUp, crypto.randomUUID().slice(0, 8))).find((one) => one.type === type) ?? {},
    async play(scenario, ending, receive) {
      for (const message of await messagesOf(scenario, ending)) await receive(message, false);
    },
    close: async () => {},
  };
}

async function record(scenario: Scenario, types: readonly MessageType[]): Promise<string[]> {
  const texts: string[] = [];
  const all = messageHandlers(async (message) => void texts.push(JSON.stringify(message)));
  const handlers = Object.fromEntries(types.map((type) => [type, all[type]]));
  const { stripe, runs, close } = await testInbox({ handlers });
  try {
    stripe.restartIds("audit", ENDING);
    await stripe.play(scenario);
    if ((await runs()).some(({ waitsFor }) => waitsFor === "user"))
      throw new InboxError(
        "usage",
        "The made-up subscription has no user where STRIPE_INBOX_FIND_USER looks. Give --reference or --metadata.",
      );
    return texts;
  } finally {
    await close();
  }
}
