import type { FakeEvent } from "../fake/render.js";
import { duplicatesAtOnce, reversed, twins, type Schedule } from "../rehearsal/schedules.js";
import { FORGERY } from "./probes.js";
import type { About } from "./results.js";

/** A way to deliver a scenario badly, after which the application must hold the same as after a clean run. */
export interface BadDay extends About {
  sent: string;
  schedule(events: FakeEvent[]): Schedule;
  /** Its events are signed with another secret, so they must change nothing. */
  forged?: boolean;
}

const DUPLICATES: BadDay = {
  check: "duplicates-at-once",
  title: "Acts once when an event comes twice at the same moment",
  sent: "each event twice, at the same moment",
  cost: "A customer gets two orders, or twice the credits, for one payment.",
  fix:
    "Do not look for the id and then insert it. " +
    "Insert it under a unique index, in the same transaction as the effect, and do nothing if it is there.",
  schedule: (events) => duplicatesAtOnce(events.length),
};

const TWINS: BadDay = {
  check: "twins",
  title: "Acts once when one change comes as two events",
  sent: "each event a second time under another id, as Stripe sometimes does",
  cost:
    "A customer gets two orders, or twice the credits, for one payment. " +
    "A check of the event's id does not see it.",
  fix:
    "Key each effect on what it is about, such as the id of the Checkout Session, the invoice or the refund, " +
    "with a unique index.",
  schedule: (events) => twins(events.length),
};

const REVERSED: BadDay = {
  check: "reversed-order",
  title: "Ends in the same state when events come in reverse",
  sent: "its events in reverse order",
  cost: "A customer who has cancelled keeps access, or one who has paid loses it, until their next event.",
  fix:
    "Do not save the state that an event holds. " +
    "Fetch the object from Stripe and save that, one customer at a time. " +
    "Create a row that is not there yet, or answer 500 so that Stripe tries again.",
  schedule: (events) => reversed(0, events.length - 1),
};

const FORGED: BadDay = {
  check: "acts-on-forgery",
  title: "Does nothing for an event with a wrong signature",
  sent: "each event signed with another secret",
  cost: FORGERY,
  fix: "Stop as soon as the signature is found wrong. A return may be missing after the line that answers 400.",
  schedule: () => [],
  forged: true,
};

const LATE_SUBSCRIBER: BadDay = {
  check: "older-subscriber",
  title: "Keeps the newer state when an older inbox.subscriber comes late",
  sent: "its inbox.subscriber messages in reverse order, as when a request that has timed out ends after all",
  cost: REVERSED.cost,
  fix: "Store sequence with the user's plan, and write only where the stored one is lower, in one statement.",
  schedule: (events) =>
    reversed(0, events.length - 1).filter((late) => "event" in late && events[late.event]?.type === "inbox.subscriber"),
};

export const BAD_DAYS = [DUPLICATES, TWINS, REVERSED, FORGED];
/** The inbox sends no twins, and keeps money in order. */
export const BAD_DAYS_OF_MESSAGES = [DUPLICATES, LATE_SUBSCRIBER, FORGED];
