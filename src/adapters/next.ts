import { after } from "next/server.js";
import type { Inbox } from "../inbox.js";
import { lifecycleOf } from "../internals.js";
import { fromRequest, toResponse } from "../receive/fetch.js";

export { toCronHandler, type CronOptions } from "./cron.js";

/**
 * The inbox as a route of the App Router. It answers at once, and runs the handlers in `after()`.
 *
 * @example
 * export const POST = toNextHandler(inbox);
 */
export function toNextHandler(inbox: Inbox): (request: Request) => Promise<Response> {
  return async (request) => toResponse(await lifecycleOf(inbox).receive(fromRequest(request), { later: after }));
}
