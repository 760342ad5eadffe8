import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../lifecycle/internals.js";
import { sameSecret, unwrap } from "../util/secrets.js";
import { describeError } from "../util/text.js";

export interface CronOptions {
  /** How long it goes on taking runs. Leave the function time to finish the last of them. Default: 25 s. */
  timeoutMs?: number;
}

/**
 * A route for a scheduler, where no worker can run in the background: it retries, rescues and recovers.
 * It wants `Authorization: Bearer <CRON_SECRET>`, and is closed while that variable is not set.
 *
 * @example
 * export const GET = toCronHandler(inbox);
 */
export function toCronHandler(inbox: Inbox, { timeoutMs }: CronOptions = {}): (request: Request) => Promise<Response> {
  return async (request) => {
    // Read first: a route that answers without looking at its request is one that `next build` may freeze.
    const given = request.headers.get("authorization") ?? "";
    const lifecycle = lifecycleOf(inbox);
    const { log } = lifecycle.services.monitor;
    const secret = unwrap(process.env.CRON_SECRET);
    if (!secret) log.error("The cron route is closed, because CRON_SECRET is not set.");
    if (!secret || !sameSecret(given, `Bearer ${secret}`)) {
      return Response.json({ reason: "unauthorized" }, { status: 401 });
    }
    try {
      return Response.json({ drained: await lifecycle.workOnSchedule(timeoutMs) });
    } catch (error) {
      log.error(`The cron route failed: ${describeError(error)}`);
      return Response.json({ reason: "failed" }, { status: 500 });
    }
  };
}
