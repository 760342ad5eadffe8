import { OVERDUE_MS } from "../queue/backlog.js";
import type { Refusals } from "../monitor/counts.sql.js";
import type { ChoreReport, HandlerLoad, Past } from "./status.sql.js";
import type { StuckSum } from "../payments/reports.sql.js";
import { plural } from "../util/text.js";
import { formatAmount } from "../stripe/money.js";
import { relativeTime } from "../util/time.js";

// The one set of rules behind the overview, `status`, the metrics and the `needs_attention` alert.

const [RECOVERY, RECONCILIATION] = ["recovery", "reconciliation"];
const HOUR_MS = 3600_000;
const DAY_MS = 24 * HOUR_MS;
/** A schedule may run only once a day. */
const DAILY_MS = 26 * HOUR_MS;
const REFUSED_IN_A_ROW = 5;
const RELAPSES = 3;
/** Silence counts once this many events would usually have come. */
const EXPECTED_EVENTS = 10;

/** What the rules judge. */
interface Evidence extends Partial<Past> {
  mode: "live" | "test";
  handlers: HandlerLoad[];
  stuckPayments: StuckSum[];
  chores: ChoreReport[];
  refused: Refusals | undefined;
  lastEventAt: Date | null;
  workerSeenAt: Date | null;
  /** These three count the last 24 hours. */
  refusals: { reason: string; count: number }[];
  recovered: number;
  replaced: number;
  /** Whether this inbox has those chores. */
  recovers: boolean;
  reconciles: boolean;
}

export interface Concern {
  rule: keyof typeof RULES;
  /** A problem means that money is at stake now. */
  level: "problem" | "warning";
  message: string;
  /** The dashboard page that has more. */
  page?: string;
}

type Found = Omit<Concern, "rule">;

const problem = (message: string, page?: string): Found => ({ level: "problem", message, page });
const warning = (message: string, page?: string): Found => ({ level: "warning", message, page });

const RULES = {
  deliveries_refused({ refused }) {
    if (!refused?.refusedAt) return [];
    const { inARow, relapses, reason, refusedAt } = refused;
    const last = `(${reason}), the last ${relativeTime(refusedAt)}.`;
    const isSignature = reason?.startsWith("signature_");
    if (inARow >= REFUSED_IN_A_ROW)
      return [
        problem(
          `${plural(inARow, "delivery", "deliveries")} in a row were refused ${last} ${isSignature ? "Check the signing secret." : "The log has the cause."}`,
        ),
      ];
    if (relapses < RELAPSES || ageOf(refusedAt) > HOUR_MS) return [];
    return [
      problem(
        `Some deliveries are refused again and again ${last} ${isSignature ? "Is a second endpoint's signing secret missing?" : "The log has the cause."}`,
      ),
    ];
  },

  refusals_not_recovered({ refused, recovers, recoveredThrough }) {
    if (!recovers || !refused?.refusedAt || refused.inARow >= REFUSED_IN_A_ROW) return [];
    if (recoveredThrough && recoveredThrough > refused.refusedAt) return [];
    return [
      warning(
        `A delivery was refused ${relativeTime(refused.refusedAt)}, so an event may still be missing. Recovery will look for it. To look now, run \`stripe-inbox recover\`.`,
      ),
    ];
  },

  payments_missing: ({ stuckPayments }) =>
    amountsOf(stuckPayments, "missing").map((money) =>
      problem(`${money} never reached a handler. Run \`stripe-inbox reconcile --repair\`.`, "payments"),
    ),

  payments_dead: ({ stuckPayments }) =>
    amountsOf(stuckPayments, "dead").map((money) => problem(`${money} could not be handled.`, "payments")),

  user_unknown({ stuckPayments, handlers }) {
    const payments = amountsOf(stuckPayments, "user").map((money) =>
      problem(`No user is known yet for ${money}.`, "payments"),
    );
    const others = handlers.filter(({ withoutUser }) => withoutUser > 0 && payments.length === 0);
    return [
      ...payments,
      ...others.map((one) =>
        problem(`"${one.handler}" knows no user for ${plural(one.withoutUser, "run")}.`, "events?state=waiting"),
      ),
    ];
  },

  runs_dead: ({ handlers }) =>
    handlers.flatMap(({ handler, dead }) =>
      dead > 0 ? problem(`"${handler}" has given up on ${plural(dead, "run")}.`, "failures") : [],
    ),

  runs_retrying: ({ handlers }) =>
    handlers.flatMap(({ handler, retrying }) =>
      retrying > 0 ? warning(`"${handler}" is retrying ${plural(retrying, "run")}.`, "failures") : [],
    ),

  runs_overdue: ({ handlers }) =>
    handlers.flatMap(({ handler, dueSince, paused }) =>
      dueSince && !paused && ageOf(dueSince) > OVERDUE_MS
        ? problem(
            `A run of "${handler}" fell due ${relativeTime(dueSince)}. Is a worker with this handler running?`,
            "events?state=waiting",
          )
        : [],
    ),

  handler_paused: ({ handlers }) =>
    handlers.flatMap(({ handler, paused, waiting, retrying, dueSince }) => {
      if (!paused) return [];
      const message = `"${handler}" is paused, with ${plural(waiting + retrying, "run")} waiting.`;
      return dueSince && ageOf(dueSince) > HOUR_MS
        ? problem(`${message} The oldest fell due ${relativeTime(dueSince)}.`, "events?state=waiting")
        : warning(message, "events?state=waiting");
    }),

  no_events({ lastEventAt, eventsInLastWeek = 0, mode }) {
    const days = ageOf(lastEventAt) / DAY_MS;
    if (!lastEventAt || days < 1 || (days * eventsInLastWeek) / 7 < EXPECTED_EVENTS) return [];
    const message = `The last event came ${relativeTime(lastEventAt)}, and this inbox is usually busier. Run \`stripe-inbox doctor\` to check the endpoint.`;
    return [days >= 3 && mode === "live" ? problem(message) : warning(message)];
  },

  no_worker({ workerSeenAt, startedAt }) {
    if (ageOf(workerSeenAt ?? startedAt) < DAILY_MS) return [];
    const since = workerSeenAt ? `was last seen ${relativeTime(workerSeenAt)}` : "has never been seen";
    return [
      problem(`A worker ${since}, so retries wait for the next delivery. Start one, or schedule the cron route.`),
    ];
  },

  recovery_behind({ recovers, recoveredThrough, startedAt, chores }) {
    const ages = [ageOf(recoveredThrough ?? startedAt), ageOf(chores.find(({ name }) => name === RECOVERY)?.endedAt)];
    const age = Math.max(...ages);
    return recovers && age > DAILY_MS
      ? [problem(`Recovery has come only as far as ${timeAgo(age)}. Events that were missed since then are not found.`)]
      : [];
  },

  reconciliation_behind({ reconciles, startedAt, chores }) {
    const { endedAt } = chores.find(({ name }) => name === RECONCILIATION) ?? {};
    if (!reconciles || ageOf(endedAt ?? startedAt) < 2 * DAILY_MS) return [];
    return [
      problem(
        `Reconciliation ${endedAt ? `last finished ${relativeTime(endedAt)}` : "has never finished"}. A payment that raised no event is not found.`,
        "payments",
      ),
    ];
  },

  chore_failed: ({ chores }) =>
    chores.flatMap(({ name, error }) =>
      error ? ([RECOVERY, RECONCILIATION].includes(name) ? problem : warning)(`The last ${name} failed: ${error}`) : [],
    ),

  other_refusals: ({ refusals }) =>
    refusals.flatMap(({ reason, count }) =>
      reason.startsWith("signature_") || reason === "body_incomplete"
        ? []
        : warning(`${plural(count, "delivery", "deliveries")} refused in 24 hours: ${reason}.`),
    ),

  handler_replaced: ({ replaced }) =>
    replaced > 0
      ? [
          warning(
            `${plural(replaced, "run")} skipped in 24 hours, since a handler may have been renamed. If none was, use replay.`,
          ),
        ]
      : [],

  events_recovered: ({ recovered }) =>
    recovered > 0
      ? [warning(`${plural(recovered, "event")} never arrived, and had to be recovered.`, "events?state=recovered")]
      : [],
} satisfies Record<string, (evidence: Evidence) => Found[]>;

export const RULE_NAMES = Object.keys(RULES).filter((name): name is Concern["rule"] => name in RULES);

/** Where these happen, an alert of their own is raised. */
export const HAVE_OWN_ALERT = new Set<Concern["rule"]>([
  "payments_missing",
  "payments_dead",
  "user_unknown",
  "runs_dead",
  "runs_overdue",
  "chore_failed",
]);

/** Problems first. */
export function concernsOf(evidence: Evidence): Concern[] {
  const all = RULE_NAMES.flatMap((rule) => RULES[rule](evidence).map((found) => ({ rule, ...found })));
  return all.sort((a, b) => a.level.localeCompare(b.level));
}

/** "2 payments of $84.00 and ¥6,800", or nothing. */
function amountsOf(sums: StuckSum[], why: StuckSum["why"]): string[] {
  const own = sums.filter((sum) => sum.why === why);
  const count = own.reduce((total, sum) => total + sum.count, 0);
  return count > 0
    ? [
        `${plural(count, "payment")} of ${own.map(({ amount, currency }) => formatAmount(amount, currency)).join(" and ")}`,
      ]
    : [];
}

/** What has never happened has no age. */
function ageOf(time: Date | null | undefined): number {
  return time ? Date.now() - time.getTime() : 0;
}

function timeAgo(ms: number): string {
  return relativeTime(new Date(Date.now() - ms));
}
