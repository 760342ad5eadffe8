import { duplicatesAtOnce, reversed, twins } from "../rehearsal/schedules.js";
import {
  actsOnPayment,
  endsActive,
  ignoresForgery,
  likeCleanRun,
  survivesOutage,
  waitsForPayment,
  type Judge,
} from "./judges.js";
import { FORGERY } from "./probes.js";
import type { About } from "./results.js";

/** A check of what the application has stored. Each fault that shows there loses money. */
export interface EffectCheck extends About {
  /** It is for this sender only. The inbox sends no twins, nothing unpaid, and money in order. */
  from?: "stripe" | "inbox";
  /** It is about something that not every application sells, so the audit is whole without it. */
  optional?: boolean;
  judge: Judge;
}

const TWICE = "A customer gets two orders, or twice the credits, for one payment.";
const OLD_STATE = "A customer who has cancelled keeps access, or one who has paid loses it, until their next event.";
const FETCH =
  "Do not save the state that an event holds. Fetch the object from Stripe and save that, one customer at a time.";

const CHECKS: Omit<EffectCheck, "severity">[] = [
  {
    check: "acts-on-payment",
    title: "Gives something for a payment",
    cost: "A customer pays and gets nothing. The answer was 2xx, so the event does not come again.",
    fix:
      "Answer 500 when you cannot find the user or the product. " +
      "If the audit's are unknown to your code, give it --reference, --customer, --price or --metadata. " +
      "Check also that --observe prints what a customer gets, and that --settle is long enough.",
    judge: actsOnPayment,
  },
  {
    check: "unpaid-order",
    title: "Gives nothing for an order that is not paid yet",
    cost: "A bank debit can fail days later. By then the customer has the goods, and you get no money.",
    fix:
      'Do nothing while the Checkout Session\'s payment_status is "unpaid". ' +
      "Handle checkout.session.async_payment_succeeded with the same code.",
    from: "stripe",
    optional: true,
    judge: waitsForPayment,
  },
  {
    check: "incomplete-sign-up",
    title: "Ends active when a sign-up begins incomplete",
    cost: "A customer has paid and has no access, until their subscription next changes.",
    fix: `${FETCH} Do so for every customer.subscription event. Their times cannot order them: both have one second.`,
    from: "stripe",
    optional: true,
    judge: endsActive,
  },
  {
    check: "duplicates-at-once",
    title: "Acts once when an event comes twice at the same moment",
    cost: TWICE,
    fix:
      "Do not look for the id and then insert it. " +
      "Insert it under a unique index, in the same transaction as the effect, and do nothing if it is there.",
    judge: likeCleanRun("each event twice, at the same moment", (events) => duplicatesAtOnce(events.length)),
  },
  {
    check: "twins",
    title: "Acts once when one change comes as two events",
    cost: `${TWICE} A check of the event's id does not see it.`,
    fix:
      "Key each effect on what it is about, such as the id of the Checkout Session, the invoice or the refund, " +
      "with a unique index.",
    from: "stripe",
    judge: likeCleanRun("each event a second time under another id, as Stripe sometimes does", (events) =>
      twins(events.length),
    ),
  },
  {
    check: "reversed-order",
    title: "Ends in the same state when events come in reverse",
    cost: OLD_STATE,
    fix: `${FETCH} Create a row that is not there yet, or answer 500 so that Stripe tries again.`,
    from: "stripe",
    judge: likeCleanRun("its events in reverse order", (events) => reversed(0, events.length - 1)),
  },
  {
    check: "older-subscriber",
    title: "Keeps the newer state when an older inbox.subscriber comes late",
    cost: OLD_STATE,
    fix: "Store sequence with the user's plan, and write only where the stored one is lower, in one statement.",
    from: "inbox",
    judge: likeCleanRun(
      "its inbox.subscriber messages in reverse order, as when a request that has timed out ends after all",
      (events) =>
        reversed(0, events.length - 1).filter(
          (late) => "event" in late && events[late.event]?.type === "inbox.subscriber",
        ),
    ),
  },
  {
    check: "acts-on-forgery",
    title: "Does nothing for an event with a wrong signature",
    cost: FORGERY,
    fix: "Stop as soon as the signature is found wrong. A return may be missing after the line that answers 400.",
    judge: ignoresForgery,
  },
  // The last one, because an application may not recover from it.
  {
    check: "database-down",
    title: "Loses nothing while its database is down",
    cost: "Whoever pays during an outage or a failover gets nothing. An event that got a 2xx does not come again.",
    fix:
      "Answer 2xx only after the commit, and 500 for any error. Some clients return an error and do not throw it. " +
      "Store the event's id in the same transaction as its effects. If a queue tries again later, raise --settle.",
    judge: survivesOutage,
  },
];

export function effectChecksOf(sender: EffectCheck["from"]): EffectCheck[] {
  return CHECKS.filter(({ from = sender }) => from === sender).map((check) => ({ ...check, severity: "high" }));
}
