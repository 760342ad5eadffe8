import { at, textAt } from "../../util/json.js";
import type { FakeStripe, Scenario } from "../fake/fake-stripe.js";
import { findScenario } from "../fake/find-scenario.js";
import { shopWith } from "../fake/scenarios.js";
import { readValues, type ScenarioValues } from "../fake/values.js";

const COMPLETED = "checkout.session.completed";
const CREATED = "customer.subscription.created";
const UPDATED = "customer.subscription.updated";

export interface Story {
  /** It begins a sentence. */
  name: string;
  scenario: Scenario;
}

export type Stories = ReturnType<typeof storiesWith>;

/** The audit's own stories. The variants of one are made by changing its events, so that all have the same ids. */
export function storiesWith(given: ScenarioValues) {
  const order = findScenario("checkout-card", given);
  const signUp = (stripe: FakeStripe): string => shopWith(stripe, readValues(given)).signUp("Basic", 0).id;

  /** Some of the money stays. It is right not to ship an order that has gone back in full before its event comes. */
  async function partGoesBack(stripe: FakeStripe): Promise<void> {
    const shop = shopWith(stripe, readValues(given));
    const bought = shop.buy();
    const part = Math.floor(bought.amount / 4);
    if (part === 0) return;
    for (const amount of [part, part]) {
      await stripe.deliver();
      shop.refund(bought, amount);
    }
    await stripe.deliver();
    const dispute = shop.dispute(bought, part);
    await stripe.deliver();
    dispute.lose();
  }

  async function sessionAlone(stripe: FakeStripe): Promise<void> {
    await order(stripe);
    const others = stripe.pending.splice(0).filter(({ type }) => !/^charge\.|^payment_intent\.succeeded/.test(type));
    stripe.pending.push(...others);
  }

  async function unpaidOrder(stripe: FakeStripe): Promise<void> {
    await sessionAlone(stripe);
    const session = rewrite(stripe, COMPLETED, { payment_status: "unpaid" });
    const processing = { status: "processing", amount_received: 0, latest_charge: null };
    stripe.update(String(textAt(session, "id")), { payment_status: "unpaid" }, { event: false });
    stripe.update(String(textAt(session, "payment_intent")), processing, { event: false });
  }

  /** The first event has this status, and another of the same second says `active`. `last` is a type of event. */
  const activation = (status: string, last: string): Story => ({
    name: "A paid sign-up",
    scenario(stripe) {
      const id = signUp(stripe);
      if (!stripe.pending.some(({ type }) => type === UPDATED)) {
        stripe.update(id, { status: "incomplete" }, { event: false });
        stripe.update(id, { status: "active" });
      }
      rewrite(stripe, CREATED, { status });
      stripe.pending.sort((a, b) => Number(a.type === last) - Number(b.type === last));
    },
  });

  async function staysIncomplete(stripe: FakeStripe): Promise<void> {
    await activation("incomplete", COMPLETED).scenario(stripe);
    const subscription = rewrite(stripe, UPDATED, { status: "incomplete" });
    stripe.update(String(textAt(subscription, "id")), { status: "incomplete" }, { event: false });
  }

  return {
    order: { id: "checkout-card", name: "A paid order", scenario: order },
    partGoesBack: {
      id: "money-back",
      name: "An order, two partial refunds and a lost dispute",
      scenario: partGoesBack,
    },
    sessionAlone: { name: "A paid order, without the events of its charge", scenario: sessionAlone },
    unpaidOrder: { name: "An order by bank debit, whose Checkout Session completes unpaid", scenario: unpaidOrder },
    signUp: { id: "sign-up", name: "A paid sign-up", scenario: signUp },
    staysIncomplete: { name: "A sign-up that stays incomplete", scenario: staysIncomplete },
    activations: [COMPLETED, CREATED].map((last) => ({
      ...activation("active", last),
      how: `a ${CREATED} that says incomplete, ${last === CREATED ? "after" : "before"} the update that says active`,
      incomplete: activation("incomplete", last),
    })),
  };
}

/** Changes the object in an event that has yet to be sent, and returns it. */
function rewrite(stripe: FakeStripe, type: string, fields: object): unknown {
  const event = stripe.pending.find((one) => one.type === type);
  return Object.assign(Object(at(event, "data", "object")), fields);
}
