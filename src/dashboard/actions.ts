import * as z from "zod";
import { checkPayment, checkSubscriber } from "../operate/check.js";
import { dismiss, dismissPayment, MAX_REASON_LENGTH } from "../operate/dismiss.js";
import { pause } from "../operate/pause.js";
import { retryPayment } from "../operate/payments.js";
import { findMissing, repairMissing } from "../operate/reconcile.js";
import { retryRuns } from "../operate/retry.sql.js";
import { stuckSums } from "../payments/reports.sql.js";
import { timeoutSignal, within } from "../util/async.js";
import { codeOf } from "../util/errors.js";
import { describeError, plural, storable } from "../util/text.js";
import { recover } from "../walks/recovery.js";
import { cookieFor, cookieIn } from "./cookies.js";
import type { Page, View } from "./layout.js";
import { periodOf } from "./money.js";
import { messagePage } from "./pieces.js";

const NOTICE = "stripe_inbox_notice";
const OWN_PAGE = /^(|failures|payments|subscribers|(events|customers)\/[\w%.~!*'()-]+)(\?[\w%.*+=&-]+)?$/;
/** Proxies commonly give up on a request after 30 s. */
const STRIPE_MS = 25_000;

const text = z.string().transform(storable);
const paymentQuery = z.object({ payment: text });
const retryQuery = z
  .object({
    runId: z
      .string()
      .regex(/^\d{1,18}$/)
      .optional(),
    handler: text.optional(),
    group: text.optional(),
    eventId: text.optional(),
  })
  .refine(({ runId, group, eventId }) => runId ?? group ?? eventId);
export const reasonQuery = z.object({ reason: z.string().trim().min(1).max(MAX_REASON_LENGTH) });
const dismissQuery = reasonQuery.extend({ id: text, handler: text.optional() });
const handlerQuery = z.object({ handler: text });

interface Action {
  /** Resolves to the count in its notice. */
  perform(view: View, query: Record<string, string>): Promise<number>;
  notice(count: number): string;
}

const pausing = (paused: boolean, notice: string): Action => ({
  perform: ({ inbox }, query) => pause(inbox, handlerQuery.parse(query).handler, paused).then(() => 1),
  notice: () => notice,
});

/** What a button can do. Forms have no body, so they work behind any body parser. */
const ACTIONS: Record<string, Action> = {
  retry: {
    perform: ({ inbox }, query) =>
      query.payment
        ? retryPayment(inbox, paymentQuery.parse(query).payment)
        : retryRuns(inbox.db, retryQuery.parse(query)),
    notice: (count) =>
      count === 0
        ? "There was nothing to retry."
        : `${plural(count, "run is", "runs are")} being retried. Unless the cause is fixed, that fails again.`,
  },
  dismiss: {
    perform: ({ inbox }, query) =>
      query.payment
        ? dismissPayment(inbox, paymentQuery.parse(query).payment, reasonQuery.parse(query).reason)
        : dismiss(inbox, dismissQuery.parse(query)),
    notice: (count) =>
      count === 0 ? "There was nothing to dismiss." : "It is dismissed, and your reason is on record.",
  },
  repair: {
    perform: ({ inbox }, query) => repairMissing(inbox, query.payment),
    notice: (count) =>
      count === 0
        ? "Nothing is missing that a handler of this code takes."
        : `${plural(count, "payment has", "payments have")} been queued for the handlers.`,
  },
  "check-payment": {
    perform: ({ inbox }, query) => checkPayment(inbox, paymentQuery.parse(query).payment),
    notice: (count) => (count === 0 ? "No handler takes this payment." : READING),
  },
  "check-subscriber": {
    perform: ({ inbox }, query) => checkSubscriber(inbox, text.parse(query.user), timeoutSignal(STRIPE_MS)),
    notice: (count) => (count === 0 ? "Stripe has no subscription that could give this user access." : READING),
  },
  "check-days": {
    async perform(view) {
      await findMissing(view.inbox, periodOf(view), timeoutSignal(STRIPE_MS + 1000));
      const stuck = await stuckSums(view.inbox.db);
      return stuck.reduce((sum, { why, count }) => sum + (why === "missing" ? count : 0), 0);
    },
    notice: (count) =>
      "These days have been compared with Stripe, but for the last minute. " +
      (count === 0 ? "No payment is missing." : `${plural(count, "payment")} never reached a handler.`),
  },
  "check-events": {
    perform: ({ inbox }) => recover(inbox),
    notice: (count) => `Stripe had ${plural(count, "event")} that the inbox lacked.`,
  },
  pause: pausing(true, "The handler is paused. Its runs wait until you resume it."),
  resume: pausing(false, "The handler runs again."),
};

const READING = "It is being read again from Stripe. Reload this page in a moment.";

/** Performs an action, and sends the browser back to its page. Null if there is no such action. */
export async function act(view: View, name: string): Promise<Response | Page | null> {
  const { inbox, lifecycle, query, base } = view;
  const action = Object.hasOwn(ACTIONS, name) ? ACTIONS[name] : undefined;
  if (!action) return null;
  const asksStripe = name.startsWith("check-");
  const perform = () => action.perform(view, Object.fromEntries(query));
  try {
    const count = await lifecycle.workOn(() => (asksStripe ? within(STRIPE_MS, "The check", perform()) : perform()));
    inbox.monitor.log.info(
      { action: name, handler: query.get("handler") ?? undefined, count },
      `${name} from the dashboard: ${count}`,
    );
    const headers = { location: backUrl(view), "set-cookie": cookieFor(base, NOTICE, `${count}_${name}`) };
    return new Response(null, { status: 303, headers });
  } catch (error) {
    if (error instanceof z.ZodError || codeOf(error) === "invalid_option")
      return new Response(`Say what to ${name}.\n`, { status: 400 });
    if (!asksStripe) throw error;
    const advice = "What it has found so far is kept. Choose fewer days, or run stripe-inbox reconcile.";
    return codeOf(error) === "timeout"
      ? messagePage(view, 504, "The check takes too long for a page", advice)
      : messagePage(view, 502, "Stripe could not be asked", describeError(error));
  }
}

export function backUrl({ query, base }: View): string {
  const back = query.get("back") ?? "failures";
  return `${base}/${OWN_PAGE.test(back) ? back : "failures"}`.replace(/(?<=.)\/$/, "");
}

/** What the last action did, and the cookie that keeps it from being shown twice. */
export function takeNotice({ headers }: Request, base: string): { text: string; cookie: string } | undefined {
  const [count, name = ""] = cookieIn(headers, NOTICE)?.split("_") ?? [];
  const text = Object.hasOwn(ACTIONS, name) && ACTIONS[name]?.notice(Number(count) || 0);
  return text ? { text, cookie: cookieFor(base, NOTICE, "") } : undefined;
}
