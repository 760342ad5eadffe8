import * as z from "zod";
import { dismiss, MAX_REASON_LENGTH } from "../operate/dismiss.js";
import { pause } from "../operate/pause.js";
import { retryRuns } from "../operate/retry.sql.js";
import { codeOf } from "../util/errors.js";
import { plural, storable } from "../util/text.js";
import { cookieFor, cookieIn } from "./cookies.js";
import type { View } from "./layout.js";

const NOTICE = "stripe_inbox_notice";
const OWN_PAGE = /^(|failures|payments|(events|customers)\/[\w%.~!*'()-]+)$/;

const text = z.string().transform(storable);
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
export const dismissQuery = z.object({
  id: text,
  handler: text.optional(),
  reason: z.string().trim().min(1).max(MAX_REASON_LENGTH),
});
const pauseQuery = z.object({ handler: text });

interface Action {
  /** Resolves to how many it has changed. */
  perform(view: View, query: unknown): Promise<number>;
  notice(count: number): string;
}

const pausing = (paused: boolean, notice: string): Action => ({
  perform: ({ inbox, lifecycle }, query) =>
    lifecycle.workOn(() => pause(inbox, pauseQuery.parse(query).handler, paused)).then(() => 1),
  notice: () => notice,
});

/** What a button can do. Forms have no body, so they work behind any body parser. */
const ACTIONS: Record<string, Action> = {
  retry: {
    perform: ({ inbox, lifecycle }, query) => lifecycle.workOn(() => retryRuns(inbox.db, retryQuery.parse(query))),
    notice: (count) =>
      count === 0
        ? "There was nothing to retry."
        : `${plural(count, "run is", "runs are")} being retried. Unless the cause is fixed, that fails again.`,
  },
  dismiss: {
    perform: ({ inbox, lifecycle }, query) => lifecycle.workOn(() => dismiss(inbox, dismissQuery.parse(query))),
    notice: (count) =>
      count === 0 ? "There was nothing to dismiss." : "It is dismissed, and your reason is on record.",
  },
  pause: pausing(true, "The handler is paused. Its runs wait until you resume it."),
  resume: pausing(false, "The handler runs again."),
};

/** Performs an action, and sends the browser back to its page. Null if there is no such action. */
export async function act(view: View, name: string): Promise<Response | null> {
  const { inbox, query, base } = view;
  const action = Object.hasOwn(ACTIONS, name) ? ACTIONS[name] : undefined;
  if (!action) return null;
  try {
    const count = await action.perform(view, Object.fromEntries(query));
    inbox.monitor.log.info(
      { action: name, handler: query.get("handler") ?? undefined, count },
      `${name} from the dashboard: ${count}`,
    );
    const headers = { location: backUrl(view), "set-cookie": cookieFor(base, NOTICE, `${name}-${count}`) };
    return new Response(null, { status: 303, headers });
  } catch (error) {
    if (error instanceof z.ZodError || codeOf(error) === "invalid_option")
      return new Response(`Say what to ${name}.\n`, { status: 400 });
    throw error;
  }
}

export function backUrl({ query, base }: View): string {
  const back = query.get("back") ?? "failures";
  return `${base}/${OWN_PAGE.test(back) ? back : "failures"}`.replace(/(?<=.)\/$/, "");
}

/** What the last action did, and the cookie that keeps it from being shown twice. */
export function takeNotice({ headers }: Request, base: string): { text: string; cookie: string } | undefined {
  const [name = "", count] = cookieIn(headers, NOTICE)?.split("-") ?? [];
  const text = Object.hasOwn(ACTIONS, name) && ACTIONS[name]?.notice(Number(count) || 0);
  return text ? { text, cookie: cookieFor(base, NOTICE, "") } : undefined;
}
