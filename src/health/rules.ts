import type { AlertKind, Occurrence } from "../monitor/alerts.js";
import type { StuckSum } from "../payments/reports.sql.js";
import type { Question } from "../queue/run.js";
import { NOTICE } from "../routing/chores.js";
import { amountInWords } from "../stripe/money.js";
import { plural } from "../util/text.js";
import { relativeTime } from "../util/time.js";
import type { ChoreState } from "../walks/chores.sql.js";
import type { Evidence } from "./evidence.js";
import type { Cause } from "./outbox.sql.js";
import { LATE_MS, type DeadRuns, type LateRuns } from "./runs.sql.js";

// The one set of rules behind the overview, `status`, the metrics and every alert about a state that lasts.

const HOUR_MS = 3600_000;
const DAY_MS = 24 * HOUR_MS;
/** A schedule may run only once a day. */
const DAILY_MS = 26 * HOUR_MS;
const STRIPE_RETRIES_MS = 3 * DAY_MS;
const REFUSED_IN_A_ROW = 5;
const RELAPSES = 3;
/** Silence counts once this many events would usually have come. */
const EXPECTED_EVENTS = 10;
const WAITING_PAGE = "events?state=waiting";

export interface Concern {
  rule: keyof typeof RULES;
  /** A problem means that money is at stake now. */
  level: "problem" | "warning";
  message: string;
  /** The dashboard page that has more. */
  page?: string;
}

/** What a rule has found. Its message goes into alerts, so it holds no text from a handler's error. */
export interface Finding {
  level: "problem" | "warning";
  message: string;
  page?: string;
  alert?: Omit<Occurrence, "message"> & Cause;
  /** The payments or the runs that it is about. */
  payments?: StuckSum["why"];
  runs?: { handler: string; dead: boolean; question?: Question | null };
}

const RULES = {
  deliveries_refused({ refused, recovers }): Finding[] {
    if (!refused?.refusedAt) return [];
    const { inARow, relapses, reason, refusedAt } = refused;
    const cause = `(${reason}), ${inARow === 1 ? "" : "the last "}${relativeTime(refusedAt)}.`;
    const advice = (text: string): string => (reason?.startsWith("signature_") ? text : "The log has the cause.");
    const found = (message: string): Finding[] => [problem("refusals", message)];
    if (inARow >= refusalLimit(recovers)) {
      const some = inARow > 1 ? `${inARow} deliveries in a row were` : "The last delivery was";
      return found(`${some} refused ${cause} ${advice("Check the signing secret.")}`);
    }
    if (relapses < RELAPSES || ageOf(refusedAt) > HOUR_MS) return [];
    const question = advice("Is a second endpoint's signing secret missing?");
    return found(`Some deliveries are refused again and again ${cause} ${question}`);
  },

  refusals_not_recovered({ refused, recovers, recovery }): Finding[] {
    if (!refused?.refusedAt || refused.inARow >= refusalLimit(recovers)) return [];
    const { refusedAt } = refused;
    if (Number(recovery?.through) > Number(refusedAt) || ageOf(refusedAt) > STRIPE_RETRIES_MS) return [];
    const next = recovers
      ? "Recovery will look for it. To look now, run `stripe-inbox recover`."
      : "With no API key, only Stripe's own retries can bring it.";
    return [warning(`A delivery was refused ${relativeTime(refusedAt)}, so an event may still be missing. ${next}`)];
  },

  payments_missing: ({ stuckPayments }): Finding[] =>
    ofPayments(stuckPayments, "missing", (money) =>
      problem("missing", `${money} never reached a handler. Run \`stripe-inbox reconcile --repair\`.`),
    ),

  payments_late: ({ stuckPayments }): Finding[] =>
    ofPayments(stuckPayments, "late", (money) =>
      problem("late payments", `After more than an hour, no handler has finished ${money}.`),
    ),

  payments_dead: ({ stuckPayments }): Finding[] =>
    ofPayments(stuckPayments, "dead", (money) => amountOfRuns(`${money} could not be handled.`)),

  user_unknown: ({ stuckPayments, late }): Finding[] => [
    ...ofPayments(stuckPayments, "user", (money) => amountOfRuns(`No user is known yet for ${money}.`)),
    ...ofRuns(
      late,
      "user",
      "user_unknown",
      () => "No user is known. Set client_reference_id in Checkout, or make findUser find them.",
    ),
  ],

  subscribers_unknown: ({ ownerless }): Finding[] =>
    ownerless > 0
      ? [
          warning(
            `No user is known for ${plural(ownerless, "subscription")} with access. ` +
              "`stripe-inbox adopt` says where to look.",
            "subscribers?show=ownerless",
          ),
        ]
      : [],

  runs_dead: ({ dead }): Finding[] => dead.filter(({ question }) => question !== "renamed").map(findingOfDead),

  handler_replaced: ({ dead }): Finding[] => dead.filter(({ question }) => question === "renamed").map(findingOfDead),

  runs_retrying: ({ handlers }): Finding[] =>
    handlers.flatMap(({ handler, retrying }) =>
      retrying > 0 ? warning(`"${handler}" is retrying ${plural(retrying, "run")}.`, "failures") : [],
    ),

  runs_overdue: ({ late }): Finding[] => [
    ...ofRuns(late, "overdue", "backlog_stale", () => "Is a worker, or the cron route, running and keeping up?"),
    ...ofRuns(
      late,
      "unknown",
      "unknown_handler",
      () =>
        "This code has no handler that takes them. If it was renamed, name it in `formerly`. " +
        "Otherwise run `stripe-inbox work` with the code that had it.",
    ),
  ],

  runs_late: ({ late }): Finding[] =>
    ofRuns(late, "late", "needs_attention", ({ blockedBy }) => BLOCKS[blockedBy ?? ""] ?? "It has not ended."),

  handler_paused: ({ handlers, late }): Finding[] => [
    ...ofRuns(
      late,
      "paused",
      "needs_attention",
      ({ handler }) => `The handler is paused. Run \`stripe-inbox resume ${handler}\`.`,
    ),
    ...handlers.flatMap(({ handler, paused, waiting, retrying }) =>
      paused && !late.some((runs) => runs.handler === handler && runs.why === "paused")
        ? warning(`"${handler}" is paused, with ${plural(waiting + retrying, "run")} waiting.`, WAITING_PAGE)
        : [],
    ),
  ],

  no_events({ lastEventAt, eventsInLastWeek, livemode }): Finding[] {
    const days = ageOf(lastEventAt) / DAY_MS;
    if (!lastEventAt || days < 1 || (days * eventsInLastWeek) / 7 < EXPECTED_EVENTS) return [];
    const message =
      `The last event came ${relativeTime(lastEventAt)}, and this inbox is usually busier. ` +
      "Run `stripe-inbox doctor` to check the endpoint.";
    return [days >= 3 && livemode ? problem("silence", message) : warning(message)];
  },

  no_worker({ workerSeenAt, startedAt, unserved }): Finding[] {
    const lacks = `The code that does the work lacks this code's "${unserved}", so nothing is found for it.`;
    if (unserved) return [problem("unserved", `${lacks} Deploy the same handlers everywhere.`)];
    if (ageOf(workerSeenAt ?? startedAt) < DAILY_MS) return [];
    const seen = workerSeenAt ? `was last seen ${relativeTime(workerSeenAt)}` : "has never been seen";
    const advice = "Start one, or schedule the cron route.";
    return [problem("no worker", `A worker ${seen}, so retries wait for the next delivery. ${advice}`)];
  },

  recovery_behind({ recovery, recovers, startedAt, workerSeenAt }): Finding[] {
    const stake = "Events that were missed are not found.";
    if (recovers && !recovery && ageOf(startedAt) > DAILY_MS)
      return [ofChore("recovery", `Recovery does not run. ${stake} Does the worker have the API key?`)];
    return ofLateChore(recovery, workerSeenAt, DAILY_MS, stake);
  },

  reconciliation_behind: ({ reconciliation, workerSeenAt }): Finding[] =>
    ofLateChore(reconciliation, workerSeenAt, 2 * DAILY_MS, "A payment that raised no event is not found."),

  chore_failed: ({ chores, recovery, reconciliation, workerSeenAt, catchUpFrom }): Finding[] => [
    ...chores.flatMap((chore) => {
      const findsPayments = chore === recovery || chore === reconciliation;
      const message = `The last ${chore.name} failed: ${chore.error}`;
      const failed = chore.error ? [findsPayments ? ofChore(chore.name, message) : warning(message)] : [];
      return findsPayments ? failed : [...failed, ...ofLateChore(chore, workerSeenAt, Infinity, MORE_WORK)];
    }),
    ...(catchUpFrom && ageOf(catchUpFrom) > LATE_MS
      ? [ofChore("catch-up", `Catch-up has come only as far as ${relativeTime(catchUpFrom)}. ${MORE_WORK}`)]
      : []),
  ],

  other_refusals: ({ refusals }): Finding[] =>
    refusals.flatMap(({ reason, count }) =>
      reason.startsWith("signature_") || reason === "body_incomplete"
        ? []
        : warning(`${plural(count, "delivery", "deliveries")} refused in 24 hours: ${reason}.`),
    ),

  events_recovered: ({ recovered }): Finding[] =>
    recovered > 0
      ? [warning(`${plural(recovered, "event")} never arrived, and had to be recovered.`, "events?state=recovered")]
      : [],
} satisfies Record<string, (evidence: Evidence) => Finding[]>;

const MORE_WORK = "Call the cron route more often, or run a worker.";

const BLOCKS: Record<string, string> = {
  retry: "It has failed, and waits for its next attempt.",
  later: "It has called retryLater.",
  user: "It waits for its user.",
  purchase: "It waits until its purchase is handled.",
  refresh: "It waits for a read from Stripe.",
  page: "It waits for a read from Stripe.",
  budget: "It waits for Stripe's rate limit.",
};

const ANSWERS = {
  renamed:
    "Another handler, or another name of this one, may have done the same work. If it was renamed, put the old " +
    "name in `formerly`. Otherwise `dismiss` the runs whose work is done, and `retry` the others.",
  first_sight:
    "These payments are older than the handler, and may have been missed. Give it `since`, " +
    "or `retry` those that it should handle and `dismiss` the others.",
  error_caught: "It went on after a failure. Check that nothing would be done twice, then retry.",
  shared_money: "One PaymentIntent has paid for more than one thing. `show` the run, then `retry` or `dismiss` it.",
  came_again: "A payment had gone back in full, and its money has come again. `retry` to handle it, or `dismiss` it.",
  half_done: "Only one of a payment and its full refund was handled. `show` the run, then `retry` or `dismiss` it.",
  bought_nothing: "An invoice was paid after its subscription had ended, and has bought no access.",
  reversed: "A refund or dispute that was handled has been reversed, and there is no onMoneyBack to give back.",
  steps_changed: "Its steps have changed. Check that none would be done twice, then retry.",
};

export const RULE_NAMES = Object.keys(RULES).filter((name): name is Concern["rule"] => name in RULES);

/** Problems first. */
export function findingsOf(evidence: Evidence): (Finding & Concern)[] {
  const all = RULE_NAMES.flatMap((rule) => RULES[rule](evidence).map((found) => ({ rule, ...found })));
  return all.sort((a, b) => a.level.localeCompare(b.level));
}

const ABOUT_INTAKE: Concern["rule"][] = [
  "deliveries_refused",
  "no_events",
  "no_worker",
  "recovery_behind",
  "reconciliation_behind",
  "chore_failed",
];

/** Whether it means that Stripe may have payments which the inbox does not know of. */
export function hidesPayments({ rule, level }: Concern): boolean {
  return rule === "refusals_not_recovered" || (level === "problem" && ABOUT_INTAKE.includes(rule));
}

export function findingOfDead(dead: DeadRuns): Finding {
  const { handler, question, cause, count, untold, diedAt, eventId, lastError } = dead;
  const runs = plural(count, "run") + (eventId ? `, the latest for ${eventId}` : "");
  const next = question ? ANSWERS[question] : "Fix the cause, then retry.";
  const message =
    handler === NOTICE
      ? `${next} Put ${plural(count, "case")} right by hand, then \`dismiss\` each.`
      : `The handler "${handler}" has given up on ${runs}. ${next}`;
  const found = problem(cause, message, "failures", {
    kind: question === "renamed" ? "handler_replaced" : "run_dead",
    grewAt: diedAt,
    // A reminder stands for all of them.
    count: untold || count,
    handler,
    eventId: eventId ?? undefined,
    error: new Error(lastError ?? "The run is dead."),
  });
  return { ...found, runs: { handler, dead: true, question } };
}

function problem(cause: string, message: string, page?: string, alert?: Partial<Finding["alert"]>): Finding {
  return { level: "problem", message, page, alert: { kind: "needs_attention", cause, ...alert } };
}

function warning(message: string, page?: string): Finding {
  return { level: "warning", message, page };
}

/** It says what some runs are worth. The alert is that of the runs themselves. */
function amountOfRuns(message: string): Finding {
  return { level: "problem", message };
}

function ofRuns(late: LateRuns[], why: LateRuns["why"], kind: AlertKind, explain: (runs: LateRuns) => string) {
  return late
    .filter((runs) => runs.why === why)
    .map((runs) => {
      const { handler, count, queuedAt, eventId } = runs;
      const start = `"${handler}" has ${plural(count, "late run")}. The oldest was queued ${relativeTime(queuedAt)}.`;
      const alert = { kind, handler, count, eventId: eventId ?? undefined };
      const found = problem(`${why} ${handler}`, `${start} ${explain(runs)}`, WAITING_PAGE, alert);
      return { ...found, runs: { handler, dead: false } };
    });
}

function ofChore(name: string, message: string): Finding {
  return problem(`chore ${name}`, message, undefined, {
    kind: name === "recovery" ? "recovery_failed" : "chore_failed",
  });
}

/** A chore is late when workers have left it waiting for an hour, or when it gets on and does not keep up. */
function ofLateChore(chore: ChoreState | undefined, seenAt: Date | null, behindMs: number, stake: string): Finding[] {
  if (!chore) return [];
  const { name, waitingSince, through, uncheckedSince } = chore;
  const found = (state: string): Finding[] => [ofChore(name, `The chore "${name}" ${state}. ${stake}`)];
  const waitedMs = ageOf(waitingSince);
  if (waitingSince && (waitedMs > DAILY_MS || (seenAt && waitedMs - ageOf(seenAt) > LATE_MS)))
    return found(`is late: it has been waiting since ${relativeTime(waitingSince)}`);
  const reached = through ?? uncheckedSince;
  return ageOf(reached) > behindMs ? found(`is behind: it has come only as far as ${relativeTime(reached)}`) : [];
}

/** How many refusals in a row make a problem. Without recovery, the first may be a payment that nothing will find. */
function refusalLimit(recovers: boolean): number {
  return recovers ? REFUSED_IN_A_ROW : 1;
}

/** `find` gets "2 payments of $84.00 and ¥6,800", with "plus 1 payment back of $5.00" where there is one. */
function ofPayments(sums: StuckSum[], why: StuckSum["why"], find: (money: string) => Finding): Finding[] {
  const parts = [false, true].flatMap((back) => {
    const own = sums.filter((sum) => sum.why === why && sum.back === back);
    const count = own.reduce((total, sum) => total + sum.count, 0);
    const amounts = own.map(({ amount, currency }) => amountInWords(amount, currency));
    return count > 0 ? `${plural(count, "payment")}${back ? " back" : ""} of ${amounts.join(" and ")}` : [];
  });
  return parts.length > 0 ? [{ ...find(parts.join(" plus ")), page: "payments", payments: why }] : [];
}

/** What has never happened has no age. */
function ageOf(time: Date | null | undefined): number {
  return time ? Date.now() - time.getTime() : 0;
}
